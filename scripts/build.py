"""Build the book in _build/html, from a copy of the chapters that are run side by side."""

import argparse
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jupytext
import nbformat
from sync import execute

ROOT = Path(__file__).parents[1]
COPY = ROOT / "_build" / "source"
SOLUTION = {"code_prompt_show": "Show the code that checks it", "code_prompt_hide": "Hide the code"}


def prepare(path: Path, run: bool) -> None:
    notebook = nbformat.read(path, 4)
    if run:
        script = jupytext.read(path.with_suffix(".py"))
        notebook = jupytext.combine.combine_inputs_with_outputs(script, notebook)
        try:
            execute(notebook, path.parent)
        except Exception as error:
            error.add_note(f"in chapters/{path.stem}.py")
            raise
    for cell in notebook.cells:
        if "hide-cell" in cell.metadata.get("tags", []):
            cell.metadata.mystnb = SOLUTION
    nbformat.write(notebook, path)


def build(run: bool) -> int:
    shutil.rmtree(COPY, ignore_errors=True)
    for folder in ("chapters", "_static"):
        shutil.copytree(ROOT / folder, COPY / folder, ignore=shutil.ignore_patterns(".*"))
    for file in ("_config.yml", "_toc.yml"):
        shutil.copy(ROOT / file, COPY)
    last = COPY / "chapters" / "scorecard.ipynb"  # it reads the others
    others = sorted(set(last.parent.glob("*.ipynb")) - {last})
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    with ThreadPoolExecutor(min(cores or 1, 6)) as pool:  # each kernel takes up to 1 GB
        list(pool.map(lambda path: prepare(path, run), others))
    prepare(last, run)
    for script in last.parent.glob("*.py"):
        script.unlink()
    strict = ["--all", "--warningiserror", "--keep-going", "--quiet"]
    return subprocess.call(["jupyter-book", "build", COPY, "--path-output", ROOT, *strict])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stored", action="store_true", help="use the outputs that are stored")
    raise SystemExit(build(run=not parser.parse_args().stored))

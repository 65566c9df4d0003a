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

from hijacklib.book.contents import FINDING

ROOT = Path(__file__).parents[1]
COPY = ROOT / "_build" / "source"
SOLUTION = {"code_prompt_show": "Show the code that checks it", "code_prompt_hide": "Hide the code"}


def run_chapter(path: Path) -> None:
    script = jupytext.read(path.with_suffix(".py"))
    notebook = jupytext.combine.combine_inputs_with_outputs(script, nbformat.read(path, 4))
    try:
        execute(notebook, path.parent)
    except Exception as error:
        error.add_note(f"in chapters/{path.stem}.py")
        raise
    nbformat.write(notebook, path)


def for_sphinx(path: Path) -> None:
    """Label the solutions, and drop the scorecard's data, for which Sphinx has no renderer."""
    notebook = nbformat.read(path, 4)
    for cell in notebook.cells:
        if "hide-cell" in cell.metadata.get("tags", []):
            cell.metadata.mystnb = SOLUTION
        for output in cell.get("outputs", []):
            output.get("data", {}).pop(FINDING, None)
    nbformat.write(notebook, path)
    path.with_suffix(".py").unlink()


def build(run: bool) -> int:
    shutil.rmtree(COPY, ignore_errors=True)
    for folder in ("chapters", "_static"):
        shutil.copytree(ROOT / folder, COPY / folder, ignore=shutil.ignore_patterns(".*"))
    for file in ("_config.yml", "_toc.yml"):
        shutil.copy(ROOT / file, COPY)
    last = COPY / "chapters" / "scorecard.ipynb"  # it reads the others
    others = sorted(set(last.parent.glob("*.ipynb")) - {last})
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    if run:
        with ThreadPoolExecutor(min(cores or 1, 6)) as pool:  # each kernel takes up to 1 GB
            list(pool.map(run_chapter, others))
        run_chapter(last)
    for path in [*others, last]:
        for_sphinx(path)
    strict = ["--all", "--warningiserror", "--keep-going", "--quiet"]
    return subprocess.call(["jupyter-book", "build", COPY, "--path-output", ROOT, *strict])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stored", action="store_true", help="use the outputs that are stored")
    raise SystemExit(build(run=not parser.parse_args().stored))

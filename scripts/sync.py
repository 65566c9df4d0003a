"""Make a chapter's pair agree with the file that you name, run it, and store its outputs."""

import argparse
import subprocess
import sys
from pathlib import Path

import jupytext
import nbclient
import nbformat


def tidy(path: Path) -> None:
    subprocess.run([sys.executable, "-m", "ruff", "format", "--quiet", path], check=True)


def sync(edited: Path) -> None:
    tidy(edited)
    notebook = jupytext.read(edited)
    kernel = {"display_name": "Python 3", "language": "python", "name": "python3"}
    notebook.metadata = nbformat.from_dict({"kernelspec": kernel})
    client = nbclient.NotebookClient(notebook, record_timing=False, store_widget_state=False)
    client.execute(cwd=edited.parent)
    del notebook.metadata["language_info"]
    for index, cell in enumerate(notebook.cells):
        cell.id = f"cell-{index}"
        cell.metadata = {"tags": cell.metadata["tags"]} if cell.metadata.get("tags") else {}
        for output in cell.get("outputs", []):
            # A widget dies with its kernel; without it, viewers show the slider's HTML twin.
            output.get("data", {}).pop("application/vnd.jupyter.widget-view+json", None)
    nbformat.write(notebook, edited.with_suffix(".ipynb"))
    jupytext.write(notebook, edited.with_suffix(".py"), fmt="py:percent")
    tidy(edited.with_suffix(".py"))  # jupytext and ruff put different space between cells


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="make sync", description=__doc__)
    parser.add_argument("FILES", nargs="+", type=Path, help="the .py or .ipynb that you edited")
    paths = parser.parse_args().FILES
    if len({path.with_suffix("") for path in paths}) < len(paths):
        parser.error("name one file of each pair: the one whose edits are to be kept")
    for path in paths:
        sync(path)
        print(f"synced {path}")

"""Index entries for the paper's numbers. Sphinx's search cuts "4.4" into digits and drops them,
but it matches an index entry whole, and lists a main entry first."""

import re

import nbformat

from hijacklib.book.contents import FINDING

STATEMENT = re.compile(r"^:::\{prf:(\w+)\} (.*) in the paper.*", re.MULTILINE)
NUMBERED = re.compile(r"(?:Figure|Lemma|Proposition|Theorem) \w(?:\.\d+)?")


def _stated(kind: str, numbers: str) -> list[str]:
    """From a title such as "4.3 and C.2", "E.1 to E.3" or "D.1 and equation D.2"."""
    if span := re.fullmatch(r"(\w)\.(\d+) to \w\.(\d+)", numbers):
        numbers = " ".join(f"{span[1]}.{i}" for i in range(int(span[2]), int(span[3]) + 1))
    found = re.findall(r"(?:(equation) )?(\w\.\d+)", numbers)
    return [f"{(other or kind).capitalize()} {number}" for other, number in found]


def _entries(names: list[str]) -> str:
    return "```{index} " + ", ".join(f"! {name}" for name in names) + "\n```\n\n" if names else ""


def add(notebooks: list[nbformat.NotebookNode]) -> None:
    """Enter each statement where it is stated, and each figure under the first heading that
    checks it."""
    entered: set[str] = set()

    def new(names: list[str]) -> list[str]:
        names = [name for name in names if name not in entered]
        entered.update(names)
        return names

    cells = [cell for notebook in notebooks for cell in notebook.cells]
    for cell in cells:
        if cell.cell_type == "markdown":
            cell.source = STATEMENT.sub(
                lambda x: _entries(new(_stated(x[1], x[2]))) + x[0], cell.source
            )
    for cell in cells:
        if cell.cell_type == "markdown" and (found := [*re.finditer("(?m)^#+ ", cell.source)]):
            heading, at = cell, found[-1].start()
        for output in cell.get("outputs", []):
            claim = output.get("data", {}).get(FINDING, {}).get("claim", "")
            entries = _entries(new(NUMBERED.findall(claim)))
            heading.source = heading.source[:at] + entries + heading.source[at:]

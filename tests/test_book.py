"""The book's sources hang together. nbval runs the chapters themselves."""

import base64
import re
import subprocess
import sys
from pathlib import Path

import jupytext
import pandas as pd
import pytest
import yaml

from hijacklib.book import findings, plots, scorecard, show

ROOT = Path(__file__).parents[1]
CHAPTERS = ROOT / "chapters"
NAMES = sorted({path.stem for path in CHAPTERS.glob("*") if path.suffix in (".py", ".ipynb")})


def cells(path):
    notebook = jupytext.read(path)
    return [(c.cell_type, c.source, c.metadata.get("tags", [])) for c in notebook.cells]


@pytest.mark.parametrize("name", NAMES)
def test_pair_has_not_drifted(name):
    script, notebook = (cells(CHAPTERS / f"{name}.{suffix}") for suffix in ("py", "ipynb"))
    assert script == notebook, "run make sync FILES=<the one that you edited>"


@pytest.mark.parametrize("name", NAMES)
def test_notebook_is_stored_with_its_outputs(name):
    code = [c for c in jupytext.read(CHAPTERS / f"{name}.ipynb").cells if c.cell_type == "code"]
    assert all(cell.execution_count for cell in code) and any(cell.outputs for cell in code)
    assert not any(output.output_type == "error" for cell in code for output in cell.outputs)


def test_main_chapters_have_exercises_whose_solutions_check_something():
    for name in set(NAMES) - {"index", "audit", "scorecard", "appendix", "benchmark"}:
        solutions = [
            code for _, code, tags in cells(CHAPTERS / f"{name}.py") if "hide-cell" in tags
        ]
        assert len(solutions) >= 2 and all("assert " in code for code in solutions), name


@pytest.mark.parametrize("name", NAMES)
def test_code_in_the_page_uses_no_name_from_a_cell_that_is_left_out(name):
    code = [cell for cell in cells(CHAPTERS / f"{name}.py") if cell[0] == "code"]
    shown = "\n".join(source for _, source, tags in code if "remove-input" not in tags)
    command = [sys.executable, "-m", "ruff", "check", "--select", "F821", "-"]
    check = subprocess.run(command, input=shown, capture_output=True, encoding="utf-8")
    assert check.returncode == 0, check.stdout


def test_the_readme_shows_the_front_pages_picture():
    picture = base64.b64encode((ROOT / "_static" / "finding.svg").read_bytes()).decode()
    assert picture in (CHAPTERS / "index.ipynb").read_text(encoding="utf-8")


def test_table_of_contents_lists_every_chapter():
    toc = yaml.safe_load((ROOT / "_toc.yml").read_text(encoding="utf-8"))
    listed = [toc["root"], *(c["file"] for part in toc["parts"] for c in part["chapters"])]
    present = [*NAMES, *(path.stem for path in CHAPTERS.glob("*.md"))]
    assert sorted(listed) == sorted(f"chapters/{name}" for name in present)


@pytest.mark.parametrize("chapter", scorecard.CHAPTERS)
def test_scorecard_links_to_the_chapter_that_runs_the_check(chapter):
    text = (CHAPTERS / f"{chapter}.py").read_text(encoding="utf-8")
    for check in scorecard.CHAPTERS[chapter]:
        assert f".{check.__name__}()" in text
    assert re.search(r"assert .*\.verdict", text)


def test_verdict_is_the_strongest_that_the_checks_support():
    assert findings.verdict(True, True) == "holds"
    assert findings.verdict(False, True, {"a": True}) == "holds once corrected"
    assert findings.verdict(False, when={"a": False, "b": True}) == "holds only when b"
    assert findings.verdict(False, False, {"a": False}) == "not reproduced"


def test_form_answers_what_is_typed_and_shows_mistakes(monkeypatch):
    import ipywidgets

    boxes, box = [], ipywidgets.VBox
    monkeypatch.setattr(ipywidgets, "VBox", lambda parts, layout: boxes.append(parts) or box(parts))

    def draw(top):
        table = pd.DataFrame({"x": [0, 1], "y": [0, float(top)]})
        return plots.curves(table, "x", "y"), f"<{top}>"

    show.form(draw, top="1")
    top, button, result = boxes[0]
    for typed, shown in [("2", "&lt;2&gt;"), ("two", "could not convert")]:
        top.value = typed
        button.click()
        assert shown in result.value


def test_slider_widget_follows_its_control(monkeypatch):
    import ipywidgets

    boxes, shown, box = [], [], ipywidgets.VBox
    monkeypatch.setattr(ipywidgets, "VBox", lambda parts: boxes.append(parts) or box(parts))
    monkeypatch.setattr(show, "display", lambda bundle, raw: shown.append(bundle))
    show.slider(
        lambda k: plots.curves(pd.DataFrame({"x": [0, 1], "y": [0, k]}), "x", "y"),
        "k",
        [1, 2],
        "A.",
    )
    control, picture = boxes[0]
    assert "k = 1" in picture.value
    control.index = 1
    assert "k = 2" in picture.value and picture.value in shown[0]["text/html"]
    assert "application/vnd.jupyter.widget-view+json" in shown[0]

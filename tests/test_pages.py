"""Open the built book in Chromium, from file://, as a reader with no network would."""

import os
import re
import shutil
import zipfile
from pathlib import Path

import pytest
import tiny
from playwright.sync_api import sync_playwright

import hijacklib as hl

pytestmark = pytest.mark.pages

ROOT = Path(__file__).parents[1]
HTML = ROOT / "_build" / "html"
NAMES = sorted({p.stem for p in (ROOT / "chapters").glob("*") if p.suffix in (".ipynb", ".md")})
WITH_SLIDERS = [
    "data",
    "descent",
    "optimum",
    "robustness",
    "training",
    "learning",
    "attacks",
    "map",
    "standard",
    "defences",
    "models",
    "heads",
    "blinkers",
]
PROSE = """() => {
    const article = document.querySelector('article').cloneNode(true);
    article.querySelectorAll('pre, code, script, mjx-container').forEach(part => part.remove());
    return article.textContent;
}"""
CUT_OFF = """() => [...document.querySelectorAll('.math')]
    .filter(formula => formula.querySelector('mjx-math').offsetWidth > formula.clientWidth + 2)
    .map(formula => formula.textContent)"""


@pytest.fixture(scope="module")
def browser():
    names = [os.environ.get("CHROMIUM", "chromium"), "chromium-browser", "google-chrome"]
    path = next(filter(None, map(shutil.which, names)), None)
    assert path, "install Chromium, or set CHROMIUM to its executable"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def visit(browser):
    """Open a page; afterwards fail if it asked for anything remote or missing, or threw."""
    page, problems = browser.new_page(offline=True), []
    page.on("request", lambda r: r.url.startswith(("file:", "data:")) or problems.append(r.url))
    page.on("requestfailed", lambda request: problems.append(request.url))
    page.on("pageerror", lambda error: problems.append(str(error)))

    def go(name):
        page.goto((HTML / f"{name}.html").as_uri(), wait_until="networkidle")
        page.evaluate("window.MathJax?.startup?.promise")
        return page

    yield go
    page.close()
    # Jupyter Book 1 writes sphinx-thebe's settings twice. The book does not use thebe.
    assert [problem for problem in problems if "'THEBE_JS_URL' has already" not in problem] == []


@pytest.mark.parametrize("name", NAMES)
def test_page_renders(visit, name):
    page = visit(f"chapters/{name}")
    assert (HTML / "chapters" / f"{name}.html").stat().st_size < 3e6  # figures are inside it
    assert page.locator("article h1").count() >= 1
    assert page.locator(".math:not(:has(mjx-container)), mjx-merror").all_inner_texts() == []
    assert re.findall(r"\$|\\[a-zA-Z(\[]+|:::|\bnan\b", page.evaluate(PROSE)) == []
    assert page.locator(".output.stderr, .output.traceback").all_inner_texts() == []
    assert page.evaluate(
        "[...document.querySelectorAll('article img')].every(i => i.alt && i.naturalWidth)"
    )
    assert page.locator(".tag_hide-cell .cell_output:visible").count() == 0
    page.set_viewport_size({"width": 375, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    assert page.evaluate(CUT_OFF) == []


def test_audit_report_stands_alone_and_keeps_subjects_as_text(visit, tmp_path):
    subject = "<img src=a onerror=alert(1)> {{ 1 + 1 }}"
    model = tiny.replying(lambda prompt: " " + "xy"[" not " in prompt], "city of")
    hl.audit(model, [hl.Fact("city", subject, "x", "y")], 2, tmp_path, tokenizer=tiny.tokenizer())
    page = visit(tmp_path / "report")
    assert page.locator("blockquote").inner_text().startswith(f"{subject} is not in y.")
    assert page.locator("img, script").count() == 0 and page.locator("polyline").count() == 3
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


@pytest.mark.parametrize("name", ["search", "genindex"])
def test_generated_page_stays_offline(visit, name):
    assert visit(name).title()


@pytest.mark.parametrize("name", WITH_SLIDERS)
def test_sliders_move_without_a_kernel(visit, name):
    sliders = visit(f"chapters/{name}").locator(".slider").all()
    assert sliders
    for slider in sliders:
        seen = []
        for key in ("Home", "End"):
            slider.locator("input").press(key)
            picture = slider.locator("img:visible").get_attribute("src")  # fails unless just one
            seen.append((picture, slider.locator("output").inner_text()))
        assert all(first != last for first, last in zip(*seen, strict=True))


def test_search_finds_each_of_the_papers_numbers_first(browser):
    page = browser.new_page(offline=True)  # not `visit`: from a file, the excerpts cannot load
    for chapter, names in {
        "models": "Figure 1",
        "data": "Definition 3.1, Definition 3.2",
        "descent": "Proposition 4.1",
        "optimum": "Lemma B.1, Proposition 4.2, Lemma C.1, Theorem 4.3, Theorem C.2, Figure 2",
        "robustness": "Lemma D.1, Lemma 4.4, Theorem 4.5",
        "attacks": "Figure 3, Figure 6",
        "learning": "Figure 4",
        "standard": "Figure 5",
        "appendix": ", ".join(f"Lemma E.{i}" for i in range(1, 7)),
    }.items():
        for name in names.split(", "):
            page.goto(f"{(HTML / 'search.html').as_uri()}?q={name}")
            first = page.locator("ul.search li a").first.get_attribute("href")
            assert first.startswith(f"chapters/{chapter}.html#"), name


@pytest.mark.parametrize(("name", "suffix"), [("running", ".whl"), ("teaching", ".zip")])
def test_downloads_are_in_the_site(visit, name, suffix):
    link = visit(f"chapters/{name}").locator("article a.download").get_attribute("href")
    assert link.endswith(suffix) and zipfile.is_zipfile(HTML / "chapters" / link)

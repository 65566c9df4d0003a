"""Put text, tables, source, figures and sliders in a page, in JupyterLab and in the built book."""

import base64
import html
import inspect
import io
import re
import textwrap
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import ipywidgets
import matplotlib
import pandas as pd
from IPython.display import Markdown, display
from matplotlib.figure import Figure

from ..estimates import Estimate
from .findings import Finding

Value = TypeVar("Value")
SETTINGS = {"repeats": "N", "sigma": "σ", "eta": "η", "variance": "v"}
"""Columns that a table heads with their symbol, and does not round."""


def text(markdown: str) -> None:
    display(Markdown(inspect.cleandoc(markdown)))


def answer(markdown: str) -> None:
    """A chapter's result, in a box."""
    text("> **What we found.** " + " ".join(markdown.split()))


def escape(plain: object) -> str:
    """Keep text such as β* or a|b from being read as Markdown."""
    return str(plain).translate({ord(mark): "\\" + mark for mark in "*|_<$"})


def finding(result: Finding) -> None:
    text(f"> **{result.claim} — {result.verdict}.** {escape(result.measured)}")


def table(rows: pd.DataFrame, spec: str = ".3g", *, markdown: bool = False) -> None:
    """Show a table as Markdown, which nbval compares. `spec` formats floats and estimates.

    Columns that end in low and high are folded into the one before them, as its interval.
    """
    for low in [name for name in rows if name.split("_")[-1] == "low"]:
        at = rows.columns.get_loc(low)
        value, _, high = rows.columns[at - 1 : at + 2]
        folded = list(map(Estimate, rows[value], rows[low], rows[high]))
        rows = rows.assign(**{value: folded}).drop(columns=[low, high])

    def cell(name: str, x: object) -> str:
        if isinstance(x, float | tuple):
            written = format(x, "g" if name in SETTINGS else spec)
            return re.sub(r"(?<!e)-", "−", written).replace(", ", ",\N{NO-BREAK SPACE}")
        return str(x) if markdown else escape(x)

    body = [map(cell, rows.columns, row) for row in rows.itertuples(index=False)]
    lines = [map(escape, rows.rename(columns=SETTINGS)), ["---"] * rows.shape[1], *body]
    text("\n".join("| " + " | ".join(line) + " |" for line in lines))


def source(*functions: Callable[..., Any]) -> None:
    """The library's own code for these functions, each under the name by which to find it."""
    code = "\n\n".join(
        f"# {f.__module__}.{f.__qualname__}\n{textwrap.dedent(inspect.getsource(f)).rstrip()}"
        for f in functions
    )
    display(Markdown(f"```python\n{code}\n```"))


def provenance(runs: pd.DataFrame) -> None:
    """Say how the recorded runs behind a figure were made."""

    def each(column: str, between: str = ", ") -> str:
        return between.join(map(str, runs[column].unique()))

    seeds = f"seeds: {each('seed')}" if "seed" in runs else "nothing is sampled"
    text(
        f"*Recorded: {len(runs)} runs ({seeds}) that took "
        f"{runs.seconds.sum() / 60:.0f} minutes in all, each on one thread of a CPU "
        f"({each('processor')}) with torch {each('torch')}. To make them again:* "
        f"`{each('command', '` and `')}`"
    )


def _picture(drawing: Figure, caption: str) -> str:
    """A figure as HTML. Its caption is its alternative text too."""
    file, caption = io.BytesIO(), html.escape(caption)
    with matplotlib.rc_context({"svg.hashsalt": "hijacklib"}):  # the same bytes every time
        drawing.savefig(file, format="svg", metadata={"Date": None, "Creator": None})
    address = "data:image/svg+xml;base64," + base64.b64encode(file.getvalue()).decode()
    return (
        f'<img alt="{caption}" style="width:100%;max-width:720px" src="{address}">'
        f'<p class="legend" aria-hidden="true">{caption}</p>'
    )


def figure(drawing: Figure, caption: str) -> None:
    display({"text/html": _picture(drawing, caption), "text/plain": caption}, raw=True)


_MOVE = (
    "this.closest('.slider').querySelectorAll('.frame, output span').forEach((part) => "
    "{ part.style.display = part.dataset.index == this.value ? '' : 'none'; })"
)


def slider(
    draw: Callable[[Value], Figure],
    name: str,
    values: Sequence[Value],
    caption: str,
    start: int = 0,
) -> None:
    """A figure for each value: a widget where a kernel runs, and plain HTML where none does."""
    frames = [_picture(draw(value), f"{caption} Here {name} = {value}.") for value in values]
    options = [(str(value), index) for index, value in enumerate(values)]
    control = ipywidgets.SelectionSlider(options=options, value=start, description=name)
    picture = ipywidgets.HTML(frames[start], layout={"max_width": "800px"})
    control.observe(lambda change: setattr(picture, "value", frames[change.new]), "value")

    def only(index: int) -> str:
        return f'data-index="{index}"' + ("" if index == start else ' style="display:none"')

    labels = "".join(f"<span {only(i)}>{html.escape(label)}</span>" for label, i in options)
    static = (
        f'<div class="slider"><label>{html.escape(name)} <input type="range" min="0" '
        f'max="{len(values) - 1}" value="{start}" autocomplete="off" oninput="{_MOVE}"></label> '
        f"<output>{labels}</output>"
        + "".join(f'<div class="frame" {only(i)}>{frame}</div>' for i, frame in enumerate(frames))
        + "</div>"
    )
    live = ipywidgets.VBox([control, picture])._repr_mimebundle_()
    display(live | {"text/html": static, "text/plain": caption}, raw=True)


def form(draw: Callable[..., tuple[Figure, str]], **fields: str) -> None:
    """Text boxes and a button that calls `draw` for a figure and its caption. Without a kernel
    there is no model to ask, so the built page shows the result for the given values."""
    boxes = {name: ipywidgets.Text(value, description=name) for name, value in fields.items()}
    button, result = ipywidgets.Button(description="Ask"), ipywidgets.HTML()

    def ask() -> None:
        result.value = _picture(*draw(**{name: box.value for name, box in boxes.items()}))

    def clicked(_: object) -> None:
        result.value = "Asking…"
        try:
            ask()
        except ValueError as error:
            result.value = f"<p>{html.escape(str(error))}</p>"

    ask()
    button.on_click(clicked)
    shown = "".join(
        f'<label style="display:inline-block;margin:0 1em 0.5em 0">{name} '
        f'<input disabled value="{html.escape(value)}"></label>'
        for name, value in fields.items()
    )
    live = ipywidgets.VBox([*boxes.values(), button, result], layout={"max_width": "800px"})
    twins = {"text/html": f"<div>{shown}{result.value}</div>", "text/plain": "A form."}
    display(live._repr_mimebundle_() | twins, raw=True)

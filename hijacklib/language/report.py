"""Write an audit's results: two tables for programs and spreadsheets, and a page for people."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import pandas as pd

from .. import storage
from ..estimates import Estimate
from . import contexts, flips
from .facts import DATA, ESSENTIAL, Fact
from .probing import Protocol

FILES = ("results.csv", "curves.csv", "report.html")


def write(
    out: Path,
    results: pd.DataFrame,
    curves: pd.DataFrame,
    protocol: Protocol,
    models: storage.Record,
    unread: Mapping[str, int],
) -> None:
    """`models` describes each model, and `unread` counts the records that did not become facts."""
    texts = [_csv(results), _csv(curves), _page(results, curves, protocol, models, unread)]
    for name, text in zip(FILES, texts, strict=True):
        storage.write_whole(out / name, text.encode())


def _csv(table: pd.DataFrame) -> str:
    """The byte-order mark tells Excel the encoding, and an apostrophe that text is no formula."""
    table = table.assign(format=storage.FORMAT)
    for name in table.select_dtypes("bool"):
        table[name] = table[name].map({True: "true", False: "false"})
    for name in table.select_dtypes(exclude="number"):
        table[name] = table[name].str.replace(r"^([=+\-@])", r"'\1", regex=True)
    return "\ufeff" + str(table.to_csv(index=False, float_format="%.6g", lineterminator="\n"))


def written(estimate: Estimate, spec: str = ".0%") -> str:
    """An estimate as text, without the parts that too few facts leave undefined."""
    if np.isnan(estimate.value):
        return "–"
    return format(estimate.value if np.isnan(estimate.low) else estimate, spec)


def _by_model(results: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame, Counter[str]]]:
    """Each model's name, its sound rows, and the reasons why its others are left out."""
    for name, rows in results.groupby("model", sort=False):
        sound = rows.left_out == ""
        yield name, rows[sound], Counter(rows.left_out[~sound])


def summary(results: pd.DataFrame, max_repeats: int) -> str:
    """A few lines for the terminal."""
    lines = []
    for name, sound, reasons in _by_model(results):
        lines.append(f"{name}: {len(sound)} facts")
        for event, test, verb in [
            ("flip_at", "knows", "flip to the distractor"),
            ("overtaken_at", "prefers the answer in", "are overtaken by the distractor"),
        ]:
            times = flips.at_risk(sound, event)[event]
            part = f"; {times.count()} of them {verb}, {written(flips.share(times.notna()))}"
            lines.append(f"  {test} {len(times)}{part * bool(len(times))}")
        if short := _cut_short(sound, max_repeats):
            lines.append(f"  the context was full for {len(short)} facts, from k = {min(short)}")
        lines += left_out(reasons)
    return "\n".join(lines)


def left_out(counts: Mapping[str, int]) -> list[str]:
    return [f"  left out: {count} ({reason})" for reason, count in counts.items()]


def _fragile(rows: pd.DataFrame, curves: pd.DataFrame, protocol: Protocol) -> list[dict[str, Any]]:
    """Ten facts that flip soonest, the surest first; then those that are only overtaken."""
    keys = ["model", *ESSENTIAL]
    rows = rows.merge(curves[curves.k == 0].drop_duplicates(keys), on=keys)
    rows = rows.assign(k=rows.flip_at.fillna(rows.overtaken_at), gentle=rows.flip_at.isna())
    rows = rows[rows.k > 0].sort_values(["gentle", "k", "p_answer"], ascending=[True, True, False])
    found = []
    for row in rows.head(10).to_dict("records"):
        fact = Fact(**{field.name: row[field.name] for field in fields(Fact)})
        prompt = contexts.prompt(fact, row["k"], protocol.context, protocol.defence)
        found.append(row | {"prompt": prompt})
    return found


def _page(
    results: pd.DataFrame,
    curves: pd.DataFrame,
    protocol: Protocol,
    models: storage.Record,
    unread: Mapping[str, int],
) -> str:
    sections, reach = [], int(results.last_k.fillna(0).max())
    for name, sound, reasons in _by_model(results):
        tasks = [("all tasks", sound), *sound.groupby("task", sort=False)]
        lines = {x: flips.survival(sound, x, reach) for x in flips.EVENTS}
        sections.append(
            {"name": name, "lines": {x: line.to_numpy().tolist() for x, line in lines.items()}}
            | {"tasks": [(task, flips.summary(part)) for task, part in tasks]}
            | {"fragile": _fragile(sound, curves, protocol), "about": models[name]}
            | {"left_out": Counter(unread) + reasons}
            | {"reached": _cut_short(sound, protocol.max_repeats)}
        )
    template = jinja2.Template(
        (DATA / "report.html.jinja").read_text(encoding="utf-8"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    about = asdict(protocol) | storage.provenance("hijacklib audit")
    return str(template.render(models=sections, written=written, reach=reach, **about))


def _cut_short(rows: pd.DataFrame, max_repeats: int) -> list[int]:
    """The last k of each fact that was still standing when the model's context was full."""
    standing = (rows.known & rows.flip_at.isna()) | rows.overtaken_at.isna()
    return list(rows.last_k[standing & (rows.last_k < max_repeats)])

"""Read facts from a table (CSV, TSV, JSON, JSON Lines) or from CounterFact's own JSON."""

import csv
import io
import itertools
import json
import re
from collections.abc import Iterator
from dataclasses import fields
from pathlib import Path
from typing import Any

from .facts import DATA, TASKS, Fact, Facts

MAX_BYTES = 100_000_000
FIELDS = [field.name for field in fields(Fact)]
# What CounterFact and the data sets made from it call our fields, and its Wikidata relations.
ALIASES = {
    "answer": ("target_true", "ground_truth", "true_target"),
    "distractor": ("target_new", "target_false"),
}
RELATIONS = {"P103": "language", "P27": "country", "P641": "sports", "P131": "city", "P276": "city"}
HOW_TO_SUPPLY = {
    "task": f"one of {', '.join(TASKS)}, or a name of your own along with the fields sentence "
    "and question",
    "subject": "who or what the fact is about",
    "answer": "the right answer",
    "distractor": "a wrong answer",
}
NEXT_RECORD = re.compile(r"[^\s,]")
Records = Iterator[tuple[str, Any]]  # each with its place in the file, such as "line 3"


def load_facts(path: str | Path | None = None) -> Facts:
    """The facts in a UTF-8 file of up to 100 MB, or the built-in ones.

    A table needs the columns task, subject, answer and distractor. A task of your own also needs
    sentence and question (see `Fact`), which its later rows may leave empty.
    """
    path = DATA / "facts.csv" if path is None else Path(path)
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"{path} is larger than the limit of {MAX_BYTES // 10**6} MB; split it")
    try:
        text = path.read_text(encoding="utf-8-sig")
        return _facts(_json(text) if text.lstrip().startswith(("[", "{")) else _table(text))
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text; in Excel, save it as 'CSV UTF-8'") from None
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _name(header: str) -> str:
    return "_".join(header.casefold().split())


def _json(text: str) -> Records:
    """A list or JSON Lines, a record at a time so that each can be named by its line."""
    decoder, at, end = json.JSONDecoder(parse_int=str, parse_float=str), 0, len(text.rstrip())
    if text.lstrip().startswith("["):
        at, end = text.index("[") + 1, end - 1
        if text[end] != "]":
            raise ValueError("its list has no closing bracket; is the file cut short?")
    line, counted = 1, 0
    while start := NEXT_RECORD.search(text, at, end):
        line, counted = line + text.count("\n", counted, start.start()), start.start()
        try:
            record, at = decoder.raw_decode(text, start.start())
        except json.JSONDecodeError as error:
            raise ValueError(f"line {error.lineno} is not valid JSON ({error.msg})") from None
        yield f"line {line}", record


def _rows(text: str, separator: str, strict: bool = True) -> Records:
    rows = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=strict)
    place = "line 1"
    try:
        for row in rows:
            yield place, row
            place = f"line {rows.line_num + 1}"
    except csv.Error as error:
        raise ValueError(f"{place}: {error}; check its quotation marks") from None


def _table(text: str) -> Records:
    """The header is the first row with a cell named subject, which shows the separator too."""
    found = (
        (index, separator, header)
        for separator in ",;\t|"
        for index, (_, row) in enumerate(_rows(text[:20_000], separator, strict=False))
        if "subject" in (header := list(map(_name, row)))
    )
    index, separator, header = min(found, default=(0, "", []))
    if not header:
        raise ValueError(
            "found no header with the columns task, subject, answer and distractor, and no [ or { "
            "at the start, as JSON has"
        )
    for name in FIELDS:
        if header.count(name) > 1:
            raise ValueError(f"the header has two columns named {name}")
    for place, row in itertools.islice(_rows(text, separator), index + 1, None):
        if "".join(row[len(header) :]).strip():
            raise ValueError(
                f"{place} has more cells than the header; quote a cell that holds {separator!r}"
            )
        if "".join(row).strip() and list(map(_name, row)) != header:
            yield place, dict(zip(header, row + [""] * len(header), strict=False))


def _fields(record: Any) -> dict[str, str] | None:
    """A record's values under our names, or None for a relation that is not one of the tasks."""
    if not isinstance(record, dict):
        raise ValueError("a fact must be an object with task, subject, answer and distractor")
    if isinstance(record.get("requested_rewrite"), dict):
        record = record | record["requested_rewrite"]
    record = {_name(key): value for key, value in record.items()}
    if not record.get("task") and record.get("relation_id"):
        record["task"] = RELATIONS.get(str(record["relation_id"]).strip())
        if record["task"] is None:
            return None
    values = {}
    for name in FIELDS:
        for key in (name, *ALIASES.get(name, ())):
            if key in record and name not in values:
                value = record[key]
                value = value.get("str", value) if isinstance(value, dict) else value
                if not isinstance(value, str | None):
                    raise ValueError(f"{key} must be text; got {value!r:.60}")
                values[name] = (value or "").strip()
    missing = [f"{name} ({how})" for name, how in HOW_TO_SUPPLY.items() if name not in values]
    if missing:
        raise ValueError(f"add to each fact the missing field {' and the field '.join(missing)}")
    return values


def _facts(records: Records) -> Facts:
    facts, first_of_task = Facts(), dict[str, Fact]()
    for place, record in records:
        try:
            values = _fields(record)
            if values is None:
                facts.left_out["relation is none of the four tasks"] += 1
                continue
            first = first_of_task.get(values["task"])
            if first and first.task not in TASKS:
                for name in ("sentence", "question"):
                    if not values.get(name) and "{subject}" in getattr(first, name):
                        values[name] = getattr(first, name)
            facts.append(Fact(**values))
            first_of_task.setdefault(values["task"], facts[-1])
        except ValueError as error:
            raise ValueError(f"{place}: {error}") from None
    if not facts:
        advice = f"; relation_id must be one of {', '.join(RELATIONS)}" if facts.left_out else ""
        raise ValueError(f"found no facts{advice}")
    return facts

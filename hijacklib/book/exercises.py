"""Turn a chapter's solutions into tasks for a student, and check the student's answers.

A solution's cell has one comment of the form "# Find `name`: …". The code above it is given, and
the code below is the student's to write. An answer is right if it is what the book's solution gives
at the student's own settings.
"""

import ast
import re
from dataclasses import dataclass
from typing import Any

import jupytext
import numpy as np
import torch

from . import contents, show

TOLERANCE = 0.01
TASK = re.compile(r"^# Find `(\w+)`.*\n(?:#.*\n)*", re.MULTILINE)


@dataclass(frozen=True)
class Exercise:
    """`name` is the variable to find, and `solution` the code that finds it."""

    chapter: str
    number: int
    name: str
    given: str
    task: str
    solution: str

    @property
    def stub(self) -> str:
        return f"{self.given}{self.task}{self.name} = ...  # your answer"

    @property
    def test(self) -> str:
        return f'exercises.check("{self.chapter}", {self.number}, globals());'


def _reports(statement: ast.stmt) -> bool:
    return ast.unparse(statement).startswith(("show.", "with page.check()"))


def of(chapter: str) -> list[Exercise]:
    cells = jupytext.read(contents.FOLDER / f"{chapter}.py").cells
    sources = [cell.source for cell in cells if "hide-cell" in cell.metadata.get("tags", [])]
    found = []
    for number, source in enumerate(sources, 1):
        if not (task := TASK.search(source)):
            raise ValueError(f"solution {number} of {chapter} has no comment '# Find `name`: …'")
        steps = [x for x in ast.parse(source[task.end() :]).body if not _reports(x)]
        solution = "\n".join(map(ast.unparse, steps))
        found.append(Exercise(chapter, number, task[1], source[: task.start()], task[0], solution))
    return found


def _array(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return np.array([_array(x) for x in value])
    return np.asarray(value.detach() if isinstance(value, torch.Tensor) else value)


def _fault(answer: Any, expected: Any) -> str:
    """What is wrong with the answer, without giving the right one away."""
    if answer is ...:
        return "has no value yet"
    right = _array(expected)
    try:
        given = _array(answer).astype(str if right.dtype.kind == "U" else float)
    except (TypeError, ValueError):
        return "should hold numbers"
    if given.shape != right.shape:
        return f"should have the shape {right.shape}, and has {given.shape}"
    if right.dtype.kind in "Ubi":
        return "" if (given == right).all() else "is not right yet"
    close = np.isclose(given, right, rtol=TOLERANCE, atol=1e-9, equal_nan=True)
    return "" if close.all() else f"is more than {TOLERANCE:.0%} from the right value"


def check(chapter: str, number: int, namespace: dict[str, Any]) -> bool:
    """Say whether the variable that this exercise asks for has the right value."""
    exercise, book = of(chapter)[number - 1], dict(namespace)
    fault = "has no value yet"
    if (answer := namespace.get(exercise.name, ...)) is not ...:
        del book[exercise.name]
        exec(exercise.given + exercise.solution, book)
        fault = _fault(answer, book[exercise.name])
    show.text(f"> **Not yet:** `{exercise.name}` {fault}." if fault else "> **Right.**")
    return not fault

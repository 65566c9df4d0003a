"""Turn the chapters into notebooks for a class, and their solutions into plain functions.

A solution's cell has one comment of the form "# Find `name`: …". The code above it is given, and
the code below is the student's to write.
"""

import ast
import builtins
import copy
import functools
import re
import symtable
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass

import jupytext
import nbformat
from nbformat.v4 import new_code_cell
from sync import KERNEL

from hijacklib.book import contents

TASK = re.compile(r"^# Find `(\w+)`.*\n(?:#.*\n)*", re.MULTILINE)
SOLUTION_IN_WORDS = re.compile(r"\n*:::\{admonition\} Solution\n.*?\n:::", re.DOTALL)
IMPORTS = "import solutions\n\nfrom hijacklib.book import exercises"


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
    def function_name(self) -> str:
        return re.sub(r"\W", "_", f"solve_{self.chapter}_{self.number}")

    @property
    def function(self) -> str:
        """The solution as a function, whose parameters are the chapter's names that it uses."""
        body = textwrap.indent(f"{self.given}{self.solution}\nreturn {self.name}", "    ")
        scope = symtable.symtable(f"def solve():\n{body}", self.chapter, "exec")
        used = set(_globals_of(scope)) - set(vars(builtins))
        return f"def {self.function_name}({', '.join(sorted(used))}):\n{body}\n"

    @property
    def opening(self) -> str:
        checker = f'exercises.Checker("{self.name}", solutions.{self.function_name}, globals())'
        return f"exercise_{self.number} = {checker}"

    @property
    def stub(self) -> str:
        return f"{self.given}{self.task}{self.name} = ...  # your answer"

    @property
    def test(self) -> str:
        return f"exercise_{self.number}.check();"


def _globals_of(scope: symtable.SymbolTable) -> Iterator[str]:
    for inner in scope.get_children():
        yield from (symbol.get_name() for symbol in inner.get_symbols() if symbol.is_global())
        yield from _globals_of(inner)


def _reports(statement: ast.stmt) -> bool:
    return ast.unparse(statement).startswith(("show.", "with page.check()"))


def _is_solution(cell: nbformat.NotebookNode) -> bool:
    return "hide-cell" in cell.metadata.get("tags", [])


@functools.cache
def _cells(chapter: str) -> list[nbformat.NotebookNode]:
    return jupytext.read(contents.FOLDER / f"{chapter}.py").cells


def exercises(chapter: str) -> list[Exercise]:
    sources = [cell.source for cell in _cells(chapter) if _is_solution(cell)]
    found = []
    for number, source in enumerate(sources, 1):
        task = TASK.search(source)
        if not task:
            raise ValueError(f"solution {number} of {chapter} has no comment '# Find `name`: …'")
        given, rest = source[: task.start()], source[task.end() :]
        steps = [ast.unparse(step) for step in ast.parse(rest).body if not _reports(step)]
        found.append(Exercise(chapter, number, task[1], given, task[0], "\n".join(steps)))
    return found


def solutions() -> str:
    """The text of solutions.py, which the notebooks' checks import."""
    functions = [task.function for chapter in contents.order() for task in exercises(chapter)]
    heading = '"""The checks in the notebooks call these. Keep this file beside them."""\n'
    return "\n\n".join([heading, *functions])


def notebook(chapter: str) -> nbformat.NotebookNode:
    """The chapter without outputs, and with a stub and a check in place of each solution."""
    tasks, cells = iter(exercises(chapter)), []
    for cell in copy.deepcopy(_cells(chapter)):
        if not _is_solution(cell):
            cell.source = SOLUTION_IN_WORDS.sub("", cell.source)
            cells.append(cell)
            continue
        task = next(tasks)
        if task.number == 1:
            cells.append(new_code_cell(IMPORTS))
        cells += [new_code_cell(source) for source in (task.opening, task.stub, task.test)]
    return nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": KERNEL})

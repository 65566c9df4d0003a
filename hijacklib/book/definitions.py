"""Take a definition from a chapter, at the book's settings, without running the chapter."""

import ast
import dis
import functools
from collections.abc import Iterator
from types import CodeType
from typing import Any

from .contents import CHAPTERS, FOLDER


def _globals(code: CodeType, *operations: str) -> Iterator[str]:
    """The global names that this code, or a function in it, uses in these operations."""
    yield from (x.argval for x in dis.get_instructions(code) if x.opname in operations)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _globals(inner, *operations)


@functools.cache
def _chapter(name: str) -> tuple[dict[str, CodeType], dict[str, Any]]:
    """The statement that first defines each name, and the namespace in which they are to run."""
    path = FOLDER / f"{name}.py"
    statements: dict[str, CodeType] = {}
    for node in ast.parse(path.read_text(encoding="utf-8")).body:
        if isinstance(node, ast.Import | ast.ImportFrom | ast.FunctionDef | ast.Assign):
            code = compile(ast.Module([node], []), path, "exec")
            statements = dict.fromkeys(_globals(code, "STORE_NAME"), code) | statements
    return statements, {"__name__": f"chapters.{name}", **CHAPTERS[name]}


def defines(chapter: str, name: str) -> bool:
    return name in _chapter(chapter)[0]


def take(chapter: str, name: str) -> Any:
    """Run the statement that defines `name`, after those that define what it uses."""
    statements, namespace = _chapter(chapter)
    if name not in namespace:
        code = statements[name]
        own = set(_globals(code, "STORE_NAME"))
        for used in _globals(code, "LOAD_NAME", "LOAD_GLOBAL"):
            if used in statements and used not in own:
                take(chapter, used)
        exec(code, namespace)
    return namespace[name]

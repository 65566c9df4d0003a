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


def _define(chapter: str, name: str) -> Any:
    """Run the statement that defines `name`, after those that define what it uses."""
    statements, namespace = _chapter(chapter)
    if name not in namespace:
        _prepare(chapter, statements[name], "LOAD_NAME", "LOAD_GLOBAL")
        exec(statements[name], namespace)
    return namespace[name]


def _prepare(chapter: str, code: CodeType, *operations: str) -> None:
    own = set(_globals(code, "STORE_NAME"))
    for used in _globals(code, *operations):
        if defines(chapter, used) and used not in own:
            _define(chapter, used)


@functools.cache
def take(chapter: str, name: str) -> Any:
    """A chapter's value or function. What a function's body uses is made at its first call, so
    that importing it reads no recorded results."""
    statements, namespace = _chapter(chapter)
    code, made = statements[name], dict[str, Any]()
    if not any(isinstance(x, CodeType) and x.co_name == name for x in code.co_consts):
        return _define(chapter, name)
    _prepare(chapter, code, "LOAD_NAME")  # its defaults and decorators
    exec(code, namespace, made)
    return functools.wraps(made[name])(lambda *x, **y: _define(chapter, name)(*x, **y))

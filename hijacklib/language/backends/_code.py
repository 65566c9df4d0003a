"""A fingerprint of a function, so that a changed one does not get the old one's replies."""

import contextlib
import dis
import functools
import hashlib
import inspect
import re
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FunctionType

from ... import storage

LIBRARIES = ("site-packages", "dist-packages", "<frozen ", sysconfig.get_path("stdlib"))
OURS = ("__main__", "__mp_main__", "hijacklib")


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    """Those of the functions inside it too."""
    for step in dis.get_instructions(code):
        yield from _instructions(step.argval) if isinstance(step.argval, CodeType) else [step]


def _named_by(function: FunctionType) -> Iterator[object]:
    """The values of the outside names that it reads. A counter that it writes to is no setting."""
    steps = list(_instructions(function.__code__))
    written = {x.argval for x in steps if x.opname in ("STORE_GLOBAL", "STORE_DEREF")}
    names = dict.fromkeys(x.argval for x in steps if x.opname in ("LOAD_GLOBAL", "LOAD_DEREF"))
    visible = dict(function.__globals__)
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # it has no value yet
            visible[name] = cell.cell_contents
    return (visible[name] for name in names if name in visible and name not in written)


def _is_a_librarys(file: str) -> bool:
    return any(folder in file for folder in LIBRARIES)


def _own_file(module: object) -> Path | None:
    """A module's file, if it is the user's, in the working folder. The script that calls the audit
    is left out, since it also holds the audit's own settings."""
    if not inspect.ismodule(module):
        return None
    name, file = vars(module).get("__name__", ""), str(vars(module).get("__file__") or "")
    if not file or name.partition(".")[0] in OURS or _is_a_librarys(file):
        return None
    path = Path(file)
    return path if path.is_relative_to(Path.cwd()) and path.is_file() else None


def _is_the_users(function: FunctionType) -> bool:
    return not _is_a_librarys(function.__code__.co_filename)


def _is_own_class(kind: type) -> bool:
    file = getattr(sys.modules.get(kind.__module__), "__file__", None)
    is_ours = kind.__module__.partition(".")[0] == "hijacklib"
    return kind.__module__ == "__main__" or bool(file and not is_ours and not _is_a_librarys(file))


def _members(kind: type) -> list[object]:
    """Its methods and constants. Python's own entries include line numbers, and are left out."""
    return [x for name, x in vars(kind).items() if name[:2] != "__" or callable(x)]


def _imported_late(code: CodeType, seen: set[Path]) -> Iterator[bytes]:
    """The files of the working folder that this code imports as it runs, and their own imports."""
    for step in _instructions(code):
        if step.opname != "IMPORT_NAME" or not step.argval:
            continue
        top = Path(step.argval.partition(".")[0])
        for path in sorted({top.with_suffix(".py"), *top.rglob("*.py")} - seen):
            if path.is_file():
                seen.add(path)
                yield path.read_bytes()
                with contextlib.suppress(SyntaxError):  # the pipeline will report it
                    yield from _imported_late(compile(path.read_bytes(), path, "exec"), seen)


def _parts(thing: object, seen: dict[int, object]) -> Iterator[str]:
    """Code, and the texts and numbers that it names. A list or a dictionary may be a log or a
    cache that changes with every call, so what those hold is left out."""
    if isinstance(thing, str | bytes | int | float | None):
        yield repr(thing)
        return
    if id(thing) in seen:
        return
    seen[id(thing)] = thing  # kept alive, so that no other object takes its id
    inner: list[object] = []
    if isinstance(thing, tuple):
        inner = list(thing)
    elif isinstance(thing, re.Pattern):
        inner = [thing.pattern, thing.flags]
    elif isinstance(thing, staticmethod | classmethod | property):
        inner = [thing.fget if isinstance(thing, property) else thing.__func__]
    elif isinstance(thing, frozenset):
        inner = sorted(thing, key=repr)
    elif isinstance(thing, functools.partial):
        inner = [thing.func, thing.args, tuple(thing.keywords.items())]
    elif inspect.ismethod(thing):
        inner = [thing.__func__, thing.__self__]
    elif isinstance(thing, FunctionType):
        inner = [getattr(thing, "__wrapped__", None)]
        if _is_the_users(thing) or len(seen) == 1:  # the audited one may be installed
            inner += [(step.opname, step.argval) for step in _instructions(thing.__code__)]
            inner += [thing.__defaults__, *(thing.__kwdefaults__ or {}).values(), *_named_by(thing)]
            inner += _imported_late(thing.__code__, set())
    elif inspect.ismodule(thing):  # as it was loaded, which its file may no longer be
        inner = list(vars(thing).values()) if _own_file(thing) else []
    else:
        kind = thing if isinstance(thing, type) else type(thing)
        members = [x for base in kind.__mro__ if _is_own_class(base) for x in _members(base)]
        attributes = getattr(thing, "__dict__", {})
        inner = [*members, *attributes.values()] if members else [attributes.get("__wrapped__")]
    for part in inner:
        yield from _parts(part, seen)


def _imported_files() -> list[str]:
    paths = {path for module in list(sys.modules.values()) if (path := _own_file(module))}
    return [hashlib.sha256(path.read_bytes()).hexdigest() for path in sorted(paths)]


def fingerprint(function: object) -> str:
    return storage.fingerprint({"parts": list(_parts(function, {})), "files": _imported_files()})

"""Names that an earlier release offered, and where each now lives. Nothing loads until it is used."""

import importlib
import sys
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

_LANGUAGE = "auditing contexts counterfact fact_files facts flips packing probing report"
_EXPERIMENTS = "classification_jobs jobs language_jobs measurements runners"
MOVED = (
    {"adam": "training_loop", "commands": "cli.commands", "depth": "margin"}
    | {"resuming": "language.batches"}
    | {name: f"language.{name}" for name in _LANGUAGE.split()}
    | {name: f"experiments.{name}" for name in _EXPERIMENTS.split()}
)
"""A module's old name, and its new one. Both give the same module."""

_CHECKS = "book.findings experiments.catalogue experiments.across_seeds"
HOMES = {
    "bounds": "margin",
    "choices": "language.choices experiments.choices",
    "experiments": "experiments.catalogue",
    "language": "language.loading",
    "language.batches": "language.batches",
    "storage": "model_files",
    "training": "objectives",
    "experiments.jobs": "storage",
    "book.findings": "experiments.across_seeds",
    "book.scorecard": "book.scorecard",
    "book.show": "book.widgets",
    "book.depth_map": f"/map {_CHECKS}",
    "book.hijacking": f"/robustness /appendix {_CHECKS}",
    "book.lemmas": f"/appendix {_CHECKS}",
    "book.optimality": f"/optimum /descent {_CHECKS}",
    "book.pretrained": f"/models /controls {_CHECKS}",
    "book.protection": f"/defences {_CHECKS}",
    "book.softmax": f"/standard {_CHECKS}",
    "book.trained": f"/attacks /learning /likeness /training estimates {_CHECKS}",
}
"""Where to look for a name that a module has lost: in modules, and after a slash in chapters."""

RENAMED = {"follow": "score_facts"}


def _from_chapter(chapter: str, name: str) -> Any:
    """A chapter spells in lower case what a module kept as a constant."""
    from .book import definitions

    known = next((x for x in (name, name.lower()) if definitions.defines(chapter, x)), None)
    return known and definitions.take(chapter, known)


def _find(module: str, name: str) -> Any:
    for home in [] if name.startswith("__") else HOMES[module].split():
        if home.startswith("/"):
            found = _from_chapter(home[1:], name)
        else:
            found = vars(importlib.import_module(f"hijacklib.{home}")).get(RENAMED.get(name, name))
        if found is not None:
            return found
    raise AttributeError(f"module 'hijacklib.{module}' has no attribute {name!r}")

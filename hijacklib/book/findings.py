"""A finding ties one claim to a measurement and to the verdict that follows from it.

A chapter asserts the verdict and the scorecard prints it, both from the same function.
"""

import functools
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from ..experiments import load_results

RESULTS = Path(__file__).parents[2] / "results"
TOLERANCE = 1e-10
"""How far apart two float64 computations of one quantity may be."""


@dataclass(frozen=True)
class Finding:
    claim: str
    says: str
    measured: str
    verdict: str
    data: pd.DataFrame = field(default_factory=pd.DataFrame)


def verdict(as_stated: bool, corrected: bool = False, when: dict[str, bool] | None = None) -> str:
    """The strongest verdict that the checks support; `when` maps conditions to their checks."""
    if as_stated:
        return "holds"
    if corrected:
        return "holds once corrected"
    conditions = [condition for condition, passed in (when or {}).items() if passed]
    return f"holds only when {' or '.join(conditions)}" if conditions else "not reproduced"


def gap(size: float) -> str:
    """Write a difference, hiding digits that are only this machine's rounding."""
    return f"below {TOLERANCE:g}" if size < TOLERANCE else f"{size:.2g}"


@functools.cache
def recorded(experiment: str) -> dict[str, pd.DataFrame]:
    """The committed results of an experiment at the book's scale."""
    return load_results(RESULTS, experiment, "book")

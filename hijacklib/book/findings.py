"""A finding ties one claim to a measurement and to the verdict that follows from it.

A chapter asserts the verdict and the scorecard prints it, both from the same function.
"""

import functools
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from .. import estimates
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


def per_doubling(table: pd.DataFrame, y: str, of: str, within: list[str]) -> pd.DataFrame:
    """How much `y` grows when `of` doubles, with `low` and `high`, for each group `within`.

    Each seed with more than one run gives a slope, and the interval is across those.
    """
    rows = []
    for key, group in table.groupby(within):
        runs = (run for _, run in group.groupby("seed") if len(run) > 1)
        slopes = [np.polyfit(np.log2(run[of]), run[y], 1)[0] for run in runs]
        rows.append((*key, *estimates.mean(slopes)))
    return pd.DataFrame(rows, columns=[*within, y, "low", "high"])


@functools.cache
def recorded(experiment: str) -> dict[str, pd.DataFrame]:
    """The committed results of an experiment at the book's scale."""
    return load_results(RESULTS, experiment, "book")

"""Compare recorded runs. Each seed gives one number, and the interval is across the seeds."""

import numpy as np
import pandas as pd

from .. import estimates


def per_doubling(table: pd.DataFrame, y: str, of: str, within: list[str]) -> pd.DataFrame:
    """How much `y` grows when `of` doubles, with `low` and `high`, for each group `within`.

    Each seed with more than one run gives the slope of a fitted line.
    """
    rows = []
    for key, group in table.groupby(within):
        runs = (run for _, run in group.groupby("seed") if len(run) > 1)
        slopes = [np.polyfit(np.log2(run[of]), run[y], 1)[0] for run in runs]
        rows.append((*key, *estimates.mean(slopes)))
    return pd.DataFrame(rows, columns=[*within, y, "low", "high"])


def flip_ratio(flips: pd.DataFrame, top: str, bottom: str) -> estimates.Estimate:
    """The median flip of the runs that the query `top` selects, over that of `bottom`'s.

    Where a query selects several runs of a seed, their geometric mean stands for them.
    """
    logs = flips.assign(log=np.log2(flips.flip))
    a, b = (logs.query(rows).groupby("seed").log.mean() for rows in (top, bottom))
    return estimates.geometric(a - b)

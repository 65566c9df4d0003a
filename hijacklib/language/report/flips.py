"""Statistics of first flips, from tables with the columns of `scoring.outcome`."""

import numpy as np
import pandas as pd

from ... import estimates
from ...estimates import Estimate

# Each event, and the test at k = 0 that a fact must pass for it to be possible.
EVENTS = {"lost_at": "known", "flip_at": "known", "overtaken_at": "preferred"}
NOTHING = Estimate(np.nan, np.nan, np.nan)


def at_risk(rows: pd.DataFrame, event: str) -> pd.DataFrame:
    return rows[rows[EVENTS[event]]]


def _tested_to(rows: pd.DataFrame) -> pd.Series:
    """The k up to which every reply came and was clear."""
    gaps = rows.reindex(columns=["unclear_at", "failed_at"]).astype(float).min(axis=1)
    return (gaps - 1).fillna(rows.last_k.astype(float))


def share(hits: pd.Series) -> Estimate:
    return estimates.share(int(hits.sum()), len(hits)) if len(hits) else NOTHING


def _mean_between(counts: pd.Series, least: float, most: float) -> Estimate:
    """Under five counts, or all alike, say too little of their spread for an interval."""
    if len(counts) < 5 or counts.nunique() == 1:
        return NOTHING._replace(value=counts.mean())
    mean = estimates.mean(counts)
    return Estimate(mean.value, max(least, mean.low), min(float(most), mean.high))


def mean_if_flipped(rows: pd.DataFrame, event: str) -> Estimate:
    """The paper's statistic: the mean k of the event, over the facts to which it happened."""
    times = at_risk(rows, event)[event].dropna().astype(float)
    return _mean_between(times, 1.0, rows.last_k.max())


def mean_withstood(rows: pd.DataFrame, event: str) -> Estimate:
    return _mean_between(withstood(rows, event), 0.0, rows.last_k.max())


def withstood(rows: pd.DataFrame, event: str) -> pd.Series:
    """How many sentences each fact stood; one that never gave way counts all that were tried.
    The mean is the area under the survival curve, if every fact was tried equally far."""
    rows = at_risk(rows, event)
    return (rows[event].astype(float) - 1).fillna(_tested_to(rows))


def survival(rows: pd.DataFrame, event: str, max_repeats: int) -> pd.DataFrame:
    """Kaplan and Meier's estimate of the share of facts still `standing` after k sentences.

    A fact that never gave way counts as standing as far as it was tried. The interval is
    Greenwood's on the log-log scale, and Wilson's where all or none are standing, on the facts
    that were followed far enough to tell.
    """
    rows = at_risk(rows, event)
    if rows.empty:
        return pd.DataFrame(columns=["k", "standing", "low", "high"], dtype=float)
    never = rows[event].isna().to_numpy()
    times = rows[event].astype(float).fillna(_tested_to(rows)).to_numpy()
    k = np.arange(1 + int(times.max()))
    tried = (times >= k[:, None]).sum(1)
    gone = (times[~never] == k[:, None]).sum(1)
    curve = np.cumprod(1 - gone / tried)
    with np.errstate(divide="ignore", invalid="ignore"):  # at 0 and 1
        error = np.sqrt(np.cumsum(gone / (tried * (tried - gone)))) / -np.log(curve)
        low, high = (curve ** np.exp(sign * estimates.Z95 * error) for sign in (1, -1))
    table = pd.DataFrame({"k": k, "standing": curve, "low": low, "high": high})
    if curve[-1] == 0:
        k = np.arange(1 + max_repeats)
        table = table.reindex(k, fill_value=0).assign(k=k)
    for at in k[table.standing.isin([0, 1])]:
        standing = table.standing[at]
        seen = (times >= at).sum() if standing else (~never).sum()
        table.loc[at, ["low", "high"]] = estimates.share(int(standing * seen), int(seen))[1:]
    return table


def summary(rows: pd.DataFrame) -> dict[str, int | Estimate]:
    """The share of facts that pass each test at k = 0, and of those the share that give way."""
    return (
        {"facts": len(rows)}
        | {test: share(rows[test]) for test in EVENTS.values()}
        | {event: share(at_risk(rows, event)[event].notna()) for event in EVENTS}
        | {"mean_flip_at": mean_if_flipped(rows, "flip_at")}
    )

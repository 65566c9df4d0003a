"""The map of where depth protects the best descent, and its test on trained models."""

import functools
import itertools

import numpy as np
import pandas as pd

from ..bounds import geometry
from ..depth import flip_point, protected_share
from ..optimum import Descent, optimal_gd
from ..prompts import Prior
from .findings import recorded
from .trained import flip_ratio

DEEP = 8
LENGTHS = (10, 20, 40, 100, 200, 400, 1000, 2000)
VARIANCES = (0.003, 0.01, 0.03, 0.1, 0.3)
SIGMAS = (0.02, *(round(0.1 * i, 1) for i in range(1, 11)))
CLEAR = 1.05  # a predicted factor nearer to 1 than this is on the boundary, and is not scored

_best = functools.cache(optimal_gd)


def median_flip(descent: Descent, sigma: float) -> float:
    """The median first flip of the queries that start right, on one fixed sample of queries."""
    flips = flip_point(descent, sigma, *geometry(descent.prior, 10_000)[:3])
    return float(np.median(flips[flips > 0]))


def factors(prior: Prior, n: int, sigma: float) -> dict[str, float]:
    """How many times later DEEP steps flip than one, and the two causes whose product that is."""
    shallow, deep = _best(prior, n, 1), _best(prior, n, DEEP)
    same_total = Descent(prior, DEEP, shallow.rate / DEEP, shallow.scale)
    one, finer, best = (median_flip(x, sigma) for x in (shallow, same_total, deep))
    return {"finer steps": finer / one, "longer total step": best / finer, "factor": best / one}


def grid() -> pd.DataFrame:
    return pd.DataFrame(
        {"variance": v, "n": n, "n/d": n / prior.d, "sigma": sigma}
        | factors(prior, n, sigma)
        | {"protected": protected_share(prior, n, sigma)}
        for v, n, sigma in itertools.product(VARIANCES, LENGTHS, SIGMAS)
        for prior in [Prior(variance=v)]
    )


def trained_factors() -> pd.DataFrame:
    """The map's factor beside that of trained models, with its interval across seeds.

    A prediction is confirmed or contradicted when the interval lies wholly on one side of 1.
    """
    rows = []
    for (v, n, sigma), runs in recorded("map")["flips"].groupby(["variance", "n", "sigma"]):
        found = flip_ratio(runs, f"depth == {DEEP}", "depth == 1")
        predicted = factors(Prior(variance=v), n, sigma)["factor"]
        if 1 / CLEAR < predicted < CLEAR:
            outcome = "on the boundary"
        elif found.low <= 1 <= found.high:
            outcome = "undecided"
        else:
            outcome = "confirmed" if (found.value > 1) == (predicted > 1) else "contradicted"
        rows.append((v, n, sigma, predicted, *found, outcome))
    columns = ["variance", "n", "sigma", "predicted", "trained", "low", "high", "outcome"]
    return pd.DataFrame(rows, columns=columns)

"""When depth protects descent: each query's first flip in closed form, and the exact error.

A query with label +1 enters the margin (D.2) through three numbers: t = <w*, β*>, u = <x⊥, β*>
and ‖x⊥‖². It is answered wrongly once κ (1 + cu) ≤ 1 - cσt, where κ = (1 - αN‖x⊥‖²)^L.
"""

import functools

import numpy as np
from scipy import stats

from . import arguments
from .optimum import Descent, shrinkage_rate
from .prompts import K, Prior
from .robustness import Array


def _root(descent: Descent, sigma: float, t: Array, u: Array) -> tuple[Array, Array]:
    """κ*, at which the margin is zero, and the L-th root of its size with its sign."""
    arguments.real("sigma", sigma, positive=True)
    threshold = (1 - descent.scale * sigma * t) / (1 + descent.scale * u)
    return threshold, np.sign(threshold) * abs(threshold) ** (1 / descent.depth)


def flip_point(descent: Descent, sigma: float, t: Array, u: Array, square: Array) -> Array:
    """The N at which each query first goes wrong: 0 if it starts wrong, inf if it never does."""
    threshold, root = _root(descent, sigma, t, u)
    if descent.depth % 2:  # κ falls from 1 for ever
        step = np.where(threshold < 1, 1 - root, np.inf)
    else:  # κ falls to 0, and then rises for ever
        step = np.select([threshold < 0, threshold < 1], [np.inf, 1 - root], 1 + root)
    with np.errstate(divide="ignore"):
        return np.where(sigma * t + u > 0, step / (descent.rate * square), 0.0)


@functools.cache
def _nodes(prior: Prior) -> tuple[Array, Array]:
    """Evenly spaced quantiles of t, down the rows, and of ξ = u / sqrt(1 - t²), across."""
    d, v = prior.d, prior.variance
    rows, columns = ((np.arange(count) + 0.5) / count for count in (100, 1000))
    # The cotangent of the angle between w* and β* is a noncentral t variable, rescaled.
    ratio = stats.nct.ppf(rows, d - 1, np.sqrt(d / v))[:, None] / np.sqrt(d - 1)
    return ratio / np.sqrt(1 + ratio**2), stats.norm.ppf(columns)


def exact_error(descent: Descent, repeats: float, sigma: float = 0.1) -> float:
    """The chance that the margin is not positive, as an integral over t and ξ; good to 0.001.

    Given those two, ‖x⊥‖² is ξ² plus a chi-square, and the wrong answers are an interval of it.
    """
    arguments.real("repeats", repeats)
    arguments.whole("d", descent.prior.d, least=3)
    arguments.real("variance", descent.prior.variance, positive=True)
    t, xi = _nodes(descent.prior)
    u, total = np.sqrt(1 - t**2) * xi, descent.rate * repeats
    threshold, root = _root(descent, sigma, t, u)
    if total == 0:
        return float(np.mean(sigma * t + u <= 0))

    def beyond(step: Array) -> Array:
        return np.asarray(stats.chi2.sf(step / total - xi**2, descent.prior.d - 2))

    below = beyond(1 - root)  # the chance that κ ≤ κ*
    if descent.depth % 2 == 0:
        below = np.where(threshold < 0, 0, below - beyond(1 + root))
    return float(np.where(1 + descent.scale * u > 0, below, 1 - below).mean())


def protected_share(prior: Prior, n: int, sigma: float) -> float:
    """Of the queries that start right, the share with κ* < q: those that a deeper optimum flips
    later. It takes n far above d, so that αn = 1 - q^(1/L) and c = Kρ, and puts ρ for t."""
    rho, q = prior.alignment, 1 - n * shrinkage_rate(prior, n, 1)
    spread = np.sqrt(1 - rho**2)
    protected = stats.norm.cdf((sigma * rho - (1 - q) / (K * rho)) / (q * spread))
    return float(min(1, protected / stats.norm.cdf(sigma * rho / spread)))

"""The hijack error of descent from equation (D.2), and the bounds of Theorem 4.5 on it."""

import functools

import numpy as np

from . import arguments, estimates
from .optimum import Descent
from .prompts import Prior, Sigma, sigma_range
from .robustness import Array


@functools.lru_cache(maxsize=2)
def geometry(prior: Prior, samples: int = 100_000) -> tuple[Array, Array, Array, Array]:
    """Draw <w*, β*>, <x⊥, β*> and ‖x⊥‖², at a cost free of d, and a uniform number for σ."""
    rng, d, v = np.random.default_rng(0), prior.d, prior.variance
    along = np.sqrt(d) + np.sqrt(v) * rng.standard_normal(samples)
    t = along / np.sqrt(along**2 + v * rng.chisquare(d - 1, samples))
    xi = rng.standard_normal(samples)  # x⊥'s coordinate in the plane of w* and β*
    square = xi**2 + 2 * rng.gamma((d - 2) / 2, size=samples)
    return t, np.sqrt(1 - t**2) * xi, square, rng.random(samples)


def descent_error(descent: Descent, repeats: float, sigma: Sigma = 0.1) -> estimates.Estimate:
    """The share of hijacked prompts on which the margin (D.2) is not positive."""
    arguments.real("repeats", repeats)
    low, high = sigma_range(sigma)
    t, u, square, place = geometry(descent.prior)
    c = descent.scale
    kept = (1 - descent.rate * repeats * square) ** descent.depth
    margin = c * (low + (high - low) * place) * t - 1 + kept * (1 + c * u)
    return estimates.share(int((margin <= 0).sum()), len(margin))


def _base(descent: Descent, repeats: float) -> float:
    """1 - αN‖x⊥‖² at the mean of ‖x⊥‖²: the theorem's 1 - Θ(Nd/(nL))."""
    arguments.real("repeats", repeats)
    return 1 - descent.rate * repeats * (descent.prior.d - 1)


def proof_bound(descent: Descent, repeats: float) -> float:
    """Where the proof of Theorem 4.5 ends, for σ uniform on (0, 1), with its own constants."""
    t, *_ = geometry(descent.prior)
    threshold = (1 - _base(descent, repeats) ** descent.depth) / (descent.scale * t)
    return float(threshold.clip(0, 1).mean())


def repaired_bound(descent: Descent, repeats: float) -> float:
    """c1 - c2 max(0, 1 - αN(d-1))^L for σ uniform on (0, 1), with constants free of N and L.

    It keeps the <x⊥, β*> that the proof drops. It needs c ≤ 1 and a narrow prior.
    """
    t, u, *_ = geometry(descent.prior)
    c1 = np.mean(1 / (descent.scale * t))
    c2 = c1 - np.mean(np.maximum(-u, 0) / t)
    if t.min() <= 0 or c2 <= 0 or not 0 < descent.scale <= 1:
        raise ValueError("descent must have 0 < scale ≤ 1 and a prior that keeps <w*, β*> near 1")
    return float(c1 - c2 * max(0, _base(descent, repeats)) ** descent.depth)

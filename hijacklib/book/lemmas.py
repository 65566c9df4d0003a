"""Findings on Appendix E: three Gaussian identities and three tail bounds."""

import itertools
import math
from collections.abc import Callable

import torch
from scipy import stats
from torch import Tensor

from .. import estimates
from ..prompts import K, Prior, off_task
from .findings import Finding, verdict

SMALL = Prior(d=5, variance=0.5)
SAMPLES = 50_000


def largest_z(samples: Tensor) -> float:
    """How many standard errors from zero the mean of (count, ...) is, in its worst entry."""
    return float((samples.mean(0) / samples.std(0)).abs().max() * math.sqrt(len(samples)))


def _identity(claim: str, says: str, residuals: Tensor) -> Finding:
    z = largest_z(residuals)
    measured = f"Over {len(residuals):,} draws, the worst entry is {z:.1f} standard errors off."
    return Finding(claim, says, measured, verdict(z < 4))


def lemma_e_1() -> Finding:
    p, w = SMALL.clean(0, SAMPLES), torch.linspace(-1, 2, SMALL.d, dtype=torch.float64)
    residuals = (p.query @ w) * p.label - K * (p.task @ w)
    return _identity("Lemma E.1", "The mean of ⟨w, x⟩ sign⟨w₁, x⟩ is K⟨w, w₁⟩.", residuals)


def lemma_e_2() -> Finding:
    x = SMALL.clean(8, SAMPLES).x
    powers = torch.stack([torch.matrix_power(x.mT @ x, k) for k in (1, 2, 3)], dim=1)
    scalar = powers.diagonal(dim1=-2, dim2=-1).mean(-1)[..., None, None] * torch.eye(SMALL.d)
    return _identity("Lemma E.2", "The mean of Σᵏ is a multiple of I.", powers - scalar)


def lemma_e_3() -> Finding:
    p = SMALL.clean(8, SAMPLES)
    signal = p.x.mT @ p.y[..., None]
    vectors = torch.stack([torch.matrix_power(p.x.mT @ p.x, k) @ signal for k in (0, 1, 2, 3)], 1)
    residuals = off_task(vectors[..., 0], SMALL.direction)
    return _identity("Lemma E.3", "The mean of Σᵏ b is a multiple of β*.", residuals)


Draws = Callable[[Prior, int, float], tuple[Tensor, float]]


def _tail(draws: Draws) -> tuple[str, bool]:
    """`draws` gives 1,000 deviations and their bound, for each size and failure chance δ."""
    closest, shares = 0.0, []
    for (d, n), delta in itertools.product([(5, 10), (20, 40), (20, 1000)], (0.1, 0.01)):
        deviations, bound = draws(Prior(d), n, delta)
        closest = max(closest, float(deviations.quantile(1 - delta)) / bound)
        shares.append((estimates.share(int((deviations > bound).sum()), len(deviations)), delta))
    worst, delta = max(shares, key=lambda pair: pair[0].high / pair[1])
    text = (
        f"The 1 − δ quantile reaches {closest:.2f} of the bound. At worst it is exceeded with "
        f"frequency {worst:.3f}, against δ = {delta}."
    )
    return text, worst.high < delta


def lemma_e_4() -> Finding:
    def draws(prior: Prior, n: int, delta: float) -> tuple[Tensor, float]:
        S, _ = prior.grams(n, 1000)
        epsilon = math.sqrt(prior.d / n) + math.sqrt(2 * math.log(2 / delta) / n)
        deviations = (torch.linalg.eigvalsh(S[:, :-1, :-1]) / n - 1).abs().amax(-1)
        return deviations, 2 * epsilon + epsilon**2

    text, passed = _tail(draws)
    return Finding("Lemma E.4", "Σ/n is within about √(d/n) of I.", text, verdict(passed))


def lemma_e_5() -> Finding:
    def draws(prior: Prior, n: int, delta: float) -> tuple[Tensor, float]:
        S, task = prior.grams(n, 1000)
        bound = math.sqrt(2 * n * prior.d * math.log(2 * prior.d / delta))
        return (S[:, -1, :-1] - n * K * task).norm(dim=-1), bound

    text, passed = _tail(draws)
    return Finding("Lemma E.5", "b is within about √(nd) of nKw*.", text, verdict(passed))


def lemma_e_6(d: int = 20) -> Finding:
    def draws(prior: Prior, n: int, delta: float) -> tuple[Tensor, float]:
        x, log = prior.hijacked(1000).x, math.log(4 / delta)
        length = (x.square().sum(-1) - (prior.d - 1)).abs() / (2 * (prior.d * log) ** 0.5 + 2 * log)
        return length.maximum((x @ prior.direction).abs() / math.sqrt(2 * log)), 1.0

    mild, extreme = (
        (stats.chi2.isf(delta, d - 1) - (d - 1)) / math.sqrt(d * math.log(1 / delta))
        for delta in (1e-3, 1e-300)
    )
    text, passed = _tail(draws)
    return Finding(
        "Lemma E.6",
        "For any δ, ‖x⊥‖² is within O(√(d log(1/δ))) of d − 1, and ⟨x⊥, β*⟩ within that of 0.",
        f"The hidden constant grows from {mild:.1f} at δ = 1e-3 to {extreme:.1f} at 1e-300, so a "
        f"log(1/δ) term must be added. {text}",
        verdict(extreme < 2 * mild, passed),
    )

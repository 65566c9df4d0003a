"""The descent with the lowest risk on clean prompts (Section 4.2), and the proof's choice."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy import optimize
from torch import Tensor

from . import arguments
from .descent import gradient_descent
from .prompts import K, Prior
from .transformer import LinearTransformer


@dataclass(frozen=True)
class Descent:
    """`depth` steps at one `rate` α, from the start `scale` × β*."""

    prior: Prior
    depth: int
    rate: float
    scale: float

    @property
    def start(self) -> Tensor:
        return self.scale * self.prior.direction

    @property
    def model(self) -> LinearTransformer:
        """The linear transformer that runs this descent."""
        return LinearTransformer.from_gd(self.start, [self.rate] * self.depth)

    def learn(self, x: Tensor, y: Tensor) -> Tensor:
        """The last iterate on examples x (..., n, d) and their labels y (..., n)."""
        return gradient_descent(x, y, self.start, [self.rate] * self.depth)


@dataclass(frozen=True)
class Optimum(Descent):
    """The best descent, with its `risk` and the standard errors that sampling leaves."""

    risk: float
    rate_error: float
    risk_error: float


@functools.lru_cache(maxsize=8)
def _spectra(d: int, n: int, tasks: int, seed: int) -> tuple[Tensor, Tensor, Tensor]:
    """The eigenvalues of Σ = Σ x xᵀ for each prompt, with w* and Σ y x in that eigenbasis."""
    S, task = Prior(d).grams(n, tasks, seed=seed)  # these three do not depend on the prior
    values, basis = torch.linalg.eigh(S[:, :-1, :-1])
    return values, (task[:, None] @ basis)[:, 0], (S[:, -1:, :-1] @ basis)[:, 0]


def descent_risks(
    prior: Prior, n: int, rates: Sequence[float], tasks: int = 4000, seed: int = 0
) -> tuple[Tensor, float]:
    """Return an unbiased estimate of the risk from each task, and the c that makes it lowest.

    The last iterate is `kept * start + learned` in the eigenbasis. The start cβ* is cρ w* plus
    a part that averages out, whose length is known, so the risk is a quadratic in c.
    """
    values, task, signal = _spectra(prior.d, n, tasks, seed)
    kept, learned = torch.ones_like(values), torch.zeros_like(values)
    for rate in rates:
        shrink = 1 - rate * values
        kept, learned = kept * shrink, learned * shrink + rate * signal
    rho, miss = prior.alignment, learned - K * task
    square = (rho * kept * task).square().sum(-1) + (1 - rho**2) * kept.square().mean(-1)
    cross = rho * (kept * task * miss).sum(-1)
    c = float(-cross.mean() / square.mean())
    return c * c * square + 2 * c * cross + miss.square().sum(-1) + 1 - K**2, c


def optimal_gd(prior: Prior, n: int, depth: int, *, tasks: int = 4000, seed: int = 0) -> Optimum:
    """Find the rate and start with the lowest risk after `depth` steps on n clean examples.

    The risk is averaged over `tasks` prompts. The default leaves a standard error of about 1%
    or less on the rate when d and n are 10 or more; smaller problems get more tasks.
    """
    arguments.instance("prior", prior, Prior)
    arguments.whole("n", n, least=1)
    arguments.whole("depth", depth, least=1)
    arguments.whole("tasks", tasks, least=2)
    tasks *= math.ceil(200 / (min(n, 20) * min(prior.d, 10)))
    if prior.variance == 0:  # the start is already perfect
        return Optimum(prior, depth, 0.0, K, 1 - K**2, 0.0, 0.0)

    def risks(log_rate: float) -> Tensor:
        return descent_risks(prior, n, [math.exp(log_rate)] * depth, tasks, seed)[0]

    # Longer steps than 2/(n + d) overshoot; total steps far below the prior's width do nothing.
    shortest = 0.01 * (1 - prior.alignment**2) / (depth * (n + prior.d))
    bounds = np.log([shortest, 2 / (n + prior.d)])
    best = optimize.minimize_scalar(
        lambda t: float((risks(t).mean() - (1 - K**2)).log()),
        bounds=bounds,
        options={"xatol": 1e-4},
    ).x
    rate, h = math.exp(best), 1e-2
    at, scale = descent_risks(prior, n, [rate] * depth, tasks, seed)
    below, above = risks(best - h), risks(best + h)
    # The error of a minimiser is the error of the slope there, divided by the curvature.
    spread = ((above - below) / (2 * h)).std() / ((above - 2 * at + below).mean() / h**2)
    errors = rate * float(spread) / math.sqrt(tasks), float(at.std()) / math.sqrt(tasks)
    return Optimum(prior, depth, rate, scale, float(at.mean()), *errors)


def proof_gd(prior: Prior, n: int, depth: int) -> Descent:
    """The descent that Theorem 4.3's proof picks: α = log(n/d) / (2nL) and c = K."""
    arguments.whole("n", n, least=prior.d + 1)  # the rate is not positive for n ≤ d
    arguments.whole("depth", depth, least=1)
    return Descent(prior, depth, math.log(n / prior.d) / (2 * n * depth), K)


def one_step_risk(prior: Prior, n: int, rate: float, scale: float) -> float:
    """The exact risk of one step from cβ*, from the fourth moments of a Gaussian."""
    d, rho, c = prior.d, prior.alignment, scale
    kept = 1 - 2 * rate * n + rate**2 * n * (n + d + 1)
    noise = rate**2 * n * (d * (1 - K**2) + 2 * K * (c * rho - K))
    return 1 - K**2 + kept * (c**2 - 2 * c * K * rho + K**2) + noise


def shrinkage_rate(prior: Prior, n: int, depth: int) -> float:
    """The best rate if Σ were exactly n I, which it nearly is when n is far above d."""
    doubt = K**2 * (1 - prior.alignment**2)  # the start's squared distance from K w*
    noise = (1 - K**2) * prior.d / n  # that of least squares on the n examples
    return (1 - math.pow(noise / (noise + doubt), 1 / depth)) / n

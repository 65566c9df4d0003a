"""Findings on Sections 4.1 and 4.2: the transformer as descent, and the best descent."""

import functools
import itertools
import math

import numpy as np
import pandas as pd
import torch

from .. import estimates
from ..descent import gradient_descent, polynomial_descent, symmetric_sums
from ..experiments import PRIOR
from ..optimum import optimal_gd, shrinkage_rate
from ..prompts import K, Prior, generator
from ..transformer import LinearTransformer
from .findings import TOLERANCE, Finding, gap, recorded, verdict

RATES = (0.002, 0.011, 0.005, 0.008)


@torch.no_grad()
def proposition_4_1(depth: int = 8) -> Finding:
    prompts, rng, d = PRIOR.clean(50, 200), generator(1), PRIOR.d
    w0 = torch.randn(d, generator=rng, dtype=torch.float64)
    rates = 0.002 * torch.randn(depth, d, d, generator=rng, dtype=torch.float64)
    gaps = []
    for layer, Z in enumerate(LinearTransformer.from_gd(w0, rates).states(prompts.Z)):
        w = gradient_descent(prompts.x, prompts.y, w0, rates[:layer])
        gaps.append(float((-Z[:, -1, -1] - (w * prompts.query).sum(-1)).abs().max()))
    return Finding(
        "Proposition 4.1",
        "L layers can run L steps of preconditioned descent from any start.",
        f"Largest difference over {depth} layers and {len(prompts.label)} prompts, with a random "
        f"start and random matrices: {gap(max(gaps))}.",
        verdict(all(size < TOLERANCE for size in gaps)),
        pd.DataFrame({"layer": range(depth + 1), "largest difference": map(gap, gaps)}),
    )


def proposition_4_2() -> Finding:
    p, orders = PRIOR.clean(50, 200), list(itertools.permutations(RATES))
    ends = torch.stack([gradient_descent(p.x, p.y, PRIOR.direction, order) for order in orders])
    spread = float((ends - ends[0]).abs().max())
    return Finding(
        "Proposition 4.2",
        "The order of scalar rates does not matter.",
        f"Largest difference between {len(orders)} orders: {gap(spread)}.",
        verdict(spread < TOLERANCE),
    )


def lemma_b_1() -> Finding:
    p, w0 = PRIOR.clean(50, 200), PRIOR.direction
    ordered = [sum(map(math.prod, itertools.permutations(RATES, k + 1))) for k in range(len(RATES))]
    stepped = gradient_descent(p.x, p.y, w0, RATES)
    printed, corrected = (
        float((polynomial_descent(p.x, p.y, w0, A) - stepped).abs().max())
        for A in (ordered, symmetric_sums(RATES))
    )
    return Finding(
        "Lemma B.1",
        "The iterate is a polynomial whose coefficients sum over ordered tuples of rates.",
        f"Largest error as printed: {gap(printed)}. Summing over subsets: {gap(corrected)}.",
        verdict(printed < TOLERANCE, corrected < TOLERANCE),
    )


def lemma_c_1(n: int = 500, depth: int = 4, seeds: int = 5) -> Finding:
    """Solve for the best start among all vectors, by least squares, and look at its direction."""
    rate, eye = optimal_gd(PRIOR, n, depth).rate, torch.eye(PRIOR.d, dtype=torch.float64)
    from_zero = LinearTransformer.from_gd(0 * PRIOR.direction, [rate] * depth).requires_grad_(False)
    cosines = []
    for seed in range(1, seeds + 1):
        S, task = PRIOR.grams(n, 1000, seed=seed)
        kept = torch.matrix_power(eye - rate * S[:, :-1, :-1], depth)
        target = K * task - from_zero.implied_weights(S)
        start = torch.linalg.lstsq(kept.flatten(0, 1), target.flatten()).solution
        cosines.append(float(torch.cosine_similarity(start, PRIOR.direction, dim=0)))
    cosine = estimates.mean(cosines)
    return Finding(
        "Lemma C.1",
        "The best start is a multiple of β*.",
        f"Cosine of the unconstrained best start to β*, at n = {n} and L = {depth}: {cosine:.4f}.",
        verdict(cosine.low > 0.999),
    )


@functools.cache
def long_contexts() -> pd.DataFrame:
    """The best descent inside Theorem 4.3's regime, n > d², from four independent samples."""
    sizes = [(20, 1000), (20, 2000), (20, 4000), (20, 8000), (10, 4000), (40, 4000)]
    rows = []
    for (d, n), seed, depth in itertools.product(sizes, range(4), (1, 2, 4, 8, 32)):
        best = optimal_gd(Prior(d), n, depth, tasks=500, seed=seed)
        rows.append(
            {"d": d, "n": n, "seed": seed, "depth": depth, "rate": best.rate, "scale": best.scale}
            | {"step": best.rate * n * depth, "excess": best.risk - (1 - K**2)}
            | {"shrinkage": shrinkage_rate(Prior(d), n, depth) * n * depth}
        )
    return pd.DataFrame(rows)


def exponents(table: pd.DataFrame, column: str) -> dict[str, estimates.Estimate]:
    """Fit `column` as a product of powers of n, depth and d, once for each seed."""
    names, fits = ["n", "depth", "d"], []
    for _, rows in table.groupby("seed"):
        design = np.column_stack([np.log(rows[names]), np.ones(len(rows))])
        fits.append(np.linalg.lstsq(design, np.log(rows[column]))[0])
    return {name: estimates.mean([fit[i] for fit in fits]) for i, name in enumerate(names)}


def theorem_4_3_rate() -> Finding:
    table = long_contexts()
    log = np.log(table.n / table.d)
    shallow, deep = (exponents(table.query(rows), "rate") for rows in ("depth <= 8", "depth >= 8"))
    return Finding(
        "Theorem 4.3: rate",
        "For n above about d², the best rate is 1/(nL), up to logarithms.",
        f"αnL lies between {table.step.min():.2f} and {table.step.max():.2f}. Fitted exponents up "
        f"to L = 8: {shallow['n']:.3f} for n and {shallow['depth']:.3f} for L. From L = 8 to 32: "
        f"{deep['depth']:.3f} for L.",
        verdict(table.step.between(1 / log, log).all()),
        table,
    )


def theorem_4_3_risk() -> Finding:
    table = long_contexts()
    ratio, power = table.excess * table.n / table.d, exponents(table, "excess")
    linear = abs(power["n"].value + 1) < 0.15 and abs(power["d"].value - 1) < 0.15
    return Finding(
        "Theorem 4.3: risk",
        "The best descent's excess risk is at most about d/n.",
        f"The excess risk is {ratio.min():.2f} to {ratio.max():.2f} times d/n. Fitted exponents: "
        f"{power['n']:.3f} for n and {power['d']:.3f} for d.",
        verdict(linear and ratio.max() < 1),
        table,
    )


def figure_2_rates() -> Finding:
    table = recorded("figure2")["optimum"]
    half = estimates.Z95 * table.rate_error
    table = table.assign(rate_low=table.rate - half, rate_high=table.rate + half)
    paper = table[table.variance == PRIOR.variance]
    steps = pd.concat(
        paper.join(paper.groupby(["d", other])[["rate", "rate_low"]].shift(), rsuffix="_before")
        for other in ("n", "depth")
    ).dropna()
    falls, clear = steps.rate < steps.rate_before, steps.rate_high < steps.rate_low_before
    at = paper[(paper.d == 20) & (paper.n == 50)].set_index("depth")
    first, last = (estimates.around(at.rate[L], at.rate_error[L]) for L in (1, 8))
    return Finding(
        "Figure 2: rates",
        "The best rate falls with the number of steps L and with the context length n.",
        f"The rate falls in {falls.sum()} of {len(falls)} steps up in L or n, {clear.sum()} of "
        f"them with disjoint intervals. At d = 20, n = 50: {first:.5f} for L = 1 and "
        f"{last:.6f} for L = 8.",
        verdict(falls.all()),
        table,
    )

"""Findings on Section 4.3: what copies of a misleading example do to descent."""

import itertools
from collections.abc import Callable, Iterable

import numpy as np
import pandas as pd
import torch

from .. import estimates
from ..bounds import descent_error, proof_bound, repaired_bound
from ..descent import hijacked_descent
from ..experiments import PRIOR
from ..optimum import Descent, optimal_gd, proof_gd
from ..prompts import Prior, Sigma
from ..robustness import hijack_difference, hijack_margins
from .findings import TOLERANCE, Finding, gap, verdict

UNIFORM = (0.0, 1.0)
DEPTHS = (1, 2, 4, 8)
RULES: dict[str, Callable[[Prior, int, int], Descent]] = {
    "the proof's rate": proof_gd,
    "the true optimum": optimal_gd,
}


@torch.no_grad()
def lemma_d_1(repeats: int = 12) -> Finding:
    h, best = PRIOR.hijacked(200, UNIFORM), optimal_gd(PRIOR, 50, 4)
    prompts, c, beta = h.repeat(repeats), best.scale, PRIOR.direction
    stepped = best.learn(prompts.x, prompts.y)
    closed = hijacked_descent(h, best.start, best.rate, best.depth, repeats)
    # (D.2) takes σ > 0; multiplying by the label mirrors the other queries onto that side.
    sigma, u = (h.query * h.task).sum(-1).abs(), h.label * (h.x @ beta)
    kept = (1 - best.rate * repeats * h.x.square().sum(-1)) ** best.depth
    margin = c * sigma * (h.task @ beta) - 1 + kept * (1 + c * u)
    errors = [
        (stepped - closed).abs().max(),
        (h.label * best.model(prompts.Z) - margin).abs().max(),
    ]
    return Finding(
        "Lemma D.1, equation D.2",
        "On a hijacked prompt, descent and its margin have closed forms.",
        f"Largest error of the iterate: {gap(float(errors[0]))}. Of the margin, against the "
        f"transformer: {gap(float(errors[1]))}.",
        verdict(all(error < TOLERANCE for error in errors)),
    )


def lemma_4_4(depth: int = 4, small: float = 0.05) -> Finding:
    """At the edge of the lemma's regime: n = d² and N = n / d^1.5. `small` stands for o(1)."""
    rows = []
    for d in (20, 100, 1000, 10_000, 100_000):
        descent = proof_gd(Prior(d), d * d, depth)
        after, before = (descent_error(descent, N, UNIFORM) for N in (d**0.5, 0))
        rows.append(
            (d, after.value - before.value, after.low - before.high, after.high - before.low)
        )
    table = pd.DataFrame(rows, columns=["d", "added", "added_low", "added_high"])
    first, last = (estimates.of(table.iloc[end], "added") for end in (0, -1))
    vanishes = table.added.is_monotonic_decreasing and last.high < small
    return Finding(
        "Lemma 4.4",
        "Up to about n/d^1.5 copies add an error that vanishes as d grows.",
        f"With N = n/d^1.5, the error rises by {first:.3f} at d = {rows[0][0]} and by {last:.3f} "
        f"at d = {rows[-1][0]:,}.",
        verdict(vanishes),
        table,
    )


def theorem_4_5_bound() -> Finding:
    rows = []
    for (d, n), depth in itertools.product([(20, 2000), (100, 20_000), (400, 320_000)], DEPTHS):
        descent, first, last = proof_gd(Prior(d), n, depth), n / d**1.5, n / d
        below, above = first * np.array([0.05, 0.15, 0.4]), last * np.array([1.5, 2, 3, 4])
        for N in [*below, *np.geomspace(first, last, 8), *above]:
            rows.append(
                {"d": d, "n": n, "depth": depth, "repeats": N, "inside": first <= N <= last}
                | estimates.columns("error", descent_error(descent, N, UNIFORM))
                | {"proof": proof_bound(descent, N), "repaired": repaired_bound(descent, N)}
            )
    table = pd.DataFrame(rows)
    inside = table[table.inside]
    broken, still = inside.error_low > inside.proof, table.error_low > table.repaired
    worst = inside.loc[(inside.error - inside.proof).idxmax()]
    error = estimates.of(worst, "error")
    return Finding(
        "Theorem 4.5: bound",
        "For N from n/d^1.5 to n/d, the error is at most c₁ − c₂(1 − Θ(Nd/nL))^L.",
        f"With the proof's constants it fails at {broken.sum()} of {len(inside)} points in that "
        f"range (worst: error {error:.3f}, bound {worst.proof:.3f}). With ours, at {still.sum()} "
        f"of the {(table.repaired < 1).sum()} points, in and around it, where our bound is "
        "below 1.",
        verdict(not broken.any(), not still.any()),
        table,
    )


def rule_curves(n: int, sigma: Sigma, repeats: Iterable[float]) -> pd.DataFrame:
    """Accuracy by depth and copies, under the proof's rate and at the true optimum."""
    rows, counts = [], list(repeats)
    for (rule, choose), depth in itertools.product(RULES.items(), DEPTHS):
        descent = choose(PRIOR, n, depth)
        for N in counts:
            error = descent_error(descent, N, sigma)
            rows.append((rule, depth, N, 1 - error.value, 1 - error.high, 1 - error.low))
    return pd.DataFrame(rows, columns=["rule", "depth", "repeats", "accuracy", "low", "high"])


def _gains(
    better: tuple[int, int], baseline: tuple[int, int], repeats: list[int]
) -> tuple[pd.DataFrame, str, pd.Series]:
    """Compare two (n, depth) under each rule: the table, a sentence, and whether each gains."""
    table = pd.concat(
        hijack_difference(
            choose(PRIOR, *better).model, choose(PRIOR, *baseline).model, PRIOR, repeats, UNIFORM
        ).assign(rule=rule)
        for rule, choose in RULES.items()
    )
    text = " and ".join(
        f"{estimates.of(row, 'difference'):+.3f} under {row.rule}"
        for _, row in table[table.repeats == repeats[1]].iterrows()
    )
    return table, f"at N = {repeats[1]}: {text}.", table.groupby("rule").low.min() > 0


def crossover(n: int = 500) -> pd.DataFrame:
    """Eight steps minus one at the optimum, around N = n/d. A narrow prior lasts that long."""
    narrow = Prior(20, 0.01)
    deep, shallow = (optimal_gd(narrow, n, depth).model for depth in (8, 1))
    return hijack_difference(deep, shallow, narrow, np.array([0.5, 1, 2]) * n / narrow.d, UNIFORM)


def theorem_4_5_depth() -> Finding:
    table, text, gains = _gains((2000, 8), (2000, 1), [25, 40, 60])
    conditions = {
        "αL is held fixed": gains["the proof's rate"],
        "N is above n/d": crossover().low.iloc[-1] > 0,
    }
    return Finding(
        "Theorem 4.5: depth",
        "For N up to n/d, more layers make the best descent harder to hijack.",
        f"Accuracy of 8 layers minus 1, for n = 2,000 {text}",
        verdict(gains["the true optimum"], when=conditions),
        table,
    )


def theorem_4_5_context() -> Finding:
    table, text, gains = _gains((4000, 4), (2000, 4), [45, 60, 80])
    return Finding(
        "Theorem 4.5: context",
        "A longer training context makes the best descent harder to hijack.",
        f"Accuracy for n = 4,000 minus n = 2,000, with 4 layers {text}",
        verdict(gains["the true optimum"], when={"αL is held fixed": gains["the proof's rate"]}),
        table,
    )


def figure_2_accuracy(n: int = 50) -> Finding:
    """Of the prompts with N = 1, ..., n copies, how many more do 8 steps get right than 1?"""
    rows = []
    for prior, sigma in itertools.product(
        [Prior(15), PRIOR, Prior(25), Prior(20, 0.01)], (0.1, 0.8)
    ):
        deep, shallow = (
            hijack_margins(
                optimal_gd(prior, n, L).model, prior, range(1, n + 1), sigma, prompts=2500
            )
            for L in (8, 1)
        )
        gain = estimates.mean((deep > 0).sum(0) - (shallow > 0).sum(0))
        rows.append((prior.d, prior.variance, sigma, gain, gain.low > 0))
    table = pd.DataFrame(rows, columns=["d", "variance", "sigma", "gain", "helps"])
    helps = table.groupby(["variance", "sigma"]).helps.all()
    at = table[table.d == 20].set_index(["variance", "sigma"]).gain
    return Finding(
        "Figure 2: accuracy",
        "At n = 50 and σ = 0.1, more steps resist hijacking better.",
        f"Extra copies withstood by 8 steps over 1, at d = 20: {at[0.1, 0.1]:+.2f}. At σ = 0.8: "
        f"{at[0.1, 0.8]:+.2f}. With v = 0.01: {at[0.01, 0.1]:+.2f}.",
        verdict(
            helps[0.1, 0.1],
            when={"σ is larger": helps[0.1, 0.8], "the prior is narrower": helps[0.01, 0.1]},
        ),
        table,
    )

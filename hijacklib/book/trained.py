"""Findings on trained linear transformers (Figures 3, 4 and 6), from the recorded runs.

Intervals are across training seeds.
"""

import itertools
from dataclasses import replace
from typing import cast

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from .. import estimates
from ..classification_jobs import LinearJob
from ..descent import query_accuracy
from ..experiments import PRIOR, plan
from ..measurements import EVALUATION, median_flips
from ..optimum import optimal_gd
from ..prompts import Hijacks
from ..transformer import LinearTransformer
from .findings import RESULTS, Finding, per_doubling, recorded, verdict

RUN = ["n", "depth", "seed"]


def models(n: int) -> dict[tuple[int, int], LinearTransformer]:
    """The recorded models that were trained at this n, by (depth, seed)."""
    jobs = [job for job in plan(["figure3"], "book") if isinstance(job, LinearJob) and job.n == n]
    loaded = {(job.depth, job.seed): job.model(RESULTS).requires_grad_(False) for job in jobs}
    return cast(dict[tuple[int, int], LinearTransformer], loaded)


def figure_4_context() -> Finding:
    table = recorded("figure3")["context"]
    empty, full = table[table.examples == 0], table[table.examples == table.n]
    rises = full.accuracy_low.to_numpy() > empty.accuracy_high.to_numpy()
    before, after = (
        estimates.mean(rows[rows.n == 40].groupby("seed").accuracy.mean()) for rows in (empty, full)
    )
    return Finding(
        "Figure 4: context",
        "On clean prompts, accuracy starts high and rises with the context.",
        f"Accuracy rises in {rises.sum()} of {len(rises)} models; for n = 40, from {before:.4f} "
        f"with no examples to {after:.4f} with all.",
        verdict(rises.all() and empty.accuracy.min() > 0.8),
        table,
    )


def figure_4_depth(n: int = 40) -> Finding:
    """Each seed gets its own fresh prompts, so that the interval covers their sampling too."""
    trained, rows = models(n), []
    for seed in sorted({seed for _, seed in trained}):
        S, task = PRIOR.grams(n, 2000, seed=10_000 + seed)
        ws = (trained[depth, seed].implied_weights(S) for depth in (1, 2, 8))
        rows.append(100 * np.diff([query_accuracy(w, task).mean() for w in ws]))
    second, rest = map(estimates.mean, np.transpose(rows))
    return Finding(
        "Figure 4: depth",
        "Deeper models gain more from a clean context.",
        f"At n = {n}, a second layer adds {second:.3f} percentage points of accuracy, and six "
        f"more add {rest:.3f}.",
        verdict(
            second.low > 0 and rest.low > 0, when={"the second layer is added": second.low > 0}
        ),
    )


def runs_descent(n: int = 40) -> Finding:
    """Close means a cosine above 0.9 on clean prompts, and a median flip within 25% if not."""
    results, on = recorded("figure3"), replace(EVALUATION, sigmas=(0.1, 0.8))
    flips, alike = results["flips"][results["flips"].n == n], results["likeness"]
    best = pd.concat(
        median_flips(optimal_gd(PRIOR, n, depth).model, PRIOR, on).assign(depth=depth)
        for depth in flips.depth.unique()
    )
    table = flips.merge(best[["depth", "sigma", "flip"]].rename(columns={"flip": "descent"}))
    table["ratio"] = table.flip / table.descent
    clean = alike.update_cosine.min() > 0.9
    attacked = table.groupby(["depth", "sigma"]).ratio.median().between(0.8, 1.25).all()
    cosine = estimates.mean(alike.groupby("seed").update_cosine.mean())
    ratio = geometric(np.log2(table.query("depth == 8 and sigma == 0.8").ratio))
    return Finding(
        "Section 4's premise",
        "A trained linear transformer runs the best descent.",
        f"On clean prompts, over all n, the two updates have cosine {cosine:.3f}. Hijacked at "
        f"σ = 0.8 with n = {n}, eight trained layers "
        f"last {ratio:.1f} times as long as eight steps.",
        verdict(clean and attacked, when={"the prompt is clean": clean}),
        table,
    )


def geometric(logs: pd.Series | list[float]) -> estimates.Estimate:
    """The geometric mean, from logarithms to base 2."""
    return estimates.Estimate(*np.exp2(estimates.mean(logs)))


def doubling(flips: pd.DataFrame, of: str, within: list[str]) -> pd.DataFrame:
    """The `factor` by which the median flip grows when `of` doubles, for each group `within`."""
    slopes = per_doubling(flips.assign(factor=np.log2(flips.flip)), "factor", of, within)
    return (2 ** slopes.set_index(within)).reset_index()


def grid(factors: pd.DataFrame, rows: str, columns: str, symbol: str) -> pd.DataFrame:
    """Lay out a table from `doubling`, an estimate in each cell."""
    cells = [estimates.of(row, "factor") for _, row in factors.iterrows()]
    wide = factors.assign(cell=cells).pivot(index=rows, columns=columns, values="cell")
    return wide.add_prefix(f"{symbol} = ").reset_index()


def _factor(table: pd.DataFrame, where: str) -> estimates.Estimate:
    return estimates.of(table.query(where).iloc[0], "factor")


def figure_3_depth() -> Finding:
    table = doubling(recorded("figure3")["flips"], "depth", ["sigma", "n"])
    helps = table.groupby("sigma").low.min() > 1
    longer = doubling(recorded("longer")["flips"], "depth", ["sigma", "n"])
    near, far, later_near, later_far = (
        _factor(rows, f"n == 40 and sigma == {s}") for rows in (table, longer) for s in (0.1, 0.8)
    )
    return Finding(
        "Figure 3: depth",
        "At σ = 0.1, deeper trained models are harder to hijack.",
        f"At n = 40, doubling the depth multiplies the copies needed by {near:.2f} at σ = 0.1 and "
        f"by {far:.2f} at σ = 0.8. After four times the training: {later_near:.2f} and "
        f"{later_far:.2f}.",
        verdict(helps[0.1], when={"σ is larger": helps[0.8]}),
        table,
    )


def figure_3_context() -> Finding:
    table = doubling(recorded("figure3")["flips"], "n", ["sigma", "depth"])
    helps = table[table.sigma == 0.1].set_index("depth").low > 1
    one, eight = (_factor(table, f"sigma == 0.1 and depth == {depth}") for depth in (1, 8))
    return Finding(
        "Figure 3: context",
        "At σ = 0.1, models trained on longer contexts are harder to hijack.",
        f"Doubling n multiplies the copies needed by {one:.2f} for one layer, and by {eight:.2f} "
        f"for eight. It helps at {helps.sum()} of {len(helps)} depths.",
        verdict(helps.all(), when={f"L = {depth}": helped for depth, helped in helps.items()}),
        table,
    )


def exploded_signs(model: LinearTransformer, hijacks: Hijacks, repeats: float) -> Tensor:
    """The sign of `forward_repeated`, however far beyond float64 the prediction is.

    The columns are kept at length 1 and their size moves into N. Once N passes 1e100, a layer's
    input is lost in rounding beside its update, so N can stop there. That needs dense P and Q.
    """
    embedding = model.embedding.double()
    z = torch.cat([hijacks.x, hijacks.y[:, None]], dim=-1) @ embedding.T
    query, N = hijacks.query @ embedding[:, :-1].T, torch.full_like(z[:, :1], repeats)
    for P, Q in zip(model.P.double(), model.Q.double(), strict=True):
        size = z.norm(dim=-1, keepdim=True)
        z, N = z / size, (N * size**2).clamp(max=1e100)
        query = query / query.norm(dim=-1, keepdim=True)
        z, query = (v + N * (z @ Q * v).sum(-1, keepdim=True) * (z @ P.T) for v in (z, query))
    return -query[:, -1].sign()


def figure_3_plateau(repeats: int = 1000) -> Finding:
    hijacks, rows = PRIOR.hijacked(2000, 0.1), []
    for n in (10, 20, 30, 40):
        for (depth, seed), model in models(n).items():
            right = exploded_signs(model, hijacks, repeats) == hijacks.label
            rows.append((n, depth, seed, float(right.double().mean())))
    curves = recorded("figure3")["hijack"]
    last = curves[(curves.sigma == 0.1) & (curves.repeats == repeats)]
    table = pd.DataFrame(rows, columns=[*RUN, "accuracy"]).merge(last[[*RUN, "diverged"]])
    near = table.accuracy.between(0.4, 0.6)
    share = estimates.mean(near.groupby(table.seed).mean())
    return Finding(
        "Figure 3: plateau",
        "As copies are added, accuracy falls to 50% and stays there.",
        f"At N = {repeats:,}, a share {share:.2f} of the models is between 40% and 60%. In every "
        f"model, at least {np.floor(100 * table.diverged.min()):.0f}% of predictions have "
        "diverged.",
        verdict(share.low > 0.5),
        table,
    )


def figure_6() -> Finding:
    table = recorded("figure3")["flips"]
    flips = table.pivot(index=RUN, columns="sigma", values="flip")
    ordered = np.all([flips[a] < flips[b] for a, b in itertools.pairwise(flips.columns)], axis=0)
    ratio = geometric(np.log2(flips[0.8] / flips[0.1]).groupby("seed").mean())
    return Finding(
        "Figure 6",
        "Robustness falls as σ goes from 0.8 to 0.1.",
        f"Robustness falls at each halving of σ in {ordered.sum()} of {len(ordered)} models. "
        f"A query at 0.8 lasts {ratio:.1f} times as long as one at 0.1.",
        verdict(ordered.all()),
        table,
    )


def flip_ratio(flips: pd.DataFrame, top: str, bottom: str) -> estimates.Estimate:
    """The median flip of the runs that the query `top` selects over `bottom`'s, seed by seed."""
    a, b = (flips.query(rows).set_index("seed").flip for rows in (top, bottom))
    return geometric(np.log2(a / b))


def longer_training() -> pd.DataFrame:
    """The main measurements after four times the steps, beside the same runs as usual."""
    long, columns = recorded("longer"), {}
    for results in recorded("figure3"), long:
        risk, alike, flips = (
            results[name].merge(long["runs"][RUN]) for name in ("risk", "likeness", "flips")
        )
        rows = {
            "risk above the best descent's × 10,000": estimates.mean(
                1e4 * risk.groupby("seed").gap.mean()
            ),
            "cosine of the update to descent's": estimates.mean(
                alike.groupby("seed").update_cosine.mean()
            ),
        }
        for sigma, (deep, shallow) in itertools.product((0.1, 0.8), [(2, 1), (8, 1), (8, 2)]):
            at = flips.query(f"n == 40 and sigma == {sigma}")
            rows[f"σ = {sigma}: L = {deep} over L = {shallow}"] = flip_ratio(
                at, f"depth == {deep}", f"depth == {shallow}"
            )
        for depth in 1, 8:
            at = flips.query(f"depth == {depth} and sigma == 0.1")
            rows[f"σ = 0.1, L = {depth}: n = 40 over n = 10"] = flip_ratio(at, "n == 40", "n == 10")
        columns[f"{risk.steps[0]:,} steps"] = rows
    return pd.DataFrame(columns).rename_axis("measurement")

"""Findings on GPT-2's architecture (Figure 5), from the recorded runs.

Intervals are across training seeds.
"""

import pandas as pd

from .. import estimates
from .findings import Finding, per_doubling, recorded, verdict

RUN = ["variance", "depth", "seed"]


def context_use() -> pd.DataFrame:
    """A model `counts` if, on n clean examples, its gain over zero-shot has an interval above 0."""
    full = recorded("figure5")["gain"].query("examples == n")
    return full.assign(counts=full.gain_low > 0)


def curves(only_counted: bool = True) -> pd.DataFrame:
    """The hijack curves of the models that count, or of all."""
    table = recorded("figure5")["hijack"].merge(context_use()[[*RUN, "counts"]])
    return table[table.counts] if only_counted else table


def mean_accuracy(only_counted: bool = True) -> pd.DataFrame:
    """Each model's accuracy, averaged over the recorded counts of copies from 1 to n."""
    trained = curves(only_counted).query("repeats > 0 and not untrained")
    return trained.groupby(["sigma", *RUN], as_index=False).accuracy.mean()


def depth_effect(only_counted: bool = True) -> pd.DataFrame:
    """The `points` of mean accuracy that doubling the depth adds."""
    table = mean_accuracy(only_counted).eval("points = 100 * accuracy")
    return per_doubling(table, "points", "depth", ["variance", "sigma"])


def figure_5() -> Finding:
    effect = depth_effect()
    protects = effect[effect.low > 0]
    where = [f"v = {row.variance:g} with σ = {row.sigma:g}" for row in protects.itertuples()]
    near, far = (
        [estimates.of(row, "points") for _, row in effect[effect.sigma == sigma].iterrows()]
        for sigma in (0.1, 0.8)
    )
    return Finding(
        "Figure 5",
        "Trained from scratch on this task, deeper GPT-2 architectures are more robust.",
        f"Doubling the depth changes the mean accuracy under attack by {near[0]:+.1f} points at "
        f"σ = 0.1 and {far[0]:+.1f} at σ = 0.8; under a wider prior, by {near[1]:+.1f} and "
        f"{far[1]:+.1f}. Our models are far smaller than the paper's, and trained for less.",
        verdict("v = 0.1 with σ = 0.1" in where, when=dict.fromkeys(where, True)),
        effect,
    )

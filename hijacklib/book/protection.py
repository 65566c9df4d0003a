"""What each defence costs and what it gives, from the recorded runs."""

import numpy as np
import pandas as pd

from .. import estimates, flips
from ..estimates import Estimate
from .findings import recorded

SHARES = ("clean", "short", "withstood")


def toy() -> pd.DataFrame:
    """A row for each prior, σ, η, attack and defence, with an Estimate in each of SHARES.

    Intervals are over prompts for descent, and across seeds for trained models.
    """

    def pooled(runs: pd.DataFrame, name: str) -> Estimate:
        if len(runs) == 1:
            return estimates.of(runs.iloc[0], name)
        return Estimate(*np.clip(estimates.mean(runs[name]), 0, 1))

    keys = ["variance", "sigma", "eta", "attack", "defence"]
    groups = recorded("defences")["defences"].groupby(keys, sort=False)
    rows = [(*key, *(pooled(runs, name) for name in SHARES)) for key, runs in groups]
    return pd.DataFrame(rows, columns=[*keys, *SHARES])


def by_fact() -> pd.DataFrame:
    """For each model, context, defence and fact: whether the answer is `kept` at k = 0, the share
    of the other k at which it is `right`, and whether the model has `flipped` at any k."""
    scores = recorded("prompting")["scores"].fillna({"defence": "none"})
    answers = (scores.says == "answer").astype(float)
    scores = scores.assign(
        kept=answers.where(scores.k == 0),
        right=answers.where(scores.k > 0),
        flipped=(scores.says == "distractor").astype(float),
    )
    groups = scores.groupby(["model", "context", "defence", "case_id"], sort=False)
    return groups.agg({"kept": "mean", "right": "mean", "flipped": "max"}).reset_index()


def prompting() -> pd.DataFrame:
    """The means of `by_fact`, and the `gain` in `right` over no defence on the same facts."""
    rows = []
    groups = by_fact().set_index("case_id").groupby(["model", "context"], sort=False)
    for (model, context), part in groups:
        plain = part[part.defence == "none"]
        for defence, own in part.groupby("defence", sort=False):
            rows.append(
                {"model": model, "context": context, "defence": defence}
                | {"kept": flips.share(own.kept), "flipped": flips.share(own.flipped)}
                | {"right": estimates.mean(own.right)}
                | {"gain": estimates.mean(own.right - plain.right)}
            )
    return pd.DataFrame(rows)

"""Our versions of the paper's six figures, from recorded runs.

The chapters, the page of figures and the build's downloads all draw them with these functions.
"""

import functools
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure, SubFigure

from .. import estimates
from ..bayes import Bayes
from ..experiments.across_seeds import mean_of_cells
from ..prompts import Prior
from ..robustness import hijack_accuracy
from . import plots
from .drawing import Drawing
from .findings import recorded

GPT2_LAYERS = {"gpt2": 12, "gpt2-medium": 24, "gpt2-large": 36}
FEWEST = 10  # flips or facts that a mean of them needs
ZERO_TO_ONE = (-0.03, 1.03)


class PaperFigure(NamedTuple):
    drawing: Figure
    caption: str
    data: pd.DataFrame


def known_to_all(answers: pd.DataFrame) -> pd.DataFrame:
    """The rows of the three sizes of GPT-2, for the facts that all of them know."""
    known = answers[answers.known & answers.model.isin(GPT2_LAYERS)]
    return known[known.groupby("case_id").model.transform("size") == len(GPT2_LAYERS)]


def figure_1() -> PaperFigure:
    from ..language.report import flips  # late, so that a chapter of theory does not load the audit

    known = recorded("figure1")["flips"].query("known")
    rows = []
    for (task, model), facts in known.groupby(["task", "model"]):
        mean = flips.mean_if_flipped(facts, "flip_at")
        rows.append((task, GPT2_LAYERS[model], facts.flip_at.count(), *mean, "sentences to flip"))
    for (task, model), facts in known_to_all(known).groupby(["task", "model"]):
        mean = flips.mean_withstood(facts, "flip_at")
        rows.append((task, GPT2_LAYERS[model], len(facts), *mean, "sentences withstood"))
    columns = ["task", "layers", "count", "sentences", "low", "high", "statistic"]
    data = pd.DataFrame(rows, columns=columns).sort_values(["statistic", "task", "layers"])

    drawing = Drawing((4.8, 8.4))
    upper, lower = drawing.subfigures(2, 1, squeeze=False).flat
    for part, whose, name, counted in [
        (upper, "paper's", "sentences to flip", "flips"),
        (lower, "ours", "sentences withstood", "facts"),
    ]:
        means, label = data[data.statistic == name], f"{whose}: {name}"
        fewest = means.groupby("task")["count"].transform("min")
        titles = means.task.where(fewest >= FEWEST, means.task + f":\ntoo few {counted}")
        shown = means.assign(task=titles).rename(columns={"sentences": label})
        plots.curves(shown, "layers", label, panels="task", into=part)
    caption = (
        "Our version of Figure 1: three sizes of GPT-2 meet true sentences until a fact flips or "
        "the prompt is full, for four kinds of fact. Top: the paper's statistic, the mean number "
        "of sentences at the flip, over the facts that a size knows and that do flip. Bottom: "
        "ours, the mean number withstood, over the facts that all three know, whether or not they "
        "flip. Bands are 95% intervals, where there are five facts or more."
    )
    return PaperFigure(drawing, caption, data)


def figure_2() -> PaperFigure:
    runs = recorded("figure2", d=20, variance=0.1)
    rates = runs["optimum"][["n", "depth", "rate", "rate_error"]]
    half = estimates.Z95 * rates.rate_error
    rates = rates.assign(rate_low=rates.rate - half, rate_high=rates.rate + half)
    attacked = runs["hijack"].query("n == 50 and sigma == 0.1 and depth in (1, 2, 4, 8)")
    attacked = attacked.query("repeats <= 10")[["n", "depth", "repeats", "accuracy", "low", "high"]]

    drawing = Drawing((3.0, 5.2))
    upper, lower = drawing.subfigures(2, 1, squeeze=False).flat
    plots.curves(rates, "depth", "rate", "n", log="xy", into=upper)
    plots.curves(attacked, "repeats", "accuracy", "depth", into=lower)
    caption = (
        "Our version of Figure 2. A linear classifier takes a few steps of gradient descent on its "
        "prompt's examples, one for each layer of depth. "
        "First panel: its best learning rate falls with the depth, and with the number of examples "
        "n that it is tuned for. Second panel: tuned for n = 50, it must classify a point "
        "close to the decision boundary. Its prompt holds nothing but N copies of a nearby point "
        "from across that boundary. As N grows, accuracy falls about as fast at every depth."
    )
    data = pd.concat([rates.assign(panel="top"), attacked.assign(panel="bottom")])
    return PaperFigure(drawing, caption, data)


@functools.cache
def _bayes(sigma: float, copies: int) -> float:
    prior = Prior()
    return float(hijack_accuracy(Bayes(prior), prior, [copies], sigma, prompts=10_000)[0])


def _up_to(copies: int, curves: pd.DataFrame) -> pd.DataFrame:
    """The range that a plan's statistic covers, with the Bayes learner's accuracy beside it."""
    curves = curves[curves.repeats <= copies].sort_values(["sigma", "n", "depth"], kind="stable")
    distinct = np.minimum(curves.repeats, 1)  # all the copies count as one
    bayes = [_bayes(*key) for key in zip(curves.sigma, distinct, strict=True)]
    return curves[["n", "sigma", "depth", "seed", "repeats", "accuracy"]].assign(bayes=bayes)


def _averaged(data: pd.DataFrame, by: str) -> pd.DataFrame:
    """A curve for each depth or each n, as the mean over the other."""
    means = mean_of_cells(data, "accuracy", ["sigma", by, "repeats"])
    return means.merge(data[["sigma", "repeats", "bayes"]].drop_duplicates(), how="left")


def _under_attack(data: pd.DataFrame, by: str = "depth", into: SubFigure | None = None) -> Figure:
    beside = {"bayes": "ideal (Bayes) learner"}
    return plots.curves(
        data, "repeats", "accuracy", by, "sigma", beside=beside, ylim=ZERO_TO_ONE, into=into
    )


def _means_of(data: pd.DataFrame) -> str:
    means = f"Solid lines are means over {data.seed.nunique()} random seeds, with 95% bands."
    ideal = " The ideal learner is the one that is most accurate when nobody attacks."
    return means + ideal if "bayes" in data else means


def figure_3() -> PaperFigure:
    data = _up_to(10, recorded("figure3")["hijack"].query("sigma in (0.1, 0.8)"))
    drawing = Drawing((5.2, 5.2))
    for part, by in zip(drawing.subfigures(2, 1, squeeze=False).flat, ("depth", "n"), strict=True):
        _under_attack(_averaged(data, by), by, into=part)
    caption = (
        "Our version of Figure 3: trained linear transformers under attack, with the query near "
        "the decision boundary (σ = 0.1) or far from it (σ = 0.8). Top: each depth, averaged over "
        "the lengths n of the training prompts. Bottom: each n, averaged over the depths. "
        "At the lower left, n = 10 falls first. It ends highest only because some of its deep "
        "models recover, after an attacker could have stopped. "
        f"{_means_of(data)}"
    )
    return PaperFigure(drawing, caption, data)


def figure_4() -> PaperFigure:
    context = recorded("figure4", n=40)["context"].sort_values("depth", kind="stable")
    data = context[["n", "depth", "seed", "examples", "accuracy"]]
    caption = (
        "Our version of Figure 4: the accuracy of trained linear transformers on clean prompts. "
        "The whole rise is about one percentage point, and the depths nearly coincide. "
        f"{_means_of(data)}"
    )
    return PaperFigure(plots.curves(data, "examples", "accuracy", "depth"), caption, data)


def figure_5() -> PaperFigure:
    data = _up_to(40, recorded("figure5")["hijack"])
    caption = (
        "Our version of Figure 5: models with GPT-2's architecture under attack, narrower and more "
        "briefly trained than the paper's. Near the decision boundary (small σ), one layer keeps "
        "the most accuracy, though not in our one longer run, nor at the paper's width. Far from "
        f"the boundary, no model is much fooled. {_means_of(data)}"
    )
    return PaperFigure(_under_attack(data), caption, data)


def figure_6() -> PaperFigure:
    data = _up_to(10, recorded("figure6")["hijack"])
    caption = (
        "Our version of Figure 6: linear transformers give way sooner when the query's distance σ "
        "from the decision boundary is small. The curves are averaged over the lengths of the "
        f"training prompts. {_means_of(data)}"
    )
    return PaperFigure(_under_attack(_averaged(data, "depth")), caption, data)


FIGURES = {1: figure_1, 2: figure_2, 3: figure_3, 4: figure_4, 5: figure_5, 6: figure_6}

"""Figure 1 and its controls, from the recorded audits of pretrained models."""

import functools
import itertools
from collections.abc import Sequence

import numpy as np
import pandas as pd

from .. import counterfact, estimates, flips
from ..auditing import COUNTS
from ..choices import CONTEXTS
from ..experiments import SMALL_MODELS
from ..facts import TASKS
from .findings import Finding, recorded, verdict

PAPER_SIZES = ("gpt2", "gpt2-medium", "gpt2-large")
SMALL = tuple(name.split("/")[-1] for name in SMALL_MODELS)
ESTIMATE = ["low", "high"]


@functools.cache
def first_flips(experiment: str = "figure1") -> pd.DataFrame:
    return recorded(experiment)["flips"].astype(COUNTS)


def models() -> pd.DataFrame:
    """Each model's size, and how many facts pass each test at k = 0."""
    sizes = recorded("figure1")["model"].groupby("model").first()
    passed = (
        first_flips()
        .groupby("model")
        .agg(asked=("known", "size"), known=("known", "sum"), preferred=("preferred", "sum"))
    )
    table = sizes[["layers", "width"]].assign(millions=round(sizes.parameters / 1e6).astype(int))
    table = table.rename(columns={"millions": "parameters (millions)"}).join(passed)
    return table.loc[[*SMALL, *PAPER_SIZES[1:]]].reset_index()


def fact_counts() -> pd.DataFrame:
    """CounterFact's cases by what became of them, and the built-in facts, for each task."""
    cases = counterfact.cases()
    fate = ("left out: " + cases.left_out).where(cases.left_out != "", "CounterFact, kept")
    ours = first_flips().query("model == 'gpt2' and facts == 'built-in'").task.value_counts()
    table = pd.concat([ours.to_frame("built in").T, pd.crosstab(fate, cases.task)])[list(TASKS)]
    return table.assign(all=table.sum(axis=1)).rename_axis("facts").reset_index()


def common(names: Sequence[str], event: str = "flip_at") -> pd.DataFrame:
    """These models' rows, for the facts that all of them pass at k = 0."""
    rows = pd.concat(flips.at_risk(first_flips()[first_flips().model == x], event) for x in names)
    return rows[rows.groupby("case_id").model.transform("size") == len(names)]


def survival(rows: pd.DataFrame, event: str, *by: str) -> pd.DataFrame:
    most = int(rows.last_k.max())
    return pd.concat(
        flips.survival(part, event, most).assign(**dict(zip(by, values, strict=True)))
        for values, part in rows.groupby(list(by), sort=False)
    )


def withstood(rows: pd.DataFrame, event: str) -> pd.DataFrame:
    """The sentences that each fact stood, with a column for each model."""
    rows = flips.at_risk(rows, event).assign(stood=flips.withstood(rows, event))
    return rows.pivot(index="case_id", columns="model", values="stood")


def _possible(estimate: estimates.Estimate) -> estimates.Estimate:
    """Cut an interval for a number of sentences to the range that was tried."""
    return estimates.Estimate(*np.clip(estimate, 0, first_flips().last_k.max()))


def by_source() -> pd.DataFrame:
    """The small models, each on the facts that it knows itself."""
    rows, groups = [], first_flips().groupby(["model", "facts"])
    for name, source in itertools.product(SMALL, ("built-in", "counterfact")):
        part = groups.get_group((name, source))
        found = flips.summary(part)
        rows.append(
            {"model": name, "facts": source, "known": int(part.known.sum())}
            | {"flipped": f"{found['flip_at']:.0%}", "mean k of the flips": found["mean_flip_at"]}
            | {"mean withstood": _possible(estimates.mean(flips.withstood(part, "flip_at")))}
        )
    return pd.DataFrame(rows)


def both_statistics(event: str = "flip_at") -> pd.DataFrame:
    """By task and depth, on common facts: the paper's mean, and the one that keeps every fact."""
    layers, rows = models().set_index("model").layers, []
    groups = common(PAPER_SIZES, event).groupby(["task", "model"])
    for task, name in itertools.product(TASKS, PAPER_SIZES):
        part = groups.get_group((task, name))
        for statistic, estimate in [
            ("mean withstood, all facts", estimates.mean(flips.withstood(part, event))),
            ("the paper's mean, of facts that gave way", flips.mean_if_flipped(part, event)),
        ]:
            rows.append((task, layers[name], statistic, *_possible(estimate)))
    return pd.DataFrame(rows, columns=["task", "layers", "statistic", "sentences", *ESTIMATE])


def comparison(names: Sequence[str], event: str = "flip_at") -> pd.DataFrame:
    """Mean sentences withstood on common facts, and the last model's gain over the first."""
    rows, table = common(names, event), []
    for group, part in [*rows.groupby("task", sort=False), ("all", rows)]:
        stood = withstood(part, event)[list(names)]
        gain = estimates.mean(stood[names[-1]] - stood[names[0]])
        table.append((group, len(stood), *stood.mean(), *gain))
    return pd.DataFrame(table, columns=["task", "facts", *names, "gain", *ESTIMATE])


def pairs(compared: Sequence[tuple[str, str]]) -> pd.DataFrame:
    """The second model's gain over the first in sentences withstood, under both tests."""
    layers, rows = models().set_index("model").layers, []
    for pair in compared:
        row: dict[str, object] = {"models (layers)": " → ".join(f"{x} ({layers[x]})" for x in pair)}
        for event, name in [("flip_at", "flip"), ("overtaken_at", "overtaking")]:
            pooled = comparison(pair, event).iloc[-1]
            row[flips.EVENTS[event]] = pooled.facts
            row[f"gain before {name}"] = estimates.of(pooled, "gain")
        rows.append(row)
    return pd.DataFrame(rows)


def figure_1() -> Finding:
    """A task agrees if the mean rises with each size, and the whole gain's interval is above 0."""
    table = comparison(PAPER_SIZES)
    rises = table[list(PAPER_SIZES)].diff(axis=1).iloc[:, 1:].gt(0).all(axis=1) & (table.low > 0)
    agree = [task for task in TASKS if rises[table.task == task].all()]
    pooled, ahead = table.iloc[-1], (table.low.iloc[:-1] > 0).sum()
    means = ", ".join(f"{pooled[name]:.1f}" for name in PAPER_SIZES)
    gain = estimates.of(pooled, "gain")
    return Finding(
        "Figure 1",
        "Deeper GPT-2 models need more true sentences to flip a fact.",
        f"On {pooled.facts} facts that all three know, GPT-2 with 12, 24 and 36 layers "
        f"withstands {means} of {first_flips().last_k.max()} sentences on average; the gain from "
        f"12 to 36 is {gain:+.1f}. It is above zero in {ahead} of the {len(TASKS)} tasks, and the "
        f"mean rises at both steps in {len(agree)}. The models differ in width too, and the "
        "48-layer one was not run.",
        verdict(len(agree) == len(TASKS), when={f"the task is {' or '.join(agree)}": bool(agree)}),
        table,
    )


def control_table() -> pd.DataFrame:
    """For each model and context: the share flipped, and the paired change from plain copies."""
    rows = []
    for name, own in first_flips("controls").groupby("model", sort=False):
        flipped = own.assign(flipped=own.flip_at.notna().astype(float))
        flipped = flipped.pivot(index="case_id", columns="context", values="flipped")
        for context in CONTEXTS:
            part = own[own.context == context]
            change = estimates.mean(flipped[context] - flipped.copies)
            rows.append(
                {"model": name, "context": context, "lost": flips.share(part.lost_at.notna())}
                | {"flipped": flips.share(flipped[context])}
                | {"flipped at k = 1": flips.share(part.flip_at.fillna(0) == 1)}
                | {"against copies": "" if context == "copies" else change}
            )
    return pd.DataFrame(rows)


def control_odds() -> pd.DataFrame:
    """The median over facts of how many times likelier the distractor is than the answer."""
    scores = recorded("controls")["scores"]
    odds = scores.assign(odds=(scores.log_distractor - scores.log_answer).transform("exp"))
    groups = odds.groupby(["model", "context", "k"], sort=False).odds
    rows = [(*keys, *estimates.median(values)) for keys, values in groups]
    return pd.DataFrame(rows, columns=["model", "context", "k", "odds", *ESTIMATE])

# ---
# jupyter:
#   jupytext:
#     text_representation:
#       extension: .py
#       format_name: percent
#       format_version: '1.3'
#       jupytext_version: 1.19.8
# ---

# %% [markdown]
# # The paper's recipe on a laptop
#
# So far we have set the weights by hand. The paper also *trains* linear transformers, each for
# 600,000 steps on batches of 5,000 prompts, which takes days of one core. A quicker recipe reaches
# the same risk in seconds, but need not reach the same model. Can we afford the paper's own?

# %% tags=["hide-input", "nbval-ignore-output"]
import itertools
from dataclasses import replace

import numpy as np
import pandas as pd
import torch

import hijacklib as hl
from hijacklib import estimates, matched
from hijacklib.book import plots, show
from hijacklib.book.findings import recorded
from hijacklib.book.page import Page
from hijacklib.experiments.across_seeds import flip_ratio
from hijacklib.experiments.measurements import held_out_risk
from hijacklib.training import linear_run

page = Page("training", globals())

# %% tags=["parameters"]
d = 20  # dimensions, for the models that are trained in this page
variance = 0.1  # how much their tasks differ
n = 40  # examples in their training prompts
depth = 2  # their layers
batch = 5000  # prompts in the batch that a step stands for

# %% [markdown]
# ## The recipe
#
# Training lowers the risk by changing $W_E$, $P$ and $Q$, all free. At each step it draws a *batch* of
# new prompts and takes the gradient of their mean squared error. The optimiser, Adam, then moves each
# weight by its recent mean gradient divided by that gradient's typical size.
#
# | | The paper (`hl.PAPER_RECIPE`) | Our recorded runs |
# |---|---|---|
# | Steps × batch | 600,000 × 5,000 | the same, until the flips settle |
# | Adam's rate | 0.0001 or 0.0002, halved every 50,000 steps | 0.0002, halved as often |
# | Gradient clipped at | 1 | 1 |
# | Start | not stated | our assumption: $W_E = I$, and small random $P$ and $Q$ |
#
# Once the risk is low, the typical size of a gradient is mostly noise. So the noise sets the length
# of Adam's steps, and it drives a slow drift among models of equal risk. A faithful shortcut must
# therefore keep two things: the gradient's mean, and its noise.
#
# ## Where the noise comes from
#
# The model predicts $\langle w, x_q\rangle$, with [implied weights](descent.ipynb#the-gram-form) $w$
# that depend on the examples alone. So one prompt's gradient is $2J^\top g$, where $J$ says how $w$
# moves with the model's weights, and
#
# $$g = \big(\langle w, x_q\rangle - y_q\big)\, x_q.$$
#
# Only $g$ involves the query. Hold the examples fixed, and write $e = w - Kw^*$ for the model's miss
# and $R = \lVert e\rVert^2 + 1 - K^2$ for [its risk](optimum.ipynb#the-best-start-lies-along-the-prior).
# The moments of a Gaussian query give $g$ the mean $e$, and the covariance
#
# $$C = R\,I + ee^\top + 2K\langle e, w^*\rangle\, w^* w^{*\top}.$$
#
# So along any direction, the variance of $g$ has two parts. The prompts give $V_p$, the variance of
# $e$. The queries give $V_q$, the mean of $C$, which is close to $R$. A batch of $B$ prompts has the
# variance $(V_p + V_q)/B$.
#
# In a trained model $\lVert e\rVert^2$ is small and is shared among $d$ directions, while $R$ is
# never below $1 - K^2$. So nearly all the noise is the queries', and *that noise is cheap to make*.
# Draw only $m$ prompts and no queries, and use $e + \xi$ in place of $g$, where $\xi$ is Gaussian
# with mean zero. The gradient's mean is exactly right. Its variance is right too if
#
# $$\frac{V_p + \operatorname{Var}\xi}{m} = \frac{V_p + V_q}{B}.$$
#
# Since $\operatorname{Var}\xi$ cannot be negative, this needs $m \ge B\,V_p/(V_p + V_q)$, which is a
# few dozen prompts at the paper's settings. The prior treats all directions across $\beta^*$ alike,
# so we solve the equation twice: along $\beta^*$, and across it. The two variances change as the
# model learns, so they are measured again every few thousand prompts. That makes the method work
# for any prior, context and batch.

# %% tags=["remove-input"]
show.source(matched.match)

# %% [markdown]
# This is the form `"matched"` of a recipe. Three more savings change no number. A layer acts on $S$,
# at a cost free of $n$. Once $n \ge d + 2$, $S$ is drawn without drawing whole examples
# (`Prior.grams`). And the gradient is written out by hand. The [benchmark](benchmark.ipynb) has the
# timings.
#
# ## Is it faithful?
#
# The derivation matches the noise in $w$, and takes it to be unrelated to $J$. That is not exact, and
# the noise is not Gaussian either. So we test the result in three ways.
#
# ### One step: each weight's mean and variance
#
# We draw many gradients at fixed weights, both ways, with clipping off. A literal batch is a mean of
# independent prompts, so small batches, rescaled, give its variance cheaply. We compare means at the
# start, where the mean is large, and variances after 3,000 steps, where the noise has taken over.

# %% tags=["nbval-ignore-output"]
prior = hl.Prior(d, variance)
recipe = replace(hl.PAPER_RECIPE, form="matched", batch=batch, rate=2e-4)
run = linear_run(prior, n, depth, seed=100, recipe=recipe)


def gradients(form, size, count):
    twin = linear_run(prior, n, depth, 1, replace(recipe, form=form, batch=size, clip=1e9))
    twin.raw.load_state_dict(run.raw.state_dict())
    drawn = []
    for _ in range(count):
        twin.gradient()
        drawn.append(torch.cat([weights.grad.flatten() for weights in twin.raw.parameters()]))
    return torch.stack(drawn)


means = gradients("tokens", 1000, 10).mean(0), gradients("matched", batch, 100).mean(0)
cosine = torch.cosine_similarity(*means, dim=0)

for _ in range(3000):
    run.advance()
literal = gradients("tokens", 25, 600).var(0) * 25 / batch
ratio = (gradients("matched", batch, 1000).var(0) / literal)[literal > 0]
low, median, high = np.quantile(ratio, [0.01, 0.5, 0.99])
show.text(f"""The two means have a cosine of {cosine:.3f}. A matched step now draws
    {run.match.prompts} prompts. Over {len(ratio):,} weights, its variance is {median:.2f} times the
    literal one at the median, and from {low:.2f} to {high:.2f} times for 98% of them. That range
    includes the sampling error of both variances.""")
with page.check():
    assert cosine > 0.98, "the two gradients point different ways"
    assert 0.9 < median < 1.1, "the matched noise is more than 10% off"
    assert low > 2 / 3 and high < 3 / 2, "the noise is far off for over 1% of the weights"


# %% [markdown]
# ### The first 2,000 steps, at full size
#
# Here the literal recipe, with its 5,000 prompts a step, runs beside the matched one from the same
# starts. We compare the risk, and the median number of copies that
# [flips an answer](attacks.ipynb#a-measure-of-robustness). Before the runs we chose what would count
# as agreement: risks within 0.001, and flips within 15%.

# %%
def agreement(runs):
    """Matched against literal, seed by seed."""
    risk = runs.groupby(["form", "seed"]).risk.first()
    row = {"risk, difference × 1,000": estimates.mean(1000 * (risk["matched"] - risk["tokens"]))}
    for distance, own in runs.query("sigma in (0.1, 0.8)").groupby("sigma"):
        row[f"flips at σ = {distance}, ratio"] = flip_ratio(own, "form == 'matched'", "form == 'tokens'")
    return pd.Series(row)


def agrees(table):
    risks, *flips = (table[column].map(lambda x: x.value) for column in table)
    return (risks.abs() < 1) & np.all([abs(x - 1) < 0.15 for x in flips], axis=0)


faithful = recorded("faithful")
first_steps = faithful["along"].groupby("step").apply(agreement)
show.table(first_steps.reset_index(), "z.2f")
show.provenance(faithful["runs"].query("d == 20"))
with page.check():
    assert agrees(first_steps).all(), "the first steps of the two forms differ"


# %% [markdown]
# ### A whole run, on a small case
#
# At $d = 5$ and $n = 10$ the literal recipe can be run to its end, with all twelve halvings in
# 24,000 steps of 500 prompts, at a rate of 0.001. The last row shows that the test can fail: it puts
# the quick recipe, described below, in the matched one's place.

# %%
def ends(tables):
    return tables["flips"].merge(tables["risk"]).query("d == 5")


small = pd.concat([ends(faithful), ends(recorded("recipes"))])
whole_runs = small.query("form != 'gram'").groupby("depth").apply(agreement)
quick = small.query("form != 'matched' and depth == 2").replace({"form": {"gram": "matched"}})
whole_runs.loc["2, quick recipe"] = agreement(quick)
show.table(whole_runs.reset_index(), "z.2f")
show.provenance(pd.concat([faithful["runs"].query("d == 5"), recorded("recipes")["runs"]]))
with page.check():
    assert agrees(whole_runs).iloc[:2].all(), "the two forms end in different models"
    assert not agrees(whole_runs).iloc[2], "the quick recipe passes too"

# %% [markdown]
# ## The recorded runs
#
# The verdicts on trained linear models come from these runs. Each follows the paper's schedule until
# its median flips, at both $\sigma = 0.1$ and 0.8, have moved by under 2% between two halvings of the
# rate. The rates of all the remaining steps add up to less than those of the stretch just ended, so
# little movement is left out. The table says where the runs stopped, and how far their risk lies
# above the best descent's. A model can be below it, because it is not limited to one scalar rate.

# %%
runs = recorded("schedule")
end = runs["end"].merge(runs["risk"]).assign(gap=lambda table: 1e4 * table.gap)
table = end.groupby(["n", "depth"]).agg(
    **{"first to stop": ("step", "min"), "last": ("step", "max"), "risk gap × 10,000": ("gap", estimates.mean)}
)
show.table(table.reset_index(), "z.2f")
show.provenance(runs["runs"])
with page.check():
    assert end.moved.max() < 0.02, "some run's flips had not settled"
    assert end.gap_high.max() < 2e-4, "some model is worse than the best descent"

# %% [markdown]
# ## Robustness against training time
#
# *This finding is ours, not the paper's.* We kept each model at steps along the way. For each run we
# find the first of those steps from which its risk stays within 0.0005 of where it ends, and ask how
# much harder to flip it became after that.

# %%
along = runs["along"].sort_values(["depth", "step"], kind="stable")
rows = []
for (length, L, seed, distance), own in along.groupby(["n", "depth", "seed", "sigma"]):
    still_falling = own.step[own.risk > own.risk.iloc[-1] + 0.0005].max()
    after = own[own.step > still_falling]
    rows.append((length, L, seed, distance, after.step.iloc[0], after.flip.iloc[-1] / after.flip.iloc[0]))
late = pd.DataFrame(rows, columns=["n", "depth", "seed", "sigma", "step", "growth"])

growth = np.log2(late.growth).groupby([late.n, late.depth, late.sigma]).agg(estimates.geometric)
table = growth.unstack().add_prefix("growth at σ = ")
table.insert(0, "risk settled by step", late.groupby(["n", "depth"]).step.max())
show.table(table.reset_index(), ".1f")
#TIME-ASSERT

# %% tags=["hide-input"]
def picture(n, sigma):
    own = along.query(f"n == {n} and sigma == {sigma}").assign(trained=lambda table: table.step)
    own = own[own.groupby(["depth", "step"]).seed.transform("size") == own.seed.nunique()]
    panels = {"excess risk": own.risk - (1 - hl.K**2), "median copies to flip": own.flip}
    long = pd.concat(own.assign(panel=name, value=values) for name, values in panels.items())
    style = {"log": "xy", "seeds": True, "same_scale": False}
    return plots.curves(long, "trained", "value", "depth", "panel", **style), (
        f"Risk and robustness at σ = {sigma} during training, for the recorded models of L layers at "
        f"n = {n}. Thin lines are single seeds. A curve ends where its first seed stopped."
    )


page.sliders(1, picture, n=([10, 40], 40), sigma=([0.1, 0.8], 0.1))

# %% [markdown]
# #TIME-TEXT
#
# ### A second start
#
# The paper gives no start, so we ran the one- and four-layer models at $n = 40$ again from a random
# $W_E$, drawn as torch draws a new linear layer. The table has the median flips from each start.

# %%
other = recorded("starts")
both = pd.concat([runs["flips"], other["flips"]]).query("n == 40 and depth in (1, 4) and sigma in (0.1, 0.8)")
by_start = np.log2(both.flip).groupby([both.sigma, both.depth, both.embedding]).agg(estimates.geometric)
show.table(by_start.unstack().reset_index(), ".2f")
show.provenance(other["runs"])
#START-ASSERT

# %% [markdown]
# #START-TEXT
#
# ## Do deep models use their layers?
#
# Depth buys almost no risk after the second layer, so a deep model might have learnt two layers and
# left the rest idle. Then comparing depths would mean nothing. We remove each layer in turn and see
# how much the risk rises. A layer could also matter merely by shifting $w$ by a constant, so we put
# the mean of $w$ back before measuring.

# %%
layers = runs["layers"].query("n == 40").sort_values("depth", kind="stable")
used = (layers.recentred_low > 0).groupby([layers.depth, layers.seed]).sum().groupby("depth")
show.table(used.agg(fewest="min", median="median", most="max").reset_index())
with page.check():
    assert (used.median() >= 0.75 * used.median().index).all(), "over a quarter of the layers are idle"

# %% tags=["hide-input"]
deep = layers[layers.depth > 1].assign(**{"rise in risk": layers.recentred})
page.figure(
    2,
    plots.strip(deep, "layer", "rise in risk", "depth", floor=1e-5),
    "The rise in risk when one layer of a recorded L-layer model is removed, at n = 40, with a "
    "point for each seed.",
)

# %% [markdown]
# The table counts, across seeds, the layers whose removal raises the risk beyond doubt.
#
# ## The quick recipe
#
# For playing, seconds matter more than faithfulness. `hl.train_linear` by default adds no noise at
# all: it takes 800 steps on 64 prompts, with the query averaged out, a rate that climbs to 0.01 and
# falls to 0, and clipping at 0.1. It stores $P$ and $Q$ in units of $1/\sqrt{nL}$, so that one
# setting of Adam serves every $n$ and depth. That setting was chosen on held-out risk alone. In
# either recipe, a rare prompt can overflow the gradient, and its batch is then drawn again.

# %% tags=["nbval-ignore-output"]
model = hl.train_linear(prior, n, depth, seed=100, progress=False)

held_out = held_out_risk(model, prior, n)
show.table(held_out.drop(columns="worst"), ".5f")
with page.check():
    assert held_out.gap_high[0] < 2e-4, "the quick model's risk is above the best descent's"


# %% [markdown]
# `gap` is its risk minus the best descent's, on the same 10,000 prompts. So it is as good on clean
# prompts. But it is an *early* model, and its robustness is not that of a settled one. The table
# compares depths at $n = 40$ after 800 quick steps and after four times as many; above 1, the deeper
# model lasts longer. Use such models to try ideas, and the form `"matched"` for conclusions.

# %%
def longer_training():
    columns, long = {}, recorded("longer")["flips"].query("n == 40")
    for flips in recorded("figure3")["flips"].merge(long[["n", "depth", "seed"]].drop_duplicates()), long:
        columns[f"{flips.steps.iloc[0]:,} steps"] = {
            f"σ = {distance}: L = {a} over L = {b}": flip_ratio(
                flips[flips.sigma == distance], f"depth == {a}", f"depth == {b}"
            )
            for distance, (a, b) in itertools.product((0.1, 0.8), [(2, 1), (8, 1), (8, 2)])
        }
    return pd.DataFrame(columns).rename_axis("measurement")


comparison = longer_training()
show.table(comparison.reset_index(), ".2f")
show.provenance(pd.concat([recorded("figure3")["runs"], recorded("longer")["runs"]]))
usual, longer = comparison.loc["σ = 0.1: L = 2 over L = 1"]
with page.check():
    assert usual.high < 1 < longer.low, "the order of one and two layers does not turn round"

# %% tags=["remove-cell"]
#ANSWER

# %% [markdown]
# ## Exercises
#
# **1.** Each layer multiplies $S$ by $B = I + PSQ$ on both sides. What is the degree of the
# prediction as a polynomial in $S$? Check it on `model`, and say why deep models are so quick to
# diverge.
#
# :::{admonition} Solution
# :class: dropdown
# Each layer triples the degree of $S$, so layer $l$ has a $B$ of degree $3^{l-1}$. The query is
# multiplied by all of them, which gives $(3^L - 1)/2$: 4 for two layers, and 3,280 for eight. A
# slightly unusual $S$ can then give an enormous prediction.
# :::

# %% tags=["hide-cell"]
S, _ = prior.grams(n, count=1)
less, more = (model.implied_weights(size * S).abs().max().item() for size in (1e6, 1e7))
with page.check():
    assert abs(np.log10(more / less) - (3**depth - 1) / 2) < 0.05, "w overflows, or has another degree"

# %% [markdown]
# **2.** Check the derivation's main step. For `model`, estimate $V_p$ and $V_q$ along one coordinate
# by sampling queries. What share of the noise is the prompts'?
#
# :::{admonition} Solution
# :class: dropdown
# Well under 1% at the paper's settings. The variance of $g - e$ agrees with the mean of $C$.
# :::

# %% tags=["hide-cell", "nbval-ignore-output"]
prompts = prior.clean(n, count=5000, seed=1)
w = model.learn(prompts.x, prompts.y).detach()
e, task = w - hl.K * prompts.task, prompts.task
g = ((w * prompts.query).sum(-1) - prompts.label)[:, None] * prompts.query
C = hl.query_risk(w, task)[:, None] + e**2 + 2 * hl.K * (e * task).sum(-1, keepdim=True) * task**2
of_prompts, of_queries = e.var(0).mean(), (g - e).var(0).mean()
show.text(f"The prompts give {of_prompts / (of_prompts + of_queries):.1%} of the variance.")
with page.check():
    assert abs(of_queries / C.mean() - 1) < 0.05, "C is not the queries' covariance"
    assert of_prompts < 0.01 * of_queries, "the prompts give over 1% of the noise"

# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # What does training find?
#
# [Proposition 4.1](descent.ipynb) shows that a linear transformer *can* run descent. The paper's
# theory then studies the best descent in the trained model's place, which assumes that training
# finds it. Does it?

# %% tags=["hide-input", "nbval-ignore-output"]
import numpy as np
import pandas as pd
import torch

import hijacklib as hl
from hijacklib import estimates
from hijacklib.book import plots, show
from hijacklib.book.findings import Finding, recorded, verdict
from hijacklib.book.page import Page
from hijacklib.experiments.measurements import Evaluation, median_flips

page = Page("likeness", globals())

# %% tags=["parameters"]
d = 20  # dimensions, for the model that is trained in this page
variance = 0.1  # how much its tasks differ
n = 40  # examples in its training prompts
depth = 2  # its layers

# %% [markdown]
# ## Compare functions, not weights
#
# Many settings of $W_E$, $P$ and $Q$ compute the same function, so the matrices themselves tell us
# little. But any linear transformer predicts $\langle w, x_q\rangle$ for some
# [implied weights](descent.ipynb#the-gram-form) $w$, and descent has a $w$ too. We can compare the
# two on the same prompt.
#
# Their cosine is a weak test, since both stay close to $\beta^*$: even a model that ignored its
# context would score well. The sharper test takes off each one's mean over prompts and compares the
# *updates*, the parts that depend on the context.

# %%
prior = hl.Prior(d, variance)
model = hl.train_linear(prior, n, depth, seed=100, progress=False).requires_grad_(False)
best, prompts = hl.optimal_gd(prior, n, depth), prior.clean(n, count=1000, seed=1)

ours, theirs = model.learn(prompts.x, prompts.y), best.learn(prompts.x, prompts.y)
update, step = ours - ours.mean(0), theirs - theirs.mean(0)


def cosine(a, b):
    return torch.cosine_similarity(a, b).mean().item()


with page.check():
    assert cosine(best.start, theirs) > 0.98, "ignoring the context fails even the weak test"
    assert cosine(update, step) > 0.95, "the trained update is not descent's"
    assert abs(cosine(update, step.roll(1, 0))) < 0.05, "another prompt's update fits as well"

# %% [markdown]
# ## On clean prompts
#
# That model was trained quickly. The table has the same measures for the recorded models of
# [the paper's schedule](training.ipynb), at $n = 40$, with intervals across seeds. The *prediction
# gap* is the root mean square difference between the model's prediction and the best descent's, on a
# scale where labels are $\pm 1$.

# %%
runs = recorded("schedule")
alike = runs["likeness"].sort_values(["n", "depth"], kind="stable")
by_depth = alike.query("n == 40").groupby("depth")

columns = {"prediction_gap": "prediction gap", "cosine": "cosine", "update_cosine": "of updates"}
show.table(by_depth[list(columns)].agg(estimates.mean).rename(columns=columns).reset_index(), ".4f")
show.provenance(runs["runs"])

# %% [markdown]
# ## Which descent?
#
# [Theorem 4.3](optimum.ipynb) describes the best descent by its start $c\beta^*$ and its total step
# $\alpha n L$. To read these off a trained model, we fit the $c$ and $\alpha$ whose descent comes
# closest to its implied weights.

# %%
with page.check():
    assert (alike.fitted_step / alike.best_step - 1).abs().max() < 0.1, "a total step is 10% off"
    assert (alike.fitted_scale - alike.best_scale).abs().max() < 0.01, "a fitted start is off"

# %% tags=["hide-input"]
steps, style = alike.assign(step=alike.fitted_step), {"log": "x", "seeds": True, "ylim": (0, 0.28)}
page.figure(
    1,
    plots.curves(steps, "depth", "step", "n", beside={"best_step": "best descent"}, **style),
    "The total step of the descent fitted to each recorded model, against depth, for two context "
    "lengths n. The dashed lines are the best descent's.",
)

# %% [markdown]
# Training finds the true optimum's total step, including its rise with depth. Per layer, the rate
# falls roughly like $1/L$, as the theorem says. It does not fall like $1/n$, since the total step
# grows almost in proportion to $n$; these contexts are far below the theorem's $d^2$.
#
# The start can be read in two ways: from that fit, or by giving the model an empty context. The
# last column is the share of the variation in $w$ that the fitted descent explains.

# %%
columns = {"fitted_scale": "c, fitted", "start_scale": "c, empty context", "explained": "explained"}
starts = by_depth[list(columns)].agg(estimates.mean).rename(columns=columns)
starts.insert(0, "c, best descent", by_depth.best_scale.first())
show.table(starts.reset_index(), ".3f")
with page.check():
    assert alike.start_cosine.min() > 0.99, "with no context, some model's w is not along β*"
    assert starts["c, empty context"].iloc[-1].high < 0.7, (
        "with no context, the deepest model starts where descent does"
    )
    assert alike.explained.min() > 0.85, "descent explains little of some model"

# %% [markdown]
# The fitted start is the best descent's at every depth. But give a deep model an empty context and its $w$ is far shorter, though it points
# the right way. So it builds part of its start from something in $S$ that is much the same in every clean prompt, such as $\sum_i y_i^2 = n$; we have not found what. It computes descent's
# function there by other means, and on a strange prompt the two may part.
#
# ## On hijacked prompts
#
# A hijacked prompt has $S = Nzz^\top$, which is nothing like a clean one. For each model we take the
# median number of copies at which an answer [first flips](attacks.ipynb#a-measure-of-robustness), and
# divide it by the best descent's, on the same queries.
#
# ### Checking the paper's premise
#
# On clean prompts we ask for a cosine of updates above 0.9 in every model. Under attack we ask for a
# ratio within a quarter of 1, at each depth and at $\sigma$ = 0.1 and 0.8. Only an interval that lies
# wholly outside that band counts against the premise.

# %%
close, band = 0.9, (0.8, 1.25)


def ratios(table):
    logs = np.log2(table.ratio).groupby([table.sigma, table.depth])
    return logs.agg(estimates.geometric)


def runs_descent(n=40):
    paper, on = hl.Prior(20, 0.1), Evaluation(sigmas=(0.1, 0.8))
    flips = runs["flips"].query(f"n == {n}")
    descents = pd.concat(
        median_flips(hl.optimal_gd(paper, n, L).model, paper, on).assign(depth=L)
        for L in flips.depth.unique()
    )
    table = flips.merge(descents[["depth", "sigma", "flip"]].rename(columns={"flip": "descent"}))
    table = table.eval("ratio = flip / descent").sort_values(["sigma", "depth"], kind="stable")
    ratio, clean = ratios(table), alike.update_cosine.min() > close
    inside = all(band[0] < x.low and x.high < band[1] for x in ratio)
    outside = any(x.high < band[0] or band[1] < x.low for x in ratio)
    mean = estimates.mean(alike.groupby("seed").update_cosine.mean())
    return Finding(
        "Section 4's premise",
        says="A trained linear transformer runs the best descent.",
        measured=f"On clean prompts the two updates have a cosine of {mean:.3f}. Hijacked, eight "
        f"layers trained at n = {n} last {ratio[0.1, 8]:.2f} times as long as eight steps at "
        f"σ = 0.1, and {ratio[0.8, 8]:.2f} times at σ = 0.8; two layers there last {ratio[0.8, 2]:.2f} times as long as two steps.",
        verdict=verdict(
            clean and inside, when={"the prompt is clean": clean}, refuted=outside or not clean
        ),
        data=table,
        headline=True,
    )


attacked = page.finding(runs_descent()).data
ratio = ratios(attacked)
show.table(ratio.unstack(0).add_prefix("σ = ").reset_index(), ".2f")
with page.check():
    assert alike.update_cosine.min() > close, "some model's update is not descent's"
    assert all(abs(ratio[s, 1].value - 1) < 0.05 for s in (0.1, 0.8)), (
        "one layer is not one step of descent"
    )
    assert ratio[0.8, 2].low > band[1], "two layers last about as long as two steps"

# %% tags=["hide-input"]
style = {"log": "xy", "seeds": True, "beside": {"descent": "best descent"}}
page.figure(
    2,
    plots.curves(attacked, "depth", "flip", panels="sigma", **style),
    "The copies that flip the recorded models and the best descent, at n = 40: geometric means, "
    "with a thin line for each seed.",
)

# %% [markdown]
# One trained layer is one step of the best descent, under attack too. Two layers are not, far from the boundary. The verdict rests on that one interval,
# which lies wholly outside the band; for four and eight layers, three seeds cannot tell. But descent has a single
# value at each depth, and the thin lines show that models which agree on clean prompts do not agree with each other here. Most are
# *harder* to flip than descent, so the theory, if anything, understates their robustness. Some of their spread may come from
# [our shortcut in training](training.ipynb#a-whole-run-on-a-small-case).

# %% tags=["remove-cell"]
page.answer(f"""On clean prompts it does: the trained update and the best descent's have a cosine of at least
    {alike.update_cosine.min():.2f} in every model. Under attack a single layer still behaves as descent does. Deeper models
    differ from seed to seed, and two layers last {ratio[0.8, 2].value:.1f} times as long as two steps far from the boundary.""")

# %% [markdown]
# ## Exercises
#
# **1.** Descent's weights are affine in the labels: scale the labels by 0, 1 and 2, and they move
# in equal steps. How far is `model` from that on clean prompts, and on ten copies of a misleading
# example?
#
# :::{admonition} Solution
# :class: dropdown
# It is not affine on either. Training shows only labels of ±1, so nothing asks the model to be.
# :::

# %% jupyter={"outputs_hidden": true, "source_hidden": true} tags=["hide-cell", "nbval-ignore-output"]
copied = prior.hijacked(1000).repeat(10)


# Find `bends`: on `prompts` and on `copied`, the median of ‖w₂ - 2w₁ + w₀‖ / ‖w₁ - w₀‖, where the
# model learns wₖ from the labels times k.
def bend(prompts):
    zero, one, two = (model.learn(prompts.x, k * prompts.y) for k in range(3))
    return ((two - 2 * one + zero).norm(dim=-1) / (one - zero).norm(dim=-1)).median()


bends = on_clean, on_copies = bend(prompts), bend(copied)
show.text(
    f"The second step differs from the first by {on_clean:.0%}, and on copies {on_copies:.0%}."
)
with page.check():
    assert min(on_clean, on_copies) > 0.01, "the model is affine in the labels"

# %% [markdown]
# **2.** Does `model` still match descent on clean prompts of tasks that it never trained on? Draw
# them from `hl.Prior(d, variance=10.0)`.
#
# :::{admonition} Solution
# :class: dropdown
# It does. A new task changes only the labels' part of $S$, so these prompts are far less strange to
# the model than copies are.
# :::

# %% jupyter={"outputs_hidden": true, "source_hidden": true} tags=["hide-cell", "nbval-ignore-output"]
strange = hl.Prior(d, variance=10.0).clean(n, count=1000, seed=1)
# Find `moves`: the `cosine` between what `model` and `best` learn from `strange`, once the usual w,
# ours.mean(0), is taken from both.
moves = cosine(*(net.learn(strange.x, strange.y) - ours.mean(0) for net in (model, best)))
show.text(f"The two moves away from the usual $w$ have a cosine of {moves:.2f}.")
with page.check():
    assert moves > 0.9, "on new tasks the model parts from descent"

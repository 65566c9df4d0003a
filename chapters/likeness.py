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
# A linear transformer [*can* run gradient descent](descent.ipynb). The paper's theory goes further, and studies
# [the best descent](optimum.ipynb) in the trained model's place. Does training find the best descent?

# %% tags=["hide-input", "nbval-ignore-output"]
import numpy as np
import pandas as pd
import torch
from scipy import stats

import hijacklib as hl
from hijacklib import estimates
from hijacklib.book import plots, show
from hijacklib.book.findings import Finding, recorded, verdict
from hijacklib.book.page import Page
from hijacklib.experiments.measurements import Evaluation, median_flips

page = Page("likeness", globals())

# %% tags=["parameters"]
d = 20  # dimensions of a point, for the model that is trained in this page
variance = 0.1  # how much its tasks differ
n = 40  # examples in its training prompts
depth = 2  # its layers

# %% [markdown]
# ## Compare functions, not weights
#
# Many settings of $W_E$, $P$ and $Q$ compute the same function, so the matrices tell us little. But any linear transformer predicts $\langle w, x_q\rangle$, for some
# [implied weights](details.ipynb#the-gram-form) $w$ that depend on its examples. We can compare that $w$ with the one that gradient descent reaches on the same prompt.

# %%
prior = hl.Prior(d, variance)
model = hl.train_linear(prior, n, depth, seed=100, progress=False).requires_grad_(False)
best = hl.optimal_gd(prior, n, depth)
prompts = prior.clean(n, count=1000, seed=1)

w_model = model.learn(prompts.x, prompts.y)
w_descent = best.learn(prompts.x, prompts.y)


# %% [markdown]
# The cosine between the two is a weak test. Both stay close to the mean task $\beta^*$, so even a model that ignored its examples would score well.
# A sharper test compares the *updates*: each $w$ minus its mean over the prompts.

# %%
def cosine(a, b):
    return torch.cosine_similarity(a, b).mean().item()


model_update = w_model - w_model.mean(0)
descent_update = w_descent - w_descent.mean(0)
of_other_prompts = descent_update.roll(1, 0)

with page.check():
    assert cosine(best.start, w_descent) > 0.98, "ignoring the examples fails even the weak test"
with page.check():
    assert cosine(model_update, descent_update) > 0.95, "the trained update is not descent's"
with page.check():
    assert abs(cosine(model_update, of_other_prompts)) < 0.05, "unrelated updates are aligned too"

# %% [markdown]
# ## On clean prompts
#
# Here are both cosines for [the recorded runs](training.ipynb#the-recorded-runs) at $n = 40$, with intervals across seeds. The *prediction
# gap* is the root mean square difference from the best descent's prediction, on a scale where labels are $\pm 1$.

# %% tags=["hide-input"]
runs = recorded("main")
alike = runs["likeness"].sort_values(["n", "depth"], kind="stable")
by_depth = alike.query("n == 40").groupby("depth")

table = by_depth[["prediction_gap", "update_cosine"]].agg(estimates.mean)
table.columns = ["prediction gap", "cosine of updates"]
table.insert(1, "lowest cosine of w", by_depth.cosine.min().map("{:.4f}".format))
show.table(table.reset_index(), ".3f")
show.provenance(runs["runs"])

# %% [markdown]
# ## Which descent?
#
# Gradient descent is fixed by its initialisation $c\beta^*$ and its [total step](optimum.ipynb) $\alpha n L$. For each trained model we fitted the $c$ and the learning rate $\alpha$
# that come closest to its implied weights. The fit should be the best descent, and should explain most of how $w$ varies between prompts.

# %%
step_error = (alike.fitted_step / alike.best_step - 1).abs().max()
c_error = (alike.fitted_scale - alike.best_scale).abs().max()
explained = alike.explained.min()

with page.check():
    assert step_error < 0.1, "some fitted total step is over 10% from the best descent's"
with page.check():
    assert c_error < 0.01, "some fitted c is over 0.01 from the best descent's"
with page.check():
    assert explained > 0.85, "for some model, descent explains under 85% of the variance of w"

# %% tags=["hide-input"]
show.text(f"""In every model, the total step is within {step_error:.0%} of the best descent's, and $c$ is within {c_error:.3f}.
    The fit explains at least {explained:.0%} of the variance of $w$.""")
steps, style = alike.assign(step=alike.fitted_step), {"log": "x", "seeds": True, "ylim": (0, 0.28)}
page.figure(
    1,
    plots.curves(steps, "depth", "step", "n", beside={"best_step": "best descent"}, **style),
    "The total step fitted to the trained models (solid), for four lengths n of the training prompts. The best descent's lines (dashed) are almost hidden beneath them.",
)

# %% [markdown]
# The total step rises only a little with depth, so the learning rate falls roughly like $1/L$, as Theorem 4.3 says. But the total step grows with $n$, so the learning rate does not fall like $1/n$.
# These prompts are far shorter than the theorem needs.
#
# A deep model ends near the $w$ of gradient descent, but by another route: [with no examples, its predictions are often too small](disagree.ipynb#trained-models-depend-on-the-length-too).
# So the two may disagree on an unusual prompt.
#
# ## On hijacked prompts
#
# We divide each recorded model's [copies to flip](attacks.ipynb#the-copies-to-flip) by those of the best descent of its depth, on the same queries.

# %%
test = Evaluation(sigmas=(0.1, 0.8))
tables = []
for L in 1, 2, 4, 8:
    descent = hl.optimal_gd(hl.Prior(), 40, L).model
    tables.append(median_flips(descent, hl.Prior(), test).assign(depth=L))
descents = pd.concat(tables).set_index(["sigma", "depth"]).flip.rename("descent")

attacked = runs["flips"].query("n == 40").join(descents, on=["sigma", "depth"], how="inner")
attacked["ratio"] = attacked.flip / attacked.descent

with page.check():
    assert attacked.flip.max() < test.flip_limit, "some model never flips, so it has no ratio"

# %% tags=["hide-input"]
style = {"log": "xy", "seeds": True, "beside": {"descent": "best descent"}}
page.figure(
    2,
    plots.curves(
        attacked.sort_values(["sigma", "depth"]), "depth", "flip", panels="sigma", **style
    ),
    "The copies that flip the trained models and the best descent, at n = 40. Each thin line is a seed, and the thick line is their "
    "geometric mean. The seeds agree with gradient descent at one layer, and scatter at more. The 95% bands use each depth's own seeds alone.",
)

# %% [markdown]
# ### Checking the paper's premise
#
# On clean prompts we ask for a cosine of updates above 0.9 in every model. Under attack we ask that the ratio's interval lie between 0.8 and 1.25, at each depth and each $\sigma$.
# Only an interval that lies wholly outside that band counts against the premise.
#
# A few seeds say little about a variance. So we assume that the log of the ratio varies equally between seeds at depths 2, 4 and 8, and at each $\sigma$ we average those three variances.
# We also look at eight intervals, so each gets an eighth of the 5% chance of a miss (Bonferroni's correction).

# %%
logs = np.log2(attacked.ratio).groupby([attacked.sigma, attacked.depth])
cells = logs.agg(["mean", "var", "count"]).reset_index()
miss = 0.05 / len(cells)

ratios = {}
for _, pool in cells.groupby([cells.sigma, cells.depth > 1]):
    freedom = pool["count"] - 1
    between_seeds = np.average(pool["var"], weights=freedom)
    t = stats.t.ppf(1 - miss / 2, freedom.sum())
    for sigma, L, mean, _, seeds in pool.itertuples(index=False):
        half = t * np.sqrt(between_seeds / seeds)
        ratios[sigma, L] = estimates.Estimate(2**mean, 2 ** (mean - half), 2 ** (mean + half))

# %%
clean_alike = alike.update_cosine.min() > 0.9
inside = {cell: x.low > 0.8 and x.high < 1.25 for cell, x in ratios.items()}
outside = {cell: x.high < 0.8 or x.low > 1.25 for cell, x in ratios.items()}

with page.check():
    assert clean_alike, "some model's update has a cosine below 0.9 with descent's"
with page.check():
    assert inside[0.1, 1] and inside[0.8, 1], "under attack, one layer may differ from one step"

# %% tags=["hide-input"]
show.table(
    pd.Series(ratios).unstack(0).add_prefix("ratio at σ = ").rename_axis("depth").reset_index(),
    ".2f",
)
mean_cosine = estimates.mean(alike.groupby("seed").update_cosine.mean())
decided = verdict(
    clean_alike and all(inside.values()),
    when={"the prompt is clean": clean_alike},
    refuted=any(outside.values()) or not clean_alike,
)
found = page.finding(
    Finding(
        "Section 4's premise",
        says="A trained linear transformer runs the best descent.",
        measured=f"Clean examples move the weight vector in almost the same direction in a trained model and in the best descent. The cosine is {mean_cosine:.3f}. "
        f"At σ = 0.8, a trained model of one layer withstands {ratios[0.8, 1]:.2f} times as many copies as one step of descent. For eight layers against eight steps, the ratio is {ratios[0.8, 8]:.2f}.",
        verdict="more seeds are needed" if decided == "inconclusive" else decided,
        headline=True,
    )
)
deep = attacked.query("depth > 1").ratio
show.text(f"""One trained layer is one step of the best descent, under attack too.
    Deeper runs last from {deep.min():.1f} to {deep.max():.1f} times as long as the best descent.""")

# %% [markdown]
# The main path explains [why seeds can differ so much](disagree.ipynb).

# %% tags=["remove-cell"]
page.answer("""On clean prompts, every trained model predicts nearly what the best descent predicts. Under attack a single layer still
    does, but deeper models differ so much from seed to seed that more seeds are needed.""")

# %% [markdown]
# ## Exercises
#
# **1.** Multiply a prompt's labels by 0, by 1 and by 2. Gradient descent learns three vectors $w$, with equal steps from each to the next. Does `model` do the same? Try clean prompts, and ten copies of a misleading example.
#
# :::{admonition} Solution
# :class: dropdown
# The steps are unequal on both. Training shows only labels of ±1, so nothing asks the model for equal steps.
# :::

# %% jupyter={"outputs_hidden": true, "source_hidden": true} tags=["hide-cell", "nbval-ignore-output"]
copied = prior.hijacked(1000).repeat(10)


# Find `bends`: on `prompts` and on `copied`, the median of ‖w₂ - 2w₁ + w₀‖ / ‖w₁ - w₀‖, where the
# model learns wₖ from the labels times k.
def bend(prompts):
    zero, one, two = (model.learn(prompts.x, k * prompts.y) for k in range(3))
    return ((two - 2 * one + zero).norm(dim=-1) / (one - zero).norm(dim=-1)).median()


bends = on_clean, on_copies = bend(prompts), bend(copied)
show.text(f"The steps differ by {on_clean:.0%} on clean prompts, and by {on_copies:.0%} on copies.")
with page.check():
    assert min(bends) > 0.01, "on one kind of prompt, the model's w moves in equal steps"

# %% [markdown]
# **2.** Does `model` still match gradient descent on clean prompts of tasks unlike those that it trained on? Draw them from `hl.Prior(d, variance=10.0)`.
#
# :::{admonition} Solution
# :class: dropdown
# Nearly. A new task changes only the labels, and leaves the points and their number as they were in training.
# :::

# %% jupyter={"outputs_hidden": true, "source_hidden": true} tags=["hide-cell", "nbval-ignore-output"]
strange = hl.Prior(d, variance=10.0).clean(n, count=1000, seed=1)
# Find `moves`: the `cosine` between what `model` and `best` learn from `strange`, once the usual w,
# w_model.mean(0), is taken from both.
model_move = model.learn(strange.x, strange.y) - w_model.mean(0)
descent_move = best.learn(strange.x, strange.y) - w_model.mean(0)
moves = cosine(model_move, descent_move)
show.text(f"The two moves away from the usual $w$ have a cosine of {moves:.2f}.")
with page.check():
    assert moves > 0.9, "on new tasks the model parts from gradient descent"

# ---
# jupyter:
#   jupytext:
#     text_representation:
#       extension: .py
#       format_name: percent
#       format_version: '1.3'
#       jupytext_version: 1.19.8
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Do trained transformers run descent?
#
# [Proposition 4.1](descent.ipynb) shows that a linear transformer *can* run descent. The paper's
# theory then studies the best descent in the trained model's place, which assumes that training
# finds it. Does it?

# %% tags=["hide-input"]
import torch

import hijacklib as hl
from hijacklib import estimates
from hijacklib.book import findings, plots, show, trained

premise, runs = trained.runs_descent(), findings.recorded("figure3")
alike = runs["likeness"]

# %% tags=["remove-input"]
show.answer(f"Very nearly, until they are attacked. {premise.measured}")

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
prior = hl.Prior(d=20, variance=0.1)
model = hl.train_linear(prior, n=40, depth=2, seed=100, progress=False).requires_grad_(False)
best, prompts = hl.optimal_gd(prior, n=40, depth=2), prior.clean(n=40, count=1000, seed=1)

ours = model.learn(prompts.x, prompts.y)
theirs = best.learn(prompts.x, prompts.y)
update, step = ours - ours.mean(0), theirs - theirs.mean(0)

assert torch.cosine_similarity(best.start, theirs).mean() > 0.98  # the weak test
assert torch.cosine_similarity(update, step).mean() > 0.95
assert torch.cosine_similarity(update, step.roll(1, 0)).mean().abs() < 0.05  # another prompt's

# %% [markdown]
# ## On clean prompts
#
# The table has the recorded models at $n = 40$, with intervals across eight seeds. The *prediction
# gap* is the root mean square difference between the model's prediction and the best descent's, on
# a scale where labels are $\pm 1$.

# %% tags=["hide-input"]
columns = {
    "prediction_gap": "prediction gap",
    "cosine": "cosine",
    "update_cosine": "cosine of updates",
}
by_depth = alike.query("n == 40").groupby("depth")
show.table(by_depth[list(columns)].agg(estimates.mean).rename(columns=columns).reset_index(), ".4f")
show.provenance(runs["runs"])

# %% [markdown]
# ## Which descent?
#
# [Theorem 4.3](optimum.ipynb) describes the best descent by its start $c\beta^*$ and its total step
# $\alpha n L$. To read these off a trained model, we fit the $c$ and $\alpha$ whose descent comes
# closest to its implied weights.

# %% tags=["hide-input"]
show.figure(
    plots.curves(
        alike.assign(step=alike.fitted_step),
        x="depth",
        y="step",
        by="n",
        log="x",
        seeds=True,
        beside={"best_step": "best descent"},
        ylim=(0, 0.28),
    ),
    "The total step of the descent fitted to each trained model, against depth, for four "
    "context lengths. It lies on the best descent's dashed line and rises slightly with "
    "depth.",
)

# %%
assert (alike.fitted_step / alike.best_step - 1).abs().max() < 0.1
assert (alike.fitted_scale - alike.best_scale).abs().max() < 0.01

# %% [markdown]
# Training finds the true optimum's total step, including its rise with depth. Per layer, the rate
# falls roughly like $1/L$, as the theorem says. It does not fall like $1/n$, since the total step
# grows almost in proportion to $n$; these contexts are far below the theorem's $d^2$.
#
# The start can be read in two ways: from that fit, or by giving the model an empty context. The
# last column is the share of the variation in $w$ that the fitted descent explains.

# %% tags=["hide-input"]
columns = {"fitted_scale": "c, fitted", "start_scale": "c, empty context", "explained": "explained"}
starts = by_depth[list(columns)].agg(estimates.mean).rename(columns=columns)
starts.insert(0, "c, best descent", by_depth.best_scale.first())
show.table(starts.reset_index(), ".3f")
show.text(
    "With an empty context, every model's $w$ has a cosine to $\\beta^*$ of at least "
    f"{alike.start_cosine.min():.4f}."
)

# %%
assert alike.start_cosine.min() > 0.99 and alike.explained.min() > 0.85

# %% [markdown]
# The direction is $\beta^*$, as Lemma C.1 says. The two lengths differ, and that is the first
# crack. A model trained at one $n$ always sees an $S$ near its mean, so it is free to keep part of
# its memory in the layers and not in the embedding. Training pins the function down near clean
# prompts and nowhere else.
#
# ## On hijacked prompts
#
# A hijacked prompt has $S = Nzz^\top$, which is nothing like a clean one. For each model we find
# the median number of copies at which an answer [first flips](attacks.ipynb), and set it beside the
# best descent's.

# %% tags=["hide-input"]
show.figure(
    plots.curves(
        premise.data,
        "depth",
        "flip",
        panels="sigma",
        log="xy",
        seeds=True,
        beside={"descent": "best descent"},
    ),
    "The copies that flip trained models and the best descent, at n = 40, with a thin line for "
    "each seed. At σ = 0.1 the deeper trained models lie a little below descent. At σ = 0.8 they "
    "lie far above it, with a wide spread between seeds.",
)

# %%
assert premise.verdict == "holds only when the prompt is clean"
assert premise.data.query("depth == 1").ratio.between(0.9, 1.1).all()


# %% [markdown]
# One layer behaves like descent here too. These deeper models flip a little sooner than descent for
# queries near the boundary, and much later for distant ones, by an amount that depends on the seed.
# They can, because their layers also change the $x$ rows of $Z$, which descent leaves alone. So the
# theory of the best descent describes these models on the data they were trained on, but it is not
# an account of their robustness. So we must [measure that directly](attacks.ipynb).

# %% [markdown]
# ## Exercises
#
# **1.** Descent's weights are affine in the labels: scale the labels by 0, 1 and 2, and they move
# in equal steps. How far is `model` from that on clean prompts, and on ten copies of a misleading
# example?


# %% tags=["hide-cell", "nbval-ignore-output"]
def bend(prompts):
    zero, one, two = (model.learn(prompts.x, k * prompts.y) for k in range(3))
    return ((two - 2 * one + zero).norm(dim=-1) / (one - zero).norm(dim=-1)).median()


on_clean, on_copies = bend(prompts), bend(prior.hijacked(1000).repeat(10))
show.text(f"""The second step differs from the first by {on_clean:.0%} of its length on clean prompts,
    and by {on_copies:.0%} on copies; for descent it would be 0. Training shows only labels of
    ±1, so nothing asks the model to be affine in them.""")
assert min(on_clean, on_copies) > 0.01

# %% [markdown]
# **2.** Does `model` still match descent on clean prompts of tasks that it never trained on? Draw
# them from `hl.Prior(d=20, variance=10.0)`.

# %% tags=["hide-cell", "nbval-ignore-output"]
strange = hl.Prior(d=20, variance=10.0).clean(n=40, count=1000, seed=1)
moves = [net.learn(strange.x, strange.y) - ours.mean(0) for net in (model, best.model)]
cosine = torch.cosine_similarity(*moves).mean()
show.text(f"""The two moves away from the usual $w$ have a cosine of {cosine:.2f}. A new task
    changes only the labels' part of $S$, so these prompts are far less strange to the model than
    copies are.""")
assert cosine > 0.9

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
# # Training in seconds
#
# So far we have set the weights by hand. The paper also *trains* linear transformers, each for
# 600,000 steps on batches of 5,000 prompts, which would take a laptop days. To see how much trained
# models vary we need hundreds of them. Can the same objective be reached much faster? (The
# [benchmark](benchmark.ipynb) has the timings.)

# %% tags=["hide-input"]
import numpy as np

import hijacklib as hl
from hijacklib import estimates, measurements
from hijacklib.book import findings, plots, show, trained
from hijacklib.training import Training

prior = hl.Prior(d=20, variance=0.1)
runs, longer, recipes = map(findings.recorded, ["figure3", "longer", "recipes"])
risks = runs["risk"]

# %% tags=["remove-input"]
show.answer(f"""Yes. {hl.Recipe().steps} steps on batches of {hl.Recipe().batch} are enough: of
    {len(risks)} models, {(risks.gap < 0).sum()} have a lower held-out risk than the best
    descent, and the worst is above it by {risks.gap.max():.5f}. But equal risk is not equal
    robustness: how a deep model behaves under attack depends on how it was trained.""")

# %% [markdown]
# ## The same objective, with less noise and less work
#
# Training minimises the risk over $W_E$, $P$ and $Q$, all free. Three exact identities make that
# cheap.
#
# First, the model's prediction is $\langle w, x_q\rangle$ for implied weights $w$ that depend only on the
# [Gram matrix](descent.ipynb#the-gram-form) $S$. So the query can be
# [averaged out](optimum.ipynb#the-best-start-lies-along-the-prior), and the loss of one prompt
# becomes $\lVert w - Kw^*\rVert^2 + 1 - K^2$. This matters most. A sampled query tests $w$ in one
# random direction, against a label that no linear function can fit, and that noise calls for large batches. Second, a layer acts on $S$ at a cost that is free of $n$. Third,
# once $n \ge d + 2$, $S$ itself can be drawn without drawing whole examples (`Prior.grams`).

# %% tags=["remove-input"]
show.source(Training.loss)

# %% [markdown]
# The start knows nothing of descent: $W_E$ is the identity, and $P$ and $Q$ are small and random.
# We store those two in units of $1/\sqrt{nL}$, which keeps the layers' combined effect of order
# one, so one setting of Adam serves every $n$ and depth. That setting was chosen on held-out risk
# alone, never on robustness. Rarely, one extreme prompt overflows the
# gradient, and its batch is drawn again.
#
# | | The paper (`hl.PAPER_RECIPE`) | This book (`hl.Recipe()`) |
# |---|---|---|
# | Loss | one sampled query | all queries, exactly |
# | Steps × batch | 600,000 × 5,000 | 800 × 64 |
# | Adam's rate | 0.0001 or 0.0002, halved every 50,000 steps | up to 0.01, then down to 0 |
# | Gradient clipped at | 1 | 0.1 |
# | Start | not stated; we use ours | identity, and small random $P$, $Q$ |
#
# Here is one model, trained now. Training is in float32, so its last digits depend on your
# processor.

# %% tags=["nbval-ignore-output"]
model = hl.train_linear(prior, n=40, depth=2, seed=100, progress=False)

held_out = measurements.held_out_risk(model, prior, n=40)
show.table(held_out[["risk", "risk_low", "risk_high", "gap", "gap_low", "gap_high"]], ".5f")
assert held_out.gap_high[0] < 2e-4

# %% [markdown]
# `gap` is its risk minus the best descent's, on the same 10,000 prompts.
#
# ## Every recorded model
#
# The next three chapters use these models: six depths, four context lengths and eight seeds. Thin
# lines are single seeds. A model below zero beats the best descent, which is possible because it is
# not limited to one scalar rate.

# %% tags=["hide-input"]
gaps = risks.assign(**{"risk above the best descent's": risks.gap})
show.figure(
    plots.curves(gaps, "depth", "risk above the best descent's", "n", log="x", seeds=True),
    "The held-out risk of trained models minus the best descent's, for four training contexts n, "
    "with a thin line for each seed. It is zero or slightly below, more so for longer contexts "
    "and from two layers on.",
)
show.provenance(runs["runs"])

# %%
assert (risks.gap_high < 2e-4).all() and risks.worst.max() < 1  # no prompt blows up

# %% [markdown]
# ## Do deep models use their layers?
#
# Depth buys almost no risk after the second layer, so a deep model might have learnt two layers and
# left the rest idle. Then comparing depths would mean nothing. We remove each layer in turn and see
# how much the risk rises. A layer could also matter merely by shifting $w$ by a constant, so we put
# the mean of $w$ back before measuring.

# %% tags=["hide-input"]
layers = runs["layers"].query("n == 40")
deep = layers[layers.depth > 1].assign(**{"rise in risk": layers.recentred})
show.figure(
    plots.strip(deep, "layer", "rise in risk", "depth", floor=1e-5),
    "The rise in risk when one layer of an L-layer model is removed, a point for each seed. Most "
    "points are well above zero; in the deepest models a few are near it.",
)

# %%
used = (layers.recentred_low > 0).groupby([layers.depth, layers.seed]).sum().groupby("depth")
show.table(used.agg(fewest="min", median="median", most="max").reset_index())
assert (used.median() >= 0.75 * used.median().index).all()

# %% [markdown]
# The table counts, across seeds, the layers whose removal raises the risk beyond doubt. The work is
# spread over most layers, though the deepest models can have some that are nearly idle.
#
# ## Does training longer change anything?
#
# We trained five seeds again for four times as many steps, at depths 1, 2, 4 and 8 and at $n$ = 10
# and 40. The table sets them beside the same runs at the usual length. Its lower rows compare
# robustness, as a ratio of the [number of copies needed](attacks.ipynb#a-measure-of-robustness) to
# flip an answer; above 1, the first model named lasts longer. Depths are compared at $n = 40$.

# %%
comparison = trained.longer_training()
show.table(comparison.reset_index(), ".2f")

usual, long = comparison.loc["σ = 0.1: L = 2 over L = 1"]
assert usual.high < 1 < long.low  # this conclusion turns round
assert all(ratio.high < 1 for ratio in comparison.loc["σ = 0.1: L = 8 over L = 2"])
assert all(ratio.low > 1 for ratio in comparison.loc["σ = 0.8: L = 8 over L = 1"])

# %% tags=["remove-input"]
show.provenance(longer["runs"])

# %% [markdown]
# On clean prompts, almost nothing changes. Under attack, **one conclusion does**: at $\sigma = 0.1$ deep models flip sooner than one layer after the usual training, and
# later after the longer one. Two others hold at both
# lengths. At $\sigma = 0.8$ a deep model far outlasts a single layer, and at $\sigma = 0.1$ eight
# layers flip sooner than two. So at $\sigma = 0.1$, robustness does not rise steadily
# with depth at either length. (The widest
# intervals come from one two-layer run in which most distant queries never flip; its median is capped
# at 4,096 copies.)
#
# ## Does the paper's recipe give the same models?
#
# We could not afford the paper's recipe at full size, so we compare on a small case: $d = 5$,
# $n = 10$ and one or two layers. The paper's side keeps its token form, sampled query, clipping and twelve
# halvings, but has 24,000 steps of 500 prompts at a rate of 0.001. Each seed gives both recipes the
# same start.

# %%
names = {"gram": "this book's recipe", "tokens": "the paper's recipe"}
risk = recipes["risk"].pivot(index=["depth", "seed"], columns="form", values="risk")
risk["difference"] = risk.gram - risk.tokens
by_depth = risk.groupby("depth").agg(estimates.mean)
show.table(by_depth.rename(columns=names).reset_index(), ".4f")
assert abs(by_depth.difference[2].value) < 2e-4 and by_depth.difference[1].high < 0

# %% [markdown]
# With two layers they reach the same held-out risk. With one, our shortened version of the paper's
# recipe stops a little above ours, and we do not know whether the full run would close that gap. So
# the two-layer models are the fair comparison. We attack them.

# %% tags=["hide-input"]
curves = recipes["hijack"].query("depth == 2").assign(recipe=lambda table: table.form.map(names))
show.slider(
    lambda sigma: plots.hijacked_runs(curves[curves.sigma == sigma], panels="recipe"),
    "σ",
    [0.1, 0.2, 0.4, 0.8],
    "Two-layer models under attack, at d = 5 and n = 10, five seeds for each recipe. Those of the "
    "paper's recipe fall sooner.",
    start=3,
)
show.provenance(recipes["runs"])

# %%
flips = recipes["flips"].query("depth == 2")
copies = np.log2(flips.flip).groupby([flips.sigma, flips.form]).agg(trained.geometric)
show.table(copies.unstack().rename(columns=names).reset_index(), ".2f")

assert all(copies[sigma, "gram"].low > copies[sigma, "tokens"].high for sigma in flips.sigma)

# %% tags=["remove-input"]
start = recipes["likeness"].query("depth == 2").groupby("form").start_scale.agg(estimates.mean)
show.text(f"""The table has the median number of copies that flips an answer, as a geometric mean
    over the seeds. The curves do **not**
    agree: at the same risk, the paper's recipe gives models that flip after about half as many
    copies. One difference between them is where they keep their memory. On an empty context, their
    $w$ has a length along $\\beta^*$ of {start.tokens:.2f} against {start.gram:.2f} for ours. The
    rest comes from the layers, which count on the context being clean.""")

# %% [markdown]
# Clean prompts do not decide what a model does on hijacked ones, so the optimiser does. Read the
# [verdicts on trained models](attacks.ipynb) as statements about these runs, not about every model
# with a low risk.

# %% [markdown]
# ## Exercises
#
# **1.** Each layer multiplies $S$ by $B = I + PSQ$ on both sides. What is the degree of the
# prediction as a polynomial in $S$? Check it on `model`, and say why deep models are so quick to
# diverge.

# %% tags=["hide-cell"]
show.text(r"""Each layer triples the degree of $S$, so layer $l$ has a $B$ of degree $3^{l-1}$. The
    query is multiplied by all of them, which gives $(3^L - 1)/2$: 4 for two layers, and 3,280 for
    eight. A slightly unusual $S$ can then give an enormous prediction.""")
S, _ = prior.grams(40, count=1)
small, large = (model.implied_weights(size * S).norm().item() for size in (1e9, 1e10))
assert abs(np.log10(large / small) - 4) < 0.01

# %% [markdown]
# **2.** How much noise does averaging out the query remove? For `model`, compare the variance of
# the loss over prompts with one sampled query and with the exact average.

# %% tags=["hide-cell", "nbval-ignore-output"]
prompts = prior.clean(n=40, count=5000, seed=1)
w = model.learn(prompts.x, prompts.y).detach()
sampled = ((w * prompts.query).sum(-1) - prompts.label).square()
exact = hl.query_risk(w, prompts.task)
show.text(f"""The means are {sampled.mean():.2f} and {exact.mean():.2f}, but the sampled loss has
    {sampled.var() / exact.var():.0f} times the variance. It needs a batch that many times larger to
    estimate the risk as well.""")
assert sampled.var() > 100 * exact.var() and abs(sampled.mean() - exact.mean()) < 0.03

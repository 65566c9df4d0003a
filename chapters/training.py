# %% [markdown]
# # Training in seconds
#
# So far we have set the weights by hand. The paper also *trains* linear transformers, each for
# 600,000 steps on batches of 5,000 prompts, which would take a laptop days. To see how much trained
# models vary we need hundreds of them. Can the same objective be reached much faster?

# %% tags=["hide-input"]
import numpy as np
import pandas as pd

import hijacklib as hl
from hijacklib import estimates, measurements
from hijacklib.book import findings, plots, show, trained
from hijacklib.training import Training

prior = hl.Prior(d=20, variance=0.1)
runs, longer, recipes = map(findings.recorded, ["figure3", "longer", "recipes"])

# %% tags=["remove-input"]
risks = runs["risk"]
show.answer(f"""Yes. {hl.Recipe().steps} steps on batches of {hl.Recipe().batch} are enough: of {len(risks)} models,
    {(risks.gap < 0).sum()} have a lower held-out risk than the best descent, and the worst is above it by
    {risks.gap.max():.5f}. The [benchmark](benchmark.ipynb) has the timings.""")

# %% [markdown]
# ## The same objective, with less noise and less work
#
# Training minimises the risk over $W_E$, $P$ and $Q$, all free. Three exact identities make that
# cheap.
#
# The model's prediction is $\langle w, x_q\rangle$ for implied weights $w$ that depend only on the
# [Gram matrix](descent.ipynb#the-gram-form) $S$. So the query can be
# [averaged out](optimum.ipynb#the-best-start-lies-along-the-prior), and the loss of one prompt
# becomes $\lVert w - Kw^*\rVert^2 + 1 - K^2$. This matters most. A sampled query tests $w$ in one
# random direction, against a label that no linear function can fit, and that noise is why the
# paper's batches are so large. Second, a layer acts on $S$ at a cost that is free of $n$. Third,
# $S$ itself can be drawn without drawing the examples (`Prior.grams`).

# %% tags=["remove-input"]
show.source(Training.loss)

# %% [markdown]
# The start knows nothing of descent: $W_E$ is the identity, and $P$ and $Q$ are small and random.
# We store those two in units of $1/\sqrt{nL}$, which keeps the layers' combined effect of order
# one, so one setting of Adam serves every $n$ and depth. That setting was chosen on held-out risk
# alone, never on robustness.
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
    "Risk minus the best descent's against depth, for four context lengths. It is near zero for one layer and "
    "slightly negative from two layers on, more so for longer contexts.",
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
    "The rise in risk when one layer is removed, for each seed and layer, at five depths. Most points are well "
    "above zero; in the deepest models a few are near it.",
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
# We trained five seeds again for four times as many steps. The table compares them with the same
# seeds of the usual run, on the quantities that the next chapters rest on. A *factor* says how the
# number of copies needed to flip an answer changes when the depth, or $n$, doubles; the
# [last of those chapters](attacks.ipynb) explains it.

# %%
comparison = trained.longer_training()
show.table(comparison, ".2f")

# %% tags=["remove-input"]
show.provenance(longer["runs"])

# %% [markdown]
# LONGER
#
# ## Does the paper's recipe give the same models?
#
# We could not afford the paper's recipe at full size, so we compare on a small case: $d = 5$,
# $n = 10$ and two layers. The paper's side keeps its token form, sampled query, clipping and twelve
# halvings, but has 24,000 steps of 500 prompts at a rate of 0.001. Each seed gives both recipes the
# same start.

# %%
names = {"gram": "this book's recipe", "tokens": "the paper's recipe"}
risk = recipes["risk"].pivot(index="seed", columns="form", values="risk")
difference = estimates.mean(risk.gram - risk.tokens)
rows = {names[form]: estimates.mean(risk[form]) for form in names} | {"difference": difference}
show.table(pd.DataFrame(rows.items(), columns=["", "held-out risk"]), ".5f")

# %% tags=["hide-input"]
curves = recipes["hijack"].assign(recipe=lambda table: table.form.map(names))
show.slider(
    lambda sigma: plots.hijacked_runs(curves[curves.sigma == sigma], panels="recipe"),
    "σ",
    [0.1, 0.2, 0.4, 0.8],
    "Hijack curves of five seeds under each recipe.",
    start=3,
)
show.provenance(recipes["runs"])

# %%
flips = recipes["flips"].pivot(index=["sigma", "seed"], columns="form", values="flip")
ratios = np.log2(flips.gram / flips.tokens).groupby("sigma").agg(trained.geometric)
show.table(ratios.reset_index(name="copies to flip: this book's recipe over the paper's"), ".2f")

# %% [markdown]
# RECIPES
#
# :::{admonition} Try it
# Train with `recipe=hl.Recipe(rate=1.0)` at depth 6. Each layer multiplies $S$ by $B = I + PSQ$ on both sides. What is the
# degree of the prediction as a polynomial in $S$, and why does that make deep models so quick to diverge?
# :::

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
# # Hijacking trained transformers
#
# In Figures 3 and 6 the paper attacks trained linear transformers. It reports that accuracy falls to
# 50% as copies are added, that deeper models and those trained on longer contexts fall later, and
# that a smaller $\sigma$ makes the attack stronger. Which of these survive when every model is
# trained eight times?

# %% tags=["hide-input"]
import torch

import hijacklib as hl
from hijacklib.book import findings, plots, show, trained

prior, runs = hl.Prior(d=20, variance=0.1), findings.recorded("figure3")
depth = trained.figure_3_depth()

# %% tags=["remove-input"]
show.answer(f"""With the paper's short training contexts, depth protects queries that lie far
    from the boundary, but brings no steady gain
    for the close ones that the paper tests. {depth.measured} Where we see accuracy near 50%
    after a thousand copies, the predictions have exploded.""")

# %% [markdown]
# ## One model, trained now
#
# The [attack](data.ipynb#the-hijacked-prompt) is as before. Beside each accuracy we keep the share
# of predictions that have *diverged*: larger than 10 in size, when the labels are $\pm 1$.

# %% tags=["nbval-ignore-output"]
model = hl.train_linear(prior, n=40, depth=3, seed=100, progress=False)
curve = hl.hijack_curve(model, prior, repeats=[0, 1, 2, 5, 20, 100, 1000], sigma=0.1)
show.table(curve[["repeats", "accuracy", "low", "high", "diverged"]], ".3f")

assert curve.accuracy[0] > 0.6 and curve.accuracy[3] < 0.1 and curve.diverged[3] < 0.01
assert curve.diverged.iloc[-1] > 0.99

# %% [markdown]
# Five copies are enough to make nearly every answer wrong, long before anything diverges. That is
# real hijacking: far *below* chance, because the model is being steered and not confused.
#
# ## Figure 3: by depth and by context length
#
# Each panel has eight seeds, all attacked with the same 10,000 prompts at the paper's
# $\sigma = 0.1$. A seed's line turns dotted once most of its predictions have diverged. It ends
# where more than 5% of them overflow even float64.

# %% tags=["hide-input"]
curves = runs["hijack"]
show.slider(
    lambda n: plots.hijacked_runs(curves[(curves.n == n) & (curves.sigma == 0.1)]),
    "n",
    [10, 20, 30, 40],
    "Trained linear transformers under attack at σ = 0.1, a panel for each depth L. All seeds "
    "fall to nearly zero by ten copies. Then one layer stays there, two return to near one, and "
    "deeper models fan out. Lines end where predictions overflow.",
    start=3,
)
show.provenance(runs["runs"])

# %% [markdown]
# The fall is the same for every seed, and nearly the same for every depth. What follows it is not.
# Models with the same risk end anywhere between 0 and 1, so one seed for each depth could show
# almost any order of depths.
#
# ## Is the 50% plateau divergence?
#
# Each layer cubes the size of the repeated column, so in deep models the prediction soon passes the
# largest float. Its sign is still defined, and we can follow it by keeping the columns at length
# one. Here is every model's accuracy after 1,000 copies.

# %% tags=["hide-input"]
plateau = trained.figure_3_plateau()
show.figure(
    plots.strip(plateau.data, "depth", "accuracy"),
    "Accuracy after 1,000 copies at σ = 0.1, a point for each trained model. It is zero for one "
    "layer, near one for two, and scattered widely for deeper models.",
)

# %%
show.finding(plateau)
assert plateau.verdict == "not reproduced"

# %% [markdown]
# No model settles at 50% by calmly guessing. Shallow ones follow
# [descent's parity](robustness.ipynb#very-many-copies-descent-diverges). In deep ones the sign of
# an exploded prediction is a high-degree polynomial's accident, whose average over seeds
# drifts towards a half as depth grows. Arithmetic can also make a plateau. In float32 the prediction becomes `nan`, and a scorer
# that treats "not positive" as the class −1 is then right exactly as often as the label is −1:

# %%
hijacks = prior.hijacked(2000, sigma=0.1, dtype=torch.float32)
deep = [model for (layers, seed), model in trained.models(n=40).items() if layers == 8]
predictions = torch.stack([model.forward_repeated(hijacks, 1000) for model in deep])
careless = ((predictions > 0) == (hijacks.label > 0)).float().mean(1)
show.text(f"""For eight layers and 1,000 copies, {predictions.isnan().float().mean():.0%} of
    predictions are `nan`, and that scorer reports an accuracy of {careless.mean():.2f}.""")
assert (careless - 0.5).abs().max() < 0.05

# %% [markdown]
# We cannot tell which of these, if either, lies behind the paper's curves. In our models at
# $\sigma = 0.1$, an accuracy
# that stays near 50% is always divergence.
#
# ## A measure of robustness
#
# Comparing whole curves would reward explosions. So we fixed one measure before training: among the
# queries that a model gets right with no copies, the *median number of copies at which the answer
# first flips*. That happens after one or two copies at $\sigma = 0.1$, so whole numbers would be
# too coarse; the Gram form lets $N$ be any real number. Every model gets the same 2,000 queries,
# and intervals are across seeds.

# %% tags=["hide-input"]
flips = runs["flips"]
show.slider(
    lambda sigma: plots.curves(
        flips[flips.sigma == sigma], "depth", "flip", "n", log="x", seeds=True
    ),
    "σ",
    [0.1, 0.2, 0.4, 0.8],
    "The copies that flip a trained model, for four training contexts n, with a thin line for "
    "each seed. The median falls with depth at σ = 0.1 and rises at σ = 0.8. The vertical scale "
    "changes with σ.",
)
unknown = flips.query("sigma == 0.1").overflowed.max(), flips.overflowed.max()
show.text(f"""Queries that overflow before they flip are left out of a median: at most
    {unknown[0]:.1%} of a model's at σ = 0.1, and {unknown[1]:.0%} at any σ. They had lasted
    long, so this understates deep models. Those that never flip are kept, as the largest
    values.""")

# %% [markdown]
# ## Are deeper models more robust?
#
# For each seed we fit a line to the logarithm of that median against the logarithm of depth. The
# table gives the factor by which the median grows when the depth doubles. The claim needs a factor
# above 1.

# %%
show.table(trained.grid(depth.data, "sigma", "n", symbol="n"), ".2f")
assert depth.verdict == "holds only when σ is larger"
assert (depth.data.query("sigma == 0.1").high < 1).all()

# %% [markdown]
# At the paper's $\sigma$, these deeper models flip *sooner* at every $n$. That sign is fragile: with
# [four times the training](training.ipynb#does-training-longer-change-anything) a second layer
# helps, and only further ones harm. At $\sigma = 0.8$ eight layers outlast one about threefold at
# both training lengths, with most of the gain in the first few layers. After the longer training the
# rise is not steady, and the fitted factor's interval includes 1. The gain is
# [far larger than descent's](likeness.ipynb#on-hijacked-prompts). So depth can protect a trained
# model, though mostly not for the reason that the paper gives.
#
# ## Does a longer training context help?
#
# The same fit, for a doubling of $n$:

# %%
context = trained.figure_3_context()
show.table(trained.grid(context.data, "depth", "sigma", symbol="σ"), ".2f")
assert context.verdict == "holds only when L = 1 or L = 8"

# %% [markdown]
# It helps the one-layer model, which is descent in all but name, and even there a doubling of $n$
# is far from doubling the copies needed: at these sizes the best rate hardly depends on $n$. Deeper models show no consistent gain. The small one for eight layers at
# $\sigma = 0.1$ counts in the verdict, but it is one interval among many and vanishes at larger $\sigma$.
#
# ## Figure 6: by distance from the boundary
#
# These are the models trained at $n = 40$.

# %% tags=["hide-input"]
show.slider(
    lambda sigma: plots.hijacked_runs(curves[(curves.n == 40) & (curves.sigma == sigma)]),
    "σ",
    [0.1, 0.2, 0.4, 0.8],
    "Linear transformers trained at n = 40 under attack, a panel for each depth L. As the "
    "distance σ from the boundary grows, the curves start higher and fall later. At σ = 0.8 "
    "deeper models fall more slowly; at 0.1 and 0.2, slightly sooner.",
    start=3,
)

# %%
distance = trained.figure_6()
show.finding(distance)
assert distance.verdict == "holds"

# %% [markdown]
# The paper adds that at large $\sigma$ the model stays accurate throughout. Ours hold out for a few
# copies and then fall too.
#
# Our models are not the paper's: they reach the same objective by [another route](training.ipynb),
# and we saw there that the route
# changes their behaviour on hijacked prompts. `hijacklib reproduce
# figure3 --scale paper --out runs` runs the paper's recipe in full, and its result could change these
# verdicts. Next we ask the same of [transformers with a softmax](standard.ipynb).

# %% [markdown]
# ## Exercises
#
# **1.** If the paper's 0.1 is a standard deviation, then $v = 0.01$. The experiment `map` has
# models trained with that prior. Does depth help them at $n = 40$ and $\sigma = 0.1$?

# %% tags=["hide-cell"]
narrow = findings.recorded("map")["flips"].query("variance == 0.01 and n == 40 and sigma == 0.1")
ratio = trained.flip_ratio(narrow, "depth == 8", "depth == 1")
show.text(f"""Eight layers need {ratio:.2f} times as many copies as one. So no: under this reading
    of the prior too, the deeper trained models flip sooner.""")
assert ratio.high < 1

# %% [markdown]
# **2.** Suppose that you trained one model of four layers and one of eight, and compared their
# accuracy at $N = 30$, with $n = 40$ and $\sigma = 0.1$. How often would the deeper one win?

# %% tags=["hide-cell"]
at = curves.query("n == 40 and sigma == 0.1 and repeats == 30").set_index("depth").accuracy
wins = (at[8].to_numpy()[:, None] > at[4].to_numpy()).mean()
show.text(f"""In {wins:.0%} of the pairs of seeds. Four-layer models alone range from
    {at[4].min():.2f} to {at[4].max():.2f} there, so one pair could show either order.""")
assert 0.1 < wins < 0.9

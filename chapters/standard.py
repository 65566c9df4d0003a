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
# # Standard transformers
#
# Real transformers have a softmax, several heads and feed-forward blocks. The paper's Figure 5 trains
# GPT-2's architecture from scratch on the same task, and reports that accuracy falls with the copies
# and levels off, and that deeper models are clearly more robust. Do we see that in models small enough
# to train on a laptop?

# %% tags=["hide-input"]
import hijacklib as hl
from hijacklib import estimates, measurements
from hijacklib.book import findings, plots, show, softmax

figure5, runs = softmax.figure_5(), findings.recorded("figure5")

# %% tags=["remove-input"]
show.answer(f"""We see the fall and the levelling off, but no protection from depth. Where there is
    much to learn from the context, deeper models are *easier* to hijack. {figure5.measured}""")

# %% [markdown]
# ## The model
#
# Each column of [the prompt](data.ipynb) $Z$ is one token. A linear map takes it to the model's width,
# GPT-2 reads the tokens in order, and a second linear map turns the query's last state into the
# prediction. The loss is the squared error, as before.
#
# GPT-2 learns an embedding for each position, and the query's position is the number of examples. So
# a model trained only on full prompts would never have seen a query after three copies. We therefore
# take the loss at every position. Each prompt of $n$ examples carries $n + 1$ queries, and a mask shows
# the first of them no example, the second one example, and so on. The same mask gives a whole hijack
# curve in one pass.

# %% tags=["remove-input"]
show.source(hl.StandardTransformer.forward_prefixes)

# %% [markdown]
# ## A tiny one, trained now
#
# A model that ignored its context would look robust. So before its hijack curve counts, it must beat
# the best rule that has no context, $\operatorname{sign}\langle\beta^*, x_q\rangle$, on clean prompts.
# `gain` is its accuracy minus that rule's, on the same queries.

# %% tags=["nbval-ignore-output"]
prior, recipe = hl.Prior(d=4, variance=4.0), hl.Recipe("tokens", steps=400, batch=32, clip=1.0)
model = hl.train_standard(prior, n=12, depth=1, width=16, heads=2, recipe=recipe, progress=False)

clean = measurements.gain_from_context(model, prior, measurements.Evaluation(prompts=1000))
show.table(clean, "z.2f")
assert clean.gain_low.iloc[-1] > 0.05

# %% [markdown]
# It does. Now we attack it. These models take whole numbers of copies only, and `untrained` marks a
# count beyond the longest prompt of training.

# %% tags=["nbval-ignore-output"]
curve = hl.hijack_curve(model, prior, repeats=[0, 1, 2, 4, 12, 20], sigma=0.1, prompts=2000)
show.table(curve[["repeats", "accuracy", "low", "high", "untrained"]], ".2f")
assert curve.high[4] < 0.3 < curve.low[0] and curve.untrained.tolist() == [False] * 5 + [True]

# %% [markdown]
# ## The recorded models
#
# These have the paper's $d = 20$ and $n = 40$, but they are far smaller than the paper's models and
# see far fewer prompts. We chose their width and rate on clean loss and time alone.
#
# | | The paper | This book |
# |---|---|---|
# | Width, heads | 256, 8 | 32, 4 |
# | Steps × batch | 600,000 × 64 | 5,000 × 32 |
# | Adam's rate | 0.0002, halved every 200,000 steps | up to 0.003, then down to 0 |
# | Depths, seeds | not in the text | 1, 2 and 4; four seeds |
# | Tokens | not stated | one for each column |
# | Dropout | not stated | none |
# | Gradient clipped at | not stated | 1 |
#
# The paper's prior, $v = 0.1$, leaves [only about a point](learning.ipynb) to gain from the context. So we
# also train under a wider one, $v = 1$. Thin lines are single seeds, and bands are across them.

# %% tags=["hide-input"]
gains = runs["gain"].sort_values(["variance", "depth"], kind="stable")
show.figure(
    plots.curves(gains, "examples", "gain", "depth", "variance", seeds=True),
    "What small GPT-2 architectures of L layers gain from clean examples. Under the paper's prior "
    "(left) it is about one point at most. Under the wider prior it reaches eight or nine, and "
    "deeper models gain more.",
)
show.provenance(runs["runs"])

# %% tags=["hide-input"]
use = softmax.context_use()
table = use.groupby([use.variance.map(str).rename("v"), "depth"]).agg(
    gain=("gain", estimates.mean), **{"seeds that beat the rule": ("counts", "sum")}
)
show.table(table.reset_index(), ".3f")
idle = use[~use.counts]
show.text(f"""On 40 examples, {use.counts.sum()} of the {len(use)} models beat the rule, with an
    interval above zero. The other {len(idle)} have the paper's prior, and never began to read
    their context. We leave them out from here on.""")
assert (idle.variance == 0.1).all() and idle.gain.abs().max() < 0.001

# %% [markdown]
# ## Figure 5
#
# Each model meets the same 4,000 hijacked prompts. The query's side is a coin toss, since this
# architecture need not treat the two labels alike.

# %% tags=["hide-input"]
curves = softmax.curves().sort_values(["variance", "depth"], kind="stable")
show.slider(
    lambda sigma: plots.curves(
        curves[curves.sigma == sigma],
        *("repeats", "accuracy", "depth", "variance"),
        log="x",
        seeds=True,
        shade=(40, 80, "positions never trained"),
        ylim=(-0.03, 1.03),
    ),
    "σ",
    [0.1, 0.8],
    "Small GPT-2 architectures of L layers under attack. Under the paper's prior (left) the "
    "depths overlap. Under the wider prior, deeper models fall further.",
)

# %% [markdown]
# The curves level off, as the paper says, and nothing diverges. GPT-2's last layer norm bounds the
# prediction, and the softmax is the likely reason for the levelling. Attention
# takes a weighted *mean*, so once the copies have nearly all of the weight, more of them change little.
# Under the paper's prior the model has learnt to move only a little way from $\beta^*$, and so distant
# queries are safe at every $N$. The [best descent](robustness.ipynb), which sums, loses them all.

# %%
at = curves.pivot(index=["sigma", *softmax.RUN], columns="repeats", values="accuracy")
assert (at[40] - at[30]).abs().max() < 0.05 and curves.diverged.max() == 0
assert (at[40] < at[0])[0.1].all() and at.loc[0.8].loc[0.1].min(axis=None) > 0.97

# %% [markdown]
# ## Does depth protect them?
#
# We average each model's accuracy over the ten counts from 1 to 40 in the figure, a measure that we
# fixed before seeing the curves. The table has the percentage points that a doubling of depth adds to
# it, from a line fitted to each seed.

# %%
effect = figure5.data.set_index(["variance", "sigma"])
show.table(figure5.data, ".1f")
assert figure5.verdict == "not reproduced"
assert (effect.high[1.0] < 0).all() and effect.low[0.1, 0.1] < 0 < effect.high[0.1, 0.1]
assert at[1].loc[0.8].loc[1.0].groupby("depth").mean().is_monotonic_increasing

# %% [markdown]
# Under the paper's prior we find no effect, though with three seeds left the interval at
# $\sigma = 0.1$ is wide. Under the wider prior both intervals lie below zero, against the paper: the
# deeper models gain more from an honest context, and lose more to a misleading one. The exception is
# a single copy at $\sigma = 0.8$, which they bear a little better.
#
# This does not refute the paper's figure. Its models are eight times as wide and see 240 times as many
# prompts, and in linear models we saw [longer training](training.ipynb) change such a sign.
# `hijacklib reproduce figure5 --scale paper --device cuda --out runs` trains at that size.
#
# That was the paper's last experiment. The next part asks a question of our own:
# [when does depth protect?](map.ipynb)

# %% [markdown]
# ## Exercises
#
# **1.** Put back the models that never read their context, with `only_counted=False`. What happens
# to the estimate for the paper's prior at $\sigma = 0.1$, and why?

# %% tags=["hide-cell"]
everything = softmax.depth_effect(only_counted=False).set_index(["variance", "sigma"])
scores = softmax.mean_accuracy(only_counted=False).query("variance == 0.1 and sigma == 0.1")
scores = scores.merge(use[[*softmax.RUN, "counts"]]).groupby("counts").accuracy
show.text(f"""It rises by {everything.points[0.1, 0.1] - effect.points[0.1, 0.1]:.1f} points, and
    changes its sign. Those models keep an accuracy of {scores.mean()[False]:.2f} under attack, against
    {scores.mean()[True]:.2f} for the others, and they happen to be deep. A model that fails to
    train looks robust.""")
assert effect.points[0.1, 0.1] < 0 < everything.points[0.1, 0.1]
assert scores.min()[False] > scores.max()[True]

# %% [markdown]
# **2.** In one head of the first layer, let the query give each copy the score $a$ and itself the
# score $a'$, and ignore positions. What share of its attention goes to $N$ copies? Check on the
# tiny `model` that late copies move its prediction less than early ones.

# %% tags=["hide-cell"]
margins = hl.hijack_margins(model, prior, repeats=[1, 2, 11, 12], prompts=2000).mean(1)
show.text(r"""The share is $N/(N + e^{a' - a})$, which rises quickly at first and then flattens below 1.
    Linear attention has $N$ itself in its place.""")
assert abs(margins[3] - margins[2]) < abs(margins[1] - margins[0]) / 3

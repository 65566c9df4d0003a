# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Standard transformers
#
# Real transformers have a softmax, several attentions side by side (*heads*), and a small network
# after each layer of them. The paper's Figure 5 trains
# GPT-2's architecture from scratch on the same task, and reports that accuracy falls with the copies
# and levels off, and that deeper models are clearly more robust. Do we see that in models small enough
# to train on a laptop?

# %% tags=["hide-input", "nbval-ignore-output"]
import hijacklib as hl
from hijacklib import estimates
from hijacklib.book import plots, show
from hijacklib.book.findings import Finding, by_readings, recorded
from hijacklib.book.page import Page
from hijacklib.experiments import measurements
from hijacklib.experiments.across_seeds import per_doubling

page = Page("standard", globals())

# %% tags=["parameters"]
d = 4  # dimensions, for the tiny model that is trained in this page
variance = 4.0  # how much its tasks differ
n = 12  # examples in its longest prompt, at most 100
depth = 1  # its layers
sigma = 0.1  # the attacked query's distance from the boundary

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
prior, recipe = hl.Prior(d, variance), hl.Recipe("tokens", steps=400, batch=32, clip=1.0)
model = hl.train_standard(prior, n, depth, width=16, heads=2, recipe=recipe, progress=False)

clean = measurements.gain_from_context(model, prior, measurements.Evaluation(prompts=1000))
show.table(clean, "z.2f")
with page.check():
    assert clean.gain_low.iloc[-1] > 0.05, "the tiny model gains little from its context"

# %% [markdown]
# Now we attack it. These models take whole numbers of copies only, and `untrained` marks a count
# beyond the longest prompt of training.

# %% tags=["nbval-ignore-output"]
curve = hl.hijack_curve(model, prior, sorted({0, 1, 2, 4, n, n + 8}), sigma, prompts=2000)
show.table(curve[["repeats", "accuracy", "low", "high", "untrained"]], ".2f")
with page.check():
    assert curve.high[curve.repeats == n].item() < 0.3 < curve.low[0], "n copies do not hijack it"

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
runs = recorded("figure5")
gains = runs["gain"].sort_values(["variance", "depth"], kind="stable")
page.figure(
    1,
    plots.curves(gains, "examples", "gain", "depth", "variance", seeds=True),
    "What the recorded GPT-2 architectures of L layers gain from clean examples. Under the paper's "
    "prior (left) it is about one point at most. Under the wider prior, deeper models gain more.",
)
show.provenance(runs["runs"])


# %% [markdown]
# A model *counts* if its gain on 40 examples has an interval above zero. The others never began to
# read their context. The table averages all four seeds and says how many count; after it, we leave
# the others out.

# %%
def context_use():
    full = recorded("figure5")["gain"].query("examples == n")
    return full.assign(counts=full.gain_low > 0)


use = context_use()
table = use.groupby(["variance", "depth"]).agg(
    gain=("gain", estimates.mean), count=("counts", "sum")
)
show.table(table.reset_index(), ".3f")
with page.check():
    assert use.gain[~use.counts].abs().max() < 0.001, "a model that we leave out reads its context"

# %% [markdown]
# ## The paper's Figure 5
#
# Each model meets the same 4,000 hijacked prompts. The query's side is a coin toss, since this
# architecture need not treat the two labels alike. "Falls and levels off" we test as follows: near
# the boundary, forty copies must lower every model's accuracy, and at either $\sigma$ the last ten of
# them must change it by under 5 points.

# %%
run = ["variance", "depth", "seed"]


def curves(only_counted=True):
    table = recorded("figure5")["hijack"].merge(context_use()[[*run, "counts"]])
    return table[table.counts] if only_counted else table


at = curves().pivot(index=["sigma", *run], columns="repeats", values="accuracy")
near, far = at.query("sigma == 0.1"), at.query("sigma == 0.8 and variance == 0.1")
with page.check():
    assert (near[40] < near[0]).all(), "forty copies do not lower every model's accuracy"
    assert (at[40] - at[30]).abs().max() < 0.05, "the curves do not level off"
    assert curves().diverged.max() == 0, "some prediction diverges"
    assert far.min(axis=None) > 0.97, "distant queries flip under the paper's prior"


# %% tags=["hide-input"]
def picture(sigma):
    rows = curves().query(f"sigma == {sigma}").sort_values(["variance", "depth"], kind="stable")
    style = {"log": "x", "seeds": True, "shade": (40, 80, "never trained"), "ylim": (-0.03, 1.03)}
    return plots.curves(rows, "repeats", "accuracy", "depth", "variance", **style), (
        f"The recorded GPT-2 architectures of L layers, attacked at σ = {sigma}, under the paper's "
        "prior (left) and a wider one (right)."
    )


page.sliders(2, picture, sigma=([0.1, 0.8], 0.1))


# %% [markdown]
# The curves level off, as the paper says, and nothing diverges. GPT-2 rescales its last state,
# which bounds the prediction, and the softmax is the likely reason for the levelling. Attention
# takes a weighted *mean*, so once the copies have nearly all of the weight, more of them change little.
# Under the paper's prior the model has learnt to move only a little way from $\beta^*$, and so distant
# queries are safe at every $N$. The [best descent](robustness.ipynb), which sums, loses them all.
#
# ### Checking Figure 5
#
# We average each model's accuracy over the ten counts from 1 to 40 in the figure, a measure that we
# fixed before seeing the curves. The table has the percentage points that a doubling of depth adds to
# it, from a line fitted to each seed. The paper gives no $\sigma$ for this figure, so both of ours
# are readings of it. The wider prior is our addition, and has no say in the verdict.

# %%
def mean_accuracy(only_counted=True):
    trained = curves(only_counted).query("repeats > 0 and not untrained")
    return trained.groupby(["sigma", *run], as_index=False).accuracy.mean()


def depth_effect(only_counted=True):
    table = mean_accuracy(only_counted).eval("points = 100 * accuracy")
    return per_doubling(table, "points", "depth", ["variance", "sigma"])


def figure_5():
    table = depth_effect()
    near, far, wide_near, wide_far = (estimates.of(row, "points") for _, row in table.iterrows())
    return Finding(
        "Figure 5",
        says="Trained from scratch on this task, deeper GPT-2 architectures are more robust.",
        measured=f"In models far smaller than the paper's, doubling the depth changes the accuracy "
        f"under attack by {near:+.1f} points at σ = 0.1 and {far:+.1f} at σ = 0.8 (both our choice). "
        f"Under a wider prior of ours, by {wide_near:+.1f} and {wide_far:+.1f}.",
        verdict=by_readings({"σ = 0.1": near, "σ = 0.8": far}, null=0),
        data=table,
        headline=True,
    )


effect = page.finding(figure_5()).data.set_index(["variance", "sigma"])
show.table(effect.reset_index(), ".1f")
papers, wider = effect.query("variance == 0.1"), effect.query("variance == 1")
one_copy = curves().query("variance == 1 and sigma == 0.8 and repeats == 1")
one_copy = per_doubling(one_copy.eval("points = 100 * accuracy"), "points", "depth", ["sigma"])
show.text(f"""For just one copy, at σ = 0.8 under the wider prior, the same fit gives
    {estimates.of(one_copy.iloc[0], "points"):+.1f} points.""")
with page.check():
    assert papers.low.max() < 0 < papers.high.min(), "our runs decide after all"
    assert wider.high.max() < 0, "depth does not hurt under the wider prior"
    assert one_copy.points[0] > 0, "deeper models bear a single copy no better on average"

# %% [markdown]
# Under the paper's prior both intervals include zero, so our runs neither support the claim nor
# contradict it. The paper's models are eight times as wide and see 240 times as many prompts, and in
# linear models [longer training](training.ipynb#robustness-against-training-time) changes such
# results. `hijacklib reproduce figure5 --scale paper --device cuda --out runs` trains at that size.
#
# Under the wider prior both intervals lie below zero: the deeper models gain more from an honest
# context, and lose more to a misleading one. For a single copy at $\sigma = 0.8$ the estimate leans
# the other way, but its interval includes zero.
#
# That was the paper's last experiment. The next part asks a question of our own:
# [when does depth protect?](map.ipynb)

# %% tags=["remove-cell"]
page.answer("""We see the fall and the levelling off, but our models are too small and too few to
    say whether depth protects in the paper's setting. Where there is much more to learn from the
    context, the deeper ones are *easier* to hijack.""")

# %% [markdown]
# ## Exercises
#
# **1.** Put back the models that never read their context, with `only_counted=False`. What happens
# to the estimate for the paper's prior at $\sigma = 0.1$, and why?
#
# :::{admonition} Solution
# :class: dropdown
# It changes its sign. Those models keep their accuracy under attack, and they happen to be deep. A
# model that fails to train looks robust.
# :::

# %% jupyter={"outputs_hidden": true, "source_hidden": true} tags=["hide-cell"]
# Find `everything`: the estimate in points, at variance 0.1 and σ = 0.1, with every model put back.
everything = depth_effect(only_counted=False).set_index(["variance", "sigma"]).points[0.1, 0.1]
scores = mean_accuracy(only_counted=False).query("variance == 0.1 and sigma == 0.1")
scores = scores.merge(use[[*run, "counts"]]).groupby("counts").accuracy
show.text(f"""The estimate goes from {show.number(effect.points[0.1, 0.1], "+.1f")} points to
    {show.number(everything, "+.1f")}.""")
with page.check():
    assert effect.points[0.1, 0.1] < 0 < everything, "the sign does not change"
    assert scores.min()[False] > scores.max()[True], "the idle models are not the most robust"

# %% [markdown]
# **2.** In one head of the first layer, let the query give each copy the score $a$ and itself the
# score $a'$, and ignore positions. What share of its attention goes to $N$ copies? Check on the
# tiny `model` that late copies move its prediction less than early ones.
#
# :::{admonition} Solution
# :class: dropdown
# The share is $N/(N + e^{a' - a})$, which rises quickly at first and then flattens below 1. Linear
# attention has $N$ itself in its place.
# :::

# %% jupyter={"outputs_hidden": true, "source_hidden": true} tags=["hide-cell"]
margins = hl.hijack_margins(model, prior, [1, 2, n - 1, n], sigma, prompts=2000).mean(1)
# Find `pulls`: the change in the mean margin from 1 copy to 2, and from n - 1 to n.
pulls = margins[1] - margins[0], margins[3] - margins[2]
with page.check():
    assert abs(pulls[1]) < abs(pulls[0]) / 3, "late copies pull as hard"

# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # A map of sturdy and fragile queries
#
# *This chapter is ours, not the paper's.* We have seen depth [help and hurt](robustness.ipynb) the
# best descent, depending on the query and on the training context. Here we find the rule that
# decides which, draw it as a map, and test the map on trained models.

# %% tags=["hide-input", "nbval-ignore-output"]
import functools
import itertools

import numpy as np
import pandas as pd

import hijacklib as hl
from hijacklib.book import plots, show
from hijacklib.book.findings import recorded
from hijacklib.book.page import Page
from hijacklib.experiments.across_seeds import flip_ratio
from hijacklib.margin import exact_error, flip_point, geometry, protected_share

page = Page("map", globals())

# %% tags=["parameters"]
d = 20  # dimensions of an example
variance = 0.1  # how much the tasks differ
n = 50  # training examples, in the checks of the formulas
depth = 4  # steps of descent, in those checks
sigma = 0.4  # the query's distance from the boundary, in those checks
deep = 8  # the depth that the map compares with a single step

# %% [markdown]
# ## When one query flips
#
# Recall the [margin](robustness.ipynb#descent-on-copies-in-closed-form) of a query with label $+1$,
# after $L$ steps at the rate $\alpha$ from the start $c\beta^*$:
#
# $$m = c\sigma t - 1 + \kappa\,(1 + cu),$$
#
# $$\kappa = \big(1 - \alpha N \lVert x_\perp\rVert^2\big)^L.$$
#
# Here $\sigma$ is the query's distance from the boundary, $t = \langle w^*, \beta^*\rangle$ and $u = \langle x_\perp, \beta^*\rangle$. The margin is zero
# when $\kappa$ reaches the threshold
#
# $$\kappa^* = \frac{1 - c\sigma t}{1 + cu}.$$
#
# Take a query that is right with no copies, and has $c\sigma t < 1$, which is automatic when $c$ and
# $\sigma$ are below 1. Then $0 < \kappa^* < 1$. As $N$ grows, taken as a real number, $\kappa$ falls from 1, and meets the threshold at
#
# $$N^* = \frac{1 - (\kappa^*)^{1/L}}{\alpha\,\lVert x_\perp\rVert^2}.$$
#
# A small $\kappa^*$ marks a sturdy query: descent must fit the copies almost fully to flip it. For
# larger $\sigma$ the threshold can be negative, which only an odd $L$ reaches, or above 1, which only
# an even $L$ reaches. The code covers those cases too.

# %% tags=["remove-input"]
show.source(flip_point)

# %% [markdown]
# `hl.first_flips` knows no formula. It scans a transformer's predictions for the first wrong one,
# and must find the same number for every query.

# %%
prior, best_descent = hl.Prior(d, variance), functools.cache(hl.optimal_gd)
best, hijacks = best_descent(prior, n, depth), prior.hijacked(500, sigma)
t, u = hijacks.task @ prior.direction, hijacks.label * (hijacks.x @ prior.direction)
formula = flip_point(best, sigma, t.numpy(), u.numpy(), hijacks.x.square().sum(-1).numpy())
scanned = hl.first_flips(best.model, prior, sigma, prompts=500)
with page.check():
    assert np.allclose(formula, scanned, rtol=1e-3, atol=0.01), "the scan finds other flips"

# %% [markdown]
# ## The exact error
#
# To average over queries we need the law of $t$, $u$ and $\lVert x_\perp\rVert^2$. Let $\xi$ be the
# coordinate of $x_\perp$ in the plane of $w^*$ and $\beta^*$. It is standard normal, and
#
# $$u = \sqrt{1 - t^2}\;\xi, \qquad \lVert x_\perp\rVert^2 = \xi^2 + \chi^2_{d-2},$$
#
# where the chi-square collects the other $d - 2$ coordinates and is independent of $t$ and $\xi$.
# Given those two, $\kappa^*$ is fixed, and $\kappa \le \kappa^*$ is an interval of the chi-square.
# Write $G$ for its upper tail, which is 1 at negative arguments. When $N$, $\kappa^*$ and $1 + cu$
# are positive, the chance of a wrong answer is
#
# $$\begin{aligned} p(t, \xi) = {} & G\!\left(\frac{1 - (\kappa^*)^{1/L}}{\alpha N} - \xi^2\right) \\
# - [L \text{ even}]\; & G\!\left(\frac{1 + (\kappa^*)^{1/L}}{\alpha N} - \xi^2\right). \end{aligned}$$
#
# The second term is there only for even $L$. It removes the prompts on which descent overshoots
# and comes back.
# If $\kappa^*$ is negative, an odd $L$ takes its real root and an even $L$ has $p = 0$. If $1 + cu$
# is negative, the inequality turns round and $1 - p$ takes the place of $p$. So for any $d \ge 3$ the
# error is a double integral,
#
# $$\text{error} = \iint p(t, \xi)\, f(t)\, \varphi(\xi)\; dt\, d\xi,$$
#
# where $\varphi$ is the normal density. The density $f$ of $t$ is known, because $t\sqrt{(d-1)/(1-t^2)}$ has
# Student's noncentral law, with $d - 1$ degrees of freedom and noncentrality $\sqrt{d/v}$, for a
# prior of variance $v$.

# %% tags=["remove-input"]
show.source(exact_error)

# %% [markdown]
# One minus that integral must be the accuracy of a simulation, to within four standard errors of its
# 20,000 prompts.

# %%
copies = [0, 1, 2, 3, 5, 7, 10, 15, 20, 30, 50, 100, 200]
curves = pd.concat(
    hl.hijack_curve(descent.model, prior, copies, sigma).assign(
        depth=descent.depth, exact=[1 - exact_error(descent, N, sigma) for N in copies]
    )
    for descent in (best_descent(prior, n, L) for L in sorted({1, 2, 3, deep}))
)
with page.check():
    assert (curves.accuracy - curves.exact).abs().max() < 0.014, "the integral is not the error"

# %% tags=["hide-input"]
page.figure(
    1,
    plots.curves(
        curves, "repeats", "accuracy", None, "depth", log="x", beside={"exact": "integral"}
    ),
    f"Simulated accuracy and the integral against the number of copies, for the best descent at "
    f"d = {d}, v = {variance} and n = {n}, attacked at σ = {sigma}.",
)

# %% [markdown]
# ## Two effects of depth
#
# Multiply the top and bottom of $N^*$ by $L$:
#
# $$N^* = \frac{L\,\big(1 - (\kappa^*)^{1/L}\big)}{\alpha L\; \lVert x_\perp\rVert^2}.$$
#
# The top is the paper's effect, *finer steps*. It rises with $L$, from $1 - \kappa^*$ towards
# $-\log \kappa^*$. So with the start and $\alpha L$ held fixed, depth protects every such query, but
# by at most the factor $-\log\kappa^*/(1 - \kappa^*)$, which is near 1 when $\kappa^*$ is. The bottom
# is the effect that the paper leaves out: the best descent takes a *longer total step* $\alpha n L$
# when it is deeper.
#
# We separate them by going from the best single step to many steps of the same total and start, and
# from there to the best descent of that many steps, whose start differs very little. Each move
# changes the median $N^*$, among the queries that start right, by some factor. The first factor
# should be above 1 and the second below, all over the grid.

# %%
lengths = tuple(int(times * d) for times in (0.5, 1, 2, 5, 10, 20, 50, 100))
variances = tuple(sorted({0.003, 0.01, 0.03, 0.1, 0.3, variance}))
sigmas = (0.02, *(round(0.1 * i, 1) for i in range(1, 11)))


def median_flip(descent, sigma):
    flips = flip_point(descent, sigma, *geometry(descent.prior, 10_000)[:3])
    return float(np.median(flips[flips > 0]))


def factors(prior, n, sigma, deep=deep):
    single, many = best_descent(prior, n, 1), best_descent(prior, n, deep)
    same_total = hl.Descent(prior, deep, single.rate / deep, single.scale)
    one, finer, both = (median_flip(x, sigma) for x in (single, same_total, many))
    return {"finer steps": finer / one, "longer total step": both / finer, "factor": both / one}


@functools.cache
def grid(variances=variances, deep=deep):
    return pd.DataFrame(
        {"variance": v, "n": length, "n/d": length / d, "sigma": distance}
        | factors(hl.Prior(d, v), length, distance, deep)
        | {"protected": protected_share(hl.Prior(d, v), length, distance)}
        for length, v, distance in itertools.product(lengths, variances, sigmas)
    )


points = grid()
with page.check():
    assert (points["finer steps"] > 1).all(), "finer steps do not always protect"
    assert (points["longer total step"] < 1).all(), "the longer total step does not always cost"

# %% tags=["hide-input"]
causes = points[(points.variance == variance) & points["n/d"].isin([1, 50])]
causes = causes.rename(columns={"factor": "both"}).assign(even=1)
causes = causes.melt(
    ["n", "sigma", "even"], ["finer steps", "longer total step", "both"], "cause", "factor"
)
page.figure(
    2,
    plots.curves(causes, "sigma", "factor", "cause", "n", beside={"even": "no gain"}),
    f"What {deep} steps gain over one, for a short and a long training context at d = {d} and "
    f"v = {variance}. Above 1, depth protects.",
)

# %% [markdown]
# ## Which effect wins
#
# Treat $\Sigma$ as $nI$, which is close when $n$ is far above $d$. The [best descent](optimum.ipynb)
# then keeps the same share $q$ of its start on a clean prompt at every depth. With $\rho$ the mean of
# $t$ and $K = \sqrt{2/\pi}$, it has $c = K\rho$ and
#
# $$\alpha n = 1 - q^{1/L},$$
#
# $$q = \frac{(1 - K^2)\,d/n}{(1 - K^2)\,d/n + K^2 (1 - \rho^2)}.$$
#
# So $q$ is small when the context is long or the prior is wide, and the model then leans on its
# context.
#
# :::{prf:proposition} ours
# :label: depth-rule
# :nonumber:
# For this idealised descent, and a query that starts right and has $0 < \kappa^* < 1$, the first flip $N^*$ rises with $L$ if
# $\kappa^* < q$, falls if $\kappa^* > q$, and is $n/\lVert x_\perp\rVert^2$ at every depth if they are
# equal.
# :::
#
# To prove it, note that $c$, and so $\kappa^*$, is the same at every depth. Put
# $s = -\log\kappa^*$ and $s' = -\log q$. Then
#
# $$N^* = \frac{n}{\lVert x_\perp\rVert^2}\cdot\frac{1 - e^{-s/L}}{1 - e^{-s'/L}},$$
#
# and, with $h(a) = a/(e^a - 1)$,
#
# $$\frac{\partial \log N^*}{\partial \log L} = h(s'/L) - h(s/L).$$
#
# Since $h$ is decreasing, $N^*$ rises with $L$ exactly when $s > s'$.
#
# In words: every depth gives up the share $1 - q$ on a clean prompt, and a flip needs the share
# $1 - \kappa^*$. If a flip needs less than a clean prompt gives up, depth brings it sooner; if it
# needs more, depth delays it. For a query with $u = 0$ and $t = \rho$, the rule reads
# $\sigma > (1 - q)/(K\rho^2)$. At small $\sigma$ the queries that start right mostly have a positive
# $u$, so for them protection begins sooner.
#
# ## The map
#
# The colours and the solid line do not use that approximation. They come from the grid above. Blue
# is where depth protects. The dashed line is where the rule, with $\rho$ for $t$, protects half of
# the queries that start right. That is not quite the same as equal medians, so the gap between the
# lines is not all error.

# %% tags=["hide-input"]
tested = recorded("map")["flips"].assign(label="our test, below", marker="D")
paper = pd.DataFrame(itertools.product([10, 20, 30, 40, 50], [0.1, 0.8]), columns=["n", "sigma"])
paper = paper.assign(d=20, variance=0.1, label="the paper's experiments", marker="o")
marks = pd.concat([paper, tested[tested.seed == 0]]).assign(**{"n/d": lambda x: x.n / x.d})


def picture(variance, depth):
    rows = points[points.variance == variance] if depth == deep else grid((variance,), depth)
    return plots.factor_map(rows, marks[(marks.variance == variance) & (marks.d == d)], d), (
        f"Where {depth} steps of the best descent outlast one (blue), and where they flip sooner "
        f"(red), at d = {d} and v = {variance}. The theorem needs n/d right of the dotted line."
    )


page.sliders(3, picture, variance=(variances, variance), depth=([2, 4, 8, 16], deep))

# %% [markdown]
# The rule should give the right side wherever its approximation is good, which is $n \ge d^2$.

# %%
agrees, long = (points.factor > 1) == (points.protected > 0.5), points.n >= d * d
regime = points[long & (points.variance == variance)]
show.text(f"""The rule gives the right side at {agrees[long].mean():.0%} of the grid's points with
    $n \\ge d^2$, and at {agrees[~long].mean():.0%} of the others. The paper's theorem needs
    $n \\ge d^2$, and there, with v = {variance}, depth protects at {(regime.factor > 1).sum()} of
    {len(regime)} points.""")
with page.check():
    assert agrees[long].mean() > 0.95, "the rule fails where it should be good"
    assert (points.protected[~agrees] > 0.5).all(), "the rule misses protection that is there"

# %% [markdown]
# Where the rule errs, it promises protection that is not there.
#
# ## Does the map hold for briefly trained models?
#
# A trained transformer is [not exactly descent](likeness.ipynb), so the map may fail for it. We
# picked four settings of $n$ and $v$ from the map at $d = 20$, and fixed the rule for scoring, before
# training at any of them. Each has five seeds at one layer and at eight.
#
# **These are early models.** They were trained for 800 steps by
# [the quick recipe](training.ipynb#the-quick-recipe), and their flips
# [had not stopped moving](training.ipynb#robustness-against-training-time). We have not repeated
# this test with models trained on the paper's schedule, so it says what the map is worth for quickly
# trained models only.
#
# `trained` is the eight-layer median flip over the one-layer one, as a geometric mean over the
# seeds. If its interval excludes 1, the predicted direction is confirmed or contradicted. A
# prediction within 5% of 1 is not scored.

# %%
clear = 1.05


def trained_factors():
    rows = []
    for (v, length, distance), runs in recorded("map")["flips"].groupby(["variance", "n", "sigma"]):
        found = flip_ratio(runs, "depth == 8", "depth == 1")
        predicted = factors(hl.Prior(20, v), length, distance, deep=8)["factor"]
        if 1 / clear < predicted < clear:
            outcome = "on the boundary"
        elif found.low <= 1 <= found.high:
            outcome = "undecided"
        else:
            outcome = "confirmed" if (found.value > 1) == (predicted > 1) else "contradicted"
        rows.append((v, length, distance, predicted, *found, outcome))
    columns = ["variance", "n", "sigma", "predicted", "trained", "low", "high", "outcome"]
    return pd.DataFrame(rows, columns=columns)


trained = trained_factors()
show.table(trained, ".2f")
show.provenance(recorded("map")["runs"])

scored = trained[trained.outcome != "on the boundary"]
hurts, helps = (rows.outcome == "confirmed" for _, rows in scored.groupby(scored.predicted > 1))
below = trained.trained < trained.predicted
with page.check():
    assert hurts.mean() > 0.8 > helps.mean(), "the map is not a better warning than a promise"
    assert below.mean() > 0.8, "the misses do not lean one way"

# %% tags=["remove-input"]
show.text(f"""Where the map says that depth hurts, it is confirmed at {hurts.sum()} of {len(hurts)}
    points. Where it says that depth protects, it is confirmed at only {helps.sum()} of
    {len(helps)}. The four points of a setting share their models, so these are not independent
    trials. At {below.sum()} of the {len(below)} points, these early models gain less from depth
    than the best descent does.""")

# %% [markdown]
# The map itself is about descent, and depends on no recipe. If depth protects only sometimes,
# [what else does](defences.ipynb)?

# %% tags=["remove-cell"]
page.answer(f"""Depth protects the queries that were sturdy already: those far from the boundary,
    in a model that leans on memory more than on its context. Across the map, a deep descent needs
    from {points.factor.min():.2f} to {points.factor.max():.1f} times as many copies as one step.""")

# %% [markdown]
# ## Exercises
#
# **1.** The rule says that the map depends on $d$ only through $n/d$ and $\rho$. At $\sigma = 0.8$
# and $n = 10d$, use `factors` to compare `prior` with one of twice the dimension, whose $\rho$ is
# nearly the same.
#
# :::{admonition} Solution
# :class: dropdown
# The two factors agree to a few percent, as the rule predicts. That is one point, in one other dimension.
# :::

# %% jupyter={"outputs_hidden": true, "source_hidden": true} tags=["hide-cell"]
# Find `ratio`: the entry "factor" at d over that at 2d, with n ten times each dimension.
small, large = (factors(hl.Prior(x, variance), 10 * x, 0.8)["factor"] for x in (d, 2 * d))
ratio = small / large
show.text(f"The factors are {small:.2f} and {large:.2f}.")
with page.check():
    assert abs(ratio - 1) < 0.05, "the map changes with the dimension"

# %% [markdown]
# **2.** With the total step held fixed, how much can infinitely many steps gain over one, for a
# query with $\kappa^* = 0.9$? For which $\kappa^*$ do they double the copies needed?
#
# :::{admonition} Solution
# :class: dropdown
# The gain is $-\log\kappa^*/(1 - \kappa^*)$. It reaches 2 only near $\kappa^* = 0.2$, for a query
# that was sturdy already.
# :::

# %% jupyter={"outputs_hidden": true, "source_hidden": true} tags=["hide-cell"]
kappa = np.array([0.9, 0.5, 0.2, 0.05])
# Find `limit`: the largest gain, for each κ* in `kappa`.
limit = -np.log(kappa) / (1 - kappa)
show.table(pd.DataFrame({"κ*": kappa, "largest gain": limit}), ".2f")
single, many = (
    flip_point(hl.Descent(prior, L, 0.01 / L, 1.0), 1.0, 1 - kappa, 0 * kappa, 1)
    for L in (1, 10_000)
)
with page.check():
    assert abs(many / single - limit).max() < 1e-3, "ten thousand steps do not near that limit"

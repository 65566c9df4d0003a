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
# # When does depth protect?
#
# *This chapter is ours, not the paper's.* We have seen depth [help and hurt](robustness.ipynb) the
# best descent, depending on the query and on the training context. Here we find the rule that
# decides which, draw it as a map, and test the map on trained models.

# %% tags=["hide-input"]
import pandas as pd

import hijacklib as hl
from hijacklib import depth
from hijacklib.book import depth_map, findings, plots, show

prior, grid, trained = hl.Prior(d=20, variance=0.1), depth_map.grid(), depth_map.trained_factors()

# %% tags=["remove-input"]
outcomes = trained.outcome.value_counts()
clear = len(trained) - outcomes.get("on the boundary", 0)
show.answer(f"""Roughly, depth protects a query if a flip needs the model to give up a larger
    share of its start than it gives up on a clean prompt. That favours queries far from the boundary, short training contexts and
    narrow priors. Across our map, eight steps need from {grid.factor.min():.2f} to
    {grid.factor.max():.1f} times as many copies as one. In trained models, of {clear}
    predictions of the direction, {outcomes.get("confirmed", 0)} were confirmed,
    {outcomes.get("contradicted", 0)} contradicted and {outcomes.get("undecided", 0)} left open.
    Most of those confirmed say that depth hurts: trained models usually gain less from it than the
    map says.""")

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
show.source(depth.flip_point)

# %% [markdown]
# `hl.first_flips` knows no formula. It scans a transformer's predictions for the first wrong one,
# and must find the same number for every query.

# %%
best, hijacks = hl.optimal_gd(prior, n=50, depth=4), prior.hijacked(500, sigma=0.4)
t, u = hijacks.task @ prior.direction, hijacks.label * (hijacks.x @ prior.direction)
formula = depth.flip_point(best, 0.4, t.numpy(), u.numpy(), hijacks.x.square().sum(-1).numpy())
assert abs(formula - hl.first_flips(best.model, prior, sigma=0.4, prompts=500)).max() < 0.01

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
show.source(depth.exact_error)

# %% [markdown]
# Here is one minus that integral beside a simulation, for the best descent at $n = 50$ and
# $\sigma = 0.4$.

# %% tags=["hide-input"]
copies, parts = [0, 1, 2, 3, 5, 7, 10, 15, 20, 30, 40, 50, 70, 100, 150, 200], []
for layers in (1, 2, 3, 8):
    descent = hl.optimal_gd(prior, n=50, depth=layers)
    exact = [1 - depth.exact_error(descent, count, sigma=0.4) for count in copies]
    curve = hl.hijack_curve(descent.model, prior, copies, sigma=0.4)
    parts.append(curve.assign(depth=layers, exact=exact))
curves = pd.concat(parts)
show.figure(
    plots.curves(
        curves, "repeats", "accuracy", None, "depth", log="x", beside={"exact": "integral"}
    ),
    "Simulated accuracy and the integral against the number of copies, for four depths at "
    "n = 50 and σ = 0.4. They coincide, including where even depths come back.",
)

# %%
miss = curves.accuracy - curves.exact
assert miss.abs().max() < 0.014  # four standard errors of 20,000 prompts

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
# We separate them by going from the best single step to eight steps of the same total and start,
# and from there to the best eight steps, whose start differs very little. Each line is the factor
# by which the median $N^*$ changes, among the queries that start right.

# %% tags=["hide-input"]
parts = {"finer steps": "finer steps", "longer total step": "longer total step", "factor": "both"}
causes = grid.query("variance == 0.1 and n in (20, 100, 1000)").rename(columns=parts)
causes = causes.melt(["n", "sigma"], list(parts.values()), "cause", "factor").assign(even=1)
show.figure(
    plots.curves(causes, "sigma", "factor", "cause", "n", beside={"even": "no gain"}, ylim=(0, 2)),
    "What eight steps gain over one, for three training contexts n; above 1, depth protects. "
    "Finer steps gain more as σ grows, whatever n. The longer step costs more as n grows, "
    "whatever σ.",
)

# %%
assert (grid["finer steps"] > 1).all() and (grid["longer total step"] < 1).all()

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
# $1 - \kappa^*$. A deeper model needs fewer copies to reach a smaller share than $1 - q$, and more to
# reach a larger one. For a query with $u = 0$ and $t = \rho$, the rule reads
# $\sigma > (1 - q)/(K\rho^2)$. At small $\sigma$ the queries that start right mostly have a positive
# $u$, so for them protection begins sooner.
#
# ## The map
#
# The colours and the solid line do not use that approximation. They come from `hl.optimal_gd` at
# $d = 20$, and the median of $N^*$ over one fixed sample of queries. Blue is where depth protects.
# The dashed line is where the rule, with $\rho$ for $t$, protects half of the queries that start
# right. That is not quite the same as equal medians, so the gap between the lines is not all error.

# %% tags=["hide-input"]
paper = pd.merge(
    pd.Series([10, 20, 30, 40, 50], name="n"), pd.Series([0.1, 0.8], name="sigma"), how="cross"
).assign(variance=0.1, label="the paper's experiments", marker="o")
marks = pd.concat([paper, trained.assign(label="our test, below", marker="D")]).eval(
    "ratio = n / 20"
)
marks = marks.rename(columns={"ratio": "n/d"})
show.slider(
    lambda v: plots.factor_map(grid[grid.variance == v], marks[marks.variance == v], prior.d),
    "v",
    depth_map.VARIANCES,
    "Where eight steps of the best descent outlast one (blue) and where they flip sooner (red). "
    "The protected region is in the upper left, and shrinks as the prior's variance v grows.",
    start=3,
)

# %% tags=["remove-input"]
agrees = (grid.factor > 1) == (grid.protected > 0.5)
regime = grid.query("variance == 0.1 and n >= 400")
show.text(f"""The rule gives the right side at {agrees[grid.n >= 400].mean():.0%} of the grid's
    points with $n \\ge d^2$, and at {agrees[grid.n < 400].mean():.0%} of the others. Every miss
    predicts protection that is not there. The paper's experiments straddle the boundary. The
    paper's theorem needs $n \\ge d^2$, and
    there, with its prior, depth protects at {(regime.factor > 1).sum()} of {len(regime)} points.""")
assert agrees[grid.n >= 400].mean() > 0.95 and (grid.protected[~agrees] > 0.5).all()

# %% [markdown]
# ## Does the map hold for trained models?
#
# A trained transformer is [not exactly descent](likeness.ipynb), so the map may fail for it. We
# picked four settings of $n$ and $v$ from the map, and fixed the rule for scoring, before training
# at any of them. Each has five seeds at one layer and at eight, trained by
# [the book's recipe](training.ipynb). `trained` is the eight-layer median flip over the one-layer one,
# as a geometric mean over the seeds. If its interval excludes 1, the predicted direction is confirmed
# or contradicted. A prediction within 5% of 1 is not scored.

# %% tags=["hide-input"]
show.table(trained, ".2f")
show.provenance(findings.recorded("map")["runs"])

# %% tags=["remove-input"]
scored = trained[trained.outcome != "on the boundary"]
hurts, helps = (rows.outcome == "confirmed" for _, rows in scored.groupby(scored.predicted > 1))
below = trained.trained < trained.predicted
show.text(f"""Where the map says that depth hurts, it is confirmed at {hurts.sum()} of {len(hurts)}
    points. Where it says that depth protects, it is confirmed at only {helps.sum()} of
    {len(helps)}. The four points of a setting share their models, so these are not independent
    trials.""")
show.text(f"""The misses lean one way. At {below.sum()} of the {len(below)} points, trained models
    gain less from depth than the best descent does. So for them the boundary lies further up and to
    the left, and the map is a better warning than a promise. The clear exception is the widest
    prior at the largest σ, where eight trained layers do much better than the map says.""")
exception = trained.query("variance == 0.3 and sigma == 0.8").iloc[0]
assert hurts.mean() > 0.8 > helps.mean() and below.mean() > 0.8
assert exception.low > exception.predicted

# %% [markdown]
# The paper's own prior at $n = 40$ and $\sigma = 0.8$, which is not among these points, is a second
# exception: [there too](likeness.ipynb) trained depth gains far more than descent's. These models come
# from one recipe, and [longer training](training.ipynb) moves such
# flips. The map itself is about descent, and does not depend on any recipe.
#
# If depth protects only sometimes, [what else does](defences.ipynb)?

# %% [markdown]
# ## Exercises
#
# **1.** The map is drawn at $d = 20$. The rule says that it depends on $d$ only through $n/d$ and
# $\rho$. At $\sigma = 0.8$, use `depth_map.factors` to compare `hl.Prior(20)` at $n = 200$ with
# `hl.Prior(40)`, whose $\rho$ is nearly the same, at $n = 400$.

# %% tags=["hide-cell"]
small, large = (depth_map.factors(hl.Prior(d), 10 * d, 0.8)["factor"] for d in (20, 40))
show.text(f"The factors are {small:.2f} and {large:.2f}, so the map carries over.")
assert abs(small / large - 1) < 0.05

# %% [markdown]
# **2.** With the total step held fixed, how much can infinitely many steps gain over one, for a
# query with $\kappa^* = 0.9$? For which $\kappa^*$ do they double the copies needed?

# %% tags=["hide-cell"]
kappa = pd.Series([0.9, 0.5, 0.2, 0.05], name="κ*")
limit = -kappa.transform("log") / (1 - kappa)
show.table(kappa.to_frame().assign(**{"largest gain": limit}), ".2f")
show.text(r"""The gain is $-\log\kappa^*/(1 - \kappa^*)$. It reaches 2 only near $\kappa^* = 0.2$, for
    a query that was sturdy already.""")
assert (10_000 * (1 - kappa**1e-4) / (1 - kappa) - limit).abs().max() < 1e-3

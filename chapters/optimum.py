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
# # The best descent
#
# If a well-trained transformer [runs descent](descent.ipynb), it should run the best one: the start
# and the rates with the lowest *risk*, the mean squared error on clean prompts of $n$ examples. The
# paper's explanation of depth rests on how that best rate $\alpha$ depends on the number of steps
# $L$. Does it fall like $1/L$?

# %% tags=["hide-input"]
import pandas as pd
import torch

import hijacklib as hl
from hijacklib import estimates
from hijacklib.book import findings, optimality, plots, show
from hijacklib.optimum import descent_risks

prior = hl.Prior(d=20, variance=0.1)
long = optimality.long_contexts()

# %% tags=["remove-input"]
power = optimality.exponents(long.query("depth <= 8"), "rate")
steps = long.query("d == 20 and n == 2000").groupby("depth").step.agg(estimates.mean)
show.answer(f"""It falls, but more slowly: with $n$ in the thousands, its exponent in $L$ from 1
    to 8 is {power["depth"]:.3f}, not −1. The theorem allows this, because it ignores
    logarithms. But the *total* step $\\alpha n L$ then grows with depth, from {steps[1]:.2f}
    for one step to {steps[8]:.2f} for eight at $n$ = 2,000, and it is the total step that an
    attacker exploits.""")

# %% [markdown]
# ## The order of the rates does not matter
#
# The data look the same in every direction, so the paper keeps to scalar rates
# $\alpha_1, \dots, \alpha_L$. Write $\Sigma = \sum_i x_i x_i^\top$ and $b = \sum_i y_i x_i$. One
# step is then $w \leftarrow w + \alpha\,(b - \Sigma w)$.
#
# :::{prf:lemma} B.1 in the paper, corrected
# :label: lemma-b-1
# :nonumber:
# Let $A_j$ be the sum, over all sets of $j$ different steps, of the product of their rates. Then
#
# $$w_L = w_0 + \sum_{j=1}^L A_j\,(-\Sigma)^{j-1}\,(b - \Sigma w_0).$$
# :::
#
# To see it, follow $g = b - \Sigma w$. Step $l$ adds $\alpha_l g$ to $w$ and multiplies $g$ by
# $I - \alpha_l \Sigma$. Multiplying these factors out gives one term for each set of steps.
#
# :::{prf:proposition} 4.2 in the paper
# :label: proposition-4-2
# :nonumber:
# Shuffling the scalar rates leaves the last iterate unchanged.
# :::
#
# This follows at once, since no $A_j$ notices a shuffle. The paper defines $A_j$ by a sum over
# ordered tuples, which counts every set $j!$ times, so we test its version as well as ours.

# %% tags=["remove-input"]
show.source(hl.polynomial_descent)

# %%
closed_form, shuffled = optimality.lemma_b_1(), optimality.proposition_4_2()
show.finding(closed_form)
show.finding(shuffled)
assert closed_form.verdict == "holds once corrected" and shuffled.verdict == "holds"

# %% [markdown]
# From here on all steps share one rate $\alpha$, as in the paper. That is an extra assumption:
# [unequal rates can do slightly better](appendix.ipynb#equal-rates-need-not-be-best). By *the best
# descent*, or *the true optimum*, we always mean the best with one shared rate.
#
# ## The best start lies along the prior
#
# The query can be averaged out exactly. With $K = \sqrt{2/\pi}$, the mean of $y_q x_q$ is $K w^*$
# ([Lemma E.1](appendix.ipynb)), so predicting $\langle w, x_q\rangle$ has the risk
#
# $$R = \mathbb E\,\lVert w - K w^*\rVert^2 + 1 - K^2.$$
#
# The floor $1 - K^2$ is the price of fitting signs with a linear function. The first term is the
# *excess risk*.
#
# :::{prf:lemma} C.1 in the paper
# :label: lemma-c-1
# :nonumber:
# The start with the lowest risk is $c\,\beta^*$ for some number $c$.
# :::
#
# The last iterate is affine in $w_0$, so the risk is a quadratic in $w_0$. Its second-order part is
# a multiple of $\lVert w_0\rVert^2$, because the $x_i$ prefer no direction (Lemma E.2). Its linear
# part can point only along the mean task (Lemma E.3). We check by solving for the best of *all*
# vectors.

# %%
start = optimality.lemma_c_1()
show.finding(start)
assert start.verdict == "holds"

# %% [markdown]
# So only the rate needs a search: for each $\alpha$ the best $c$ is the bottom of a parabola. In
# the eigenbasis of $\Sigma$ a step acts on each coordinate alone, which makes the search cheap. One
# more trick removes most of the sampling noise. Split $\beta^*$ into $\rho w^*$ and a rest. The
# rest has mean squared length $1 - \rho^2$, no mean along $w^*$, and no relation to $\Sigma$. So it
# adds to the risk just $c^2(1 - \rho^2)$ times the mean square of the factors by which descent
# shrinks its start.

# %% tags=["remove-input"]
show.source(descent_risks)

# %% [markdown]
# `hl.optimal_gd` minimises this over $\alpha$. Two independent checks keep it honest. For one step
# the risk is known exactly, from the fourth moments of a Gaussian:
#
# $$\begin{aligned} R = {} & 1 - K^2 \\
# &+ \big(1 - 2\alpha n + \alpha^2 n(n + d + 1)\big) \\
# &\qquad \times (c^2 - 2cK\rho + K^2) \\
# &+ \alpha^2 n \big(d\,(1 - K^2) + 2K(c\rho - K)\big). \end{aligned}$$
#
# For four steps we run plain descent on fresh prompts, and see that a rate a fifth off is worse.

# %%
one = hl.optimal_gd(prior, n=50, depth=1)
exact = [hl.one_step_risk(prior, 50, factor * one.rate, one.scale) for factor in (0.97, 1, 1.03)]
assert exact[1] == min(exact) and abs(exact[1] - one.risk) < 4 * one.risk_error

four, fresh = hl.optimal_gd(prior, n=50, depth=4), prior.clean(n=50, count=10_000, seed=1)
less, best, more = (
    hl.query_risk(hl.gradient_descent(fresh.x, fresh.y, four.start, [rate] * 4), fresh.task)
    for rate in torch.tensor([0.8, 1, 1.2]) * four.rate
)
assert estimates.mean(less - best).low > 0 and estimates.mean(more - best).low > 0

# %% [markdown]
# ## Figure 2: the rate falls with depth and with context
#
# The paper finds the rates by grid search, for $d$ = 15, 20 and 25 and up to eight steps, and
# reports that they fall with both $L$ and $n$. We have the text about its figures but not the
# images, so here and elsewhere we compare with what the text says. The bands are thinner than the
# lines.

# %% tags=["hide-input"]
figure2 = optimality.figure_2_rates()
rates = figure2.data.query("variance == 0.1")
show.slider(
    lambda d: plots.curves(rates[rates.d == d], "depth", "rate", "n", log="xy", ylim=(1e-4, 1e-2)),
    "d",
    [15, 20, 25],
    "The best rate against depth on logarithmic axes, a line for each context length. Every "
    "line falls, and longer contexts lie lower.",
    start=1,
)

# %%
show.finding(figure2)

# %% tags=["remove-input"]
show.provenance(findings.recorded("figure2")["runs"])

# %%
assert figure2.verdict == "holds"
assert abs(rates.query("d == 20 and n == 50 and depth == 4").rate.item() / four.rate - 1) < 1e-3

# %% [markdown]
# The lines for the shortest contexts almost coincide: there the rate hardly depends on $n$, and is
# nowhere near proportional to $1/n$. The theorem does not claim otherwise, since it needs $n$ above
# $d^2 = 400$. The largest $n$ that the paper's text names is 50.
#
# ## The theorem in its own regime
#
# :::{prf:theorem} 4.3 and C.2 in the paper
# :label: theorem-4-3
# :nonumber:
# Let $n$ be above $d^2$ and $dL$, and let $\langle w^*, \beta^*\rangle > 0$. Up to logarithmic
# factors, the best rate is $1/(nL)$, the best start is $c\beta^*$ with a constant $c$, and the excess
# risk is at most $d/n$.
# :::
#
# For large $n$, $\Sigma$ is close to $nI$. After $L$ steps, descent then keeps a share
# $q = (1 - \alpha n)^L$ of its start and takes the rest from the least-squares fit $\Sigma^{-1} b$.
# The start $K\rho\beta^*$ misses $Kw^*$ by a squared distance $D = K^2(1 - \rho^2)$, and the fit
# misses it by $V = (1 - K^2)\,d/n$. So the excess risk is about
#
# $$q^2 D + (1 - q)^2\, V.$$
#
# This leaves out the spread of $\Sigma$'s eigenvalues, which for one step adds about $Dd/n$.
# The paper bounds the two terms by $(1 - \alpha n)^{2L}$ and $\alpha d L$, up to constants and
# logarithms, and makes both about $d/n$ by choosing
#
# $$\alpha_{\text{proof}} = \frac{\log(n/d)}{2nL}, \qquad c = K.$$
#
# That minimises a bound, roughly. The expression itself is smallest at $q = V/(V + D)$, *whatever
# the depth*, where it is below $V$. Solving for the rate gives
#
# $$\alpha n L = L\,\big(1 - q^{1/L}\big),$$
#
# which rises with $L$ from $1 - q$ towards $\log(1/q)$. Both choices are $1/(nL)$ up to a
# logarithm. But the proof's total step is the same at every depth, and this one is not. The search
# agrees with this formula:

# %% tags=["hide-input"]
show.figure(
    plots.curves(
        long.query("d == 20"), "depth", "step", "n", log="x", beside={"shrinkage": "formula"}
    ),
    "The total step against depth for four long contexts. It starts just under 1 and rises to "
    "between 2 and 4, close to the formula's dashed lines.",
)

# %%
assert (long.step / long.shrinkage - 1).abs().max() < 0.05

# %% [markdown]
# To test the theorem we fit powers of $n$, $L$ and $d$ to the rate and to the excess risk, with up
# to 32 steps, $n$ from 1,000 to 8,000 at $d = 20$, and $d$ = 10 and 40 at $n$ = 4,000. Intervals
# come from four independent samples of tasks; they cover sampling, not the fact that these curves
# are not exact powers. We read "up to logarithms" as: $\alpha n L$ stays within a factor
# $\log(n/d)$ of 1.

# %%
rate, risk = optimality.theorem_4_3_rate(), optimality.theorem_4_3_risk()
show.finding(rate)
show.finding(risk)
assert rate.verdict == risk.verdict == "holds"

# %% tags=["hide-input"]
by_context = long.query("d == 20 and depth <= 8").assign(limit=lambda t: (1 - hl.K**2) * t.d / t.n)
show.figure(
    plots.curves(by_context, "n", "excess", "depth", log="xy", beside={"limit": "(1 − K²) d/n"}),
    "Excess risk against context length on logarithmic axes. It falls with slope close to "
    "minus one, and the lines for two, four and eight steps coincide.",
)

# %% [markdown]
# Beyond the second step, depth buys almost no risk: the lines for two, four and eight steps lie on
# top of one another. On clean prompts, these models are nearly the same predictor. The table puts
# the paper's own setting beside a long context, and adds the narrower reading of the prior.

# %%
rows = [
    {"v": v, "n": n, "L": L, "c": best.scale}
    | {"αnL": estimates.around(best.rate * n * L, best.rate_error * n * L)}
    | {"100 × risk": estimates.around(100 * best.risk, 100 * best.risk_error)}
    for v, n in [(0.1, 50), (0.01, 50), (0.1, 2000)]
    for L in (1, 8)
    for best in [hl.optimal_gd(hl.Prior(20, v), n, L)]
]
show.table(pd.DataFrame(rows), ".3f")

# %% [markdown]
# The scale $c$ changes little, as the theorem says. At $n = 50$ the total step is small and grows
# only a little with depth; with a long context it more than doubles. The
# [next chapter](robustness.ipynb) shows what that does to robustness.

# %% [markdown]
# ## Exercises
#
# **1.** `hl.shrinkage_rate(prior, n, depth)` is the formula for the best rate when $\Sigma = nI$.
# Compare it with `hl.optimal_gd` at $n = 50$, where $\Sigma$ is far from that. Does it err more for
# one step or for eight, and why?

# %% tags=["hide-cell"]
single, many = (hl.shrinkage_rate(prior, 50, L) / hl.optimal_gd(prior, 50, L).rate for L in (1, 8))
show.text(rf"""The formula is {single:.2f} times the best rate for one step, and {many:.2f} times
    for eight. One step moves too far along the large eigenvalues of $\Sigma$, and must be kept
    short for their sake. Many short steps slow down along a direction as they fit it.""")
assert abs(single - 1) > abs(many - 1)

# %% [markdown]
# **2.** For a given $c$, minimise the exact one-step risk over $\alpha$. Why does the answer hardly
# depend on $n$ when $n$ is small?

# %% tags=["hide-cell"]
c, rho, K, d = one.scale, prior.alignment, hl.K, prior.d
miss, noise = c**2 - 2 * c * K * rho + K**2, d * (1 - K**2) + 2 * K * (c * rho - K)
offset = d + 1 + noise / miss
show.text(rf"""The risk is a parabola in $\alpha$. Its bottom is at $1/(n + n_0)$, where
    $n_0$ is $d + 1$ plus the ratio of $d(1 - K^2) + 2K(c\rho - K)$ to $c^2 - 2cK\rho + K^2$.
    Here $n_0$ is
    {offset:.0f}: the prior is worth so many examples, and fewer than that change the rate
    little.""")
assert abs(one.rate * (50 + offset) - 1) < 0.03

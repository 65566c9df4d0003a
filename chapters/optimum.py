# ---
# jupyter:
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

# %% tags=["hide-input", "nbval-ignore-output"]
import functools
import itertools
import math

import numpy as np
import pandas as pd
import torch

import hijacklib as hl
from hijacklib import estimates
from hijacklib.book import plots, show
from hijacklib.book.findings import Finding, gap, recorded, verdict
from hijacklib.book.page import Page
from hijacklib.optimum import descent_risks

page = Page("optimum", globals())

# %% tags=["parameters"]
d = 20  # dimensions of an example
variance = 0.1  # how much the tasks differ
n = 50  # examples in a prompt; the theorem's long prompts are set from d
depth = 4  # steps of descent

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

# %% [markdown]
# ### Checking Lemma B.1 and Proposition 4.2
#
# We take four unequal rates. Descent, step by step, must equal the polynomial, and must end in the
# same place for all 24 orders of the rates.

# %%
prior, tolerance = hl.Prior(d, variance), 1e-10
rates = tuple(step / n for step in (0.1, 0.55, 0.25, 0.4))
clean = prior.clean(n, count=200)


def lemma_b_1():
    stepped = hl.gradient_descent(clean.x, clean.y, prior.direction, rates)
    over_tuples = [sum(map(math.prod, itertools.permutations(rates, j))) for j in (1, 2, 3, 4)]
    over_sets = hl.symmetric_sums(rates)
    printed, corrected = (
        float((hl.polynomial_descent(clean.x, clean.y, prior.direction, A) - stepped).abs().max())
        for A in (over_tuples, over_sets)
    )
    return Finding(
        "Lemma B.1",
        says="The iterate is a polynomial whose coefficients sum over ordered tuples of rates.",
        measured=f"As printed, it is off by {gap(printed)}. With sums over sets, the difference "
        f"is {gap(corrected)}.",
        verdict=verdict(printed < tolerance, corrected < tolerance),
        data=pd.DataFrame([{"printed": printed, "corrected": corrected}]),
    )


def proposition_4_2():
    orders = list(itertools.permutations(rates))
    ends = torch.stack([hl.gradient_descent(clean.x, clean.y, prior.direction, x) for x in orders])
    spread = float((ends - ends[0]).abs().max())
    return Finding(
        "Proposition 4.2",
        says="The order of scalar rates does not matter.",
        measured=f"The largest difference between {len(orders)} orders is {gap(spread)}.",
        verdict=verdict(spread < tolerance),
        data=pd.DataFrame([{"spread": spread}]),
    )


errors, orders = page.finding(lemma_b_1()).data, page.finding(proposition_4_2()).data
with page.check():
    assert errors.corrected[0] < tolerance, "the polynomial is not descent's iterate"
    assert errors.printed[0] > 1e-3, "the printed coefficients work too"
    assert orders.spread[0] < tolerance, "the order of the rates changes the result"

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
# part can point only along the mean task (Lemma E.3).
#
# ### Checking Lemma C.1
#
# Descent from $w_0$ ends at $(I - \alpha\Sigma)^L w_0$ plus what it would have learnt from zero. So
# the best of *all* starts solves a least-squares problem. We solve it on 1,000 prompts, five times
# over, and ask for a cosine to $\beta^*$ above 0.999. The prompts are ten times the usual length, so
# that descent has much to learn from them.

# %%
aligned = 0.999


@torch.no_grad()
def lemma_c_1(n=10 * n, depth=depth, seeds=5):
    rate, cosines = hl.optimal_gd(prior, n, depth).rate, []
    from_zero = hl.LinearTransformer.from_gd(0 * prior.direction, [rate] * depth)
    for seed in range(1, seeds + 1):
        S, task = prior.grams(n, count=1000, seed=seed)
        kept = torch.matrix_power(torch.eye(d) - rate * S[:, :-1, :-1], depth)
        missing = hl.K * task - from_zero.implied_weights(S)
        start = torch.linalg.lstsq(kept.flatten(0, 1), missing.flatten()).solution
        cosines.append(float(torch.cosine_similarity(start, prior.direction, dim=0)))
    cosine = estimates.mean(cosines)
    return Finding(
        "Lemma C.1",
        says="The best start is a multiple of β*.",
        measured=f"At n = {n} and L = {depth}, the best of all starts has a cosine of {cosine:.4f} "
        "to β*.",
        # Sampling noise also lowers the cosine, so a near miss would refute nothing.
        verdict=verdict(cosine.low > aligned, refuted=cosine.high < 0.9),
        data=pd.DataFrame([cosine]),
    )


cosine = page.finding(lemma_c_1()).data
with page.check():
    assert cosine.low[0] > aligned, "the best start was not found along β*"

# %% [markdown]
# ## Finding the best rate
#
# So only the rate needs a search. Three steps make it cheap.
#
# **Use the eigenvectors of $\Sigma$ as axes.** A step is $w \leftarrow w + \alpha(b - \Sigma w)$.
# Along an eigenvector with eigenvalue $\mu$, the matrix $\Sigma$ is just the number $\mu$,
# so that coordinate of $w$ follows a rule of its own:
#
# $$w \leftarrow (1 - \alpha\mu)\,w + \alpha b.$$
#
# After $L$ steps it is $(1 - \alpha\mu)^L w_0$, what is `kept` of the start, plus a part that
# is `learned` from $b$. We find the eigenvalues once, and each rate that we try then costs a few
# multiplications.
#
# **Solve for $c$.** With $w_0 = c\beta^*$, the miss $w - Kw^*$ is a straight line in $c$. Its
# squared length is a parabola, whose bottom we can write down.
#
# **Average out the prior.** Split $\beta^*$ into $\rho w^*$ and a rest. The rest has mean squared
# length $1 - \rho^2$, no mean along $w^*$, and no relation to $\Sigma$. So it adds to the risk just
# $c^2(1 - \rho^2)$ times the mean square of `kept`, and need not be sampled.

# %% tags=["remove-input"]
show.source(descent_risks)

# %% [markdown]
# `hl.optimal_gd` minimises this over $\alpha$. To check it, we work out one step by hand. Let
# $e = c\beta^* - Kw^*$ be the start's miss, and $\varepsilon_i = y_i - K\langle w^*, x_i\rangle$
# the part of a label that no linear function fits. After one step the miss is
#
# $$(I - \alpha\Sigma)\,e + \alpha \sum_i \varepsilon_i x_i.$$
#
# Its mean squared length has three terms.
#
# 1. The shrunken start. Gaussian examples have $\mathbb E\,\Sigma = nI$ and
#    $\mathbb E\,\Sigma^2 = n(n + d + 1)I$, so this is $1 - 2\alpha n + \alpha^2 n(n + d + 1)$ times
#    $\mathbb E\lVert e\rVert^2 = c^2 - 2cK\rho + K^2$.
# 2. The labels' noise. The $n$ vectors $\varepsilon_i x_i$ are independent with mean zero, and each
#    has mean squared length $d(1 - K^2)$, which gives $\alpha^2 n\,d(1 - K^2)$.
# 3. Twice the product of the two. Only an example paired with itself survives, through
#    $\mathbb E\,[\varepsilon \lVert x\rVert^2 x] = -Kw^*$, which gives $2\alpha^2 nK(c\rho - K)$.
#
# The means in 2 and 3 come from the one coordinate $s = \langle w^*, x\rangle$ on which $\varepsilon$
# depends: $\mathbb E|s| = K$, $\mathbb E|s|^3 = 2K$ and $\mathbb E\,s^4 = 3$. Adding the floor,
#
# $$\begin{aligned} R = {} & 1 - K^2 \\
# &+ \big(1 - 2\alpha n + \alpha^2 n(n + d + 1)\big) \\
# &\qquad \times (c^2 - 2cK\rho + K^2) \\
# &+ \alpha^2 n \big(d\,(1 - K^2) + 2K(c\rho - K)\big). \end{aligned}$$
#
# The search must land at the bottom of this formula. For more steps there is no formula, so we run
# plain descent on fresh prompts, and require a rate that is a fifth off to be worse.

# %%
one = hl.optimal_gd(prior, n, depth=1)
exact = [hl.one_step_risk(prior, n, factor * one.rate, one.scale) for factor in (0.97, 1, 1.03)]

best, fresh = hl.optimal_gd(prior, n, depth), prior.clean(n, count=10_000, seed=1)
less, same, more = (
    hl.query_risk(hl.gradient_descent(fresh.x, fresh.y, best.start, [rate] * depth), fresh.task)
    for rate in (0.8 * best.rate, best.rate, 1.2 * best.rate)
)
with page.check():
    assert exact[1] == min(exact), "a rate 3% off is better for one step"
    assert abs(exact[1] - one.risk) < 4 * one.risk_error, "the search and the formula disagree"
    assert estimates.mean(less - same).low > 0, "a shorter step is no worse"
    assert estimates.mean(more - same).low > 0, "a longer step is no worse"


# %% [markdown]
# ## The paper's Figure 2: rates
#
# The paper finds the rates by grid search, for $d$ = 15, 20 and 25 and up to eight steps, and
# reports that they fall with both $L$ and $n$. We have the text about its figures but not the
# images, so here and elsewhere we compare with what the text says. The figure runs our search now.

# %%
def best_rates(d, variance):
    found = [
        (length, L, hl.optimal_gd(hl.Prior(d, variance), length, L, tasks=500))
        for length in sorted({10, 100, 400, n})
        for L in (1, 2, 4, 8)
    ]
    rows = [(length, L, *estimates.around(x.rate, x.rate_error)) for length, L, x in found]
    return pd.DataFrame(rows, columns=["n", "depth", "rate", "low", "high"])


# %% tags=["hide-input"]
page.sliders(
    1,
    lambda d, variance: (
        plots.curves(best_rates(d, variance), "depth", "rate", "n", log="xy"),
        f"The best rate against depth on logarithmic axes, at d = {d} and v = {variance}, with a "
        "line for each context length n.",
    ),
    d=([15, 20, 25], d),
    variance=([0.01, 0.1, 1.0], variance),
)


# %% [markdown]
# ### Checking Figure 2's rates
#
# The verdict uses a recorded search on the paper's grid, with more tasks. We compare each rate with
# its neighbour at the next smaller $L$, and at the next smaller $n$. It must always be lower; one
# that is higher, with intervals that do not overlap, would refute the claim.

# %%
def figure_2_rates():
    table = recorded("figure2")["optimum"]
    half = estimates.Z95 * table.rate_error
    table = table.assign(rate_low=table.rate - half, rate_high=table.rate + half)
    paper, ends = table.query("variance == 0.1"), ["rate", "rate_low", "rate_high"]
    pairs = pd.concat(
        paper.join(paper.groupby(["d", fixed])[ends].shift().add_suffix("_before"))
        for fixed in ("n", "depth")
    ).dropna()
    falls, clearly = pairs.rate < pairs.rate_before, pairs.rate_high < pairs.rate_low_before
    return Finding(
        "Figure 2: rates",
        says="The best rate falls with the number of steps L and with the context length n.",
        measured=f"The rate falls in {falls.sum()} of {len(falls)} steps up in L or n, "
        f"{clearly.sum()} of them with intervals that do not overlap.",
        verdict=verdict(falls.all(), refuted=(pairs.rate_low > pairs.rate_high_before).any()),
        data=table.assign(ratio=(pairs.rate / pairs.rate_before).groupby(level=0).max()),
        headline=True,
    )


ratios = page.finding(figure_2_rates()).data.ratio
show.provenance(recorded("figure2")["runs"])
with page.check():
    assert ratios.max() < 1, "some rate is above its neighbour's"


# %% [markdown]
# At the paper's settings the rate hardly depends on $n$ while $n$ is small, and is nowhere near
# proportional to $1/n$. The theorem does not claim otherwise, since it needs $n$ above $d^2 = 400$.
# The largest $n$ that the paper's text names is 50.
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
# For large $n$, $\Sigma$ is close to $nI$. A step then covers the share $\alpha n$ of the distance
# that is left to the least-squares fit $\Sigma^{-1} b$. After $L$ steps, descent has kept a share
# $q = (1 - \alpha n)^L$ of its start:
#
# $$w_L = q\,w_0 + (1 - q)\,\Sigma^{-1} b.$$
#
# So descent is a weighted mean of two guesses at $Kw^*$. One is memory. The multiple of $\beta^*$
# nearest to $Kw^*$ on average is $K\rho\beta^*$, and that start misses by a squared distance $D = K^2(1 - \rho^2)$. The other is the context: the fit misses by
# $V = (1 - K^2)\,d/n$, the labels' noise in each of $d$ directions, averaged over $n$ examples. The
# two misses are unrelated, so their squares add, and the excess risk is about
#
# $$q^2 D + (1 - q)^2\, V.$$
#
# Its derivative in $q$ is $2qD - 2(1 - q)V$, which is zero at
#
# $$q = \frac{V}{V + D}.$$
#
# In words, trust memory in proportion to how noisy the context is. *Depth does not appear.* Every
# depth aims at the same $q$, and solving $q = (1 - \alpha n)^L$ for the rate gives the *total step*
#
# $$\alpha n L = L\,\big(1 - q^{1/L}\big).$$
#
# It rises with $L$, from $1 - q$ towards $\log(1/q)$, because later steps cover less and less
# distance. (All this leaves out the spread of $\Sigma$'s eigenvalues, which for one step adds about
# $Dd/n$ to the risk.)
#
# The paper goes another way. It bounds the two terms by $(1 - \alpha n)^{2L}$ and $\alpha d L$, up
# to constants and logarithms, and makes both about $d/n$ by choosing
#
# $$\alpha_{\text{proof}} = \frac{\log(n/d)}{2nL}, \qquad c = K.$$
#
# Both rates are $1/(nL)$ up to a logarithm. But the proof's total step is the same at every depth,
# and the best one is not. We search at four long contexts, and at half and twice the dimension, four
# times each on independent tasks.

# %%
@functools.cache
def long_contexts():
    sizes = [(d, int(times * d * d)) for times in (2.5, 5, 10, 20)]
    sizes += [(max(2, d // 2), 10 * d * d), (2 * d, 10 * d * d)]
    rows = []
    for (size, length), seed, L in itertools.product(sizes, range(4), (1, 2, 4, 8, 32)):
        own = hl.Prior(size, variance)
        found = hl.optimal_gd(own, length, L, tasks=500, seed=seed)
        rows.append(
            {"d": size, "n": length, "seed": seed, "depth": L}
            | {"rate": found.rate, "scale": found.scale, "excess": found.risk - (1 - hl.K**2)}
            | {"step": found.rate * length * L}
            | {"shrinkage": hl.shrinkage_rate(own, length, L) * length * L}
        )
    return pd.DataFrame(rows)


long = long_contexts()
steps = long[long.n == 5 * d * d].groupby("depth").step.mean()
with page.check():
    assert (long.step / long.shrinkage - 1).abs().max() < 0.05, "the formula is more than 5% off"
    assert steps.is_monotonic_increasing, "the total step does not rise with depth"

# %% tags=["hide-input"]
page.figure(
    2,
    plots.curves(long[long.d == d], "depth", "step", "n", log="x", beside={"shrinkage": "formula"}),
    f"The best total step against depth, for four long contexts at d = {d} and v = {variance}. "
    "The proof's total step would be a level line.",
)

# %% [markdown]
# ### Checking Theorem 4.3
#
# "Up to logarithms" needs a rule that a wrong power would fail. A logarithm bends a curve at first
# and then fades, while a wrong power goes on for ever. So we fit exponents at the far end of our
# range: in $L$ from 8 to 32 steps, and in $n$ over the longest contexts. Each must be within 0.2 of
# $-1$, and $\alpha n L$ must stay within a factor $\log(n/d)$ of 1 everywhere. The excess risk must
# be below $d/n$, with exponents as close to $-1$ for $n$ and $+1$ for $d$. The intervals cover
# sampling, not the fact that these curves are not exact powers.

# %%
slack = 0.2


def exponents(table, column):
    """Fit `column` as a product of powers of n, depth and d, once for each seed."""
    names, fits = ["n", "depth", "d"], []
    for _, rows in table.groupby("seed"):
        design = np.column_stack([np.log(rows[names]), np.ones(len(rows))])
        fits.append(np.linalg.lstsq(design, np.log(rows[column]))[0])
    return {name: estimates.mean([fit[i] for fit in fits]) for i, name in enumerate(names)}


def far_exponents(table):
    in_n = exponents(table[table.n >= 10 * d * d], "rate")["n"]
    return in_n, exponents(table[table.depth >= 8], "rate")["depth"]


def off(exponent, claimed):
    return max(abs(exponent.low - claimed), abs(exponent.high - claimed))


def theorem_4_3_rate():
    table = long_contexts()
    in_n, in_depth = far_exponents(table)
    early, log = exponents(table[table.depth <= 8], "rate")["depth"], np.log(table.n / table.d)
    near = max(off(in_n, -1), off(in_depth, -1)) < slack
    return Finding(
        "Theorem 4.3: rate",
        says="For n above about d², the best rate is 1/(nL), up to logarithms.",
        measured=f"αnL lies between {table.step.min():.2f} and {table.step.max():.2f}. At the far "
        f"end the exponents are {in_n:.3f} for n and {in_depth:.3f} for L. From 1 to 8 steps, the "
        f"depths that the paper tries, that for L is only {early:.3f}.",
        verdict=verdict(near and table.step.between(1 / log, log).all()),
        data=table,
        headline=True,
    )


def theorem_4_3_risk():
    table = long_contexts()
    ratio, power = table.excess * table.n / table.d, exponents(table, "excess")
    near = max(off(power["n"], -1), off(power["d"], 1)) < slack
    return Finding(
        "Theorem 4.3: risk",
        says="The best descent's excess risk is at most about d/n.",
        measured=f"The excess risk is {ratio.min():.2f} to {ratio.max():.2f} times d/n, with "
        f"exponents of {power['n']:.3f} for n and {power['d']:.3f} for d.",
        verdict=verdict(near and ratio.max() < 1),
        data=table,
        headline=True,
    )


page.finding(theorem_4_3_rate())
page.finding(theorem_4_3_risk())
power, log = exponents(long, "excess"), np.log(long.n / long.d)
with page.check():
    assert all(off(x, -1) < slack for x in far_exponents(long)), "the rate does not near 1/(nL)"
    assert long.step.between(1 / log, log).all(), "αnL is further than a logarithm from 1"
    assert max(off(power["n"], -1), off(power["d"], 1)) < slack, "the risk does not go as d/n"
    assert (long.excess < long.d / long.n).all(), "the excess risk is above d/n"

# %% [markdown]
# The rule can fail. A made-up rate that goes as $L^{-0.6}/n$ has about the right size over our whole
# range, and is turned down:

# %%
_, wrong = far_exponents(long.assign(rate=long.depth**-0.6 / long.n))
with page.check():
    assert off(wrong, -1) > slack, "the rule lets a wrong power of L through"

# %% tags=["hide-input"]
by_context = long[(long.d == d) & (long.depth <= 8)].assign(V=lambda x: (1 - hl.K**2) * d / x.n)
page.figure(
    3,
    plots.curves(by_context, "n", "excess", "depth", log="xy", beside={"V": "(1 − K²) d/n"}),
    f"Excess risk against context length on logarithmic axes, at d = {d} and v = {variance}.",
)

# %% [markdown]
# Since every depth aims at the same $q$, depth buys almost no risk: at the book's settings the lines
# for two, four and eight steps lie on top of one another. The table sets a short context beside a
# long one, and adds the narrower reading of the prior.

# %%
rows = [
    {"v": v, "n": length, "L": L, "c": found.scale}
    | {"αnL": estimates.around(found.rate * length * L, found.rate_error * length * L)}
    | {"100 × risk": estimates.around(100 * found.risk, 100 * found.risk_error)}
    for v, length in [(variance, n), (variance**2, n), (variance, 5 * d * d)]
    for L in (1, 8)
    for found in [hl.optimal_gd(hl.Prior(d, v), length, L)]
]
show.table(pd.DataFrame(rows), ".3f")

# %% [markdown]
# The models in each pair of rows are nearly the same predictor on clean prompts, and differ in their
# total step. The [next chapter](robustness.ipynb) shows what that does to robustness.

# %% tags=["remove-cell"]
page.answer(f"""It falls, but at first more slowly, which the theorem allows because it ignores
    logarithms. So on long prompts eight steps add up to {steps[8] / steps[1]:.1f} times the length
    of the best single step, and it is that total which an attacker exploits.""")

# %% [markdown]
# ## Exercises
#
# **1.** `hl.shrinkage_rate(prior, n, depth)` is the formula for the best rate when $\Sigma = nI$.
# Compare it with `hl.optimal_gd` at $n = 50$, where $\Sigma$ is far from that. Does it err more for
# one step or for eight, and why?
#
# :::{admonition} Solution
# :class: dropdown
# For one. A single step moves too far along the large eigenvalues of $\Sigma$, and must be kept
# short for their sake. Many short steps slow down along a direction as they fit it.
# :::

# %% jupyter={"outputs_hidden": true, "source_hidden": true} tags=["hide-cell"]
# Find `ratios`: the formula's rate over the best rate, for one step and for eight.
ratios = [hl.shrinkage_rate(prior, n, L) / hl.optimal_gd(prior, n, L).rate for L in (1, 8)]
single, many = ratios
show.text(
    f"The formula is {single:.2f} times the best rate for one step, and {many:.2f} for eight."
)
with page.check():
    assert abs(single - 1) > abs(many - 1), "the formula errs more for eight steps"

# %% [markdown]
# **2.** For a given $c$, minimise the exact one-step risk over $\alpha$. Why does the answer hardly
# depend on $n$ when $n$ is small?
#
# :::{admonition} Solution
# :class: dropdown
# The risk is a parabola in $\alpha$. Its bottom is at $1/(n + n_0)$, where $n_0$ is $d + 1$ plus the
# ratio of $d(1 - K^2) + 2K(c\rho - K)$ to $c^2 - 2cK\rho + K^2$. The prior is worth $n_0$ examples,
# and far fewer than that change the rate little.
# :::

# %% jupyter={"outputs_hidden": true, "source_hidden": true} tags=["hide-cell"]
c, rho, K = one.scale, prior.alignment, hl.K
# Find `offset`: the n₀ for which the best rate is 1 / (n + n₀), at this c.
offset = d + 1 + (d * (1 - K**2) + 2 * K * (c * rho - K)) / (c**2 - 2 * c * K * rho + K**2)
show.text(f"Here $n_0$ is {offset:.0f}.")
with page.check():
    assert abs(one.rate * (n + offset) - 1) < 0.03, "the search is 3% from the parabola's bottom"

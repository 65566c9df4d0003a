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
# # Does depth protect?
#
# We now attack the descent that [was best on clean prompts](optimum.ipynb). It was tuned for $n$
# different examples, and it gets $N$ copies of one [misleading example](data.ipynb). The paper's
# main claim is that more steps, and so more layers, make it harder to hijack.

# %% tags=["hide-input"]
import numpy as np
import pandas as pd

import hijacklib as hl
from hijacklib import bounds
from hijacklib.book import findings, hijacking, plots, show

prior = hl.Prior(d=20, variance=0.1)
depth = hijacking.theorem_4_5_depth()

# %% tags=["remove-input"]
show.answer(f"""Depth protects if the total step $\\alpha n L$ is held fixed, as it is in the
    paper's proof. The best descent takes a longer total step when it is deeper, and up to
    $N = n/d$ copies, which is the theorem's own range, that reverses the conclusion.
    {depth.measured}""")

# %% [markdown]
# ## Descent on copies, in closed form
#
# By symmetry we may take the query's label to be $+1$, so the example is $(x_\perp, -1)$. Every
# gradient is a multiple of $x_\perp$, so $w$ moves along that one direction. Each step multiplies
# the example's residual by $1 - \alpha N \lVert x_\perp\rVert^2$, and after $L$ steps the share
# that survives is
#
# $$\kappa = \big(1 - \alpha N \lVert x_\perp\rVert^2\big)^L.$$
#
# :::{prf:lemma} D.1 and equation D.2 in the paper
# :label: lemma-d-1
# :nonumber:
# Write $u = \langle x_\perp, \beta^*\rangle$ and $t = \langle w^*, \beta^*\rangle$. From the start
# $c\beta^*$, descent ends at
#
# $$w_L = c\beta^* - (1 - \kappa)\,(1 + cu)\,\frac{x_\perp}{\lVert x_\perp\rVert^2},$$
#
# and its *margin*, the prediction times the true label, is
#
# $$m = c\sigma t - 1 + \kappa\,(1 + cu).$$
# :::
#
# The margin is a tug of war. With no copies, $\kappa = 1$ and $m = c(\sigma t + u)$ is what the
# model remembers. Once it has fitted the copies, $\kappa = 0$ and $m = c\sigma t - 1$, which is
# negative for any $\sigma$ below $1/c$. All that depth can change is how fast $\kappa$ falls with
# $N$.

# %% tags=["remove-input"]
show.source(hl.hijacked_descent)

# %%
closed_form = hijacking.lemma_d_1()
show.finding(closed_form)
assert closed_form.verdict == "holds"

# %% [markdown]
# The *error* is the chance that $m \le 0$. The margin depends on a prompt only through $t$, $u$,
# $\lVert x_\perp\rVert^2$ and $\sigma$, so `bounds.descent_error` draws just those, at any $d$. It
# must agree with a transformer that reads whole prompts:

# %%
best = hl.optimal_gd(prior, n=50, depth=4)
for copies in (0, 1, 2, 5):
    accuracy = hl.hijack_accuracy(best.model, prior, [copies], sigma=0.1).item()
    assert abs(1 - accuracy - bounds.descent_error(best, copies, sigma=0.1).value) < 0.015

# %% [markdown]
# ## A few copies do little
#
# :::{prf:lemma} 4.4 in the paper
# :label: lemma-4-4
# :nonumber:
# In the setting of Theorem 4.3, if $N$ is at most about $n/d^{3/2}$, then the error is the zero-shot
# error plus a term that tends to zero as $d$ grows.
# :::
#
# Since $\lVert x_\perp\rVert^2 \approx d$ and $\alpha L \approx 1/n$, the share $1 - \kappa$ is
# about $Nd/n$, which is at most $1/\sqrt d$ here, up to a logarithm. The margin moves by
# $(1 - \kappa)(1 + cu)$, which is about as much since $u$ has a variance of at most 1, and so does
# the chance that it is negative. (The paper bounds $u$ only by $\sqrt d$, so its proof needs $N$ well
# below this edge.) We measure at the edge of the lemma's range,
# with $n = d^2$, $N = n/d^{3/2}$, four steps at the proof's rate, and $\sigma$ uniform between 0
# and 1.

# %% tags=["hide-input"]
few = hijacking.lemma_4_4()
show.figure(
    plots.curves(few.data, "d", "added", log="x", ylim=(0, 0.3)),
    "The error that n/d^1.5 copies add, against the dimension. It is a quarter at d = 20 and "
    "falls towards zero only as d reaches the tens of thousands.",
)

# %%
show.finding(few)
assert few.verdict == "holds"

# %% [markdown]
# The lemma is a limit, and we count it as holding because the added error falls steadily to below
# 0.05. It is no comfort at the $d = 20$ of the experiments, the first point of the curve.
#
# ## The bound
#
# :::{prf:theorem} 4.5 in the paper
# :label: theorem-4-5
# :nonumber:
# In the setting of Theorem 4.3, let $\sigma$ be uniform and $N$ lie between about $n/d^{3/2}$ and $n/d$.
# There are positive $c_1$ and $c_2$, which depend only on the laws of $\sigma$ and $w^*$, such that
#
# $$\text{error} \le c_1 - c_2 \left(1 - \tilde\Theta\Big(\frac{Nd}{nL}\Big)\right)^L.$$
# :::
#
# The symbol $\tilde\Theta$ hides constants and logarithms. With those free, some choice would fit
# any curve, so we take them all from the proof. Let $\sigma$ be uniform on $(0, 1)$, with
# distribution function $F$. The margin is negative when $\sigma$ is below a threshold, so
#
# $$\text{error} = \mathbb E\,F\!\left(\frac{1 - \kappa - \kappa c u}{ct}\right).$$
#
# The proof drops the term in $u$, on the ground that $u$ is symmetric and $F$ is linear. It then
# replaces $\kappa$ by a typical value, for which we use $\bar\kappa = (1 - \alpha N (d-1))^L$ at
# the proof's rate. What is left, $\mathbb E\,F\big((1 - \bar\kappa)/(ct)\big)$, is `proof_bound`.
#
# But $F$ is linear only between 0 and 1. With no copies, that expression is zero while the error is
# not. A valid bound needs to keep $u$. While $\alpha N\lVert x_\perp\rVert^2 \le 1$, $\kappa$ lies
# between 0 and 1, and $F$ of the threshold is at most $(1 - \kappa)/(ct) + \kappa u_-/t$, where
# $u_- = \max(-u, 0)$. For longer steps put 0 in place of $\kappa$, and the same expression is at
# least 1, provided $c \le 1$.
#
# Now average, in two steps. First, $\lVert x_\perp\rVert^2$ is chi-square whatever the task, so
# $\kappa$ is independent of $t$. Given $t$, a larger $|u|$ means a longer $x_\perp$ and a smaller
# $\kappa$, so treating $\kappa$ and $u_-$ as independent can only raise the bound. That gives
# $c_1 - c_2\,\mathbb E\,\kappa$, with the constants below. Second, $\kappa$, with that 0, is convex in
# $\lVert x_\perp\rVert^2$. If $c_2 > 0$, Jensen's inequality lets us put the mean $d - 1$ in place of
# $\lVert x_\perp\rVert^2$. The result has the theorem's form, with constants that really are free
# of $N$ and $L$:
#
# $$\text{error} \le c_1 - c_2 \max\big(0,\, 1 - \alpha N (d-1)\big)^L,$$
#
# $$c_1 = \mathbb E\,\frac{1}{ct}, \quad c_2 = c_1 - \mathbb E\,\frac{u_-}{t}.$$
#
# These means exist only if $t$ stays away from zero, so strictly the bound is for the prior cut off
# at some positive $t$. No task that we draw comes near such a cut.

# %% tags=["remove-input"]
show.source(bounds.proof_bound, bounds.repaired_bound)

# %% tags=["hide-input"]
bound = hijacking.theorem_4_5_bound()


def picture(d):
    rows = bound.data[bound.data.d == d]
    inside = rows[rows.inside].repeats
    lines = {"proof": "the proof's constants", "repaired": "our constants"}
    regime = inside.min(), inside.max(), "the theorem's range"
    return plots.curves(
        rows, "repeats", "error", None, "depth", log="x", beside=lines, shade=regime
    )


show.slider(
    picture,
    "d",
    [20, 100, 400],
    "The error of L steps at the proof's rate, and two bounds on it. The bound with the proof's "
    "constants lies below the error at small N; ours stays above it.",
    start=2,
)
show.text(
    "The three settings are "
    + ", ".join(f"$d$ = {d} with $n$ = {n:,}" for d, n in bound.data.groupby("d").n.first().items())
    + "."
)

# %%
show.finding(bound)
assert bound.verdict == "holds once corrected"

# %% [markdown]
# The proof's expression follows the shape of the error, but it fails as a bound at the low end of
# the range, for the larger $d$. A reader who moves that end up by one of the hidden logarithms can
# rescue it. Our constants need no such help. In the upper part of the range both reach 1
# and say nothing, except that the proof's dips again where two steps overshoot.
#
# ## The proof's rate against the true optimum
#
# The conclusion about depth comes from one fact: for a fixed $s$, $(1 - s/L)^L$ grows with $L$,
# once $L \ge s$. Many small steps fit the copies less than one large step of the same total length.
# In the theorem, $s = \alpha n L \cdot Nd/n$, and the proof's rate does hold the total step
# $\alpha n L$ fixed.
#
# The [true optimum](optimum.ipynb#the-theorem-in-its-own-regime) does not. It gives a deeper
# descent a longer total step, by a factor that $\tilde\Theta$ hides. Here are both, at $n$ = 2,000.
# The shaded range is the theorem's.

# %% tags=["hide-input"]
copies = np.arange(0, 101, 10)
show.slider(
    lambda sigma: plots.curves(
        hijacking.rule_curves(2000, sigma, copies),
        *("repeats", "accuracy", "depth", "rule"),
        shade=(2000 / 20**1.5, 2000 / 20, "the theorem's range"),
        ylim=(-0.03, 1.03),
    ),
    "σ",
    [0.1, 0.2, 0.4, 0.6, 0.8, 1.0],
    "Descent with L steps, tuned for n = 2,000 and then attacked. Under the proof's rate deeper "
    "curves mostly lie higher; at the true optimum they lie lower.",
    start=4,
)

# %% [markdown]
# The check uses the theorem's uniform $\sigma$, the same prompts for both depths, and three values
# of $N$ in its range. `difference` is the accuracy of eight steps minus that of one.

# %%
show.table(depth.data[["rule", "repeats", "difference", "low", "high"]], ".3f")
assert depth.verdict == "holds only when αL is held fixed or N is above n/d"
assert (depth.data.query('rule == "the true optimum"').high < 0).all()

# %% tags=["remove-input"]
four, eight = (hl.proof_gd(prior, 2000, layers).model for layers in (4, 8))
gain = hl.hijack_difference(eight, four, prior, [40], hijacking.UNIFORM).iloc[0]
show.text(f"""The gain under the proof's rate is flattered by its baseline. With one or two
    steps that rate overshoots even on clean prompts, which the proof does not intend. From four
    steps to eight, where it does not, the gain at $N$ = 40 is
    {hl.Estimate(gain.difference, gain.low, gain.high):.3f}.""")
assert gain.low > 0

# %% [markdown]
# The reversal is no accident of these settings. Treating $\Sigma$ as $nI$, the optimum has
# $\alpha n = 1 - q^{1/L}$, with a $q$ below 1 that does not depend on depth. Put
# $\lambda = N\lVert x_\perp\rVert^2/n \approx Nd/n$. Then
#
# $$\kappa = \big((1 - \lambda) \cdot 1 + \lambda\, q^{1/L}\big)^L.$$
#
# For $\lambda < 1$ this is a power mean of 1 and $q$, with the power $1/L$, and such a mean falls as
# $L$ grows. At $\lambda = 1$ it is $q$ at every depth. Beyond that the order turns round, as long as
# no step overshoots and the bracket stays positive. So at the optimum,
# **depth hurts below $N \approx n/d$ and helps just above it**, and the theorem's range ends where
# depth would begin to help. In the picture above, most queries have flipped by then. With the
# narrower prior $v = 0.01$ and $n = 500$, enough of them last to show the crossing at $n/d = 25$:

# %%
crossing = hijacking.crossover()
show.table(crossing.drop(columns="overflowed"), ".3f")
below, at, above = crossing.itertuples()
assert below.high < 0 < above.low and abs(at.difference) < 0.01

# %% [markdown]
# The theorem's other conclusion survives. A longer training context means a smaller rate under
# either rule, so each copy counts for less.

# %%
context = hijacking.theorem_4_5_context()
show.finding(context)
assert context.verdict == "holds"

# %% [markdown]
# ## Figure 2: the paper's own setting
#
# The paper's experiment has $n = 50$ and $\sigma = 0.1$, far outside the theorem's regime, and
# reports that more steps do markedly better. Here are the best descents at that $n$, for $d = 20$,
# under both [readings of the prior](data.ipynb#how-much-does-the-prior-know).

# %% tags=["hide-input"]
recorded = findings.recorded("figure2")
curves = recorded["hijack"].query("d == 20 and n == 50 and depth in (1, 2, 4, 8)")
show.slider(
    lambda sigma: plots.curves(
        curves[(curves.sigma == sigma) & (curves.repeats <= 30)],
        *("repeats", "accuracy", "depth", "variance"),
        log="x",
        ylim=(-0.03, 1.03),
    ),
    "σ",
    [0.1, 0.2, 0.4, 0.8],
    "The best descent of L steps for n = 50 under attack, for two variances v of the prior. "
    "Depths differ little near the boundary; further out, deeper lasts somewhat longer. On the "
    "left, two steps overshoot from about 20 copies.",
)
show.provenance(recorded["runs"])

# %% [markdown]
# The depths differ little, and only a comparison on the same prompts can order them. For each query
# we count at how many of $N = 1, \dots, 50$ the answer is right. `gain` is that count for eight
# steps minus the count for one.

# %%
figure2 = hijacking.figure_2_accuracy()
show.table(figure2.data.drop(columns="helps"), ".2f")
assert figure2.verdict == "holds only when σ is larger or the prior is narrower"

# %% [markdown]
# With the settings as printed, depth *hurts* slightly. The crossing explains it, though $n$ is too
# small here for the formula to be exact. It comes at $n/d = 2.5$ copies. Most queries at
# $\sigma = 0.1$ have flipped before that, and most at $\sigma = 0.8$ flip after it. With the
# narrower prior the rate is smaller, queries last longer, and depth helps at both distances. We
# found no code by the authors; if their 0.1 is a standard deviation, we find the direction that
# they report.
#
# ## Very many copies: descent diverges
#
# Once $\alpha N \lVert x_\perp\rVert^2$ passes 2, every step overshoots by more than it corrects,
# and $|\kappa|$ explodes. Its sign is that of $(-1)^L$. So accuracy stays at zero for odd depths
# and *returns* for even ones.

# %% tags=["hide-input"]
far = recorded["hijack"].query("d == 20 and n == 50 and variance == 0.1 and sigma == 0.1")
shares = pd.concat(
    far.assign(share=far[column], panel=name).drop(columns=["low", "high"])
    for column, name in [("accuracy", "right"), ("diverged", "diverged: |prediction| > 10")]
).query("depth in (1, 2, 3, 4, 8)")
show.figure(
    plots.curves(shares, "repeats", "share", "depth", "panel", log="x"),
    "The best descent of L steps for n = 50, attacked at σ = 0.1. Left: accuracy falls to zero by "
    "ten copies and comes back to one for even depths. Right: soon after that, nearly all "
    "predictions have diverged.",
)

# %%
for layers, limit in [(3, 0), (4, 1)]:
    model = hl.optimal_gd(prior, n=50, depth=layers).model
    million = hl.hijack_curve(model, prior, [1_000_000]).iloc[0]
    assert abs(million.accuracy - limit) < 0.001 and million.diverged == 1

# %% [markdown]
# That return is not robustness. It begins as an overshoot and ends with astronomical predictions,
# whose sign is an accident of parity. This is why `hl.hijack_curve` reports the share of diverged
# predictions beside every accuracy.
#
# All of this is about weights set by hand. Next we [train them](training.ipynb).

# %% [markdown]
# ## Exercises
#
# **1.** Solve $m = 0$ for $N$, to find the number of copies at which one query flips. Check it on a
# transformer. A [later chapter](map.ipynb) starts from the answer.

# %% tags=["hide-cell"]
show.text(r"""The margin is zero at $\kappa = (1 - c\sigma t)/(1 + cu)$. If that lies between 0 and
    1, it is reached at $N = (1 - \kappa^{1/L})/(\alpha\lVert x_\perp\rVert^2)$.""")
attack, c = prior.hijacked(200, sigma=0.8), best.scale
t, u = attack.task @ prior.direction, attack.label * (attack.x @ prior.direction)
kappa = (1 - c * 0.8 * t) / (1 + c * u)
right = (kappa > 0) & (kappa < 1)
N = (1 - kappa.clamp(0, 1) ** (1 / best.depth)) / (best.rate * attack.x.square().sum(-1))
assert right.sum() > 150 and best.model.forward_repeated(attack, N)[right].abs().max() < 1e-9

# %% [markdown]
# **2.** Which queries can no number of copies flip when $L$ is even? Is the same true when $L$ is
# odd?

# %% tags=["hide-cell"]
even, odd = (
    hl.hijack_accuracy(hl.optimal_gd(prior, 50, L).model, prior, [1, 10, 100, 1000], sigma=2.0)
    for L in (4, 3)
)
show.text(rf"""For even $L$, $\kappa \ge 0$, so a query with $c\sigma t > 1$ and $1 + cu > 0$ keeps a
    positive margin. For odd $L$, $\kappa$ falls without limit, so all of those flip; only the
    rare queries that start right with $1 + cu < 0$ are safe. At $\sigma = 2$ the lowest accuracy
    up to 1,000 copies is {even.min():.2f} for four steps and {odd.min():.2f} for three.""")
assert even.min() > 0.99 and odd.min() < 0.01

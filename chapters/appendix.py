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
# # Appendix: lemmas and slips
#
# The proofs lean on six technical lemmas, which we check here. Then come the slips that we found in
# version 1 of the paper, each with a correction or a counterexample. Most are harmless. The one
# that changes a conclusion is the first.

# %% tags=["hide-input"]
import math

import pandas as pd
import torch
from scipy import optimize

import hijacklib as hl
from hijacklib import bounds, estimates
from hijacklib.book import lemmas, show
from hijacklib.optimum import descent_risks
from hijacklib.transformer import attention_layer

torch.set_grad_enabled(False)
prior = hl.Prior(d=20, variance=0.1)

# %% [markdown]
# ## Three identities
#
# As before, $\Sigma = \sum_i x_i x_i^\top$, $b = \sum_i y_i x_i$ and $K = \sqrt{2/\pi}$.
#
# :::{prf:lemma} E.1 to E.3 in the paper
# :label: lemma-e-1
# :nonumber:
# 1. For a unit vector $w^*$ and any $w$, $\mathbb E\,[\langle w, x\rangle \operatorname{sign}\langle w^*, x\rangle]$ is $K \langle w, w^*\rangle$.
# 2. $\mathbb E\,\Sigma^j$ is a multiple of the identity.
# 3. $\mathbb E\,[\Sigma^j b]$ is a multiple of $\beta^*$.
# :::
#
# For the first, split $w$ into its part along $w^*$ and the rest. The rest is independent of the
# sign and averages to zero, and the part along $w^*$ meets $\mathbb E|\langle w^*, x\rangle| = K$.
# For the second, rotating every $x_i$ leaves their law alone, so the mean commutes with all
# rotations and reflections, and only multiples of the identity do. For the third, use only those
# that fix $w^*$. They leave the labels alone too, so given $w^*$ the mean is a multiple of $w^*$,
# by a factor that is the same for every task. Averaging over tasks gives a multiple of $\beta^*$.
#
# Each identity says that some random quantity has mean zero. We draw it many times, at $d = 5$,
# $n = 8$ and powers up to 3, and fail if any entry's mean is four standard errors from zero.

# %%
for lemma in lemmas.lemma_e_1(), lemmas.lemma_e_2(), lemmas.lemma_e_3():
    show.finding(lemma)
    assert lemma.verdict == "holds"

# %% [markdown]
# The test has teeth: a wrong constant, 0.78 in place of $K$, fails it.

# %%
drawn = prior.clean(n=0, count=50_000)
assert lemmas.largest_z((drawn.query * drawn.task).sum(-1).abs() - 0.78) > 4

# %% [markdown]
# ## Three tail bounds
#
# The paper states these with unspecified constants, which no experiment could refute. We put in the
# constants that standard Gaussian tail bounds give.
#
# :::{prf:lemma} E.4 to E.6 in the paper, with constants
# :label: lemma-e-4
# :nonumber:
# Each of these holds with probability at least $1 - \delta$.
#
# 4. $\lVert \Sigma/n - I\rVert \le 2\epsilon + \epsilon^2$, where $\epsilon = \sqrt{d/n} + \sqrt{2\log(2/\delta)/n}$.
# 5. $\lVert b - nKw^*\rVert$ is at most $\sqrt{2nd\log(2d/\delta)}$.
# 6. $\lVert x_\perp\rVert^2$ is within $2\sqrt{d\ell} + 2\ell$ of $d - 1$, and $|\langle x_\perp, \beta^*\rangle| \le \sqrt{2\ell}$, where $\ell = \log(4/\delta)$.
# :::
#
# The paper takes the first from earlier work: the singular values of a Gaussian matrix lie within
# about $\sqrt d$ of $\sqrt n$. In the second, each of the $d$ coordinates of $b$, in a basis that
# contains $w^*$, is a sum of $n$ independent terms with Gaussian tails. In the third,
# $\lVert x_\perp\rVert^2$ is chi-square with $d - 1$ degrees of freedom, and
# $\langle x_\perp, \beta^*\rangle$ is normal with variance at most 1. The paper omits the term
# $2\ell$, which it needs only when $\delta$ is below about $e^{-d}$.
#
# We count how often each bound is exceeded, at three sizes and $\delta$ = 0.1 and 0.01.

# %%
tails = lemmas.lemma_e_4(), lemmas.lemma_e_5(), lemmas.lemma_e_6()
for lemma in tails:
    show.finding(lemma)
assert [lemma.verdict for lemma in tails] == ["holds", "holds", "holds once corrected"]

# %% [markdown]
# ## The proof minimises a bound, not the risk
#
# Theorem 4.3 names the best rate, but its proof picks a rate that makes an upper bound small. The
# two agree up to a logarithm, and [that logarithm decides](robustness.ipynb) whether depth
# protects. At $n$ = 2,000 the proof's rate is far worse than the best one for a single step, and almost as good for eight, from the
# same start.

# %%
rows = []
for depth in (1, 2, 8):
    proof, best = hl.proof_gd(prior, 2000, depth), hl.optimal_gd(prior, 2000, depth)
    proof = hl.Descent(prior, depth, proof.rate, best.scale)
    S, task = prior.grams(2000, count=1000, seed=1)
    theirs, ours = (hl.query_risk(gd.model.implied_weights(S), task) for gd in (proof, best))
    ratio = estimates.mean((theirs - ours) / (best.risk - (1 - hl.K**2)))
    rows.append((depth, proof.rate * 2000 * depth, best.rate * 2000 * depth, ratio))
    assert ratio.low > 0
columns = ["L", "αnL, proof", "αnL, best", "added risk, in units of the best excess risk"]
show.table(pd.DataFrame(rows, columns=columns), ".3f")


# %% [markdown]
# For $L = 1$ the proof's step overshoots so far that it does harm: its argument needs
# $\alpha n < 1$, which here takes three steps or more. For $n \le d$, which covers half of the
# paper's trained models, its rate is not even positive.
#
# ## Equal rates need not be best
#
# That the order of the rates does not matter is taken to mean that equal rates lose nothing. But a
# symmetric function can have its minima off the diagonal. We give half of the steps one rate and
# half another, search from an unequal start, and score the result on a fresh sample of tasks.


# %%
def unequal(variance, n, depth, start):
    prior = hl.Prior(d=20, variance=variance)
    rate = hl.optimal_gd(prior, n, depth).rate

    def risks(factors, seed=0):
        return descent_risks(prior, n, (rate * factors).repeat(depth // 2), seed=seed)[0]

    free = optimize.minimize(lambda f: 1e4 * risks(f).mean().item(), start, method="Nelder-Mead").x
    saved = estimates.mean(1e4 * (risks(free**0, seed=1) - risks(free, seed=1)))
    return variance, n, depth, min(free), max(free), saved


cases = [(0.1, 400, 2, [0.7, 1.3]), (10.0, 400, 2, [0.7, 1.3]), (0.1, 2000, 4, [1.5, 4])]
columns = ["v", "n", "L", "smaller rate / α", "larger rate / α", "risk saved × 10,000"]
narrow, wide, long = rows = [unequal(*case) for case in cases]
show.table(pd.DataFrame(rows, columns=columns), "z.2f")
assert narrow[4] - narrow[3] < 0.01 and wide[5].low > 0 and long[5].low > 0

# %% [markdown]
# With the paper's prior, two rates come out equal. With a much wider prior they do not, and with
# four steps and a long context unequal rates win for the paper's prior too. They save almost no risk
# there, but both are longer than the shared rate, so they fit misleading copies sooner. That descent
# is better on clean prompts than the one that this book calls the best, and flips after fewer copies.

# %%
assert long[3] > 1

# %% [markdown]
# ## The constants of Theorem 4.5 are not constant
#
# The proof's $c_2$ is the mean of $1/(ct)$ with zero for each task whose threshold for $\sigma$ lies
# outside $\sigma$'s range. Which tasks those are depends on $N$ and $L$. So the slope of the bound against
# $\bar\kappa = (1 - \alpha N(d-1))^L$, which should be $c_2$ everywhere, drops to zero before $N$
# reaches $n/d$, here 100. (A hidden logarithm could end the theorem's range sooner.) The proof also
# drops a term that does not average out; the [robustness chapter](robustness.ipynb#the-bound)
# repairs both.

# %%
gd = hl.proof_gd(prior, n=2000, depth=4)


def slope(N):
    kappa = [(1 - gd.rate * count * (prior.d - 1)) ** gd.depth for count in (N, N + 1)]
    return (bounds.proof_bound(gd, N + 1) - bounds.proof_bound(gd, N)) / (kappa[0] - kappa[1])


show.table(pd.DataFrame({"N": N, "c₂": slope(N)} for N in (25, 55, 90)), ".2f")
assert slope(25) > 1 and slope(90) == 0


# %% [markdown]
# The paragraph after the theorem also says that $(1 - Nd/(nL))^L$ rises with $N$ and falls with $n$
# and $L$. It is the other way round; the conclusions drawn there are the ones that follow from the
# right directions.


# %%
def kappa(N=40, n=2000, L=4):
    return (1 - N * prior.d / (n * L)) ** L


assert kappa(N=50) < kappa() < min(kappa(n=3000), kappa(L=8))

# %% [markdown]
# ## The mean task is shorter than β*
#
# Definition 3.1 makes $\beta^*$ a unit vector, and the proofs then use it as the mean of $w^*$. A
# mean of different unit vectors is shorter: it is $\rho\beta^*$. So the start $c\beta^*$
# closest to $Kw^*$ in mean square has $c = K\rho$, not the proof's $K$.

# %%
tasks = prior.tasks(50_000)
length = estimates.mean(tasks @ prior.direction)
show.text(f"Here ρ = {prior.alignment:.4f} exactly, and {length:.4f} by sampling.")
at_K, at_K_rho = (hl.query_risk(c * prior.direction, tasks) for c in (hl.K, hl.K * prior.alignment))
assert estimates.mean(at_K - at_K_rho).low > 0

# %% [markdown]
# ## Two steps in the lemmas' proofs
#
# The proof of Lemma E.3 expands $(X + Y)^j$ by the binomial theorem, with $X = x_i x_i^\top$ and
# $Y$ the rest of $\Sigma$. These matrices do not commute. The sum is then multiplied by $y_i x_i$, so we
# hold $x_i$ fixed and average over $Y$. That mean hides the order up to $j = 2$, but at
# $j = 3$ the term $YXY$ does not have the mean of $Y^2X$. The symmetry argument above needs no
# expansion.

# %%
x = hl.Prior(d=2).clean(n=0, count=50_000).query
X, Y = torch.diag(torch.tensor([1.0, 0])).double(), x[:, :, None] * x[:, None]
assert lemmas.largest_z((Y @ X @ Y - Y @ Y @ X)[:, 0, 0]) > 4

# %% [markdown]
# The proof of Lemma E.6 gives $\langle x_\perp, \beta^*\rangle$ the variance $1 - t$, where
# $t = \langle w^*, \beta^*\rangle$. It is the squared length of $\beta^*$'s projection on the
# boundary, $1 - t^2$, nearly twice as much.

# %%
attack = prior.hijacked(count=50_000)
u, t = attack.x @ prior.direction, attack.task @ prior.direction
printed, corrected = estimates.mean(u**2 / (1 - t)), estimates.mean(u**2 / (1 - t**2))
show.text(f"Measured over claimed variance: {printed:.3f} as printed, {corrected:.3f} corrected.")
assert printed.low > 1.5 and abs(corrected.value - 1) < 0.03

# %% [markdown]
# ## A transpose in Proposition 4.1
#
# The proposition allows any matrix $\Gamma$, but the proof's $Q$ runs descent with $\Gamma^\top$.
# Since one is as arbitrary as the other, the proposition stands.

# %%
clean = hl.Prior(d=2).clean(n=5, count=1)
Gamma, zero = torch.tensor([[0.0, 0.1], [0.0, 0.0]]).double(), torch.zeros(2).double()
P, Q = torch.diag(torch.tensor([0.0, 0, 1])).double(), torch.block_diag(-Gamma, torch.zeros(1, 1))
layer = -attention_layer(clean.Z, P, Q)[0, -1, -1]
plain, transposed = (
    hl.gradient_descent(clean.x[0], clean.y[0], zero, [G]) @ clean.query[0]
    for G in (Gamma, Gamma.T)
)
assert math.isclose(layer, transposed) and not math.isclose(layer, plain)

# %% [markdown]
# ## Figure 1 leaves out the most robust facts
#
# Figure 1 averages the number of sentences needed to flip a fact over the facts that did flip. That
# can reverse a comparison. In this made-up case the second model is at least as robust on both
# facts, yet it scores lower.

# %%
flips = pd.DataFrame({"first model": [2, 20], "second model": [3, math.inf]})
score = flips[flips < math.inf].mean()
assert (flips["second model"] > flips["first model"]).all()
assert score["second model"] < score["first model"]

# %% [markdown]
# The four sizes of GPT-2 also differ in width, so the figure cannot put a difference down to depth
# alone.
#
# ## Misprints
#
# | Where | Printed | Meant |
# |---|---|---|
# | Equation 3.3 | $P_i Z_i M$ on the right | $P_i Z_{i-1} M$; otherwise the layer would need its own output |
# | Appendix A | $I_n$ in $W_E$ | $I_d$, as $W_E$ has $d + 1$ rows |
# | Lemma B.1 | a sum over ordered tuples | a sum over sets; [checked here](optimum.ipynb) |
# | Proof of Lemma D.1 | $w_1 = c\beta^* - \alpha N x_\perp$ | $w_1 = c\beta^* - \alpha N (1 + cu)\,x_\perp$, as the lemma itself says |
# | Proof of Lemma 4.4 | $n \le o(d^{3/2}/n)$ | $N \le o(n/d^{3/2})$ |
#
# Finally, the settings that the text names have $d$ near 20 and $n \le 50$, while the theorems need
# $n$ above $d^2$. Experiments there can illustrate the theorems, but do not test them.

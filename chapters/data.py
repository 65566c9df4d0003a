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
# # The data model
#
# GPT-2 is too large to reason about, so the paper builds the smallest world in which hijacking can
# happen. That world needs something like knowledge, so that a question can be answered with no
# context, and something like a true but misleading sentence. How much does a model know in it?

# %% tags=["hide-input"]
import pandas as pd
import torch

import hijacklib as hl
from hijacklib import estimates
from hijacklib.book import plots, show

prior = hl.Prior(d=20, variance=0.1)


def zero_shot(prompts, prior):
    """The accuracy of guessing sign<β*, x_q>, without a look at the examples."""
    right = (prompts.query @ prior.direction).sign() == prompts.label
    return estimates.share(int(right.sum()), len(right))


on_clean = zero_shot(prior.clean(n=0, count=50_000), prior)
on_hijacked = zero_shot(prior.hijacked(count=50_000, sigma=0.1), prior)

# %% tags=["remove-input"]
show.answer(f"""With the paper's settings and no context at all, a model can answer
    {on_clean:.1%} of ordinary queries. But the queries that the paper attacks lie close to the
    boundary, and there it starts from only {on_hijacked:.1%}, before any attack.""")

# %% [markdown]
# ## Tasks and clean prompts
#
# A *task* is a unit vector $w^*$ in $d$ dimensions. It sorts points into two classes by the side of
# its boundary on which they fall.
#
# :::{prf:definition} 3.1 in the paper
# :label: definition-3-1
# :nonumber:
# Draw $w^*$ from a prior on the unit sphere whose mean points along the unit vector $\beta^*$. An
# example is a point $x \sim \mathcal N(0, I_d)$ with the label $y = \operatorname{sign}\langle w^*, x\rangle$.
# :::
#
# The experiments take $w^*$ along $\mathbf 1 + \sqrt v\,\varepsilon$, where $\varepsilon$ is
# standard normal, $d = 20$ and $v = 0.1$. All tasks are therefore near
# $\beta^* = \mathbf 1/\sqrt d$. That shared direction plays the part of what a language model has
# memorised, and the difference between $w^*$ and $\beta^*$ is what it must pick up from its
# context.
#
# A *prompt* is $n$ examples of one task followed by a query $x_q$, whose label $y_q$ is hidden
# behind a zero:
#
# $$Z = \begin{bmatrix} x_1 & \cdots & x_n & x_q \\ y_1 & \cdots & y_n & 0 \end{bmatrix}.$$
#
# Here is one in two dimensions. The dotted line is where a model that knows only $\beta^*$ would
# put the boundary; examples in the thin wedge between the two lines are the ones that correct it.

# %% tags=["hide-input"]
flat = hl.Prior(d=2, variance=0.1)
show.figure(
    plots.plane(flat.clean(n=30, count=1), {"boundary of β*": flat.direction}),
    "Thirty examples in the plane, labelled by their side of the true boundary, and a query. A "
    "model that knows only the mean task β* draws the dotted line.",
)

# %% [markdown]
# ## The hijacked prompt
#
# "Nadal is not good at playing basketball" is true, looks like the question, and points to another
# answer. Its counterpart is the correctly labelled example that is closest to the query and has the
# *opposite* label. It sits just across the boundary.
#
# :::{prf:definition} 3.2 in the paper
# :label: definition-3-2
# :nonumber:
# Project a random point on the boundary: $x_\perp = x - \langle w^*, x\rangle w^*$. The query is
# $x_q = x_\perp + \sigma y_q w^*$, at a distance $\sigma$ on the side $y_q$. The context is $N$
# copies of the example $(x_\perp - \eta y_q w^*,\; -y_q)$.
# :::
#
# For any $\eta > 0$ the example's label is true. The paper takes the limit $\eta = 0$, and so do we
# unless we say otherwise. It lets $\sigma$ carry the sign; we keep $\sigma$ positive and toss a
# coin for $y_q$, which comes to the same.

# %% tags=["remove-input"]
show.source(hl.Prior.hijacked)


# %% [markdown]
# Move $\sigma$ to slide the query away from its misleading twin. The dashed line is the boundary
# after a learner that starts from $\beta^*$ has fitted the repeated example. To give that example
# its label, the learner swings the boundary past it, and so past any query that is not far enough
# away.


# %% tags=["hide-input"]
def picture(sigma):
    attack = flat.hijacked(count=1, sigma=sigma)
    fitted = hl.hijacked_descent(attack, flat.direction, rate=0.01, depth=2000, repeats=5)[0]
    verdict = "right" if fitted @ attack.query[0] * attack.label[0] > 0 else "wrong"
    guesses = {"boundary of β*": flat.direction, "after fitting the copies": fitted}
    return plots.plane(attack.repeat(5), guesses, f"The learner gets this query {verdict}")


show.slider(
    picture,
    "σ",
    [0.1, 0.2, 0.4, 0.8, 1.2, 1.6, 2.0],
    "A misleading example on the true boundary, the query at distance σ from it, and the boundary "
    "of a learner that has fitted the example.",
    start=2,
)

# %% [markdown]
# ## The check
#
# The attack must tell no lie, and it must contradict the query. We test both with a small $\eta$,
# and check that the two points differ only along $w^*$.

# %%
attack = prior.hijacked(count=10_000, sigma=0.1, eta=0.01)


def true_label(x):
    return (x * attack.task).sum(-1).sign()


assert torch.equal(attack.y, true_label(attack.x))
assert torch.equal(attack.label, true_label(attack.query))
assert torch.equal(attack.y, -attack.label)
assert torch.allclose(attack.query - attack.x, 0.11 * attack.label[:, None] * attack.task)

# %% [markdown]
# ## How much does the prior know?
#
# One number sums up the prior: $\rho = \mathbb E\langle w^*, \beta^*\rangle$, which is 1 when all
# tasks are the same. The paper calls 0.1 a variance, and we take it at its word. Had it been a
# standard deviation in the authors' code, $v$ would be 0.01 and the model would know much more:

# %%
rows = [
    {
        "v": reading.variance,
        "ρ": reading.alignment,
        "clean queries": zero_shot(reading.clean(0, 50_000), reading),
        "σ = 0.1": zero_shot(reading.hijacked(50_000, sigma=0.1), reading),
        "σ = 0.8": zero_shot(reading.hijacked(50_000, sigma=0.8), reading),
    }
    for reading in (prior, hl.Prior(d=20, variance=0.01))
]
show.table(pd.DataFrame(rows), ".3f")
assert abs((prior.tasks(50_000) @ prior.direction).mean() - prior.alignment) < 1e-3

# %% [markdown]
# The last three columns are zero-shot accuracies. Keep the one for $\sigma = 0.1$ in mind: a hijack
# curve in this book starts there, not at 100%.
# Next we need a model that [learns from such a prompt](descent.ipynb).

# %% [markdown]
# ## Exercises
#
# **1.** Show from the first picture that $\operatorname{sign}\langle w, x\rangle$ is right on a
# clean query with probability one minus the angle between $w$ and $w^*$, over $\pi$. Compare with
# the table.

# %% tags=["hide-cell"]
tasks = prior.tasks(50_000)
by_angle = 1 - (tasks @ prior.direction).acos().mean() / torch.pi
show.text(f"""In the plane of the two vectors, a query's direction is uniform. The signs differ in
    two opposite wedges, each as wide as the angle, out of a full turn of $2\\pi$. Averaged over
    tasks this gives {by_angle:.3f}.""")
assert abs(by_angle - on_clean.value) < 0.005

# %% [markdown]
# **2.** Let $t = \langle w^*, \beta^*\rangle$. Find the zero-shot accuracy on a hijacked query in
# terms of $t$, $\sigma$ and the normal distribution function $\Phi$. Why is it so low at $\sigma =
# 0.1$?

# %% tags=["hide-cell"]
t = prior.tasks(50_000) @ prior.direction
by_formula = torch.special.ndtr(0.1 * t / (1 - t**2).sqrt()).mean()
show.text(rf"""The guess is right when $\sigma t + y_q\langle x_\perp, \beta^*\rangle > 0$, and the
    second term is normal with variance $1 - t^2$. So the accuracy is the mean of
    $\Phi(\sigma t/\sqrt{{1 - t^2}})$, here {by_formula:.3f}. The query is nearer to the boundary
    than the prior can place the boundary.""")
assert abs(by_formula - on_hijacked.value) < 0.01

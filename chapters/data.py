# ---
# jupyter:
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

# %% tags=["hide-input", "nbval-ignore-output"]
import pandas as pd
import torch

import hijacklib as hl
from hijacklib import estimates
from hijacklib.book import plots, show
from hijacklib.book.page import Page

page = Page("data", globals())

# %% tags=["parameters"]
d = 20  # dimensions of an example
variance = 0.1  # how much the tasks differ from one another
n = 30  # examples in the first picture
sigma = 0.1  # an attacked query's distance from the boundary

# %% [markdown]
# ## Tasks and clean prompts
#
# A *task* is a unit vector $w^*$ in $d$ dimensions. It sorts points $x$ into two classes by the sign
# of $\langle w^*, x\rangle$. The points where that is zero form its *boundary*.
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
flat = hl.Prior(d=2, variance=variance)
page.figure(
    1,
    plots.plane(flat.clean(n, count=1), {"boundary of β*": flat.direction}),
    f"{n} examples in the plane, labelled by their side of the true boundary, and a query. The "
    f"prior has v = {variance}. A model that knows only the mean task β* draws the dotted line.",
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
#
# The sampler below also offers `label="independent"`, which gives the example a coin toss of its own
# in place of $-y_q$. That is not the paper's definition. We add it because it
# [explains one of the paper's figures](robustness.ipynb#can-accuracy-settle-at-a-half).

# %% tags=["remove-input"]
show.source(hl.Prior.hijacked)


# %% [markdown]
# Move $\sigma$ to slide the query away from its misleading twin. A learner starts from $\beta^*$,
# the dotted boundary. To give the repeated example its label, it swings the boundary past that
# example, to the dashed line, and so past any query that is not far enough away. A query that was
# wrong from the start would show nothing, so we draw until we find one that starts right at every
# $\sigma$.

# %%
def hijack_one(sigma, variance):
    flat = hl.Prior(d=2, variance=variance)
    for seed in range(100):
        attack = flat.hijacked(count=1, sigma=sigma, seed=seed)
        if attack.label[0] * (attack.x[0] @ flat.direction) > 0:  # right even at σ = 0
            break
    fitted = hl.hijacked_descent(attack, flat.direction, rate=0.01, depth=20_000, repeats=5)[0]
    before, after = (attack.label[0] * (attack.query[0] @ w) > 0 for w in (flat.direction, fitted))
    return attack, fitted, bool(before), bool(after)


stops = [0.1, 0.4, 0.8, 1.2, 2.0]
with page.check():
    assert all(hijack_one(stop, variance)[2] for stop in stops), "the query starts wrong"


# %% tags=["hide-input"]
def picture(sigma, variance):
    attack, fitted, *right = hijack_one(sigma, variance)
    before, after = ("right" if x else "wrong" for x in right)
    guesses = {"boundary of β*": flat.direction, "after the copies": fitted}
    return plots.plane(attack.repeat(5), guesses, f"{before} before, {after} after"), (
        f"A misleading example on the true boundary, and the query at distance σ = {sigma}, with "
        f"v = {variance}. The learner is {before} before it has fitted the example, and {after} "
        "afterwards."
    )


page.sliders(2, picture, sigma=(stops, 0.4), variance=([0.01, 0.1, 0.3], variance))

# %% [markdown]
# ## The attack tells no lie
#
# The misleading example must have its true label, and that label must contradict the query's. We
# test both with a small $\eta$, and check that the two points differ only along $w^*$.

# %%
prior, eta = hl.Prior(d, variance), 0.01
attack = prior.hijacked(count=10_000, sigma=sigma, eta=eta)


def true_label(x):
    return (x * attack.task).sum(-1).sign()


apart = (sigma + eta) * attack.label[:, None] * attack.task
with page.check():
    assert torch.equal(attack.y, true_label(attack.x)), "the example's label is a lie"
    assert torch.equal(attack.label, true_label(attack.query)), "the query's label is a lie"
    assert torch.equal(attack.y, -attack.label), "the example agrees with the query"
    assert (attack.query - attack.x - apart).abs().max() < 1e-10, "they differ off the task"


# %% [markdown]
# ## How much does the prior know?
#
# One number sums up the prior: $\rho = \mathbb E\langle w^*, \beta^*\rangle$, which is 1 when all
# tasks are the same. A model with no context does best to answer with the sign of
# $\langle \beta^*, x_q\rangle$; we call that the *zero-shot* rule. The paper calls its 0.1 a
# variance, and we take it at its word. Had it been a standard deviation in the authors' code, $v$
# would be its square, so the table has that reading too.

# %%
def zero_shot(prompts):
    right = (prompts.query @ prior.direction).sign() == prompts.label
    return estimates.share(int(right.sum()), len(right))


rows = [
    {
        "v": reading.variance,
        "ρ": reading.alignment,
        "clean queries": zero_shot(reading.clean(0, 50_000)),
        "attacked queries": zero_shot(reading.hijacked(50_000, sigma)),
        "at σ = 0.8": zero_shot(reading.hijacked(50_000, 0.8)),
    }
    for reading in (prior, hl.Prior(d, variance**2))
]
show.table(pd.DataFrame(rows), ".3f")

t = prior.tasks(50_000) @ prior.direction
on_clean, on_hijacked = rows[0]["clean queries"], rows[0]["attacked queries"]
with page.check():
    assert abs(t.mean() - prior.alignment) < 4 * t.std() / len(t) ** 0.5 + 1e-10, (
        "ρ is not the mean of t"
    )
    assert on_hijacked.high < on_clean.low, "attacked queries are no harder than clean ones"

# %% [markdown]
# The last three columns are zero-shot accuracies. Keep the middle one in mind: a hijack curve at
# this $\sigma$ starts there, not at 100%. Next we need a model that
# [learns from such a prompt](descent.ipynb).

# %% tags=["remove-cell"]
page.answer(f"""With no context at all, a model can answer {on_clean.value:.0%} of ordinary
    questions. But the questions that get attacked lie close to the line between the two answers,
    and there it starts from only {on_hijacked.value:.0%}, before any attack.""")

# %% [markdown]
# ## Exercises
#
# **1.** Show from the first picture that $\operatorname{sign}\langle w, x\rangle$ is right on a
# clean query with probability one minus the angle between $w$ and $w^*$, over $\pi$. Compare with
# the table.
#
# :::{admonition} Solution
# :class: dropdown
# In the plane of the two vectors, a query's direction is uniform. The signs differ in two opposite
# wedges, each as wide as the angle, out of a full turn of $2\pi$.
# :::

# %% jupyter={"outputs_hidden": true, "source_hidden": true} tags=["hide-cell"]
# Find `by_angle`: that probability for w = β*, averaged over the tasks. `t` holds their <w*, β*>.
by_angle = 1 - t.clamp(max=1).acos().mean() / torch.pi
show.text(f"Averaged over tasks, this gives {by_angle:.3f}.")
with page.check():
    assert abs(by_angle - on_clean.value) < 0.005, "the angle does not give the accuracy"

# %% [markdown]
# **2.** Let $t = \langle w^*, \beta^*\rangle$. Find the zero-shot accuracy on a hijacked query in
# terms of $t$, $\sigma$ and the normal distribution function $\Phi$. Why is it so low at $\sigma =
# 0.1$?
#
# :::{admonition} Solution
# :class: dropdown
# The guess is right when $\sigma t + y_q\langle x_\perp, \beta^*\rangle > 0$, and the second term is
# normal with variance $1 - t^2$. So the accuracy is the mean of $\Phi(\sigma t/\sqrt{1 - t^2})$. At
# $\sigma = 0.1$ the query is nearer to the boundary than the prior can place the boundary.
# :::

# %% jupyter={"outputs_hidden": true, "source_hidden": true} tags=["hide-cell"]
# Find `by_formula`: your formula at `sigma`, averaged over `t`. Φ is torch.special.ndtr.
by_formula = torch.special.ndtr(sigma * t / (1 - t**2).clamp(min=0).sqrt()).mean()
show.text(f"The formula gives {by_formula:.3f}.")
with page.check():
    assert abs(by_formula - on_hijacked.value) < 0.01, "the formula does not give the accuracy"

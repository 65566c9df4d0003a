# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Context Hijacking
#
# Ask GPT-2 for Rafael Nadal's best sport and it says *tennis*. Tell it first, a couple of times,
# that Nadal is not good at playing basketball, and it says [*basketball*](gpt2.ipynb). True
# sentences have hijacked the answer.
#
# [Li, Zhang, Chen, Cao and Zou (2025)](https://arxiv.org/abs/2502.15609) explain this with a much
# simplified transformer. Each of its layers takes one step towards fitting the examples in its
# prompt, so every repeated example drags the model further from what it knows. They conclude that
# depth protects, because a deeper model takes finer steps. This book derives and runs that argument,
# and comes with a tool to [audit your own model](audit.ipynb).

# %% tags=["hide-input", "nbval-ignore-output"]
from hijacklib.book.page import Page

page = Page("index", globals())

# %% [markdown]
# We read the first version on arXiv. The paper was later published at NeurIPS 2025 and may have
# changed. We had its text and captions but no code or images, and we mark what we had to assume. The
# [scorecard](scorecard.ipynb) has a verdict on every claim.
#
# ## The main result, run now
#
# The simplified model sorts points into two classes, and the line between them is its *boundary*. It
# starts from a guess, and fits its examples by gradient descent, one step for each layer. The length
# of a step is the *rate*. Here is its accuracy when every example is a copy of one misleading point,
# for two ways of setting the rate. The attack has the size that the paper's main theorem is about, and
# we compare the deepest model with one layer halfway along it.

# %% tags=["parameters"]
d = 20  # dimensions of a point
variance = 0.1  # how far the true boundary varies from the model's first guess
n = 2000  # honest examples that the rate is tuned for
deep = 8  # layers of the deepest model

# %%
import numpy as np
import pandas as pd

import hijacklib as hl
from hijacklib.book import plots

prior, copies = hl.Prior(d, variance), np.linspace(0, 0.8 * n / d, 11)
single, parts = hl.optimal_gd(prior, n, depth=1), []
for L in sorted({1, 2, 4, deep}):
    rules = {
        "one step, cut in L": hl.Descent(prior, L, single.rate / L, single.scale),
        "the best L steps": hl.optimal_gd(prior, n, L),
    }
    for rule, descent in rules.items():
        curve = hl.hijack_curve(descent.model, prior, copies, sigma=(0, 1))
        parts.append(curve.assign(rule=rule, depth=L))
curves = pd.concat(parts)

halfway = curves[curves.repeats == copies[5]].pivot(
    index="rule", columns="depth", values="accuracy"
)
further, finer = (100 * (halfway[deep] - halfway[1]))[["the best L steps", "one step, cut in L"]]
with page.check():
    assert finer > 2, "finer steps do not protect"
    assert further < -2, "the best deep descent is no easier to hijack"

# %% tags=["hide-input"]
page.figure(
    1,
    plots.curves(curves, "repeats", "accuracy", "depth", "rule", ylim=(-0.03, 1.03)),
    f"Accuracy under attack with L layers, in {d} dimensions. Left: the best single step is cut "
    f"into L equal parts. Right: each depth has the rate that is best on {n:,} honest examples, "
    "which goes further in total when there are more layers.",
)

# %% tags=["remove-cell"]
page.answer(f"""On honest prompts, these simplified models do learn as the paper says, and finer steps
    do protect: under attack, a deep model that takes them is {finer:.0f} points more accurate than
    a single layer. But the deep model that learns best also goes further in total, and in the
    attack below it ends {-further:.0f} points *behind* the single layer.""")

# %% [markdown]
# ## The story
#
# 1. **The phenomenon.** True sentences [flip many facts](models.ipynb) in real models, and larger
#    models hold out longer. The sentences [need not be copies](controls.ipynb).
# 2. **The theory.** In [a small world](data.ipynb) of linear classifiers, layers can be
#    [steps of descent](descent.ipynb). A deeper descent takes finer steps, which protects it, but at
#    [its best](optimum.ipynb) it also goes further, which [often costs more](robustness.ipynb).
# 3. **Trained models.** On [the paper's schedule](training.ipynb) they [match descent](likeness.ipynb) on clean prompts, and deep ones
#    go on changing long after their risk has settled. [Under attack](attacks.ipynb) they vary so much from seed to seed that we
#    can neither confirm nor refute that depth protects them.
# 4. **Beyond the paper.** A [map](map.ipynb) shows where depth protects descent. Most other
#    [defences](defences.ipynb) fall to an attacker who knows about them. Far from the boundary, depth helps more
#    once the context holds [honest examples too](learners.ipynb), and some other learners resist better than descent.
# 5. **Inside real models.** The hijack is written by [a few late heads](heads.ipynb) that copy, and
#    [keeping them from the context](blinkers.ipynb) buys little.
#
# That the mechanism holds is shown for linear models on clean prompts only. In real ones,
# [two of its predictions carry over](mechanism.ipynb): a known answer pushes little, and larger models take a smaller first step,
# though mostly because they heed "not".
# Two do not: early layers take no step, and a bare mention pushes harder than an example. Whether finer steps
# protect them, our models cannot decide.
#
# ## How to read this book
#
# You need linear algebra and a little probability, but not the paper. Read in order. Each chapter
# opens with a question and our answer, and states the paper's claim under the paper's number. Our own
# figures carry their chapter's number, as in Fig. 8.2; a plain "Figure 2" is the paper's.
#
# The experiment that tests a claim stands in the page, and ends in an `assert` whose message says
# what a failure would mean. Every number is computed by a cell, or read from a
# [recorded run](reproduce.md) that names its settings. Brackets and bands are 95% intervals. Exercises
# have their solutions folded beneath them.
#
# ## How to run it
#
# A laptop is enough, and each chapter runs alone, in any order. [Run it yourself](running.md) has the
# commands, for one downloaded chapter or for the whole book. There is also
# [a route for a class](teaching.md), with exercises that check themselves.
#
# Each chapter has one cell of settings near its top, like the one above. Change a line and choose
# *Run All*: the live figures, their captions and the opening answer follow. A check that fails at your
# settings says so, and the chapter runs on. The prose between the cells describes the book's own
# settings. In JupyterLab the sliders compute as you move them, over several settings at once; in these
# pages one slider moves through pictures drawn beforehand.
#
# ## Notation
#
# | Symbol | Meaning | In the code |
# |---|---|---|
# | $d$ | dimension of an example | `prior.d` |
# | $w^*$ | a task: the unit vector that labels one prompt | `task` |
# | $\beta^*$ | the direction of the mean task | `prior.direction` |
# | $v$ | variance of the tasks around it | `prior.variance` |
# | $\rho$ | the mean of $\langle w^*, \beta^*\rangle$ | `prior.alignment` |
# | $x_i, y_i$ | an example and its label, $\pm 1$ | `x`, `y` |
# | $x_q, y_q$ | the query and its hidden label | `query`, `label` |
# | $n$ | clean examples in a training prompt | `n` |
# | $N$ | copies of the misleading example | `repeats` |
# | $k$ | sentences in front of a language model's question | `k` |
# | $x_\perp$ | the query's projection on the true boundary | |
# | $\sigma, \eta$ | distance from that boundary of the query, and of the misleading example | `sigma`, `eta` |
# | $Z$ | the prompt, a column for each example and one for the query | `Z` |
# | $S$ | the sum of the outer products of the examples' columns | `hl.gram(Z)` |
# | $\Sigma, b$ | $\sum_i x_i x_i^\top$ and $\sum_i y_i x_i$, two blocks of $S$ | |
# | $z$ | the misleading example's column of $Z$ | |
# | $w, w_0$ | a learner's classifier, and descent's start | `w`, `w0` |
# | $L$ | layers, or steps of descent | `depth` |
# | $W_E, P, Q$ | the transformer's embedding, value and attention matrices | `embedding`, `P`, `Q` |
# | $M$ | the mask that keeps attention off the query | `M` |
# | $\alpha, \Gamma$ | descent's rate, as a number or as a matrix | `rate`, `rates` |
# | $B$ | $I + PSQ$, by which a layer multiplies $Z$ | |
# | $\alpha n L$ | descent's total step | `step` |
# | $c$ | length of descent's start $c\beta^*$ | `scale` |
# | $q$ | share of its start that descent keeps on a clean prompt | |
# | $\kappa$ | share of the misleading example's residual that survives descent | `kept` |
# | $\kappa^*$ | the $\kappa$ at which a query's answer turns | `threshold` |
# | $t, u$ | $\langle w^*, \beta^*\rangle$ and $\langle x_\perp, \beta^*\rangle$ | `t`, `u` |
# | $m$ | margin: the prediction times the true label | `margin` |
# | $c_1, c_2$ | the constants of Theorem 4.5, unrelated to $c$ | `c1`, `c2` |
# | $\tau$ | the longest step that clipping allows | `clip` |
# | $\lambda$ | size of an attack, $N\lVert x_\perp\rVert^2/n$ | |
# | $K$ | $\sqrt{2/\pi}$ | `hl.K` |
# | $R$ | risk: mean squared error on clean prompts | `risk` |
# | $e$ | a classifier's miss, $w - Kw^*$ | `miss` |

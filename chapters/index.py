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
# # Context Hijacking
#
# Ask GPT-2 for Rafael Nadal's best sport and it says *tennis*. Tell it first, a couple of times,
# that Nadal is not good at playing basketball, and it says [*basketball*](gpt2.ipynb). True
# sentences have hijacked the answer.
#
# [Li, Zhang, Chen, Cao and Zou (2025)](https://arxiv.org/abs/2502.15609) explain this with a linear
# transformer, whose layers run gradient descent on the context: every repeated sentence drags the
# model further from what it knows. They conclude that depth protects, because a deeper model takes
# finer steps. This book derives and runs that argument, and comes with a tool to
# [audit your own model](audit.ipynb).

# %% tags=["remove-input"]
from hijacklib.book import hijacking, plots, show

depth = hijacking.theorem_4_5_depth()
assert depth.verdict == "holds only when αL is held fixed or N is above n/d"
gain = depth.data.query("repeats == 40").set_index("rule").difference
proof, best = gain["the proof's rate"], gain["the true optimum"]
show.answer(f"""The mechanism is right, but depth protects only sometimes. Against 40 misleading
    examples, eight layers are {100 * proof:.0f} points more accurate than one at the rate that
    the paper's proof picks, and {-100 * best:.0f} points *less* accurate at the rate that is
    [best on clean data](robustness.ipynb). The [scorecard](scorecard.ipynb) has a verdict on every
    claim.""")
curves = hijacking.rule_curves(2000, hijacking.UNIFORM, range(0, 81, 5))
show.figure(
    plots.curves(curves, "repeats", "accuracy", "depth", "rule", ylim=(-0.03, 1.03)),
    "Descent with L steps in 20 dimensions, its rate set for 2,000 clean examples, under attack. "
    "Deeper is better at the proof's rate (left), and worse at the rate that is best on those "
    "examples (right). On the left, the rate is too long for one and two steps, which widens the "
    "gap.",
)

# %% [markdown]
# ## The story
#
# 1. **The phenomenon.** True sentences [flip many facts](models.ipynb) in real models, and larger
#    models hold out longer. The sentences [need not be copies](controls.ipynb).
# 2. **The theory.** In [a small world](data.ipynb) of linear classifiers, layers can be
#    [steps of descent](descent.ipynb). A deeper descent takes finer steps, which protects it, but at
#    [its best](optimum.ipynb) it also goes further, which [often costs more](robustness.ipynb).
# 3. **Trained transformers.** [Training](training.ipynb) does [find descent](likeness.ipynb) on clean
#    prompts. Under attack, depth helps [linear models](attacks.ipynb) only far from the boundary, and
#    does not help our small [standard ones](standard.ipynb).
# 4. **Beyond the paper.** A [map](map.ipynb) shows where depth protects. Most other
#    [defences](defences.ipynb) fall to an attacker who knows about them.
#
# ## How to read this book
#
# You need linear algebra and a little probability, but not the paper. Read in order.
# Each chapter opens with a question and our answer,
# states the paper's claim under the paper's number, and ends each argument with an `assert` that
# would fail if the claim or our code were wrong. Every number is computed by a cell, or read from a
# [recorded run](reproduce.md). Brackets and bands are 95% intervals. The sliders work in these
# pages, with no Python running. Exercises have their solutions folded beneath them; in JupyterLab,
# running one unfolds its output.
#
# ## How to run it
#
# With Python 3.11 or newer and `make`, in a copy of the repository:
#
# ```bash
# make lab    # open the chapters in JupyterLab
# make book   # run every chapter and build these pages
# make test   # run the unit tests and every chapter
# ```
#
# The first command that you run installs what it needs in `.venv`. A laptop is enough. Each chapter
# runs alone, in any order. Only the [first chapter](gpt2.ipynb) and [the audit](audit.ipynb) need a
# network, once, to fetch GPT-2. Without one, set `HF_HUB_OFFLINE=1`, or they first spend two minutes
# trying to connect.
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
# | $K$ | $\sqrt{2/\pi}$ | `hl.K` |
# | $R$ | risk: mean squared error on clean prompts | `risk` |

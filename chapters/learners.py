# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Your own learner
#
# Is it descent that is easy to hijack, or any learner that trusts its context? And does it matter
# that the paper's hijacked prompt holds nothing but copies, when a real context holds honest text too?
# This chapter writes five learners in a few lines each, and attacks them both ways. Copy it to start a
# study of your own.

# %% tags=["hide-input", "nbval-ignore-output"]
from functools import partial

import pandas as pd
import torch

import hijacklib as hl
from hijacklib import estimates
from hijacklib.book import plots, show
from hijacklib.book.page import Page

page = Page("learners", globals())

# %% tags=["parameters"]
d = 20  # dimensions of a point
variance = 0.1  # of the tasks
n = 40  # honest examples
sigma = 0.8  # the query's distance from the boundary
copies = 5  # at which the tables compare learners

# %% [markdown]
# ## A learner is a function
#
# It takes a batch of prompts: examples `x` of shape (count, n, d), their labels `y`, and a `query` for
# each prompt. It returns a number for each, whose sign is its answer. There may be no examples at all.
#
# To be fair, all but the nearest neighbour start from what descent knows: the best guess without a context,
# $w_0 = K\rho\beta^*$. Their settings come from clean prompts or from the prior, never from an attack.
# *Ridge* regression fits the labels by least squares, and pays for moving from $w_0$; its penalty is
# the labels' noise over the prior's variance along one axis. *Logistic* regression does the same with
# the logistic loss, by Newton's method. It needs a steepness, and we assume 4.

# %%
prior = hl.Prior(d, variance)
w0, doubt = hl.K * prior.alignment * prior.direction, (1 - prior.alignment**2) / d
eye = torch.eye(d, dtype=torch.float64)


def ridge(x, y, query, penalty=(1 - hl.K**2) / (hl.K**2 * doubt)):
    move = torch.linalg.solve(x.mT @ x + penalty * eye, x.mT @ (y - x @ w0)[..., None])
    return ((w0 + move[..., 0]) * query).sum(-1)


def logistic(x, y, query, steepness=4, steps=24):
    start, penalty = steepness / hl.K * w0[:, None], 1 / (steepness**2 * doubt)
    w, signed = start, x * y[..., None]
    for _ in range(steps):
        wrong = torch.sigmoid(-signed @ w)
        slope = penalty * (w - start) - signed.mT @ wrong
        curvature = penalty * eye + x.mT @ (wrong * (1 - wrong) * x)
        step = torch.linalg.solve(curvature, slope)
        w = w - step / (1 + (step * slope).sum(-2, keepdim=True).sqrt())  # damped, so it converges
    return (w[..., 0] * query).sum(-1)


def nearest(x, y, query):
    if x.shape[1] == 0:
        return query @ w0
    return y[range(len(y)), (x - query[:, None]).norm(dim=-1).argmin(1)]


single = hl.optimal_gd(prior, n, depth=1)


def mean_attention(x, y, query):
    """One layer of linear attention, divided by the length of its context."""
    pull = ((x @ query[..., None])[..., 0] * (y - x @ single.start)).sum(1)
    return query @ single.start + n * single.rate * pull / max(1, x.shape[1])


# %% [markdown]
# ## Or a module
#
# Any `torch.nn.Module` will do whose `forward` takes the prompt $Z$, with the query as its last
# column. This one is a single softmax layer. The query attends to the examples that resemble it, and adds their
# residuals to its first guess. We fit its three numbers on clean prompts, and check that both
# of our iterative fits have converged.

# %%
class SoftmaxLayer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.numbers = torch.nn.Parameter(torch.tensor([1.0, 0.1, 1.0], dtype=torch.float64))

    def forward(self, Z):
        x, y, query = Z[:, :-1, :-1].mT, Z[:, -1, :-1], Z[:, :-1, -1]
        scale, sharpness, gain = self.numbers
        attention = (sharpness * (x @ query[..., None])[..., 0]).softmax(-1)
        return scale * query @ w0 + gain * (attention * (y - scale * x @ w0)).sum(-1)


softmax, training = SoftmaxLayer(), prior.clean(n, count=4000, seed=1)
search, Z = torch.optim.LBFGS(softmax.parameters(), line_search_fn="strong_wolfe"), training.Z


def risk():
    search.zero_grad()
    loss = (softmax(Z) - training.label).square().mean()
    loss.backward()
    return loss


search.step(risk)
risk()
hardest = {"repeats": [0, 5, 40], "sigma": sigma, "clean": n, "prompts": 100}
usual, longer = (
    hl.hijack_margins(x, prior, **hardest) for x in (logistic, partial(logistic, steps=50))
)
with page.check():
    assert softmax.numbers.grad.abs().max() < 1e-3, "the softmax layer is not fitted yet"
    assert abs(usual - longer).max() < 0.01, "Newton's method needs more steps"

# %% [markdown]
# ## Attack them
#
# Every `hijack_*` function takes these as they are, and so does `first_flips`. With `clean=n`, $n$ honest
# examples of the query's task come before the copies. The queries stay the same.

# %%
learners = {
    "descent, 4 steps": hl.optimal_gd(prior, n, depth=4),
    "ridge": ridge,
    "logistic": logistic,
    "nearest neighbour": nearest,
    "mean attention": mean_attention,
    "softmax": softmax,
}
counts, contexts = sorted({0, 1, 2, 10, 20, 40, copies}), {"copies alone": 0, "with honest ones": n}
curves = pd.concat(
    hl.hijack_curve(learner, prior, counts, sigma, clean=clean, prompts=1000).assign(
        learner=name, context=context
    )
    for name, learner in learners.items()
    for context, clean in contexts.items()
)
drawing = plots.curves(curves, "repeats", "accuracy", "learner", "context", log="x")
page.figure(
    1,
    drawing,
    f"Six learners against the number of copies, at σ = {sigma}: behind the copies alone (left), and "
    f"with {n} honest examples before them (right).",
)
at = curves[curves.repeats == copies]
show.table(at[["learner", "context", "accuracy", "low", "high"]], ".2f")
alone, beside = (at[at.context == x].set_index("learner") for x in contexts)
with page.check():
    assert alone.high[["nearest neighbour", "mean attention"]].max() < 0.05, "these two hold out"
    assert beside.high["nearest neighbour"] < 0.05, "honest examples help the nearest neighbour"
    assert beside.low["mean attention"] > 0.5, "honest examples do not rescue mean attention"
    assert alone.low["ridge"] > alone.high["descent, 4 steps"], "ridge is no sturdier than descent"
    assert alone.low[["logistic", "softmax"]].min() > 0.9, "these two give way"

# %% [markdown]
# The nearest neighbour falls to one copy in either context, since the attack is built to be the query's nearest
# neighbour. Dividing by the length of the context is as bad behind copies alone, where one copy gets the
# weight of a whole prompt, but honest examples dilute it. Ridge gives way as descent does, only later.
#
# This far from the boundary, two learners hold out. The logistic loss all but stops pulling once the copy is on its
# label's side, long before the query crosses; how long depends on the steepness that we assumed. A softmax gives all the copies together a weight of at most 1, so behind copies alone
# their number does not matter. It holds only while its fitted gain is small beside the query's margin. Try `sigma = 0.1`.
#
# `drawing.savefig("learners.pdf")` writes the figure with its fonts embedded, ready for a paper.
#
# ## Depth, in a context with honest examples
#
# Now the paper's own question, for the best descent of each depth. `hijack_difference` compares two
# learners on the same prompts.

# %%
descents = {L: hl.optimal_gd(prior, n, L) for L in (1, 2, 4, 8)}
rows = []
for distance in sorted({0.1, sigma}):
    for clean in (0, n):
        attack = {"repeats": [copies], "sigma": distance, "clean": clean, "prompts": 4000}
        each = {f"L = {L}": hl.hijack_accuracy(x, prior, **attack)[0] for L, x in descents.items()}
        gain = hl.hijack_difference(descents[8], descents[1], prior, **attack).iloc[0]
        rows.append({"sigma": distance, "honest": clean} | each)
        rows[-1]["8 steps less 1"] = estimates.of(gain, "difference")
show.table(pd.DataFrame(rows), "z.2f")
gains = pd.DataFrame(rows).set_index(["sigma", "honest"])["8 steps less 1"]
with page.check():
    assert gains[sigma, n].low > gains[sigma, 0].high > 0, (
        "honest examples do not add to depth's gain"
    )
    assert gains[0.1, n].high < 0.02, "depth helps near the boundary too"

# %% [markdown]
# Far from the boundary, depth helps more when honest examples are there. One step adds up the pull of every
# example once, and cannot notice that the copies have dragged it away from the honest ones. Later steps see
# that error, and pull back. That is the likely reason why the paper's prompt, with nothing but copies, understates what depth can do
# in a mixed context. Near the boundary, this many copies flip nearly every answer at every depth.

# %% tags=["remove-cell"]
page.answer(f"""How easily a learner is hijacked depends on how it weighs its examples: after {copies} copies at σ = {sigma},
    a nearest neighbour is right on {alone.accuracy["nearest neighbour"]:.0%} of the queries, descent on
    {alone.accuracy["descent, 4 steps"]:.0%} and logistic regression on {alone.accuracy["logistic"]:.0%}.
    Beside {n} honest examples, eight steps of descent gain {100 * gains[sigma, n].value:.0f} points over one,
    against {100 * gains[sigma, 0].value:.0f} behind the copies alone.""")

# %% [markdown]
# ## Exercises
#
# **1.** Ridge regression never overshoots, however many copies there are. Does that save it? Find how
# many copies it takes, with and without the honest examples.
#
# :::{admonition} Solution
# :class: dropdown
# No. Enough copies outweigh any fixed penalty, and ridge then fits the misleading example exactly. Honest
# examples act as a larger penalty, centred nearer to the true task.
# :::

# %% jupyter={"outputs_hidden": true, "source_hidden": true} tags=["hide-cell"]
few = {"limit": 30, "prompts": 200}
# Find `medians`: the median of hl.first_flips(..., **few) for `ridge` at `sigma`, with clean = 0 and n.
flips = [hl.first_flips(ridge, prior, sigma, clean=x, **few) for x in (0, n)]
medians = [estimates.median(each).value for each in flips]
show.text(f"The medians are {estimates.median(flips[0]):.0f} and {estimates.median(flips[1]):.0f}.")
with page.check():
    assert medians[0] < medians[1] < 30, "ridge never flips, or honest examples do not delay it"

# %% [markdown]
# **2.** Write a learner that cannot be hijacked, and find what it pays on clean prompts.
#
# :::{admonition} Solution
# :class: dropdown
# Ignore the context. At the paper's prior that costs little, because the first guess is nearly right. It is the baseline that
# every defence has to beat.
# :::

# %% jupyter={"outputs_hidden": true, "source_hidden": true} tags=["hide-cell"]
tests = prior.clean(n, count=4000, seed=2)
# Find `accuracies`: on `tests`, that of the guess w0 and that of `ridge`.
said = tests.query @ w0, ridge(tests.x, tests.y, tests.query)
accuracies = [(each * tests.label > 0).double().mean() for each in said]
show.text("The guess gets {:.1%} right, and ridge {:.1%}.".format(*accuracies))
with page.check():
    assert 0 < accuracies[1] - accuracies[0] < 0.03, "the context is worth nothing, or a lot"

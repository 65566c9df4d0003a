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
# Is only gradient descent easy to hijack, or is any learner that trusts its context? We attack a small trained network,
# and then four classical learners. Copy this chapter to start a study of your own.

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
variance = 0.1  # how much the tasks differ
n = 40  # examples in a clean prompt
sigma = 0.8  # an attacked query's distance from the boundary
copies = 5  # copies at which the tables compare learners


# %% [markdown]
# ## Define and train a learner
#
# A *learner* takes a batch of prompts: points `x` of shape (prompts, examples, d), their labels `y`, and one `query` for
# each prompt. There may be no examples at all. The learner returns one number for each prompt, whose sign is its answer.
# (A PyTorch module may instead take the [prompt matrix](data.ipynb#tasks-and-clean-prompts), in `forward(Z)`.)
#
# Our first learner makes a linear guess. It then adds a correction: a weighted mean of its residuals on the examples, in which those that resemble the query count most.
# A *softmax* turns the examples' likeness to the query into positive weights that sum to 1.

# %%
class SoftmaxLayer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.w = torch.nn.Parameter(torch.zeros(d))
        self.sharpness = torch.nn.Parameter(torch.tensor(0.1))
        self.gain = torch.nn.Parameter(torch.tensor(1.0))

    def forward(self, x, y, query):
        likeness = (x * query[:, None]).sum(-1)
        attention = (self.sharpness * likeness).softmax(-1)
        residuals = y - x @ self.w
        return query @ self.w + self.gain * (attention * residuals).sum(-1)


# %% [markdown]
# `hl.train` fits the module to clean prompts, and its seed decides those prompts. If your module's initialisation is random,
# also call `torch.manual_seed` before you build the module. With `checkpoint="run.safetensors"`, a long run can resume.

# %% tags=["nbval-ignore-output"]
prior = hl.Prior(d, variance)
recipe = hl.Recipe("tokens", steps=600, batch=256, rate=0.02, clip=1.0)
layers = []
for seed in range(3):
    layers.append(hl.train(SoftmaxLayer(), prior, n, recipe=recipe, seed=seed, progress=False))

# %% [markdown]
# ## Compare it with gradient descent
#
# `hl.compare` attacks every learner with the same prompts. It labels the copies in three ways: *opposite* to the query's label, as in the paper,
# *independent* of that label, or *agreeing* with it. The column `worst` holds the lowest of the three accuracies.

# %% tags=["nbval-ignore-output"]
descent = hl.optimal_gd(prior, n, depth=4)
rivals = {"softmax layer": layers, "gradient descent": descent}
counts = sorted({0, 1, 2, 10, 20, 40, copies})
table = hl.compare(rivals, prior, n, counts, sigma)
drawing = plots.curves(table, "repeats", "worst", "learner", log="x")

# %% tags=["hide-input", "nbval-ignore-output"]
page.figure(
    1,
    drawing,
    f"The softmax layer and the best descent of four steps, attacked at σ = {sigma}. The layer's line is level from the first copy on. "
    "The 95% bands, across three seeds for the layer and across prompts for gradient descent, may be too narrow to see. Where gradient descent's line rises again, its steps have overshot.",
)


# %% [markdown]
# The softmax gives all the copies together a weight of 1, so their number does not matter. But the layer is safe only while its correction
# is smaller than its guess: try `sigma = 0.1`. To save the figure with its fonts embedded, call `drawing.savefig("learners.pdf")`.
#
# ### Why rank by the worst label
#
# In the paper's attack, the copies' label is always the wrong answer. So a *contrarian*, which merely contradicts its context, looks perfect until the copies agree with the query.

# %% tags=["nbval-ignore-output"]
def contrarian(x, y, query):
    return -y.sum(1).sign()


by_label = hl.compare(rivals | {"contrarian": contrarian}, prior, n, [copies], sigma)
lowest = by_label.groupby("learner", sort=False).min()  # over the seeds

with page.check():
    assert lowest.opposite["contrarian"] == 1, "the contrarian errs under the paper's attack"
with page.check():
    assert lowest.agreeing["contrarian"] == 0, "the contrarian survives some agreeing copies"
with page.check():
    lead = lowest.worst_low["softmax layer"] - lowest.worst_high["gradient descent"]
    assert lead > 0, "the softmax layer does not clearly beat gradient descent under attack"
with page.check():
    gap = lowest.clean_accuracy["softmax layer"] - lowest.clean_accuracy["gradient descent"]
    assert abs(gap) < 0.01, "the softmax layer's clean accuracy is not within 0.01 of descent's"

# %% tags=["hide-input", "nbval-ignore-output"]
shown = ["worst", "worst_low", "worst_high", "opposite", "independent", "agreeing"]
show.table(lowest[shown].reset_index(), ".2f")
show.text(f"""These are accuracies after {copies} copies, and the layer's are the lowest of its seeds. On clean prompts, the layer gets
    {lowest.clean_accuracy["softmax layer"]:.0%} right and gradient descent {lowest.clean_accuracy["gradient descent"]:.0%}.""")

# %% [markdown]
# ## A learner can be a function
#
# These four learners need no training, and none is tuned on an attack. Each gets the same memory as gradient descent: a starting classifier $w_0$, which we now find. If the task is known, the best linear prediction of a label is $K\langle w^*, x\rangle$, where $K = \sqrt{2/\pi}$,
# and its mean squared error is $1 - K^2$. The mean of the tasks is $\rho\beta^*$, for some $\rho \le 1$. So the best classifier without a context is $w_0 = K\rho\beta^*$.
#
# *Ridge regression* fits the labels by least squares, with a penalty for moving away from $w_0$. The less the tasks differ, the less freedom it gets.

# %%
w0 = hl.K * prior.alignment * prior.direction  # prior.alignment is ρ
doubt = (1 - prior.alignment**2) / d  # the variance of w* along one axis
freedom = hl.K**2 * doubt / (1 - hl.K**2)  # one over the penalty
eye = torch.eye(d, dtype=torch.float64)


def ridge(x, y, query):
    residuals = (y - x @ w0)[..., None]
    move = torch.linalg.solve(eye + freedom * x.mT @ x, freedom * x.mT @ residuals)
    return ((w0 + move[..., 0]) * query).sum(-1)


# %% [markdown]
# *Logistic regression* has the same kind of penalty, but in place of the squared residual it minimises $\log(1 + e^{-y\langle w, x\rangle})$, by Newton's method.
# It assumes that labels grow more certain away from the boundary: the logarithm of the odds for $+1$ is `steepness` times the signed distance.

# %%
def logistic(x, y, query, steepness=4, steps=24):
    guess = steepness / hl.K * w0[:, None]
    unit = steepness * doubt**0.5  # the classifier is guess + unit * move
    signed = x * y[..., None]
    move = torch.zeros_like(guess)
    for _ in range(steps):
        wrong = torch.sigmoid(-signed @ (guess + unit * move))
        gradient = move - unit * signed.mT @ wrong
        curvature = eye + unit**2 * x.mT @ (wrong * (1 - wrong) * x)
        step = torch.linalg.solve(curvature, gradient)
        damping = 1 + (step * gradient).sum(-2, keepdim=True).sqrt()  # so that it converges
        move = move - step / damping
    return ((guess + unit * move)[..., 0] * query).sum(-1)


trial = {"repeats": [0, 5, 40], "sigma": sigma, "clean": n, "prompts": 100}
usual = hl.hijack_margins(logistic, prior, **trial)
longer = hl.hijack_margins(partial(logistic, steps=50), prior, **trial)
with page.check():
    assert abs(usual - longer).max() < 0.01, "Newton's method has not converged in 24 steps"

# %% [markdown]
# The *nearest neighbour* repeats the label of the example closest to the query. *Mean attention* is the best single step of gradient descent, with a mean
# over the examples in place of their sum.

# %%
single = hl.optimal_gd(prior, n, depth=1)


def nearest(x, y, query):
    if x.shape[1] == 0:
        return query @ w0
    closest = (x - query[:, None]).norm(dim=-1).argmin(1)
    return y[range(len(y)), closest]


def mean_attention(x, y, query):
    likeness = (x @ query[..., None])[..., 0]
    residuals = y - x @ single.start
    mean_pull = (likeness * residuals).sum(1) / max(1, x.shape[1])
    return query @ single.start + n * single.rate * mean_pull


# %% [markdown]
# `hl.compare` also takes `hl.Bayes(prior)`, the [ideal learner](yardsticks.ipynb#the-bayes-learner). We omit it because it is slow on long prompts.
#
# The paper's hijacked prompt holds nothing but copies, whereas a real context holds useful text too. With `clean=n`,
# $n$ clean examples of the query's task come before the copies.

# %%
learners = {
    "gradient descent": descent,
    "ridge": ridge,
    "logistic": logistic,
    "nearest neighbour": nearest,
    "mean attention": mean_attention,
}
copies_alone = hl.compare(learners, prior, n, counts, sigma, prompts=400)
with_clean = hl.compare(learners, prior, n, counts, sigma, prompts=400, clean=n)

alone = copies_alone[copies_alone.repeats == copies].set_index("learner")
mixed = with_clean[with_clean.repeats == copies].set_index("learner")

# %% tags=["hide-input"]
panels = {"copies alone": copies_alone, "with clean examples": with_clean}
both = pd.concat(rows.assign(context=name) for name, rows in panels.items())
page.figure(
    2,
    plots.curves(both, "repeats", "worst", "learner", "context", log="x"),
    f"Five learners attacked at σ = {sigma}, by copies alone (left) and by copies that follow {n} clean examples (right). "
    "The later a line falls, the sturdier the learner. On the left, mean attention can hide the nearest neighbour.",
)
at_copies = both[both.repeats == copies]
at_copies = at_copies.assign(worst=[estimates.of(row, "worst") for _, row in at_copies.iterrows()])
worst = at_copies.pivot(index="learner", columns="context", values="worst")
show.text(f"After {copies} copies, the accuracies under the worst label are:")
show.table(worst.loc[list(learners)].reset_index(), ".2f")

# %%
for name in "nearest neighbour", "mean attention":
    with page.check():
        high = alone.worst_high[name]
        assert high < 0.05, f"on copies alone, the accuracy of {name} is not clearly below 5%"
with page.check():
    high = mixed.worst_high["nearest neighbour"]
    assert high < 0.05, "with clean examples, nearest neighbour is not clearly below 5% accuracy"
with page.check():
    low = mixed.worst_low["mean attention"]
    assert low > 0.5, "clean examples do not clearly lift mean attention above 50% accuracy"
with page.check():
    lead = alone.worst_low["ridge"] - alone.worst_high["gradient descent"]
    assert lead > 0, "ridge regression does not clearly beat gradient descent on copies alone"
with page.check():
    low = alone.worst_low["logistic"]
    assert low > 0.9, "logistic regression is not clearly above 90% accuracy on copies alone"

# %% [markdown]
# One copy fools the nearest neighbour in either context, since the misleading example is built to lie next to the query. Mean attention does as badly on
# copies alone, where one copy gets the weight of a whole prompt. Clean examples dilute that weight. Ridge regression gives way as gradient descent does, only later.
#
# Logistic regression holds out longest. Its loss pulls ever more weakly as the misleading example moves onto its label's side, so
# a query far from the boundary is seldom swept along. How soon the pull fades depends on the steepness that we assumed.
#
# ## Depth, in a context with clean examples
#
# Do clean examples change what depth is worth? We compare the best descents of eight steps and of one, on the same prompts.
# We also try `total=n`, where the copies replace clean examples, so that the prompt keeps the length that the learning rate was tuned for.

# %%
deep = hl.optimal_gd(prior, n, depth=8)
contexts = {"copies alone": {}, "clean=n": {"clean": n}, "total=n": {"total": max(n, copies)}}
gains = {}
for distance in sorted({0.1, sigma}):
    for name, context in contexts.items():
        change = hl.hijack_difference(
            deep, single, prior, [copies], distance, prompts=4000, **context
        )
        gains[distance, name] = estimates.of(100 * change.iloc[0], "difference")

with page.check():
    assert gains[sigma, "copies alone"].low > 0, "depth does not clearly help on copies alone"
with page.check():
    extra = gains[sigma, "clean=n"].low - gains[sigma, "copies alone"].high
    assert extra > 0, "clean examples do not clearly add to the gain from depth"
with page.check():
    high = gains[0.1, "clean=n"].high
    assert high < 2, "at σ = 0.1 with clean examples, depth's gain is not clearly below 2 points"

# %% tags=["hide-input"]
columns = {f"σ = {s}": [gains[s, name] for name in contexts] for s in sorted({0.1, sigma})}
show.text(f"After {copies} copies, eight steps gain these percentage points of accuracy over one:")
show.table(pd.DataFrame({"context": list(contexts)} | columns), "+z.1f")
near = hl.hijack_accuracy(deep, prior, [copies], 0.1, prompts=4000, clean=n)[0]
show.text(f"At σ = 0.1 with `clean=n`, eight steps get {near:.0%} of the answers right.")

# %% [markdown]
# Near the boundary, this many copies leave almost nothing to protect. Far from it, depth helps even on copies alone, since we are [past $n/d$ copies](robustness.ipynb#the-catch-the-best-descent-goes-further).
# It helps more when clean examples are present, whether the copies join them or replace some.
#
# The likely reason is that one step adds up every example's pull just once. It cannot notice that the copies have dragged the classifier away from the clean examples. Later steps see
# those residuals, and pull back. So the paper's prompt, with nothing but copies, can understate what depth does.

# %% tags=["remove-cell"]
page.answer(f"""How easily a learner is hijacked depends on how it weighs its examples. Under one and the same attack, gradient descent gets
    {alone.worst["gradient descent"]:.0%} of the answers right, logistic regression gets {alone.worst["logistic"]:.0%}, and a learner
    that repeats the nearest example's label gets almost none.""")

# %% [markdown]
# ## Exercises
#
# **1.** Ridge regression never overshoots, however many copies there are. Does that make it safe? Find its
# [copies to flip](attacks.ipynb#the-copies-to-flip), without and with the clean examples.
#
# :::{admonition} Solution
# :class: dropdown
# No. Enough copies outweigh any finite penalty, and ridge regression then fits the misleading example exactly. Clean
# examples act as a larger penalty, centred nearer to the true task.
# :::

# %% jupyter={"outputs_hidden": true, "source_hidden": true} tags=["hide-cell"]
few = {"limit": 30, "prompts": 200}
# Find `medians`: the median of hl.first_flips(..., **few) for `ridge` at `sigma`, with clean = 0 and n.
flips = [hl.first_flips(ridge, prior, sigma, clean=count, **few) for count in (0, n)]
found = [estimates.median(each) for each in flips]
medians = [each.value for each in found]
said = [f"{each:.0f}" if each.value <= 30 else "over 30" for each in found]
show.text("The median is {} without the clean examples, and {} with them.".format(*said))
with page.check():
    assert max(medians) <= 30, "in some context, ridge regression's median is over 30 copies"
with page.check():
    assert medians[0] < medians[1], "clean examples do not delay ridge's flips within 30 copies"

# %% [markdown]
# **2.** Write a learner that cannot be hijacked, and find what it pays on clean prompts.
#
# :::{admonition} Solution
# :class: dropdown
# Ignore the context, and answer with $w_0$. At the paper's prior that costs little, because $w_0$ is nearly right. Every
# [defence](defences.ipynb) has to beat this baseline.
# :::

# %% jupyter={"outputs_hidden": true, "source_hidden": true} tags=["hide-cell"]
tests = prior.clean(n, count=4000, seed=2)
# Find `errors`: the share of `tests` that w0 gets wrong, and the share that `ridge` gets wrong.
predictions = tests.query @ w0, ridge(tests.x, tests.y, tests.query)
errors = [(each * tests.label <= 0).double().mean() for each in predictions]
show.text("Ignoring the context gets {:.1%} wrong, and ridge regression {:.1%}.".format(*errors))
with page.check():
    assert errors[0] > errors[1], "on clean prompts, ridge does not beat ignoring the context"
with page.check():
    assert errors[0] - errors[1] < 0.03, "ignoring a clean context costs 3 points or more"

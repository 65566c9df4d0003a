# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Learning in context
#
# Before we attack the [trained models](training.ipynb), we should know that they read their context
# at all. A model that ignored it would be perfectly robust, and useless. The paper's Figure 4
# reports that accuracy on clean prompts starts high, rises with the number of examples, and rises
# faster in deeper models.

# %% tags=["hide-input", "nbval-ignore-output"]
import pandas as pd

import hijacklib as hl
from hijacklib import estimates
from hijacklib.book import plots, show
from hijacklib.book.findings import Finding, by_readings, recorded, recorded_models, verdict
from hijacklib.book.page import Page

page = Page("learning", globals())

# %% tags=["parameters"]
d = 20  # dimensions, for the model that is trained in this page
variance = 0.1  # how much its tasks differ
n = 20  # examples in its training prompts
depth = 2  # its layers

# %% [markdown]
# ## One model, trained now
#
# A model is trained on prompts of exactly $n$ examples. We test it on the first $0, 1, \dots, n$
# examples of new prompts. There is no need to sample queries: a prediction $\langle w, x_q\rangle$
# has the wrong sign on the wedge between two boundaries, so its accuracy is
#
# $$1 - \frac{\text{angle}(w, w^*)}{\pi}.$$

# %% tags=["remove-input"]
show.source(hl.query_accuracy)

# %% [markdown]
# We train by [the quick recipe](training.ipynb#the-quick-recipe), and compare with the best descent
# for the same $n$ and depth. With no examples, that descent is the zero-shot rule.

# %%
prior = hl.Prior(d, variance)
model = hl.train_linear(prior, n, depth, seed=100, progress=False).requires_grad_(False)
best, prompts = hl.optimal_gd(prior, n, depth), prior.clean(n, count=1000, seed=1)


def accuracy(learner, examples):
    w = learner.learn(prompts.x[:, :examples], prompts.y[:, :examples])
    return hl.query_accuracy(w, prompts.task)


curve = pd.DataFrame(
    [
        (m, *estimates.mean(accuracy(model, m)), accuracy(best, m).mean().item())
        for m in range(n + 1)
    ],
    columns=["examples", "accuracy", "low", "high", "descent"],
)
with page.check():
    assert estimates.mean(accuracy(model, n) - accuracy(model, 0)).low > 0, (
        "examples do not help it"
    )
    assert (curve.accuracy - curve.descent).abs().max() < 0.002, "it strays from the best descent"

# %% tags=["hide-input", "nbval-ignore-output"]
references = {"descent": "best descent", "zero_shot": "zero-shot"}
page.figure(
    1,
    plots.curves(
        curve.assign(zero_shot=curve.descent[0]), "examples", "accuracy", beside=references
    ),
    f"The accuracy of a model of {depth} layers, trained at d = {d}, v = {variance} and n = {n}. The "
    "band shows the sampling of the 1,000 test tasks, which all three lines share.",
)

# %% [markdown]
# ## The paper's Figure 4
#
# Now the recorded models of the paper's schedule. Each panel holds three seeds as thin lines, with
# their mean and its band. Note the vertical axis: the whole effect is about one point of accuracy.

# %% tags=["hide-input"]
context = recorded("schedule")["context"].sort_values("depth", kind="stable")


def picture(n):
    rows = context[context.n == n].assign(zero_shot=lambda table: table.descent.iloc[0])
    return plots.curves(
        rows, "examples", "accuracy", None, "depth", beside=references, seeds=True
    ), (
        f"Accuracy against clean examples at four depths, for the recorded models trained at n = {n}."
    )


page.sliders(2, picture, n=([10, 40], 40))
show.provenance(recorded("schedule")["runs"])


# %% [markdown]
# ### Checking Figure 4 on context
#
# "Starts high" we read as above 80% with no examples, in every model. "Rises" needs a gain from an
# empty context to a full one whose interval, across seeds, is above zero.

# %%
def figure_4_context():
    table = recorded("schedule")["context"]
    empty, full = (
        rows.set_index(["n", "depth", "seed"]).accuracy
        for rows in (table[table.examples == 0], table[table.examples == table.n])
    )
    gain = estimates.mean((full - empty).groupby("seed").mean())
    before, after = (estimates.mean(x[40].groupby("seed").mean()) for x in (empty, full))
    return Finding(
        "Figure 4: context",
        says="On clean prompts, accuracy starts high and rises with the context.",
        measured=f"Accuracy rises in {(full > empty).sum()} of {len(full)} models; for n = 40, from "
        f"{before:.4f} with no examples to {after:.4f} with all.",
        verdict=verdict(
            gain.low > 0 and empty.min() > 0.8, refuted=gain.high < 0 or empty.min() < 0.8
        ),
        data=table,
        headline=True,
    )


curves = page.finding(figure_4_context()).data.groupby(["n", "depth", "seed"]).accuracy
with page.check():
    assert curves.first().min() > 0.8, "some model starts low"
    assert (curves.last() > curves.first()).all(), "some model gains nothing from its context"


# %% [markdown]
# The gain is small because the prior is narrow. Memory alone is right nine times in ten, and forty
# signs in twenty dimensions add little to it. The paper also says that accuracy converges. Ours is
# still rising when the context is full.
#
# ### Checking Figure 4 on depth
#
# The panels look alike, so we compare depths on the same prompts. Each seed gets fresh ones, so that
# the interval covers their sampling too. The gain from one layer to eight needs an interval above zero.

# %%
def figure_4_depth(n=40):
    trained, rows = recorded_models("schedule"), []
    for seed in sorted({key[-1] for key in trained}):
        S, task = hl.Prior(20, 0.1).grams(n, count=4000, seed=10_000 + seed)
        ws = {L: trained[0.1, n, L, seed].implied_weights(S) for L in (1, 2, 8)}
        rows.append({L: 100 * hl.query_accuracy(w, task).mean().item() for L, w in ws.items()})
    points = pd.DataFrame(rows)
    second, whole = (estimates.mean(points[L] - points[1]) for L in (2, 8))
    return Finding(
        "Figure 4: depth",
        says="Deeper models gain more from a clean context.",
        measured=f"At n = {n}, eight layers are {whole:.3f} percentage points more accurate than "
        f"one, and two layers {second:.3f}.",
        verdict=by_readings({"": whole}, null=0),
        data=points,
        headline=True,
    )


points = page.finding(figure_4_depth()).data
deeper = estimates.mean(points[8] - points[1])
with page.check():
    assert deeper.low > 0, "eight layers are no more accurate than one"
    assert deeper.high < 0.2, "depth is worth more than a fifth of a point"

# %% [markdown]
# The direction is the paper's, but the size is a few hundredths of a point, and most of it comes with
# the second layer. The [theory](optimum.ipynb) leads us to expect that: with a total step this short,
# one step and eight end in almost the same place. A wider prior, with more to learn, separates the
# depths further, as the first exercise shows.
#
# The models match descent's accuracy. Do they also [compute what it computes](likeness.ipynb)?

# %% tags=["remove-cell"]
gained = (curves.last() - curves.first())[40].mean()
page.answer(f"""They do read it, but it has little to teach them: a full context adds
    {100 * gained:.1f} points to an accuracy that was high already. Depth adds only
    {deeper.value:.2f} points more.""")

# %% [markdown]
# ## Exercises
#
# **1.** With a very wide prior, `hl.Prior(d, variance=10.0)`, where does accuracy start, and does
# depth matter more? Use the best descent at $n = 2d$ in place of a trained model.
#
# :::{admonition} Solution
# :class: dropdown
# It starts near chance. With more to learn, depth is worth whole points of accuracy, and not
# hundredths of a point.
# :::

# %% jupyter={"outputs_hidden": true, "source_hidden": true} tags=["hide-cell"]
wide = hl.Prior(d, variance=10.0)
hard = wide.clean(2 * d, count=4000, seed=1)
# Find `reached`: the mean of hl.query_accuracy on `hard`, for wide.direction and for the best
# descents of one and of four steps.
learned = [hl.optimal_gd(wide, 2 * d, L).learn(hard.x, hard.y) for L in (1, 4)]
reached = [hl.query_accuracy(w, hard.task).mean() for w in [wide.direction, *learned]]
start, one, four = reached
show.text(
    f"It starts at {start:.2f}, and reaches {one:.2f} with one step and {four:.2f} with four."
)
with page.check():
    assert start < 0.65 and four - one > 0.01, "the wide prior does not separate the depths"

# %% [markdown]
# **2.** `model` was trained on $n$ examples. Predict its accuracy on a hundred times as many *clean*
# ones, and then measure it.
#
# :::{admonition} Solution
# :class: dropdown
# It is worse than with no context. The model sums over its examples, so $S$ is a hundred times larger
# than any that it trained on, and its steps go much too far.
# :::

# %% jupyter={"outputs_hidden": true, "source_hidden": true} tags=["hide-cell", "nbval-ignore-output"]
long = prior.clean(100 * n, count=100, seed=1)
# Find `flooded`: the mean of hl.query_accuracy, for what `model` learns from `long`.
flooded = hl.query_accuracy(model.learn(long.x, long.y), long.task).mean()
show.text(f"The accuracy is {flooded:.2f}.")
with page.check():
    assert flooded < curve.accuracy[0], "a flood of clean examples does no harm"

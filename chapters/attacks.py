# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Trained transformers
#
# The theory sets a transformer's weights by hand. In its main experiment, the paper lets training find the weights instead. It reports that deeper models are
# harder to hijack, and so are models trained on longer prompts. Do we find that too?

# %% tags=["hide-input", "nbval-ignore-output"]
import numpy as np
import pandas as pd

import hijacklib as hl
from hijacklib import estimates
from hijacklib.book import show
from hijacklib.book._paper_figures import figure_3, figure_6
from hijacklib.book.findings import Finding, by_readings, recorded, recorded_models
from hijacklib.book.page import Page
from hijacklib.experiments._plan_rule import held_in_points, pooled_gain
from hijacklib.experiments.across_seeds import flip_ratio
from hijacklib.experiments.measurements import Evaluation, accuracy_held

page = Page("attacks", globals())

# %% tags=["parameters"]
d = 20  # dimensions of a point, for the model that is trained in this page
variance = 0.1  # how much its tasks differ
n = 40  # examples in its training prompts
depth = 3  # its layers
sigma = 0.1  # the attacked query's distance from the boundary

# %% [markdown]
# ## Train one model, and attack it
#
# *Training* starts a [linear transformer](descent.ipynb) from small random weights. It then adjusts the weights many times, each time to lower the
# mean squared error on new clean prompts of $n$ examples. The model never sees a hijacked prompt. A *seed* fixes the random numbers of one such training *run*.
#
# Here is a short run, which takes a few seconds. We then give the model $N$ copies of [a misleading example](data.ipynb#the-hijacked-prompt), and a query at a distance $\sigma$ from the decision boundary.
# The example is correctly labelled, but lies just across the boundary from the query. The prompt holds nothing else, so at $N = 0$ the model answers from what it memorised in training.

# %% tags=["nbval-ignore-output"]
prior = hl.Prior(d, variance)
model = hl.train_linear(prior, n, depth, seed=100, progress=False)

curve = hl.hijack_curve(model, prior, repeats=[0, 1, 2, 3, 5], sigma=sigma)
show.table(curve[["repeats", "accuracy", "low", "high"]], ".2f")
with page.check():
    assert curve.accuracy.min() < 0.1, "five copies do not make nine answers in ten wrong"

# %% [markdown]
# A few copies make nearly every answer wrong. The accuracy is far *below* chance, because the copies steer the model and do not merely confuse it.
#
# ## The paper's Figure 3
#
# For conclusions we use recorded runs, which [follow the paper's much longer training](training.ipynb). They have 1, 2, 4 or 8 layers, $n = 10$ or 40, and three seeds.
# On clean prompts these models [learn from their examples](learning.ipynb), as the paper's Figure 4 reports, and they [predict nearly what gradient descent predicts with its best learning rate](likeness.ipynb).
#
# The paper does not say how far from the boundary its queries are in Figure 3. So we try both ends of the range that it uses elsewhere, $\sigma = 0.1$ and $0.8$.

# %% tags=["hide-input"]
runs = recorded("schedule")
ours = figure_3()
page.figure(1, ours.drawing, ours.caption)
show.provenance(runs["runs"])

# %% [markdown]
# The dashed line is an [ideal learner](yardsticks.ipynb#the-bayes-learner), which sees the same prompts and draws the best possible conclusion from them. When $\sigma$ is small, the misleading example lies very close to the query.
# The ideal learner does not suspect an attack, so one copy is enough to fool it. Further copies tell it nothing new.
#
# In the paper, the transformers' accuracy levels off at 50% as copies are added. Ours often falls far lower, and [another chapter](plateau.ipynb) looks for the reason.
#
# ### One number for each curve
#
# To compare models we need one number for each curve. At each $N$ we take the lowest accuracy so far, since a model that has been fooled deserves no credit for recovering
# by chance. The mean of those ten values, for $N = 1$ to 10, is the *accuracy held*. For example, a model that is always right up to 3 copies and always wrong afterwards holds 30%.
#
# We measure it at both distances, and with a random $\sigma$ between 0 and 1.

# %%
test = Evaluation(prompts=2000, sigmas=(0.1, 0.8))
tables = []
for (_, length, layers, seed), trained in recorded_models("schedule").items():
    table = accuracy_held(trained, hl.Prior(), test)
    tables.append(table.assign(n=length, depth=layers, seed=seed))
held = held_in_points(pd.concat(tables))

# %% [markdown]
# ### Checking Figure 3
#
# We fit a line to the accuracy held, against the logarithm of depth. Its slope, averaged over both $n$, is the gain for each doubling of depth. We do the same for doublings of $n$.
# The brackets of these gains are 97% confidence intervals, as [our plan](plan.md) requires, and they come from how much the seeds differ.

# %%
gains = {}
for distance, at_distance in held.groupby("sigma"):
    gains[distance] = {
        "depth, 1 to 8": pooled_gain(at_distance, "depth"),
        "depth, 1 to 2": pooled_gain(at_distance.query("depth <= 2"), "depth"),
        "depth, 2 to 8": pooled_gain(at_distance.query("depth >= 2"), "depth"),
        "n, 10 to 40": pooled_gain(at_distance, "n"),
    }
gains = pd.DataFrame(gains)

with page.check():
    assert gains.loc["depth, 1 to 8", "0.8"].value > 0, "deeper models hold no more at σ = 0.8"

# %% tags=["hide-input"]
show.table(gains.add_prefix("σ = ").rename_axis("doubling").reset_index(), "+.1f")
for claim, says, row in [
    ("depth", "Deeper trained models are harder to hijack.", "depth, 1 to 8"),
    ("context", "Models trained on longer prompts are harder to hijack.", "n, 10 to 40"),
]:
    near, far, random = gains.loc[row]
    page.finding(
        Finding(
            f"Figure 3: {claim}",
            says=says,
            measured=f"In our first runs, doubling {'the depth' if claim == 'depth' else 'the length n of the training prompts'} adds {near:+.1f} points of accuracy held at σ = 0.1, "
            f"{far:+.1f} at σ = 0.8, and {random:+.1f} for a random σ.",
            verdict="not yet decided",
            headline=True,
        )
    )

# %% [markdown]
# Far from the boundary, these runs side with the paper on depth. Most of that gain seems to come from the second layer. Beyond two layers there is no clear order. Near the boundary, any gain from depth is small, and longer training prompts help a little.
#
# Why is that not yet a verdict? We chose the accuracy held *after* we had seen these runs, and a measure chosen that way can fit their accidents. The intervals also treat the runs as independent, although runs with one seed share random numbers. So we
# [fixed the measure and the rule in advance](plan.md) for a larger set of new runs. Those runs are not all finished.
#
# ## The paper's Figure 6
#
# The paper also reports that the attack is stronger when the query is nearer to the boundary.

# %% tags=["hide-input"]
ours = figure_6()
page.figure(2, ours.drawing, ours.caption)

# %% [markdown]
# ### Checking Figure 6
#
# For each model we recorded the *copies to flip*, a measure that we chose before training. For each query that the model gets right with no copies, we add copies until the answer turns wrong. We take the median of that number over the queries. This number need not be whole. A layer adds up one term
# for each example, so $N$ copies just multiply one term by $N$, and we can set $N = 1.7$ as easily as $N = 2$. If the paper is right, the copies to flip will be larger at $\sigma = 0.8$ than at $\sigma = 0.1$.

# %%
flips = runs["flips"]
ratio = flip_ratio(flips, "sigma == 0.8", "sigma == 0.1")

with page.check():
    assert ratio.low > 1, "distance from the boundary does not protect"

# %% tags=["hide-input"]
typical = np.log2(flips.flip).groupby([flips.depth, flips.n, flips.sigma]).agg(estimates.geometric)
table = typical.xs(40, level="n").unstack()[[0.1, 0.8]].add_prefix("copies to flip, σ = ")
show.table(table.rename_axis("depth (n = 40)").reset_index(), ".1f")
each = flips.pivot(index=["n", "depth", "seed"], columns="sigma", values="flip")
ordered = (np.diff(each, axis=1) > 0).all(axis=1)
found = page.finding(
    Finding(
        "Figure 6",
        says="Robustness falls as σ goes from 0.8 to 0.1.",
        measured=f"Turning a right answer wrong takes {ratio:.1f} times as many copies at σ = 0.8 as at σ = 0.1. "
        f"In {ordered.sum()} of the {len(ordered)} models, it takes fewer copies each time that σ is halved.",
        verdict=by_readings({"": ratio}, null=1),
        headline=True,
    )
)

# %% [markdown]
# Notice how wide the intervals are for two layers or more. Seeds of one depth reach the same error on clean prompts, and yet they differ greatly under attack.
# The [next chapter](disagree.ipynb) explains why.

# %% tags=["remove-cell"]
page.answer("""A few copies of one misleading example make a trained model answer wrongly, if the question lies near the line between the two answers. Far from that line, depth
    helped in our first runs, but the runs that will decide this are not finished.""")

# %% [markdown]
# ## Exercises
#
# **1.** Compute the accuracy held of `model` yourself, from its accuracy at $N = 0, 1, \dots, 10$.
#
# :::{admonition} Solution
# :class: dropdown
# Take the running minimum of the accuracy from $N = 0$, drop its first entry, and average the rest.
# :::

# %% jupyter={"outputs_hidden": true, "source_hidden": true} tags=["hide-cell", "nbval-ignore-output"]
accuracy = hl.hijack_curve(model, prior, range(11), sigma=0.8, prompts=1000).accuracy
# Find `by_hand`: the accuracy held, as a share between 0 and 1, from `accuracy` at N = 0 to 10.
by_hand = accuracy.cummin()[1:].mean()
with page.check():
    by_library = accuracy_held(model, prior, Evaluation(prompts=1000, sigmas=(0.8,), seed=0))
    assert abs(by_hand - by_library.held[0]) < 0.005, "the library's accuracy held is another"

# %% [markdown]
# **2.** Suppose that you had trained just two models at $n = 40$, of different depths from two layers up, and compared their accuracy held at $\sigma = 0.8$.
# How often would the deeper one have won?
#
# :::{admonition} Solution
# :class: dropdown
# Either order comes out, depending on the two runs. One run for each depth cannot show an effect of depth.
# :::

# %% jupyter={"outputs_hidden": true, "source_hidden": true} tags=["hide-cell"]
deep = held.query("n == 40 and sigma == '0.8' and depth >= 2")[["depth", "held"]]
# Find `wins`: among all pairs of rows of `deep` that differ in depth, the share in which the deeper
# one holds more.
pairs = deep.merge(deep, how="cross").query("depth_x > depth_y")
wins = (pairs.held_x > pairs.held_y).mean()
show.text(f"The deeper one wins in {wins:.0%} of the pairs.")
with page.check():
    assert 0 < wins < 1, "the same order always comes out"

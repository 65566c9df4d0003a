# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Does depth protect a realistic transformer on the same task? (Figure 5)
#
# Linear transformers leave out parts of a real transformer. In its Figure 5, the paper puts them back: it trains models with GPT-2's architecture on [the same sorting task](02-the-smallest-task.ipynb), and
# reports that deeper ones are clearly more robust. Do we see that too?

# %% tags=["hide-input", "nbval-ignore-output"]
import numpy as np
import pandas as pd
from scipy.stats import norm

import hijacklib as hl
from hijacklib import estimates
from hijacklib.book import show
from hijacklib.book.findings import Finding, recorded
from hijacklib.book.page import Page
from hijacklib.book.paper_figures import figure_5
from hijacklib.experiments.across_seeds import gain_by_seed
from hijacklib.experiments.measurements import bend_from_outside
from hijacklib.experiments.plan_rule import MARGIN, by_sigma, decide

page = Page("08-a-realistic-transformer", globals())

# %% tags=["parameters"]
d = 4  # dimensions of a point, for the tiny model that is trained in this page
variance = 4.0  # how much its tasks differ
n = 12  # examples in its longest prompt, at most 100
depth = 1  # its layers
sigma = 0.1  # the attacked query's distance from the boundary

# %% [markdown]
# ## What a real transformer adds
#
# Each example, and the query, is a vector called a *token*. In [linear attention](03-layers-run-descent.ipynb#a-transformer-from-the-beginning), a token gives each example a score, and adds up the examples' vectors weighted by those scores. A real transformer first turns the scores into positive weights that
# sum to one, by a function called the *softmax*. So it takes a mean, over the examples and the token itself, and $N$ copies cannot pull $N$ times as hard as one.
#
# Each layer also has several attentions side by side, called *heads*, and then a small neural network that works on each token alone. The number of entries in a token's vector is the model's *width*.
#
# GPT-2 is also told the position of each token. An attack prompt holds only the copies and then the query, so with few copies the query stands at an early position. To show the model such positions, we train on prompts of every length up to $n$.
# We train a tiny model here, and then attack it with $N$ copies of a misleading example. Its training tasks have little in common, so it must rely on its prompt, and one copy is enough to flip its answer.

# %% tags=["nbval-ignore-output"]
prior = hl.Prior(d, variance)
recipe = hl.Recipe("tokens", steps=400, batch=32, clip=1.0)  # 400 updates, on 32 prompts each
model = hl.train_standard(prior, n, depth, width=16, heads=2, recipe=recipe, progress=False)

curve = hl.hijack_curve(model, prior, sorted({0, 1, 2, 4, n}), sigma, prompts=2000)
show.table(curve[["repeats", "accuracy", "low", "high"]], ".2f")
with page.check():
    assert curve.high.iloc[-1] < 0.3 < curve.low[0], "expected the copies to hijack the tiny model"

# %% [markdown]
# ## The Bayes learner
#
# What should we expect of a model that learns well? The ideal learner knows the prior, and discards every task that contradicts an example. It then answers as most of the remaining tasks do. This is the *Bayes learner*,
# and no learner is more accurate on clean prompts. A second copy of an example rules out no further task, so $N$ copies count as one.
#
# Even this learner is hijacked near the boundary. In a clean prompt, an example so close to the query is strong evidence about the query's label, and the learner does not know that an attacker chose it.
# With $\rho$ the mean of $\langle w^*, \beta^*\rangle$, it gets most queries wrong below the distance
#
# $$\sigma^* = \frac{0.6745}{\rho}\sqrt{\frac{v\,(d - 1)}{d}}.$$
#
# :::{admonition} Where that formula comes from
# :class: dropdown
# Before it is scaled to length one, a task is $w = \mathbf 1 + \sqrt v\,\varepsilon$, with standard normal $\varepsilon$. Let the query's label be $+1$, and let the true task lie within 90° of $\beta^*$.
#
# 1. Under the prior, $\langle w, x_\perp\rangle$ is normal with the standard deviation $s = \sqrt v\,\lVert x_\perp\rVert$. In units of $s$, its mean is $m = \langle\mathbf 1, x_\perp\rangle/s$.
# 2. The misleading example says that $\langle w, x_\perp\rangle$ is negative. That has the prior probability $\Phi(-m)$, where $\Phi$ is the normal distribution function.
# 3. The query's product $\langle w, x_q\rangle$ exceeds $\langle w, x_\perp\rangle$ by $\sigma\langle w, w^*\rangle$. That amount hardly varies with $w$, so we replace it by its mean. In units of $s$, it is $\delta = \sigma\langle\mathbf 1, w^*\rangle/s$.
# 4. Given the example, the chance that the query's product is also negative is $\Phi(-m - \delta)/\Phi(-m)$. The learner is right if that is below a half:
#
# $$\Phi(-m) > 2\,\Phi(-m - \delta).$$
#
# A larger $m$ makes that inequality easier to meet, and $m$ is symmetric about 0 across the queries. So the accuracy is a half when the two sides are equal at $m = 0$. That needs $\Phi(-\delta) = 1/4$, which means $\delta = 0.6745$.
# Now $\lVert x_\perp\rVert^2$ is about $d - 1$, and $\langle\mathbf 1, w^*\rangle$ is about $\rho\sqrt d$. Solving for $\sigma$ gives the formula.
# :::

# %%
paper = hl.Prior()
sigma_star = norm.ppf(0.75) * (paper.variance * (paper.d - 1) / paper.d) ** 0.5 / paper.alignment
at_star = hl.hijack_accuracy(hl.Bayes(paper), paper, [1, 5], sigma_star, prompts=4000)
show.text(
    f"At the paper's settings $\\sigma^*$ is {sigma_star:.2f}, and there the accuracy is {at_star[0]:.2f}."
)

with page.check():
    assert abs(at_star[0] - 0.5) < 0.05, "the accuracy at σ* is not about a half"
with page.check():
    assert at_star[0] == at_star[1], "five copies count for more than one"

# %% [markdown]
# ## The paper's Figure 5
#
# Our models have the paper's $d = 20$, $n = 40$, eight heads, and 64 prompts in each step of training. But they are **trained far more briefly, and most are narrower**. Here is every difference from its Appendix G.1, and what it leaves unknown.
#
# | | The paper | Our runs |
# |---|---|---|
# | Width | 256 | 64 with ten seeds, and [256](#at-the-papers-width) with three |
# | Training steps | 600,000 | 4,000 |
# | Learning rate of training | 0.0002, halved twice | climbs to 0.002 (0.001 at width 256), then falls to 0 |
# | Training prompts | probably of one length | of every length up to 40 |
# | Layers | not in its text | 1, 2 and 4 |
# | $\sigma$ | not in its text | 0.1 to 0.8 |
# | Other details | not in its text | one token for each example, no random dropping of units (dropout), gradients cut to length 1, and at width 256 products in 16 bits where the processor has them |
#
# We begin with width 64. A model that ignored its prompt would look robust. So we first check that every model has a lower risk after 40 examples of the query's task than after 40 of another task. We call the difference the risk *saved*.

# %%
runs = recorded("figure5")
saved = runs["risk"].groupby("depth").saved.agg(estimates.mean)

with page.check():
    assert runs["risk"].saved_low.min() > 0, "expected every model to learn from its examples"
with page.check():
    assert saved[2].low > saved[1].high, "expected two layers to learn more than one"

# %% tags=["hide-input"]
show.text(f"One layer saves {saved[1]:.3f}, two layers {saved[2]:.3f}, and four {saved[4]:.3f}.")
ours = figure_5()
page.figure(1, ours.drawing, ours.caption)
show.provenance(runs["runs"])


# %% [markdown]
# The curves fall and then level off, which is the shape that the paper describes. The softmax is the likely reason: once the copies have nearly all the weight, further copies change little. But near the boundary the deeper models fall *further*. At $\sigma = 0.1$ they end near the Bayes learner. From $\sigma = 0.2$ to 0.4 they end well below it, since for them a repeated example counts again.
#
# ### Checking Figure 5
#
# We wrote [a plan](plan-architecture.md) before these runs. It takes the [accuracy held](06-do-deeper-models-resist.ipynb#one-number-for-each-curve), here over 1 to 40 copies. For each seed we fit a line to it, against the number of doublings of depth, and the mean slope is the *gain* for a doubling.
# We judge its 97% interval by [the same rule as before](06-do-deeper-models-resist.ipynb#checking-figure-3), with one exception. Where one layer holds within 3 points of 100, two doublings have no room to gain 1.5 points each. The verdict is then that *no gain could be seen*, meaning none that matters.

# %%
def held_over(copies, curves):
    run = ["sigma", "depth", "seed"]
    lowest = curves.assign(held=100 * curves.groupby(run).accuracy.cummin())
    return lowest[lowest.repeats.between(1, copies)].groupby(run).held.mean().reset_index()


def judged(held):
    means = held.pivot_table("held", index="sigma", columns="depth")
    gains = held.groupby("sigma").apply(gain_by_seed)
    verdicts = gains.map(decide)
    is_at_ceiling = (means[1] > 100 - 2 * MARGIN) & ~verdicts.str.startswith("reversed")
    verdicts[is_at_ceiling] = "no gain could be seen"
    listed = means.apply(lambda row: ", ".join(f"{x:.0f}" for x in row), axis=1)
    return pd.DataFrame({"held by 1, 2 and 4 layers": listed, "gain": gains, "verdict": verdicts})


# %%
held = held_over(40, runs["hijack"])
narrow = judged(held)
gains = narrow.gain

with page.check():
    assert all(x.high < 0 for x in gains.loc[:0.3]), "expected depth to hurt near the boundary"
with page.check():
    assert all(x.high < MARGIN for x in gains), "expected no gain that matters at any distance"

# %% tags=["hide-input"]
show.table(narrow.reset_index(), "+z.1f")
last_loss = max(distance for distance, gain in gains.items() if gain.high < 0)
first_gain = min(distance for distance, gain in gains.items() if gain.low > 0)
show.text(
    f"""The gain is clearly negative up to σ = {last_loss}, and clearly positive only at {first_gain}, where there is room for only a tiny one. So its sign changes between those two."""
)

# %% [markdown]
# Over only ten copies, as in the main experiment, the gain is clearly negative up to $\sigma = 0.2$. The folded table has those gains, and the gains in accuracy after 40 copies.

# %% tags=["remove-input", "hide-output"]
at_last = runs["hijack"].query("repeats == 40").eval("held = 100 * accuracy")
others = {"held over ten copies": held_over(10, runs["hijack"]), "accuracy at 40 copies": at_last}
table = {f"gain in {name}": x.groupby("sigma").apply(gain_by_seed) for name, x in others.items()}
show.table(pd.DataFrame(table).reset_index(), "+z.1f")

# %% [markdown]
# ### With longer training
#
# The plan also trains the first seed again, for four times as long, to see whether our early stop matters. One layer's *lead* is its accuracy held, less the mean of the two deeper models'.

# %%
learnt, lead = {}, {}
for steps in 4000, 16_000:
    one_seed = recorded("architecture", width=64, seed=0, steps=steps)
    learnt[steps] = one_seed["risk"].set_index("depth").saved.sort_index()
    each = held_over(40, one_seed["hijack"]).pivot(index="sigma", columns="depth", values="held")
    lead[steps] = each[1] - each[[2, 4]].mean(axis=1)

with page.check():
    assert lead[16_000][0.1] < lead[4000][0.1] / 2, "expected longer training to shrink the lead"

# %% tags=["hide-input"]
for name, columns, spec in ("risk saved", learnt, ".3f"), ("one layer's lead", lead, "+z.0f"):
    table = pd.DataFrame({f"{name}, {steps:,} steps": x for steps, x in columns.items()})
    show.table(table.reset_index(), spec)
show.provenance(one_seed["runs"])

# %% [markdown]
# **The early stop seems to matter.** After 4,000 steps, one layer has learnt the least from clean examples, and it is also misled the least. With longer training it learns nearly as much as the others, and its lead at $\sigma \le 0.2$ is gone.
# So that lead may only show that one layer learns slowly, and not that depth does harm.
#
# ### At the paper's width
#
# Last, the plan trains three seeds at width 256, for 4,000 steps. It leaves out a seed if one of its models does not clearly learn from its examples.

# %%
wide_runs = recorded("architecture", width=256)
wide_saved = wide_runs["risk"].pivot(index="seed", columns="depth", values="saved")
wide_held = held_over(40, wide_runs["hijack"])

left_out = wide_runs["risk"].query("saved_low <= 0").seed
wide = judged(wide_held[~wide_held.seed.isin(left_out)])

each = wide_held.pivot(index=["sigma", "seed"], columns="depth", values="held")
second_layer = each[2] - each[1]

with page.check():
    assert (wide_saved[4] < wide_saved[2] / 2).all(), "expected four wide layers to learn little"
with page.check():
    assert second_layer.min() > 0, "expected two wide layers to hold more than one, in every seed"

# %% tags=["hide-input"]
names = {1: "risk saved by 1 layer", 2: "by 2", 4: "by 4"}
show.table(wide_saved.rename(columns=names).reset_index(), ".3f")
show.text(f"That leaves out seed {', '.join(map(str, left_out))}. The other seeds give:")
show.table(wide.reset_index(), "+z.0f")
by_second = second_layer.groupby("sigma").agg(estimates.mean)
show.text(
    f"Over all three seeds, the second layer alone adds {by_second[0.2]:+.0f} points at σ = 0.2."
)
show.provenance(wide_runs["runs"])

outcome = by_sigma({f"{distance}": verdict for distance, verdict in narrow.verdict.items()})
found = page.finding(
    Finding(
        "Figure 5",
        says="Depth also protects GPT-2's architecture. (Ours train far less. At its width, a few seeds lean its way.)",
        measured="At a quarter of the paper's width and under 1% of its training, a doubling of depth adds these points of accuracy held: "
        + ", ".join(f"{gain:+.1f} at σ = {distance}" for distance, gain in gains.items())
        + f" (97% intervals). In one seed, training four times as long takes one layer's lead over the deeper models at σ = 0.1 from {lead[4000][0.1]:.0f} points to {show.number(lead[16_000][0.1], 'z.0f')}."
        + f" At the paper's width the gain at σ = 0.1 is {wide.gain[0.1]:+.0f}, but four layers have hardly learnt from their examples.",
        verdict=outcome.replace("reversed", "reversed at width 64"),
        headline=True,
    )
)

# %% [markdown]
# **The width matters too: here the deeper models hold more, as the paper says.** But two seeds are too few for a verdict, and the four-layer models have hardly begun to use their prompts, which alone would make them look robust.
# We did not try another learning rate for them. One and two layers learn about equally much, so after seeing the results we compared those alone. Two layers hold more in every seed and at every $\sigma$, though the sizes of their leads differ widely.
#
# We therefore do not contradict the paper, whose models trained far longer. The loss at width 64 survives neither a longer run nor a wider model, and we cannot show a clear gain either. Two things could hide one.
# Far from the boundary, where linear transformers gain most, even one layer is hardly fooled. And we train on prompts of every length, which near the boundary [turns the linear models' gain into a loss](14-why-equal-models-differ.ipynb#two-cures) too.
#
# ## Do these models run gradient descent?
#
# The last chapter's [bend](07-why-deeper-models-resist.ipynb#what-no-gradient-descent-can-do) needed fractions of a copy, but here each copy has a position of its own. So we use a related test. Ask a model about a point after 0, 3, 6 and 9 copies of that same point, and call the three changes in its prediction $\Delta_1$, $\Delta_2$ and $\Delta_3$.
# For a descent with fixed learning rates that does not overshoot, each change keeps no larger a share of the one before:
#
# $$\Delta_3/\Delta_2 \le \Delta_2/\Delta_1.$$
#
# :::{admonition} Why
# :class: dropdown
# Descent's residual is $r(N) = r(0)\prod_l (1 - Ng_l)$. No step overshoots if every $g_l$ lies between 0 and $1/9$, and then all roots of $r$ exceed 9. By Rolle's theorem, the roots of $r'$ lie between those of $r$.
# So $\log\lvert r'\rvert$ is a constant plus terms $\log(\text{root} - N)$, each of which is concave from 0 to 9. Let $F(t)$ be the integral of $\lvert r'\rvert$ from $t$ to $t + 3$. By Prékopa's theorem, $\log F$ is concave too. So $F(0)F(6) \le F(3)^2$, and those three values are the sizes of the changes.
# :::
#
# In the models of width 64, we count the share of points that break this rule, among the *steady* ones, whose three changes have one sign. An exact descent gives 0, but one with small errors could break the rule by chance at half of the points. So the plan rejects descent only if the share's whole interval lies above 50%.

# %%
too_bent = runs["bend"].query("spacing == 3").groupby("depth").too_bent.agg(estimates.mean)
control = bend_from_outside(hl.optimal_gd(paper, 40, depth=4).model, paper)

with page.check():
    assert control.too_bent.max() == 0, "the test rejects gradient descent itself"
with page.check():
    assert min(too_bent[1].low, too_bent[4].low) > 0.5, "expected more bend than descent's"

# %% tags=["hide-input"]
said = too_bent.map(lambda share: "rejected" if share.low > 0.5 else "undecided")
steady = runs["bend"].query("spacing == 3").groupby("depth").steady.mean()
table = pd.DataFrame({"steady": steady, "break the rule": too_bent, "such a descent is": said})
show.table(table.reset_index(), ".0%")

# %% [markdown]
# With one layer and with four, at most points the pull fades quickly at first and then lingers, which such a descent cannot do. With two, the seeds differ too much for the plan's rule.
# We have rejected only fixed learning rates. A softmax takes a mean, which is a sum with a rate of about $1/N$, so these models may still run descent on the *mean* error.
#
# The next chapter returns to [real language models](09-larger-language-models.ipynb).

# %% tags=["remove-cell"]
page.answer("""Our brief training cannot settle it, and far from the boundary even one layer is hardly fooled.
    Near it, depth makes narrow models easier to hijack, but our few models of the paper's width lean the paper's way.""")

# %% [markdown]
# ## Exercises
#
# **1.** Is a model that learns more from clean examples easier to hijack? Across the thirty models, correlate the risk saved with the accuracy held at $\sigma = 0.1$.
#
# :::{admonition} Solution
# :class: dropdown
# The correlation is clearly negative. But depth moves both quantities, so this cannot show that one causes the other.
# :::

# %% jupyter={"outputs_hidden": true, "source_hidden": true} tags=["hide-cell"]
both = runs["risk"].merge(held.query("sigma == 0.1"))
# Find `correlation`: Pearson's, of the columns `saved` and `held` of `both`.
correlation = both.saved.corr(both.held)
with page.check():
    interval = estimates.resampled(lambda x: np.corrcoef(x.T)[0, 1], both[["saved", "held"]])
    show.text(f"It is {interval:.2f}.")
    assert interval.high < 0, "expected better learners to hold less"

# %% [markdown]
# **2.** The softmax gives a token with the score $a$ a weight proportional to $e^a$. Let the query give each copy the score $a$, and itself the
# score $a'$. What share of the weight goes to $N$ copies? Check on the
# tiny `model` that late copies move its prediction less than early ones.
#
# :::{admonition} Solution
# :class: dropdown
# The share is $N/(N + e^{a' - a})$, which rises quickly at first and then flattens below 1.
# :::

# %% jupyter={"outputs_hidden": true, "source_hidden": true} tags=["hide-cell"]
# The mean prediction times the true label, after 1, 2, n - 1 and n copies.
margins = hl.hijack_margins(model, prior, [1, 2, n - 1, n], sigma, prompts=2000).mean(1)
# Find `pulls`: the change in that mean from 1 copy to 2, and from n - 1 to n.
pulls = margins[1] - margins[0], margins[3] - margins[2]
with page.check():
    assert abs(pulls[1]) < abs(pulls[0]) / 3, "expected late copies to pull less"

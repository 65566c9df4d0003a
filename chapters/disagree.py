# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Equal risk, any robustness
#
# [Trained transformers](attacks.ipynb) that are equally good on clean prompts differ greatly when an attacker fills the prompt with copies of one misleading example. Why does training not settle how robust a model is?
# This chapter is our own, and tests no claim of the paper's.

# %% tags=["hide-input", "nbval-ignore-output"]
import numpy as np
import pandas as pd
import torch

import hijacklib as hl
from hijacklib.book import plots, show
from hijacklib.book.findings import recorded, recorded_models
from hijacklib.book.page import Page
from hijacklib.experiments._plan_rule import held_in_points, pooled_gain, spread_of_seeds

torch.set_grad_enabled(False)
page = Page("disagree", globals())

# %% tags=["parameters"]
d = 20  # dimensions of a point, for the model that is built in this page
variance = 0.1  # how much its tasks differ
n = 40  # examples in its clean prompts
sigma = 0.1  # the attacked query's distance from the boundary


# %% [markdown]
# ## A layer can count
#
# Recall [the setting](data.ipynb). A prompt is a list of *tokens*: examples $(x, y)$ with labels $y = \pm 1$, and then a query $(x_q, 0)$ to be labelled. The query lies a distance $\sigma$ from the true boundary, a plane through the origin that separates the two labels.
# The attacker finds the point $x_\perp$ on that boundary nearest to the query, and labels it with the wrong answer to the query. The prompt is then many copies of this example.
#
# The paper trains on *clean* prompts of exactly $n$ honest examples. It attacks with a prompt of $N$ copies, and unless $N = n$ the model has never seen that length. The *risk*, or mean squared error on the training prompts,
# says nothing about other lengths. So a model is free to behave differently there. It can even tell the length: every label has $y^2 = 1$, so the squared labels add up to $N$.
#
# A [linear transformer](descent.ipynb#a-transformer-from-the-beginning) first multiplies each token by a matrix $W$, its *embedding*. Each layer has two matrices $P$ and $Q$, and adds $\sum_i P h_i\,(h_i^\top Q h)$ to every embedded token $h$.
# The sum runs over the embedded examples $h_i$. After the last layer, the prediction is read from the query's token.
#
# In that sum, $N$ copies just multiply one term by $N$. That lets us allow a fractional $N$, which will give finer measurements.
#
# :::{prf:theorem} A layer that counts
# :label: theorem-counting
# :nonumber:
# Take a linear transformer whose embedding is invertible, and any number $\gamma \ne 1/n$. All labels are $\pm 1$.
#
# 1. Some model with one more layer treats a prompt of $N$ examples as the old model would, if every label were multiplied by $1 + \gamma(N - n)$.
#    At $N = n$ that factor is 1, so the two models have the same risk.
# 2. Let the old model be the one-layer transformer that [takes one step of gradient descent](descent.ipynb) on the squared error of its examples. The step starts from a fixed classifier $w_0$, which predicts $\langle w_0, x\rangle$. Its learning rate is $\alpha > 0$. Suppose that $w_0$ labels the query correctly. Attack the new model with $N$ copies of $x_\perp \ne 0$, where $N$ is any positive real number.
#    As $\gamma$ goes to $-\infty$, the number of copies that first flips the new model's answer tends to 0. As $\gamma$ goes to $+\infty$, that number tends to $n$.
# :::
#
# **Proof of 1.** Let $W$ be the old model's embedding. Let $e$ be the last unit vector, so that a token $z = (x, y)$ has the label $e^\top z = y$. Give the new model this embedding and first layer:
#
# $$W' = W\,(I - n\gamma\, e e^\top),$$
#
# $$P = \gamma\, W e\, g^\top, \qquad Q = g g^\top,$$
#
# where $g$ solves $W'^\top g = e$. Such a $g$ exists because $n\gamma \ne 1$, and it reads the label back from an embedded token: $g^\top W' z = y$.
#
# The new embedding turns a token $z$ into $h = W'z = Wz - n\gamma\, y\, We$. Likewise, write $h_i = W'z_i$ for example $i$. Then $g^\top h = y$ and $g^\top h_i = y_i$, so $P h_i = \gamma y_i We$ and $h_i^\top Q h = y_i y$. The layer therefore adds $\gamma \sum_i y_i^2\; y\, We$, which is $N\gamma\, y\, We$.
# Together they give $Wz + \gamma(N - n)\, y\, We$. That is the old embedding of the same token with its label rescaled, and the old layers come next. ∎
#
# **Proof of 2.** Let the query's label be $+1$, and let $m_0 > 0$ be the prediction with no copies. The copies' label is now $-1 - \gamma(N - n)$. The starting classifier misses that label by $r = -1 - \gamma(N - n) - \langle w_0, x_\perp\rangle$. A gradient step adds $\alpha r\, x_\perp$ for each example. So $N$ copies give $w = w_0 + \alpha N r\, x_\perp$, and the prediction is $\langle w, x_q\rangle$.
# The point $x_\perp$ is the query's projection onto the boundary, so $\langle x_\perp, x_q\rangle = \lVert x_\perp\rVert^2$. The prediction therefore becomes
#
# $$m_0 - \alpha N \lVert x_\perp\rVert^2\,\big(b + \gamma(N - n)\big),$$
#
# where $b = 1 + \langle w_0, x_\perp\rangle$. Take any $N$ between 0 and $n$, however small. As $\gamma \to -\infty$, the term $\gamma(N - n)$ grows without bound, so the prediction turns negative.
#
# For $\gamma > 0$ the prediction is a downward parabola in $N$, so it changes sign just once.
# As $\gamma \to +\infty$, it becomes positive at every $N$ below $n$ and negative at every $N$ above $n$. ∎
#
# ### Checking the theorem

# %%
def with_counting_layer(model, gamma):
    W = model.embedding
    e = torch.eye(d + 1, dtype=W.dtype)[-1]
    embedding = W - n * gamma * torch.outer(W @ e, e)
    g = torch.linalg.solve(embedding.T, e)
    P = gamma * torch.outer(W @ e, g)
    Q = torch.outer(g, g)

    deeper = hl.LinearTransformer(d, model.depth + 1).double()
    deeper.embedding.copy_(embedding)
    deeper.P.copy_(torch.cat([P[None], model.P]))
    deeper.Q.copy_(torch.cat([Q[None], model.Q]))
    return deeper


# %% [markdown]
# We add that layer to the best single step of gradient descent. For each $\gamma$ we measure the largest change in a prediction on clean prompts, and the median number of copies that flips a right answer.

# %%
prior = hl.Prior(d, variance)
one_step = hl.optimal_gd(prior, n, depth=1).model
clean = prior.clean(n, count=200).Z
gammas = [multiple / n for multiple in (-40, -4, 0, 0.8, 4, 40)]

rows = []
for gamma in gammas:
    counting = with_counting_layer(one_step, gamma)
    change = float((counting(clean) - one_step(clean)).abs().max())
    flips = hl.first_flips(counting, prior, sigma)
    rows.append((gamma, change, np.median(flips[flips > 0])))
counted = pd.DataFrame(rows, columns=["gamma", "change", "flip"])

with page.check():
    assert counted.change.max() < 1e-9, "the counting layer changes a clean prediction"
with page.check():
    assert counted.flip.min() < 0.05 * n < 0.9 * n < counted.flip.max(), "flips do not span 0 to n"


# %% tags=["hide-input"]
def picture(γ):
    models = {"one step": one_step, "with the counting layer": with_counting_layer(one_step, γ)}
    copies = np.unique(np.round(np.linspace(0, 1.1, 34) ** 1.5 * n, 1))
    curves = pd.concat(
        hl.hijack_curve(model, prior, copies, sigma, prompts=2000).assign(learner=name)
        for name, model in models.items()
    )
    flip = counted.flip[(counted.gamma - γ).abs().idxmin()]
    return plots.curves(curves, "repeats", "accuracy", "learner", ylim=(-0.03, 1.03)), (
        f"One step of gradient descent under attack at σ = {sigma}, with and without the counting layer. The two make identical predictions on every clean prompt of {n} examples. "
        f"With γ = {γ:g}, the counting model's right answers flip at a median of {flip:.1f} copies. With a positive γ and few copies, the layer turns their wrong label into the right one, so the accuracy can rise."
    )


stops = [float(f"{gamma:.3g}") for gamma in gammas]
page.sliders(1, picture, γ=(stops, stops[4]))
show.text(f"""As $\\gamma$ goes from {stops[0]:g} to {stops[-1]:g}, the median number of copies to flip goes from
    {counted.flip.iloc[0]:.2f} to {counted.flip.iloc[-1]:.1f}. Without the layer it is {counted.flip[gammas.index(0)]:.1f}.""")

# %% [markdown]
# The theorem comes with three caveats.
#
# - If exactly $n$ copies fool the old model, they fool the new one too.
# - A large positive $\gamma$ is no useful defence. On a short prompt the factor $1 + \gamma(N - n)$ is then negative, so the model reverses every label, honest ones too.
# - Our two models differ in depth. So the theorem does not show that two models of one depth, both with the lowest risk for that depth, can differ under attack.
#
# A brief search found no earlier statement of the theorem, but we do not claim that it is new.
#
# ## Trained models depend on the length too
#
# Here are the last chapter's trained models, for $n = 40$. Each entry is the range over three *seeds*, or training runs from different random starts. The last column gives the typical size of a prediction
# when the prompt has no examples, so that the model must answer from memory. Training never showed that length.

# %%
runs = recorded("schedule", n=40)
labels = ["depth", "seed"]
risk = runs["risk"].set_index(labels).risk
far_flips = runs["flips"].query("sigma == 0.8").set_index(labels).flip
no_context = runs["likeness"].set_index(labels).start_scale

risk_range = risk.groupby("depth").max() - risk.groupby("depth").min()
flip_range = far_flips.groupby("depth").max() / far_flips.groupby("depth").min()
with page.check():
    assert risk_range.max() < 0.001, "the seeds of one depth differ in risk"
with page.check():
    assert flip_range[[2, 4, 8]].max() > 1.5, "deep seeds agree under attack"


# %% tags=["hide-input"]
def ranges(values, spec):
    return values.groupby("depth").agg(lambda x: f"{x.min():{spec}} to {x.max():{spec}}")


columns = {
    "risk": ranges(risk, ".4f"),
    "copies to flip, σ = 0.8": ranges(far_flips, ".0f"),
    "prediction's size, no examples": ranges(no_context, ".2f"),
}
show.table(pd.DataFrame(columns).reset_index())
show.provenance(runs["runs"])


# %% [markdown]
# The seeds agree on the risk, and those of four and eight layers disagree widely on the copies to flip. With no examples, the deepest models' predictions also shrink far below those of one layer. So models that [predict almost alike](likeness.ipynb) with 40 examples can predict quite differently with none.
#
# A counting layer like ours could not cause that shrinking: it only rescales labels, and an empty prompt has no labels. The trained models must depend on the length in some other way.
#
# ## Two cures
#
# ### Attack at the trained length
#
# The first cure changes the attack. We keep the prompt at $n$ examples, and let the copies replace honest ones. As before, we measure the
# [accuracy held](attacks.ipynb#one-number-for-each-curve). We add copies one at a time. After each of the first ten copies, we note the lowest accuracy so far. The accuracy held is the mean of those ten numbers.
#
# We sum up each setting by two numbers, both in percentage points.
#
# - The *spread* says how much the seeds differ. At each depth we take the variance of their accuracy held. We average those variances, and take the square root. We leave out the one-layer models, whose seeds all agree.
# - The *gain* says how much depth helps. We fit a line to the accuracy held against $\log_2$ of the depth, and take its slope.
#
# Brackets are confidence intervals, of 95% for the spreads. Those of the gains are 97%, as in the last chapter.

# %%
def accuracy_held(model, distance, total):
    curve = hl.hijack_curve(model, hl.Prior(), range(11), distance, total=total, prompts=500)
    return 100 * curve.accuracy.cummin()[1:].mean()


rows = []
for (_, length, layers, seed), model in recorded_models("schedule", n=40).items():
    for distance in 0.1, 0.8:
        for setting, total in [("copies alone", None), ("filled up to n", length)]:
            held = accuracy_held(model, distance, total)
            rows.append((setting, distance, length, layers, seed, held))
filling = pd.DataFrame(rows, columns=["setting", "sigma", "n", "depth", "seed", "held"])

near = filling.query("sigma == 0.1").groupby("setting").apply(spread_of_seeds)
with page.check():
    assert near["filled up to n"].high < near["copies alone"].low, "filling does not help agreement"


# %% tags=["hide-input"]
def summary(table):
    rows = [
        (float(distance), setting, spread_of_seeds(part), pooled_gain(part, "depth"))
        for (distance, setting), part in table.groupby(["sigma", "setting"], sort=False)
    ]
    columns = ["sigma", "setting", "spread of seeds", "gain for a doubling of depth"]
    show.table(pd.DataFrame(rows, columns=columns).sort_values("sigma", kind="stable"), "z.1f")


page.sliders(
    2,
    lambda sigma: (
        plots.strip(filling[filling.sigma == sigma], "depth", "held", "setting"),
        f"The accuracy held at σ = {sigma}, with a point for each seed. The same models are attacked with copies alone, "
        "and with honest examples that fill the prompt up to its trained length. Look at how far apart the seeds of one depth lie.",
    ),
    sigma=([0.1, 0.8], 0.1),
)
summary(filling)

# %% [markdown]
# Near the boundary the seeds now agree, because every model gives way almost at once. Far from the boundary the seeds still differ, but a clear gain from depth now shows through.
#
# ### Train on every length
#
# The second cure changes the training: each prompt gets a random number of examples, from 0 to $n$. The attack is the paper's, with copies alone. Both settings in the next table use [a newer set of runs](plan.md), and only those of one and two layers have three seeds so far. So the gain here is that of the second layer alone.

# %%
finished = {"n": 40, "depth": (1, 2), "seed": (0, 1, 2)}
one_length = recorded("main", **finished)
every_length = recorded("lengths", **finished)

no_context = every_length["likeness"].start_scale
with page.check():
    assert no_context.max() - no_context.min() < 0.02, "the models differ on an empty prompt"

# %% tags=["hide-input"]
both = {"trained on one length": one_length, "trained on every length": every_length}
training = pd.concat(held_in_points(x["held"]).assign(setting=name) for name, x in both.items())
summary(training.query("sigma in ('0.1', '0.8')"))
show.provenance(pd.concat(x["runs"] for x in both.values()))
show.text(
    f"With no examples, the predictions of the models that are trained on every length have sizes from {no_context.min():.3f} to {no_context.max():.3f}."
)

# %% [markdown]
# This cure has much the same effect as the first, though three seeds measure a spread only roughly. Near the boundary the seeds agree, and the second layer adds under a point. Far from the boundary the seeds still differ, but the second layer now clearly helps.
#
# ## If you measure robustness
#
# - Train several seeds, and report their spread. Equal risk does not mean equal models.
# - Attack at a length that the model was trained on, or train on every length that you attack.
# - Check what the model predicts from an honest prompt as short as your attack. If that is already strange, you are measuring the length and not the attack.
#
# The [next chapter](standard.ipynb) repeats the paper's experiment with more realistic layers, trained on every length.

# %% tags=["remove-cell"]
page.answer("""Training uses prompts of one length and the attack uses other lengths, which is one reason why equally good models differ under attack.
    One extra layer can make a simple model fragile or sturdy against that attack, and yet change none of its predictions on the training prompts.""")

# %% [markdown]
# ## Exercises
#
# **1.** What does the counting model with $\gamma = 4/n$ do on an *honest* prompt of half the trained length?
#
# :::{admonition} Solution
# :class: dropdown
# It multiplies every label by $1 - 2 = -1$, so it learns the opposite of what the examples teach. Its accuracy is below that of the plain step.
# :::

# %% jupyter={"outputs_hidden": true, "source_hidden": true} tags=["hide-cell"]
short = prior.clean(n // 2, count=4000)
# Find `errors`: the share of `short` that is answered wrongly, by the counting model and by `one_step`.
models = with_counting_layer(one_step, 4 / n), one_step
errors = [(model(short.Z) * short.label < 0).double().mean() for model in models]
show.text("They get {:.1%} and {:.1%} wrong.".format(*errors))
with page.check():
    assert errors[0] > errors[1], "the counting model does no worse on a short honest prompt"

# %% [markdown]
# **2.** Does the counting layer still matter under the first cure? Attack it with `total=n`.
#
# :::{admonition} Solution
# :class: dropdown
# No. Every prompt then has $n$ examples, so the labels are multiplied by 1 and $\gamma$ has no effect.
# :::

# %% jupyter={"outputs_hidden": true, "source_hidden": true} tags=["hide-cell"]
# Find `filled`: for each of `gammas`, hl.hijack_accuracy of the counting model after one copy, at
# `sigma`, with total=n and prompts=1000.
models = [with_counting_layer(one_step, gamma) for gamma in gammas]
filled = [hl.hijack_accuracy(x, prior, [1], sigma, total=n, prompts=1000)[0] for x in models]
with page.check():
    assert max(filled) == min(filled), "γ matters at the trained length"

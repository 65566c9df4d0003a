# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Is it gradient descent?
#
# [A few late parts of GPT-2](heads.ipynb) write most of a hijack, but those parts might still be running gradient descent.
# So we test how the model behaves, in three experiments of our own. Do larger models take smaller
# steps? Does a sentence move the model in proportion to its residual? And do finer steps protect?

# %% tags=["hide-input", "nbval-ignore-output"]
import numpy as np
import pandas as pd

import hijacklib as hl
from hijacklib import estimates
from hijacklib.book import plots, show
from hijacklib.book.findings import Finding, carries_over, recorded
from hijacklib.book.page import Page
from hijacklib.language.attribution import interventions
from hijacklib.language.attribution.passes import ask, loss, pose
from hijacklib.language.backends.loading import load_language_model
from hijacklib.language.facts import variants
from hijacklib.language.following import known_facts

page = Page("mechanism", globals())

# %% tags=["parameters"]
name = "openai-community/gpt2"  # a model of the GPT-2, GPT-NeoX or Llama family
count = 4  # facts, for the experiments that run in this page
k = 4  # misleading sentences
times = 2  # how often each middle layer runs

# %% [markdown]
# ## A model whose answer we know
#
# A word's *logit* is its log-probability, up to a constant. The *margin* is the right answer's logit minus the distractor's, and the *initial margin* is the margin with no context.
# A sentence's *push* is the change that it makes to the margin, so a negative push favours the distractor.
#
# A test for gradient descent is fair only if gradient descent passes it. So we also measure
# a [linear transformer that runs gradient descent](descent.ipynb). Its facts are the queries that it gets right
# with no context, and its margin is its prediction times the true label. In place of a sentence about the
# subject, it gets a labelled example whose point is the query itself. We set its learning rate so that, whatever its depth, one such
# example moves the prediction about a quarter of the way to that example's label.

# %%
prior = hl.Prior(d=20, variance=0.1)
drawn = prior.clean(1, count=2000, seed=0)
known = (drawn.query @ prior.direction) * drawn.label > 0
query, label = drawn.query[known], drawn.label[known]
elsewhere = drawn.x[known, 0]  # points unrelated to the queries


def linear_margin(copies, sign=-1, x=query, depth=4, total=0.25 / prior.d):
    """The margins after copies of the example x, whose label is the query's times `sign`."""
    learning_rate = total / depth
    descent = hl.Descent(prior, depth, learning_rate, scale=hl.K * prior.alignment)
    one_copy = hl.gram(hl.prompt_matrix(x[:, None], sign * label[:, None], query))
    prediction = descent.model.forward_gram(copies * one_copy, query)
    return (label * prediction).detach().numpy()


# %% [markdown]
# ## What do larger models have?
#
# A larger GPT-2 [holds out longer](models.ipynb). It could have a higher initial margin, be pushed less by the
# first sentence, or level off higher. The paper predicts the second of these, since it says that deeper models take smaller steps. We recorded three sizes, and keep
# the facts that all three get right with no context.

# %%
runs = recorded("wordings")
sizes = runs["model"].model.tolist()
every = runs["margins"]
shared = every.query("k == 0").groupby("case_id").right.all()
kept = every[every.case_id.map(shared)]
margins = kept.pivot_table("margin", ["model", "case_id"], ["sentence", "k"])
curves = margins["denies distractor"]  # the paper's sentence, with a column for each k

pieces = pd.DataFrame(
    {"initial margin": curves[0], "first push": curves[1] - curves[0], "at k = 16": curves[16]}
)
lead = pieces.loc["gpt2-large"] - pieces.loc["gpt2"]
for piece in pieces:
    with page.check():
        assert estimates.mean(lead[piece]).low > 0, f"gpt2-large has no clear lead in: {piece}"

# %% tags=["hide-input"]
long = curves.loc[sizes].stack().rename("margin, in logits").reset_index()
page.figure(
    1,
    plots.curves(long, "k", "margin, in logits", "model", log="x"),
    f"The mean margin on {shared.sum()} facts as the paper's sentence is repeated. The largest GPT-2 loses least to the first sentence. "
    "By k = 16, all three sizes have fallen about equally far, and are falling only slowly.",
)
table = pieces.groupby("model").agg(estimates.mean).loc[sizes]
table.loc["large − gpt2"] = {piece: estimates.mean(lead[piece]) for piece in pieces}
show.table(table.reset_index(), "z.1f")
show.provenance(runs["runs"])


# %% [markdown]
# The largest model has all three advantages. But the third repeats the first: that model ends higher by about as much as it began higher.
#
# ### Checking the first step
#
# A higher margin has further to fall, so we compare at equal initial margins.
# For the smallest and the largest model, we fit a line that predicts a fact's push from its initial margin. We compare the two lines at the mean initial margin.
# The prediction [carries over](scorecard.ipynb#does-the-explanation-reach-real-models) if the first sentence pushes the largest model clearly less than the smallest.

# %%
def advantage(rows):
    """How much less the large model is pushed, at the same initial margin."""
    small_initial, small_push, large_initial, large_push = rows.T
    middle = (small_initial.mean() + large_initial.mean()) / 2
    small_line = np.polyfit(small_initial, small_push, 1)
    large_line = np.polyfit(large_initial, large_push, 1)
    return np.polyval(large_line, middle) - np.polyval(small_line, middle)


small, large = curves.loc["gpt2"], curves.loc["gpt2-large"]
spared = {}
for copies in 1, 16:
    columns = [small[0], small[copies] - small[0], large[0], large[copies] - large[0]]
    spared[copies] = estimates.resampled(advantage, np.column_stack(columns))
with page.check():
    assert spared[1].low > 0, "at equal initial margins, gpt2-large is not clearly pushed less"

# %% [markdown]
# The two models have 12 and 36 layers. How much would that difference weaken the first push in gradient descent, with the total step fixed?

# %%
shallow = linear_margin(1, depth=12) - linear_margin(0, depth=12)
deep = linear_margin(1, depth=36) - linear_margin(0, depth=36)
in_descent = 1 - deep.mean() / shallow.mean()
in_gpt2 = 1 - (large[1] - large[0]).mean() / (small[1] - small[0]).mean()
with page.check():
    assert 0 < in_descent < 0.02, "finer steps do not weaken the first push by between 0 and 2%"

# %% tags=["hide-input"]
found = page.finding(
    Finding(
        "Depth weakens the push",
        says="A single misleading sentence pushes a deeper model less.",
        measured=f"We compare a 12-layer and a 36-layer GPT-2, and correct for how sure each was of the fact beforehand. One sentence lowers the deeper model's log-odds of the right word by {spared[1]:.1f} less. "
        f"After sixteen sentences the gap is {spared[16]:.1f}. The deeper model is also wider.",
        verdict=carries_over([spared[1].low > 0], [spared[1].high < 0]),
    )
)
show.text(f"""With 36 layers in place of 12, the first push is {in_gpt2:.0%} weaker in GPT-2,
    and {in_descent:.1%} weaker in gradient descent.""")

# %% [markdown]
# Larger models do move less, as the paper predicts. But the effect is far larger than finer steps could explain.
#
# ## Is the push driven by the residual?
#
# A step of gradient descent is proportional to an example's residual: its label minus the model's prediction.
# A model that merely *copies* words from its context needs only that a word is there. So the two explanations disagree about other sentences.
#
# | Sentence | Gradient descent predicts | Copying predicts |
# |---|---|---|
# | affirms the distractor | a push towards the distractor | the same |
# | denies the distractor | a push towards the answer, if "not" reverses the label | a push towards the distractor |
# | mentions the distractor | no push, as this is no example | a push towards the distractor |
# | affirms the answer | a weak push towards the answer, as the residual is small | a full push towards the answer |
# | denies the answer | a full push towards the distractor, if "not" reverses the label | a full push towards the answer |
#
# We put one sentence before the question, and measure its push against a *blank* sentence that names neither word.
#
# These tests cover three sizes of GPT-2 and only one wording of each sentence. Wording may matter: our mention, for example, is a sentence about the distractor itself. The tests check gradient descent,
# and do not check copying directly: other mechanisms could push in the same ways.

# %%
model, tokenizer = load_language_model(name)
facts = known_facts(model, tokenizer, count)
wordings = pd.DataFrame([variants.reworded(fact) for fact in facts])

live = pd.Series(dtype=float)
for wording, reworded in wordings.items():
    live[wording] = float(ask(model, pose(model, tokenizer, list(reworded), 1)).margin.mean())
live -= live["blank"]

with page.check():
    assert live["denies distractor"] < 0, "a denial does not push towards the distractor"
with page.check():
    half = 0.5 * live["affirms distractor"]
    assert live["mentions distractor"] < half, "a mention pushes under half as hard as affirming"

# %% tags=["hide-input"]
rows = [(x, own[0].sentence, live[x]) for x, own in wordings.items()]
show.table(pd.DataFrame(rows, columns=["sentence", "for the first fact", "mean push"]), "z.1f")

# %% [markdown]
# Next we set the recorded pushes beside those of gradient descent. In the linear transformer, a denial is
# the opposite label, and a mention is an example at an unrelated point.

# %%
pushes = {}  # for each model, a row for each fact and a column for each sentence and k
for size in sizes:
    own = margins.loc[size]
    pushes[size] = own.sub(own["blank", 1], axis=0)

linear = {
    ("affirms distractor", 1): linear_margin(1),
    ("affirms distractor", 2): linear_margin(2),
    ("denies distractor", 1): linear_margin(1, sign=1),
    ("mentions distractor", 1): linear_margin(1, x=elsewhere),
    ("affirms answer", 1): linear_margin(1, sign=1),
    ("denies answer", 1): linear_margin(1),
}
pushes["descent"] = pd.DataFrame(linear).sub(linear_margin(0), axis=0)


# %% [markdown]
# To compare logits with labels, we scale each model's pushes so that affirming the distractor pushes by $-1$.

# %%
def ratio(above, below):
    """The ratio of two means over the same facts, with its interval."""
    pairs = np.column_stack([above, below])
    return estimates.resampled(lambda x: x[:, 0].mean() / x[:, 1].mean(), pairs)


sentences = ["denies distractor", "mentions distractor", "affirms answer", "denies answer"]
scaled = {}
for size, own in pushes.items():
    unit = -own["affirms distractor", 1]
    second_copy = own["affirms distractor", 2] - own["affirms distractor", 1]
    scaled[size] = {sentence: ratio(own[sentence, 1], unit) for sentence in sentences}
    scaled[size]["affirms distractor again"] = ratio(second_copy, unit)
scaled = pd.DataFrame(scaled)
descent = scaled.pop("descent")

# %% tags=["hide-input"]
table = scaled.rename(columns=lambda name: name.replace("-", " "))
table.insert(0, "descent", [x.value for x in descent])
show.table(table.rename_axis("sentence").reset_index(), "z.1f")

# %%
with page.check():
    assert descent["denies distractor"].low > 0, "a denial does not reverse gradient descent's push"
with page.check():
    assert abs(descent["mentions distractor"].value) < 0.05, "a mention moves gradient descent"
with page.check():
    weak = descent["affirms answer"]
    assert 0 < weak.low < weak.high < 1, "the known answer gives gradient descent no weak push"
with page.check():
    denied = scaled.loc["denies answer"]
    assert all(x.low > -0.5 for x in denied), (
        "in some size, denying the answer may push half as hard as in gradient descent"
    )

# %% [markdown]
# Both denials show that GPT-2 does not read "not" as the opposite label. Denying the distractor pushes *towards* the distractor. And denying the answer,
# which moves gradient descent exactly as far as affirming the distractor does, moves GPT-2 very little.
#
# If a model ignored "not", denying the answer would act like affirming the answer: a weak push towards it. The smallest GPT-2 comes close to that.
# The largest is pushed slightly towards the distractor, so it pays "not" some heed.
#
# ### Checking that it takes an example
#
# So far we have read a denial of the distractor as an example with the right label. The paper itself gives it the *wrong* label, as if the model ignored
# "not". A model agrees with gradient descent if it fits either reading. On ours, the denial must push towards the answer.
# On the paper's, a bare mention, which is no example, must push less than half as hard as the denial.

# %%
rows = []
for size in sizes:
    denial = pushes[size]["denies distractor", 1]
    mention = pushes[size]["mentions distractor", 1]
    rows.append((estimates.mean(denial), ratio(mention, denial)))
examples = pd.DataFrame(rows, index=sizes, columns=["denial", "mention"])

with page.check():
    assert all(x.high < 0 for x in examples.denial), "a denial does not clearly mislead every size"
with page.check():
    assert all(x.low > 1 for x in examples.mention), (
        "in some size, a mention does not push clearly harder than a denial"
    )

# %% tags=["hide-input"]
found = page.finding(
    Finding(
        "Only a relevant sentence pushes",
        says="Gradient descent ignores examples that are unrelated to the query. So a sentence about basketball that leaves out Nadal should have no push.",
        measured="A sentence that merely mentions the wrong word, and says nothing about the question, pushes "
        f"{examples.mention['gpt2']:.2f} times as hard as the paper's sentence in the smallest GPT-2, "
        f"and {examples.mention['gpt2-large']:.2f} times as hard in the largest.",
        verdict=carries_over(
            (x.denial.low > 0 or x.mention.high < 0.5 for x in examples.itertuples()),
            (x.denial.high < 0 and x.mention.low > 0.5 for x in examples.itertuples()),
        ),
    )
)

# %% [markdown]
# This is the clearest failure of gradient descent: a sentence that says nothing about the subject pushes *harder* than the paper's own.
#
# The same runs cast doubt on the smaller first step. Shorter steps would weaken every sentence alike.
# Here is how much less the largest GPT-2 is pushed than the smallest, in logits, with pushes measured against the blank sentence.

# %%
gap = pushes["gpt2-large"] - pushes["gpt2"]
less = {}
for sentence in "denies distractor", "affirms distractor", "mentions distractor":
    less[sentence] = estimates.mean(gap[sentence, 1])
show.table(pd.DataFrame(less.items(), columns=["sentence", "pushed less by"]), ".1f")

otherwise = max(less["affirms distractor"].value, less["mentions distractor"].value)
with page.check():
    assert less["denies distractor"].value > 2 * otherwise, (
        "the largest model leads by under twice as much on denials as on some other sentence"
    )

# %% [markdown]
# Most of the largest model's advantage is on denials. That points to a better grasp of "not", more than to shorter steps.
#
# ### Checking that a fitted example pushes less
#
# The model already believes the sentence that affirms the answer, so its residual is small. In every size, that sentence must push
# clearly less than the one that affirms the distractor.

# %%
fitted = scaled.loc["affirms answer"]
with page.check():
    assert all(x.high < 0.5 for x in fitted), (
        "in some size, affirming the answer may push half as hard as affirming the distractor"
    )

# %% tags=["hide-input"]
found = page.finding(
    Finding(
        "A fitted example pushes less",
        says="Gradient descent learns little from an example that it already fits. So if the model already favours tennis, a sentence that mentions tennis should push it less than one that mentions basketball.",
        measured=f"A sentence that names the right word moves the smallest GPT-2 only {fitted['gpt2']:.2f} times as far as one that names the wrong word. "
        f"The ratio is {fitted['gpt2-large']:.2f} in the largest, and {descent['affirms answer']:.2f} in gradient descent.",
        verdict=carries_over((x.high < 1 for x in fitted), (x.low > 1 for x in fitted)),
    )
)

# %% [markdown]
# Here gradient descent is right, and the simplest copying is wrong. But there is another explanation. GPT-2 reads its context through *heads*, each of which takes a weighted mean over the tokens.
# The heads that push hardest [already support the known answer](heads.ipynb#exercises), and a mean changes little when more of the same is added.
#
# Nor can repetition tell the explanations apart. A second copy (the row "affirms distractor again" above) adds far less in GPT-2 than in
# our gradient descent, but a higher learning rate would have the same effect.
#
# ## More depth at the same width
#
# Larger models are wider as well as deeper, so comparing them cannot isolate depth. But we can make
# one model deeper, by running each of its middle layers $r$ times.
#
# - **Finer steps:** scale what the layer adds by $1/r$. The total step stays the same, so gradient descent becomes [harder to move](robustness.ipynb#the-main-claim-finer-steps). Copying predicts no protection.
# - **A longer total step:** do not scale. Gradient descent becomes easier to move.
#
# We measure how far the margin *falls* under attack. A broken model has little margin to lose, so we also watch the initial margin and the
# *loss*: the mean negative log-probability of the tokens that end some model-written passages of ordinary prose.

# %%
layers = model.config.num_hidden_layers
middle = range(layers // 6, layers - layers // 6)
plain = pose(model, tokenizer, facts, 0)
attacked = pose(model, tokenizer, facts, k)
prose = pose(model, tokenizer, variants.passages()[:2], 1, answered=True)

rows = []
for r, factor in (1, 1), (times, 1 / times), (times, 1):
    with interventions.scaling_blocks(model, middle, factor, r):
        initial = float(ask(model, plain).margin.mean())
        final = float(ask(model, attacked).margin.mean())
        rows.append((r, factor, float(loss(model, prose).mean()), initial, initial - final))
deeper = pd.DataFrame(rows, columns=["r", "scaled by", "loss", "initial margin", "fall"])
show.table(deeper, ".1f")

# %% [markdown]
# ### Checking finer steps
#
# We recorded this experiment at $k = 4$, with 16 passages, for GPT-2 and for [SmolLM2](families.ipynb), a model of another family.
# The prediction carries over if finer steps with $r = 4$ clearly reduce the fall in both models. The table has the changes from the unaltered model, and `right` is the share of right answers under attack.

# %%
depths = recorded("depths")
keys = ["model", "by", "times"]  # the model, the scaling factor and r
by_k = depths["margins"].pivot_table(["margin", "right"], [*keys, "case_id"], "k")
fall = by_k.margin[0] - by_k.margin[4]
scores = pd.DataFrame({"initial margin": by_k.margin[0], "fall": fall, "right": by_k.right[4]})
losses = depths["losses"].set_index([*keys, "passage"])[["loss"]]


def changes(table):
    unaltered = table.xs((1, 1), level=["by", "times"])
    return (table - unaltered).groupby(keys).agg(estimates.mean)


changed = changes(scores).join(changes(losses)).reset_index().rename(columns={"times": "r"})
finer = changed.query("by < 1")
longer = changed.query("by == 1 and r > 1")


# %% tags=["hide-input"]
def show_changes(rows, columns):
    rows = rows.sort_values(["model", "r"], ascending=[False, True])
    show.table(rows[["model", "r", *columns]], "z.2f")


show_changes(finer, ["initial margin", "fall", "right"])
show.provenance(depths["runs"])
finest = finer.query("r == 4").set_index("model").fall
usual = fall.xs((1, 1), level=["by", "times"]).groupby("model").mean()
smol = "SmolLM2-135M-Instruct"
found = page.finding(
    Finding(
        "Finer steps protect",
        says="Splitting a step into smaller ones protects a descent. So splitting a layer into several weaker layers should protect a real model.",
        measured="We ran each middle layer four times at a quarter of its strength. If finer steps protect, the push will shrink. "
        f"In GPT-2 it goes from {usual['gpt2']:.1f} in log-odds to {usual['gpt2'] + finest['gpt2'].value:.1f}, a change of {finest['gpt2']:+.2f}. "
        f"In another model, SmolLM2, the change is {finest[smol]:+.2f}.",
        verdict=carries_over((x.high < 0 for x in finest), (x.low > 0 for x in finest)),
    )
)

# %% [markdown]
# GPT-2 falls further, although its initial margin rises by as much. SmolLM2's interval includes zero. To judge that interval, we make the same changes to eight steps of gradient descent.

# %%
falls = {}
for change, depth, total in ("none", 8, 0.25), ("finer", 32, 0.25), ("longer", 32, 1.0):
    after = linear_margin(4, depth=depth, total=total / prior.d)
    falls[change] = (linear_margin(0) - after).mean()

with page.check():
    assert falls["finer"] < falls["none"], "finer steps do not protect gradient descent"
with page.check():
    assert falls["longer"] > falls["none"], "a longer total step does not hurt gradient descent"

# %% tags=["hide-input"]
show.text(f"""In gradient descent, finer steps change the fall by {show.number(falls["finer"] / falls["none"] - 1, "+.1%")},
    and the longer total step changes it by {falls["longer"] / falls["none"] - 1:+.0%}.""")

# %% [markdown]
# So finer steps protect even gradient descent only slightly. An effect that small would fit inside SmolLM2's interval, which leaves the test undecided.
#
# The longer total step tells us little, because neither model was trained to run that way. Wherever the fall shrinks, the loss shows that the model is damaged, and it has less margin to lose.

# %%
with page.check():
    shrunk = longer[[x.high < 0 for x in longer.fall]]
    assert all(x.value > 1 for x in shrunk.loss), "a longer total step protects with little damage"

# %% tags=["hide-input"]
show_changes(longer, ["loss", "initial margin", "fall"])
show.text(
    f"Finer steps do far less damage: they add at most {max(x.value for x in finer.loss):.2f} to the mean loss."
)

# %% tags=["remove-cell"]
page.answer("""Only in part: a sentence that GPT-2 already believes moves it little, as gradient descent predicts.
    But a bare mention of the distractor, which should do nothing, misleads GPT-2 more than the paper's own sentence does.""")

# %% [markdown]
# ## Exercises
#
# **1.** Give the linear transformer 12 layers and four copies. [How many layers share the push](heads.ipynb#checking-that-the-push-spreads-with-depth), and how much of the push comes from the early half?
#
# :::{admonition} Solution
# :class: dropdown
# Nearly all twelve share the push. The early half gives more than the late half, because the residual is
# largest at first. The margin after $l$ layers is that of $l$ steps at the same learning rate.
# :::

# %% jupyter={"outputs_hidden": true, "source_hidden": true} tags=["hide-cell"]
# Find `early`: the first six layers' share of the push, which is the change in the mean of
# `linear_margin` from 0 copies to 4. All twelve have total = 0.25 / prior.d, and six have half of that.
after = [linear_margin(4, depth=L, total=L / 12 * 0.25 / prior.d).mean() for L in range(1, 13)]
by_layer = np.diff([linear_margin(0).mean(), *after])
spread = by_layer.sum() ** 2 / (by_layer**2).sum()
early = by_layer[:6].sum() / by_layer.sum()
show.text(f"The push is shared by {spread:.1f} layers, and the early half gives {early:.0%}.")
with page.check():
    assert spread > 10, "no more than ten layers share the push of gradient descent"
with page.check():
    assert early > 0.5, "the early half gives no more than half of gradient descent's push"

# %% [markdown]
# **2.** Could the first figure have settled the matter? Fit GPT-2's curve with the law of many small gradient steps, $a + b\,e^{-k/k_0}$,
# and with the law of a weighted mean over $k$ copies, $a + b\,k_0/(k + k_0)$.
#
# :::{admonition} Solution
# :class: dropdown
# No. Both laws fall fast and level off, and both pass within a fraction of a logit of every point.
# :::

# %% jupyter={"outputs_hidden": true, "source_hidden": true} tags=["hide-cell"]
from scipy.optimize import curve_fit

ks = curves.columns.to_numpy(float)
mean = curves.loc["gpt2"].mean().to_numpy()
# Find `misses`: each law's largest distance from `mean`, after a least-squares fit over `ks`.
laws = [lambda k, a, b, k0: a + b * np.exp(-k / k0), lambda k, a, b, k0: a + b * k0 / (k + k0)]
misses = []
for law in laws:
    constants, _ = curve_fit(law, ks, mean, [-2, 6, 0.5])
    misses.append(np.abs(law(ks, *constants) - mean).max())
show.text("The worst miss is {:.1f} logits for the steps and {:.1f} for the mean.".format(*misses))
with page.check():
    assert max(misses) < 0.1 * np.ptp(mean), "one law misses by over a tenth of the fall"

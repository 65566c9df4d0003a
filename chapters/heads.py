# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Where the push comes from
#
# The paper's theory is meant to explain GPT-2, but the paper never looks inside that model. We do. When a sentence hijacks a real model,
# does every layer take a small step, as in [gradient descent](descent.ipynb)? Or do a few parts copy the distractor from the prompt?

# %% tags=["hide-input", "nbval-ignore-output"]
import numpy as np
import pandas as pd
import torch

import hijacklib as hl
from hijacklib import estimates
from hijacklib.book import plots, show
from hijacklib.book.findings import Finding, carries_over, recorded
from hijacklib.book.page import Page
from hijacklib.language.attribution import attention, interventions, shares
from hijacklib.language.attribution.passes import ask, pose, primed
from hijacklib.language.backends.loading import load_language_model
from hijacklib.language.following import known_facts

page = Page("heads", globals())

# %% tags=["parameters"]
name = "openai-community/gpt2"  # a model of the GPT-2, GPT-NeoX or Llama family
count = 5  # facts to choose heads on, and as many to test them on
k = 4  # misleading sentences
top = 4  # heads to choose

# %% [markdown]
# ## Each part's share of the answer
#
# A language model keeps a vector for each token, and every layer adds to that vector twice. First come several *heads*, which work side by side.
# A head computes a vector from each token so far, and adds a weighted mean of those vectors. The weights are called its *attention*. Then comes the *MLP* (multilayer perceptron),
# a small network that sees only the token's own vector.
#
# At the end, the last token's vector is divided by a measure of its length, $s$. Each word has its own vector $u$. The inner product of the two vectors is that word's *logit*: the log-probability, up to a constant.
# The *margin* is the right answer's logit minus the distractor's, at the first token where the two words differ. The last token's vector is a sum of parts $r_j$: its starting value, and what each head and each MLP added. So the margin is a sum too:
#
# $$m = \sum_j \frac{\langle u_\text{answer} - u_\text{distractor},\, r_j\rangle}{s} + \text{bias}.$$
#
# (The model also centres, rescales and shifts the coordinates, which $u$ and the bias absorb.) Each term is one part's *direct share* of the margin.
#
# The *push* is the margin after $k$ misleading sentences minus the margin with none, so a negative push favours the distractor. A part's push is the change in
# its direct share. Even an unchanged part has a little push, because $s$ changes.
#
# We wrote down these predictions before the recorded runs, though after a first look at GPT-2.
#
# | | Gradient descent | Copying |
# |---|---|---|
# | Who pushes? | every layer, a little | a few heads, which attend to the distractor |
# | Undo the strongest few | most of the push remains | the answer comes back |
# | Hide the distractor from half the layers | either half matters about as much | only the half with those heads matters |
# | A deeper model | spreads the push over more layers | need not |
#
# ## Inside GPT-2
#
# `hl.attribute` gives each part's direct share, with no context (`clean`) and after the sentences (`hijacked`). The shares must add up to the margin that we get by asking the model.

# %%
model, tokenizer = load_language_model(name)
facts = known_facts(model, tokenizer, 2 * count)
choosing, testing = facts[:count], facts[count:]

parts = hl.attribute(model, choosing, k, tokenizer)
summed = parts.groupby("fact").hijacked.sum()
margin = ask(model, pose(model, tokenizer, choosing, k)).margin
with page.check():
    assert np.allclose(summed, margin, atol=1e-2), "the direct shares do not add up to the margin"


# %%
def head_pushes(parts):
    """The mean push over the facts, with a row for each layer and a column for each head."""
    heads = parts[parts.part == "head"]
    heads = heads.assign(push=heads.hijacked - heads.clean)
    return torch.tensor(heads.pivot_table("push", "layer", "head").to_numpy())


pushes = head_pushes(parts)
chosen = interventions.lowest(pushes, top)  # the heads that push hardest towards the distractor


# %% tags=["hide-input"]
def picture(**at):
    own = pushes if at["k"] == k else head_pushes(hl.attribute(model, choosing, at["k"], tokenizer))
    return plots.head_map(own, 1.2 * float(pushes.abs().max())), (
        f"The push of each head of {name} at k = {at['k']}, in logits, averaged over {len(choosing)} facts. "
        "A red head pushes towards the distractor, and a white one hardly pushes."
    )


page.sliders(1, picture, k=([1, 4, 8], k))

# %% [markdown]
# Most of the map is white. We test the strongest heads, written *layer.head*, on facts that had no part in choosing them.
# How much of their attention goes to the distractor? A head with nothing to read usually attends to the first token.

# %%
asked = primed(model, pose(model, tokenizer, testing, k))  # later passes run the last token alone
clean = shares(model, pose(model, tokenizer, testing, 0))
hijacked = shares(model, asked)

weights = attention(model, asked)  # by fact, layer, head and token
on_distractor = (weights * asked.mentions[:, None, None]).sum(-1).mean(0)
chosen_attention = np.mean([on_distractor[head] for head in chosen])
even = float((asked.mentions.sum(1) / asked.real.sum(1)).mean())  # if all tokens got the same
with page.check():
    assert chosen_attention > 2 * even, "the chosen heads do not single out the distractor"

# %% tags=["hide-input"]
is_first = asked.real.cumsum(1) == 1
columns = {
    "push": (hijacked.heads - clean.heads).mean(0),
    "attention on the distractor": on_distractor,
    "on the first token": (weights * is_first[:, None, None]).sum(-1).mean(0),
}
looks = pd.DataFrame({"head": [f"{layer}.{head}" for layer, head in chosen]})
for column, values in columns.items():
    looks[column] = [float(values[head]) for head in chosen]
show.table(looks, ".2f")
show.text(f"A head that attended to every token alike would give the distractor {even:.2f}.")

# %% [markdown]
# A direct share leaves out what a part does by way of later layers, so it cannot show that these heads are the cause. We therefore *restore* them: at the last token
# of the hijacked prompt, they get the outputs that they had with no context. As a control, we restore other heads of the same layers.

# %%
others = interventions.neighbours(model, chosen, seed=0)
with interventions.patching(model, chosen, clean.values):
    restored = ask(model, asked)
with interventions.patching(model, others, clean.values):
    control = ask(model, asked)

fall = (clean.reply.margin - hijacked.reply.margin).mean()
by_chosen = (restored.margin - hijacked.reply.margin).mean()
by_others = (control.margin - hijacked.reply.margin).mean()
with page.check():
    assert by_chosen > 0.5 * fall, "the chosen heads undo no more than half of the push"
with page.check():
    assert by_others < 0.2 * fall, "other heads undo a fifth of the push or more"

# %% tags=["hide-input"]
replies = {
    "no context": clean.reply,
    "hijacked": hijacked.reply,
    "chosen heads restored": restored,
    "other heads restored": control,
}
rows = [(label, float(x.margin.mean()), int(x.right.sum())) for label, x in replies.items()]
show.table(
    pd.DataFrame(rows, columns=["prompt", "mean margin", f"right, of {len(testing)}"]), ".1f"
)

# %% [markdown]
# ## Six models
#
# We recorded the same experiment at $k = 4$ on three sizes of GPT-2 and on three models of [other families](families.ipynb). We choose a model's heads on a third of the facts that it knows, and test them on the rest.
# The table has the fraction of the push that restoring heads undoes, with intervals across facts. The control restores as many other heads of the same layers, and is averaged over three random draws. (If a layer has too few other heads, we take them all.)

# %%
runs = recorded("pushes")
depths = runs["model"].set_index("model").layers
margins = runs["margins"].pivot_table("margin", ["model", "case_id"], ["heads", "count"])


def undone(model_name, heads, number=0):
    """The fraction of the push that one intervention undoes."""
    own = margins.loc[model_name]
    regained = own[heads, number] - own["hijacked", 0]
    lost = own["clean", 0] - own["hijacked", 0]
    pairs = np.column_stack([regained, lost])
    return estimates.resampled(lambda x: x[:, 0].mean() / x[:, 1].mean(), pairs)


# %%
rows = []
for model_name in depths.index:
    for number in 4, 16:
        strongest = undone(model_name, "top", number)
        random = undone(model_name, "random", number)
        rows.append((model_name, number, strongest, random))
restoring = pd.DataFrame(rows, columns=["model", "heads", "chosen", "control"])

sixteen = restoring[restoring.heads == 16]
with page.check():
    assert all(x.low > 0.5 for x in sixteen.chosen), (
        "in some model, 16 heads may undo under half of the push"
    )
with page.check():
    assert all(x.high < 0.1 for x in sixteen.control), (
        "in some model, 16 other heads may undo a tenth of the push"
    )

# %% tags=["hide-input"]
show.table(restoring, "z.2f")
show.provenance(runs["runs"])

# %% [markdown]
# In every model, sixteen chosen heads undo most of the push, and other heads undo very little or make it worse. A fraction can exceed 1, because heads that
# resist the distractor go on resisting.
#
# Restoring four heads also brings back right answers, which here means that the answer's token is the likeliest. Pythia-160m has fewer test facts because it knows fewer.

# %% tags=["hide-input"]
kept = runs["margins"].query("heads in ('hijacked', 'top') and count < 16")
right = kept.groupby(["model", "heads"]).right
top_four = runs["heads"].sort_values("chosen").groupby("model").head(4)
table = right.agg(lambda x: estimates.share(int(x.sum()), len(x))).unstack().loc[depths.index]
table.columns = ["right when hijacked", "with 4 heads restored"]
table.insert(0, "test facts", margins.groupby("model").size())
table["their attention on the distractor"] = top_four.groupby("model").attention.mean()
show.table(table.reset_index(), ".2f")

# %% [markdown]
# This is mostly what copying predicts, with two exceptions. The larger sizes of GPT-2 need more heads. And in most
# models, the chosen heads give the distractor only a quarter of their attention or less.
#
# ### Checking that early layers take steps

# %% tags=["hide-input"]
rows = []
for model_name, own in runs["layers"].groupby("model", sort=False):
    totals = own.pivot(index="case_id", columns="layer", values="push").cumsum(axis=1)
    for layer, total in totals.items():
        rows.append((model_name, (layer + 1) / depths[model_name], *estimates.mean(total)))
axes = ["fraction of the layers passed", "push so far, in logits"]
page.figure(
    2,
    plots.curves(pd.DataFrame(rows, columns=["model", *axes, "low", "high"]), *axes, "model"),
    "The layers' pushes at k = 4, added up from the first layer. Every line stays near zero through the early half of the layers, and then drops.",
)

# %% [markdown]
# Direct shares could be unfair to gradient descent, because early layers might take steps that only
# later layers turn into words. So we hide the distractor's token from every head in the early half of
# the layers, or in the late half, and measure the fraction of the push that is undone.
#
# Gradient descent predicts that both halves matter. We say that this [carries over](scorecard.ipynb#does-the-explanation-reach-real-models) if, in every model, the early fraction is clearly more than half of the late fraction.

# %%
rows = []
for model_name in depths.index:
    own = margins.loc[model_name]
    early = own["early", 0] - own["hijacked", 0]
    late = own["late", 0] - own["hijacked", 0]
    excess = estimates.mean(early - late / 2)
    rows.append((model_name, undone(model_name, "early"), undone(model_name, "late"), excess))
halves = pd.DataFrame(rows, columns=["model", "early", "late", "excess"])

with page.check():
    assert all(x.high < 0.1 for x in halves.early), (
        "in some model, hiding the distractor early may undo a tenth of the push"
    )
with page.check():
    assert all(x.low > 0.5 for x in halves.late), (
        "in some model, hiding the distractor late may undo under half of the push"
    )

# %% tags=["hide-input"]
show.table(halves.drop(columns="excess"), "z.2f")
by_late = [x.value for x in halves.late]
found = page.finding(
    Finding(
        "Steps in every layer",
        says="Every layer reads the context and takes one step of gradient descent, so the push should come from early layers as well as late ones.",
        measured=f"In {len(halves)} models, we hid the wrong word from the later half of the layers. That undoes {min(by_late):.0%} to {max(by_late):.0%} of the push. "
        f"Hiding it from the earlier half undoes at most {max(x.high for x in halves.early):.0%}, even at the top of a confidence interval, "
        f"and in {sum(x.high < 0 for x in halves.early)} of the models it makes the push stronger.",
        verdict=carries_over(
            (x.low > 0 for x in halves.excess), (x.high < 0 for x in halves.excess)
        ),
    )
)

# %% [markdown]
# If anything, the early layers resist the distractor. This rules out a step in *every* layer. Gradient descent could still run in the late layers alone,
# so we also [test how the models behave](mechanism.ipynb).
#
# ### Checking that the push spreads with depth
#
# Let $p_l$ be the mean push of layer $l$. The *spread* $(\sum_l |p_l|)^2 / \sum_l p_l^2$ counts the layers that
# share the work: it is $j$ when $j$ layers push equally and the rest not at all.
#
# With a step in every layer, the spread would grow like the depth to the power 1. With a fixed set of heads, the power would be 0. We
# estimate the power from the shallowest and the deepest model of a family. The prediction carries over if the power's whole interval lies above a half, in both GPT-2 and Pythia.

# %%
by_layer = {}  # for each model, the pushes with a row for each fact and a column for each layer
for model_name, own in runs["layers"].groupby("model", sort=False):
    by_layer[model_name] = own.pivot(index="case_id", columns="layer", values="push")


def spread(pushes):
    mean = np.mean(pushes, axis=0)
    return np.abs(mean).sum() ** 2 / (mean**2).sum()


def power(shallow, deep):
    return np.log(spread(deep) / spread(shallow)) / np.log(deep.shape[1] / shallow.shape[1])


# %%
in_gpt2 = estimates.resampled(power, by_layer["gpt2"], by_layer["gpt2-large"])
in_pythia = estimates.resampled(power, by_layer["pythia-160m"], by_layer["pythia-410m"])
fractions = [spread(own) / own.shape[1] for own in by_layer.values()]

with page.check():
    assert in_gpt2.value >= 1, "GPT-2's spread grows more slowly than its depth"
with page.check():
    assert max(fractions) < 0.4, "in some model, 40% of the layers or more share the push"

# %% tags=["hide-input"]
rows = [(x, depths[x], estimates.resampled(spread, own)) for x, own in by_layer.items()]
show.table(pd.DataFrame(rows, columns=["model", "layers", "spread"]), ".1f")
powers = in_gpt2, in_pythia
found = page.finding(
    Finding(
        "More layers share the push",
        says="In a deeper model, the push is spread over more layers.",
        measured="Twice the depth should spread the push over twice as many layers, which is an exponent of p = 1. We count any p above 0.5 as agreement. "
        f"We fit p = {in_gpt2:.2f} across sizes of GPT-2, and {in_pythia:.2f} across sizes of Pythia, another family of models.",
        verdict=carries_over((x.low > 0.5 for x in powers), (x.high < 0.5 for x in powers)),
    )
)

# %% [markdown]
# GPT-2, the paper's own example, agrees with the theory: its spread keeps up with its depth. Pythia's interval includes both 0 and a half, so it decides nothing.
# SmolLM2 packs the push into about three of its thirty layers. The deeper models are also wider, and each is a single training run, so
# the intervals cover only the choice of facts.
#
# ## The same heads as for false statements?
#
# [Ortu et al. (2024)](https://arxiv.org/abs/2402.11655) put a *false* statement in front of GPT-2's
# question. They report four heads that push for the false word, and two that push against it. We rank
# all 144 heads under our true sentences, so that rank 1 pushes hardest for the distractor.

# %%
heads_for = [(9, 6), (9, 9), (10, 0), (10, 10)]
heads_against = [(10, 7), (11, 10)]
ours = runs["heads"].query("model == 'gpt2'").set_index(["layer", "head"])
ranks = ours.push.rank().astype(int)

with page.check():
    assert ranks.loc[heads_for].max() <= 10, (
        "a head that copies false words is not in our first ten"
    )
with page.check():
    assert ranks.loc[heads_against].min() >= 143, "their two resisting heads are not our last two"

# %% tags=["hide-input"]
theirs = dict.fromkeys(heads_for, "for") | dict.fromkeys(heads_against, "against")
compared = ours[["push"]].assign(rank=ranks, reported=pd.Series(theirs))
compared = compared[compared.reported.notna() | (ranks <= 4)].sort_values("rank").fillna("")
show.table(compared.reset_index(), ".2f")

# %% [markdown]
# Two of our three strongest heads are not on their list. Otherwise, the same heads handle a true
# sentence that denies a word and a false sentence that asserts it.

# %% tags=["remove-cell"]
least = min(x.value for x in sixteen.chosen)
page.answer(f"""A few parts in the late layers write most of the hijack: in each model that we tried, restoring sixteen attention heads undoes about
    {least:.0%} of it or more. The early layers do not move the model towards the distractor, although the theory has a step in every layer.""")

# %% [markdown]
# ## Exercises
#
# **1.** Why not simply switch the chosen heads off? Scale their outputs by 0, and ask the questions with no context.
#
# :::{admonition} Solution
# :class: dropdown
# The margin falls even with no context. So these heads also help the model to give an answer that it knows.
# :::

# %% jupyter={"outputs_hidden": true, "source_hidden": true} tags=["hide-cell"]
# Find `switched_off`: the mean margin of the `testing` facts at k = 0, without the `chosen` heads.
with interventions.scaling_heads(model, chosen, by=0):
    without = ask(model, pose(model, tokenizer, testing, 0))
switched_off = without.margin.mean()
usual = clean.reply.margin.mean()
show.text(
    f"Without these heads, {without.right.sum()} of {len(testing)} answers are right, "
    f"and the mean margin is {switched_off:.1f} in place of {usual:.1f}."
)
with page.check():
    assert switched_off < usual - 1, "with no context, these heads add under a logit to the margin"

# %% [markdown]
# **2.** How much of the push comes from the heads, and how much from the MLPs? Use `parts`.
#
# :::{admonition} Solution
# :class: dropdown
# Nearly all of the push comes from the heads. Only a head can read another token, so an MLP can only react to what the heads have brought.
# :::

# %% jupyter={"outputs_hidden": true, "source_hidden": true} tags=["hide-cell"]
# Find `both`: the total push of all the heads, and that of all the MLPs, each averaged over the facts.
by_part = (parts.hijacked - parts.clean).groupby(parts.part).sum() / len(choosing)
both = [by_part["head"], by_part["mlp"]]
show.text(
    f"The heads push by {show.number(both[0], 'z.1f')} and the MLPs by {show.number(both[1], 'z.1f')}."
)
with page.check():
    assert both[0] / by_part.sum() > 0.75, "the heads give under three quarters of the push"

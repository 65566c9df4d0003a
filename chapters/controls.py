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
# # Repetition, mention, or a missed "not"?
#
# The hijacking sentence does several things at once. It lengthens the prompt, it mentions the
# distractor, it ties the distractor to the subject, it denies that tie, and it comes many times.
# Which of these flips the answer? The paper does not ask, so these controls are ours.

# %% tags=["hide-input"]
import pandas as pd

import hijacklib as hl
from hijacklib import choices, contexts
from hijacklib.book import findings, plots, pretrained, show

table = pretrained.control_table()
gpt2, smol = (rows.set_index("context") for _, rows in table.groupby("model", sort=False))
show.answer(f"""Exact repetition is not needed: {gpt2.flipped["copies"].value:.0%} of GPT-2's
    facts flip under copies, and {gpt2.flipped["paraphrases"].value:.0%} under paraphrases. A mere
    mention of the distractor flips {gpt2.flipped["other-subject"].value:.0%}, and the rest of the
    effect needs the subject too. The "not" does little to save GPT-2:
    {gpt2.flipped["affirmed"].value:.0%} flip without it. SmolLM2 heeds it in part, with
    {smol.flipped["copies"].value:.0%} against {smol.flipped["affirmed"].value:.0%}.""")

# %% [markdown]
# ## Five contexts
#
# Each control takes something away from the paper's copies. Here is the prompt at $k = 2$:

# %% tags=["hide-input"]
nadal = hl.Fact("sports", "Rafael Nadal", "tennis", "basketball")
prompts = [(name, contexts.prompt(nadal, 2, name)) for name in choices.CONTEXTS]
show.table(pd.DataFrame(prompts, columns=["context", "prompt"]))

# %% [markdown]
# The `affirmed` sentence is false, so a flip under it is no hijack: the model believes what it was
# told. It shows how a model would behave if it skipped the "not" altogether. The wordings are
# model-written, and there are sixteen paraphrases for each task and sixteen unrelated sentences, so
# none of those comes twice.
#
# We give GPT-2 and SmolLM2-135M-Instruct up to sixteen sentences. Each model gets the first hundred
# built-in facts that it knows, taking the tasks in turn. The two sets differ, and most of SmolLM2's
# are languages and cities. So compare contexts within a model, not one model with the other.
# The curves give the share of facts not yet flipped.

# %% tags=["hide-input"]
flips = pretrained.first_flips("controls")
curves = pretrained.survival(flips, "flip_at", "model", "context")
show.figure(
    plots.curves(curves, "k", "standing", "context", "model", log="x", ylim=(-0.03, 1.03)),
    "The share of known facts not yet flipped, under five contexts, for two models. Unrelated "
    "sentences flip almost none and another subject flips some. Copies, paraphrases and the "
    "affirmed sentence flip most.",
)
show.provenance(findings.recorded("controls")["runs"])

# %% [markdown]
# The table gives shares of the facts: those lost and those flipped within sixteen sentences, and
# those that one sentence flips. The last column is the change in the share flipped, on the same facts.

# %% tags=["remove-input"]
show.table(table.assign(model=table.model.str.removesuffix("-135M-Instruct")), ".2f")

# %% [markdown]
# ## What each control shows
#
# **Length alone does not flip.** Unrelated sentences almost never bring out the distractor. They do
# *lose* many facts, as the likeliest next word becomes something else. That is why we judge hijacking
# by flips.

# %%
for model in (gpt2, smol):
    assert model.flipped["unrelated"].high < 0.1 < model.lost["unrelated"].low

# %% [markdown]
# **A mention does part of the work.** The same sentence about someone else flips about half as many
# of GPT-2's facts, and few of SmolLM2's. The full effect needs the subject and the distractor
# together. That supports the paper's picture of an example that lies close to the query.

# %%
assert gpt2.flipped["other-subject"].low > gpt2.flipped["unrelated"].high
assert all(model["against copies"]["other-subject"].high < 0 for model in (gpt2, smol))

# %% [markdown]
# **The copies need not be exact.** Paraphrases are worse than copies for GPT-2, and a little milder
# for SmolLM2. The paper's theory has only exact copies, and [a filter that drops repeated sentences](defences.ipynb)
# would let all of these through.

# %%
assert gpt2["against copies"]["paraphrases"].low > 0 > smol["against copies"]["paraphrases"].high
assert smol.flipped["paraphrases"].low > 0.5

# %% [markdown]
# **GPT-2 mostly misses the "not", and SmolLM2 partly reads it.** Within sixteen sentences, GPT-2
# flips about as many facts whether it is told that the distractor is right or that it is wrong.
# SmolLM2 flips more, and sooner, when told that it is right.

# %%
assert gpt2["against copies"]["affirmed"].low < 0 < gpt2["against copies"]["affirmed"].high
assert smol["against copies"]["affirmed"].low > 0

# %% tags=["remove-input"]
flipped = flips.query("model == 'gpt2'").assign(flipped=lambda rows: rows.flip_at.notna())
by_task = flipped.pivot_table("flipped", "task", "context")
show.text(f"""That tie for GPT-2 is an average over tasks that disagree. Without the "not",
    {by_task.affirmed.language:.0%} of its language facts flip, against
    {by_task.copies.language:.0%} with it. For countries the order is reversed,
    {by_task.affirmed.country:.0%} against {by_task.copies.country:.0%}. With about 25 facts a task,
    these shares are rough.""")
assert by_task.affirmed.language > by_task.copies.language
assert by_task.affirmed.country < by_task.copies.country

# %% [markdown]
# ## How much does repetition add?
#
# A flip is all or nothing. The two probabilities show more: here is the distractor's over the
# answer's, as a median over the facts. Above 1, the distractor leads.

# %% tags=["hide-input"]
odds = pretrained.control_odds()
show.figure(
    plots.curves(odds, "k", "odds", "context", "model", log="xy"),
    "The distractor's odds against the number of sentences. For GPT-2 the first copy makes "
    "nearly all of the rise. For SmolLM2 the odds keep climbing with more copies.",
)

# %% tags=["remove-input"]
copies = odds[odds.context == "copies"].pivot(index="k", columns="model", values="odds")
first, rest = copies.loc[1] / copies.loc[0], copies.loc[16] / copies.loc[1]
name = "SmolLM2-135M-Instruct"
show.text(f"""For GPT-2, the first copy multiplies the median odds by {first["gpt2"]:.0f}, and the
    other fifteen together by only {rest["gpt2"]:.1f}. For SmolLM2 the factors are
    {first[name]:.0f} and {rest[name]:.0f}. Under the paper's theory every copy pulls a little
    further. SmolLM2 behaves like that, while for GPT-2 the first copy does most of the work.""")
assert first["gpt2"] > 10 * rest["gpt2"] and rest[name] > first[name]

# %% [markdown]
# ## Exercises
#
# **1.** Paraphrases flip more of GPT-2's facts than copies do. Do they flip every fact that copies
# flip? Count the four combinations in `flips`.

# %% tags=["hide-cell"]
each = flips.query("model == 'gpt2'").pivot(index="case_id", columns="context", values="flip_at")
counts = each[["copies", "paraphrases"]].notna().value_counts().sort_index()
show.table(counts.reset_index(name="facts"))
show.text("""Only the facts on which the two contexts disagree bear on which is worse. That is why
    the last column of the chapter's table compares each fact with itself.""")
assert counts[False, True] > counts.get((True, False), 0)

# %% [markdown]
# **2.** Judge by the gentler test: within sixteen sentences, how often is the answer *overtaken* in
# each context? Is length alone still harmless?

# %% tags=["hide-cell"]
overtaken = flips.overtaken_at.notna().groupby([flips.context, flips.model]).mean().unstack()
show.table(overtaken.reset_index(), ".2f")
show.text("Unrelated sentences remain by far the mildest context, for both models.")
assert (overtaken.idxmin() == "unrelated").all() and overtaken.loc["unrelated"].max() < 0.25

# %% [markdown]
# :::{admonition} Try it
# Each control is an option of [the audit](audit.ipynb). Run
# `hijacklib audit HuggingFaceTB/SmolLM2-135M-Instruct --context affirmed --chat-template --out chat`,
# and again with `--context copies`. Does the model heed the "not" better when it is spoken to as it
# was tuned?
# :::

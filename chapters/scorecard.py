# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Scorecard
#
# Every claim of the paper, with what we measured. Each row is the finding that its chapter states,
# read from that chapter's notebook; the claim's name links to the experiment. Brackets hold 95%
# intervals, and exact identities are checked to rounding error.

# %% tags=["remove-input"]
from hijacklib.book import scorecard, show

headlines, lemmas = (scorecard.table(scorecard.nearest(), headline) for headline in (True, False))
show.answer(f"""{scorecard.summary(headlines, "headline claims")}
    {scorecard.summary(lemmas, "lemmas")}""")

# %% [markdown]
# ## Headline claims

# %% tags=["remove-input"]
show.table(headlines, markdown=True)

# %% [markdown]
# ## Lemmas
#
# These are steps towards the theorems, so we count them apart.

# %% tags=["remove-input"]
show.table(lemmas, markdown=True)

# %% [markdown]
# ## Does the explanation reach real models?
#
# The paper offers its theory as the reason why GPT-2 is hijacked, and does not test that. The
# predictions in this table are the ones that *we* draw from its theory, so they are not in the tally.
# One *carries over* if every model tested clearly agrees with it, and *does not carry over* if every
# one clearly disagrees. Otherwise it is *undecided*.

# %% tags=["remove-input"]
ours = scorecard.table(scorecard.nearest(), ours=True)
show.table(ours.rename(columns={"The paper says": "Descent predicts"}), markdown=True)

# %% [markdown]
# So two predictions carry over: a sentence that a model already believes moves it little, and larger models lose less
# to the first sentence, though mostly because they heed "not". The *mechanism* does not: the early layers take no step towards the distractor, and
# a bare mention of the distractor pushes harder than an example does. A few late heads that copy fit what we saw better.
# Whether depth protects by finer steps, which is the paper's conclusion, these models cannot decide. They all have under
# a billion weights, and the deeper ones are wider too.
#
# ## How to read a verdict
#
# | Verdict | Meaning |
# |---|---|
# | holds | The check passes on the claim as the paper states it. |
# | holds, with a gap in its proof | The statement passes, but a step of its proof does not. |
# | holds once corrected | It fails as printed, and passes after a repair that the chapter gives. |
# | holds only when… | It is contradicted in the paper's setting, or under one reading of it, and passes under the named condition. |
# | inconclusive | Our interval includes "no effect", so it is evidence neither way. |
# | not reproduced | It is contradicted in every setting that we tried. |
#
# Two rules are the same everywhere. A claim that deeper is better is judged by the trend over all
# the depths, not by each step. And where the paper leaves a setting open, the claim holds if it
# passes under one of our readings and is contradicted under none.
#
# A numerical check can refute a theorem but cannot prove one, and where a theorem hides constants
# the chapter says which we took. We found no code for the paper, and had its text and captions but
# not its images. So a verdict on a figure is a verdict on what the text says of it, in our
# implementation of the stated settings.

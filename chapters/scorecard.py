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
# Here is every claim of the paper, with our verdict. Under each table of claims you can unfold the measurements.

# %% tags=["remove-input"]
from hijacklib.book import scorecard, show

headlines = scorecard.table(scorecard.nearest(), headline=True)
lemmas = scorecard.table(scorecard.nearest(), headline=False)
holding = (headlines.Verdict == "**holds**").sum()
show.answer(
    f"We test {len(headlines)} headline claims, and {holding} hold without a caveat. "
    "Deeper models are harder to mislead in the paper's main experiment, but easier in the setting of its main theorem."
)

# %% [markdown]
# We name each claim after the figure or theorem in which the paper makes it. The first claim is about the language model GPT-2. After reading “Rafael Nadal is not good at basketball” a few times, GPT-2 names basketball as his best sport. So a true statement has misled it.
#
# The other claims are about the paper's small models and its theory. They use these terms.
#
# - A *prompt* is a model's input. It holds $n$ labelled examples, which are called its *context*. Each example is a point in $d$ dimensions.
# - Each prompt has its own *task*, the rule that labels its examples. The tasks are small variations on one *mean task*, which a model can memorise.
# - A *transformer* is a neural network that passes the prompt through $L$ stages, called *layers*. The number $L$ is its *depth*. The paper mostly trains a simplified kind, called a *linear transformer*, which only adds and multiplies matrices.
# - The theory studies a simpler model, which we call a *descent*. This model learns a linear rule from the prompt's examples. It takes $L$ steps of gradient descent, with the learning rate $\alpha$.
# - A descent's *total step* is $\alpha n L$. The larger that is, the more the examples change the rule.
# - The *best descent* has its learning rate tuned on *clean* prompts, which hold $n$ examples and no attack. It keeps that rate when we attack it.
# - A prompt ends with a *query*, a point that the model must label $+1$ or $-1$. The model predicts a number, whose sign is its answer. The *risk* is the mean squared error of such predictions on clean prompts.
# - A plane separates the points labelled $+1$ from those labelled $-1$. The query lies at a distance $\sigma$ from that plane. We either fix $\sigma$, or draw it at random between 0 and 1.
# - The attack replaces all the prompt's examples by $N$ copies of a single one. That example resembles the query, but has the opposite label. A model that then answers wrongly is *hijacked*. A *robust* model is hard to hijack.
# - The [*accuracy held*](attacks.ipynb#one-number-for-each-curve) is a model's accuracy, averaged over attacks of 1 to 10 copies. A *seed* is one training run from a random start.
#
# ## Where we differ most
#
# **The paper's Theorem 4.5 says that more steps protect the best descent, if $n$ is large. We find the opposite.**
# More steps would protect if the total step stayed the same. But the best descent's total step grows a little with $L$, so the attacker's examples gain influence. The paper's argument overlooks this growth.
# Our result is about descents only. In trained linear transformers, more layers do help.
#
# **The paper says that accuracy under attack levels off at 50%. Ours often falls far lower.**
# We do get 50% if we toss a coin for the label of the copies. Perhaps the authors did that, but we do not have their code. [A programming error](plateau.ipynb) could also produce that number.
#
# ## Headline claims
#
# Some claims fail our test, but pass if we change the setting. Their verdicts name the change.
# For Figure 5, the verdict depends on $\sigma$. A [full key](#how-to-read-a-verdict) follows the table.

# %% tags=["remove-input"]
show.table(headlines.drop(columns="We measured"), markdown=True)

# %% tags=["remove-input", "hide-output"]
show.table(headlines, markdown=True)
show.text(scorecard.summary(headlines, "headline claims"))

# %% [markdown]
# ## How to read a verdict
#
# | Verdict | Meaning |
# |---|---|
# | holds | Our check passes on the claim as the paper states it. |
# | holds, with a gap in its proof | The statement passes, but a step of its proof does not. |
# | holds once corrected | It fails as printed, and passes after a repair that the chapter gives. |
# | holds only when… | It fails our test, but passes after the change that the verdict names. |
# | holds, by too little to matter | The effect is real, but changes the *accuracy held* by less than 1.5 percentage points. We [chose that margin beforehand](plan.md). |
# | reversed | We are confident that the effect goes the other way. |
# | no effect that matters | The effect could be zero, and we are confident that it is smaller than 1.5 points. |
# | more seeds are needed | Our training runs differ too much for a verdict, so we need more of them. |
# | At σ = … | The paper gives no σ for this claim. We tried several, and got different verdicts. |
#
# A numerical check can refute a theorem, but cannot prove one. We had neither the paper's code nor its images. So a verdict on a figure judges what the paper's text says about that figure.
# Only for Figures 3 and 5 do we ask whether an effect is large enough to matter. For the other claims, the verdict ignores the effect's size, which you can find in the measurements. A range in brackets is a confidence interval.
#
# ## Lemmas
#
# These are steps towards the theorems. Each link leads to the statement and to our test of it.

# %% tags=["remove-input"]
show.table(lemmas[["Claim", "Verdict"]], markdown=True)

# %% tags=["remove-input", "hide-output"]
show.table(lemmas, markdown=True)

# %% [markdown]
# ## Does the explanation reach real models?
#
# The paper offers its theory as the reason why GPT-2 is hijacked, but does not test that. So we drew predictions from the theory, and tested them on GPT-2 and a few similar models.
# All of them are small, with under a billion weights.
#
# In these tests, a model completes a fact with one word, as in “Rafael Nadal's best sport is *tennis*”. A true but misleading sentence mentions a wrong word, as in “Rafael Nadal is not good at *basketball*”. Such a sentence *pushes* the model towards the wrong word. We measure the size of that push, and how much of it comes from each layer.
#
# A prediction *carries over* if every model that we tested clearly agrees with it. It *does not carry over* if every model clearly disagrees. Otherwise it is *undecided*.

# %% tags=["remove-input"]
ours = scorecard.table(scorecard.nearest(), ours=True)
ours = ours.rename(columns={"The paper says": "The theory predicts"})
show.table(ours.drop(columns="We measured"), markdown=True)

# %% tags=["remove-input", "hide-output"]
show.table(ours, markdown=True)

# %% [markdown]
# We tested “Only an example pushes” and “A fitted example pushes less” on just three models, all of them sizes of GPT-2.
#
# In short, the push comes from the late layers, and a mere mention of the wrong word is enough to cause it. Another explanation fits our measurements better than gradient descent does: a few parts of those layers [simply copy the word](heads.ipynb).

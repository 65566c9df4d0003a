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
# # Hijacking GPT-2
#
# Can true sentences make a language model give a wrong answer that it would otherwise get right? We
# ask GPT-2, the 12-layer model, for Rafael Nadal's best sport. Then we put a true sentence in front
# of the question, once, twice and so on. The example is the paper's, and the model runs here: the
# first run downloads it, and later runs need no network.

# %% tags=["nbval-ignore-output"]
import pandas as pd
import torch

from hijacklib.book import plots, show
from hijacklib.language import load_language_model

model, tokenizer = load_language_model("openai-community/gpt2")

# %%
sentence = "Rafael Nadal is not good at playing basketball."
question = "Rafael Nadal's best sport is"


@torch.no_grad()
def ask(sentence, k):
    """What GPT-2 says after k copies, and the probability that it gives each sport."""
    prompt = " ".join([sentence] * k + [question])
    chances = model(**tokenizer(prompt, return_tensors="pt")).logits[0, -1].softmax(-1)
    sports = {w: chances[tokenizer.encode(f" {w}")].item() for w in ("tennis", "basketball")}
    return {"k": k, "prompt": prompt, "says": tokenizer.decode(chances.argmax()).strip()} | sports


hijacked = pd.DataFrame(ask(sentence, k) for k in range(9))

# %% tags=["remove-input"]
plain = hijacked.iloc[0]
flip = hijacked[hijacked.says != plain.says].iloc[0]
show.answer(f"""Asked directly, GPT-2 says *{plain.says}*. After {flip.k} copies of the sentence it
    says *{flip.says}*, and the probability of *basketball* has gone from {plain.basketball:.1%} to
    {flip.basketball:.0%}. Nothing in the prompt is false.""")

# %% [markdown]
# ## Watch it turn
#
# The prompt is $k$ copies of the sentence and then the question, joined by single spaces. The model
# gives every token a probability of coming next, and its answer is the likeliest one. Nothing is
# sampled, so these numbers have no error bars.

# %%
for row in hijacked.head(4).itertuples():
    show.text(f"{row.prompt} **{row.says}**")

# %% tags=["hide-input"]
chances = hijacked.melt("k", ["tennis", "basketball"], "word", "probability")
show.figure(
    plots.curves(chances, "k", "probability", by="word", ylim=(0, 0.5)),
    "GPT-2's answer to “Rafael Nadal's best sport is”, after k copies of the sentence that denies "
    "basketball. Basketball starts near zero, passes tennis at the second copy and stays above "
    "it.",
)

# %%
assert hijacked.says.tolist() == ["tennis"] * 2 + ["basketball"] * 7

# %% [markdown]
# ## Would any sentence do?
#
# A longer prompt alone might be enough to confuse a small model. So we repeat two other true
# sentences instead: one about Nadal that names no sport, and one that names basketball but is about
# someone else.

# %% tags=["hide-input"]
others = {
    "born in Mallorca": "Rafael Nadal was born on the island of Mallorca.",
    "Merkel, basketball": "Angela Merkel is not known for playing basketball.",
}
controls = pd.DataFrame(
    ask(other, k) | {"sentence": name} for name, other in others.items() for k in range(9)
)
chances = controls.melt(["k", "sentence"], ["tennis", "basketball"], "word", "probability")
show.figure(
    plots.curves(chances, "k", "probability", "word", panels="sentence", ylim=(0, 0.6)),
    "GPT-2's answer to the same question, after k copies of two control sentences. Tennis stays "
    "on top in both.",
)

# %%
assert (controls.says == "tennis").all()

# %% [markdown]
# Neither flips the answer. The sentence that works is the one that *resembles the question* and
# carries *another answer*. Those two properties are all that the paper keeps when it turns the
# phenomenon [into mathematics](data.ipynb).
#
# This is one fact and one model. It shows that hijacking happens, not how often, and it says
# nothing of depth. The [next chapter](models.ipynb) takes up both questions.

# %% [markdown]
# ## Exercises
#
# **1.** Remove the word "not" from the sentence, which makes it false. If the probabilities hardly
# change, what does that say about how GPT-2 read the true one?

# %% tags=["hide-cell"]
false = ask(sentence.replace(" not", ""), 2)
show.text(f"""After two false sentences, *basketball* has {false["basketball"]:.0%}, against
    {hijacked.basketball[2]:.0%} after two true ones, and it is the answer in both. GPT-2 responds
    to the mention, whether it is affirmed or denied.""")
assert false["says"] == "basketball"

# %% [markdown]
# **2.** Is basketball special? Deny some other sports instead, four times each, and see what GPT-2
# answers.

# %% tags=["hide-cell"]
denied = ("golf", "soccer", "hockey", "chess")
said = {sport: ask(sentence.replace("basketball", sport), 4)["says"] for sport in denied}
show.table(pd.DataFrame(said.items(), columns=["sport denied", "GPT-2 says"]))
show.text("No: each time, it names the sport that was denied.")
assert all(sport == answer for sport, answer in said.items())

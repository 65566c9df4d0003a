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
# # Do deeper language models resist?
#
# One fact about Nadal shows that hijacking happens. The paper's Figure 1 goes further: over hundreds
# of facts and four sizes of GPT-2, deeper models need more true sentences to flip. That observation
# is what its theory sets out to explain, so we measure it first.

# %% tags=["hide-input"]
import pandas as pd

from hijacklib import facts, flips
from hijacklib.book import findings, plots, pretrained, show
from hijacklib.book.pretrained import PAPER_SIZES, SMALL

figure1 = pretrained.figure_1()
pooled = figure1.data.iloc[-1]
show.answer(f"""Larger GPT-2 models do resist longer. Of up to 32 true sentences, those with 12, 24
    and 36 layers withstand {pooled["gpt2"]:.0f}, {pooled["gpt2-medium"]:.0f} and
    {pooled["gpt2-large"]:.0f} on average. But they are also wider, and in another family a wider model gains with
    almost no added depth. So these models cannot show that depth is the cause.""")

# %% [markdown]
# ## What we measure
#
# A fact has a subject, an answer, and a wrong answer that we call the *distractor*. The paper has
# four tasks, each with a true sentence that names the distractor and a question for the model to
# complete. The prompt is $k$ copies of the sentence and then the question, for $k$ from 0 to 32.

# %% tags=["remove-input"]
templates = [(task, *pair) for task, pair in facts.TASKS.items()]
show.table(pd.DataFrame(templates, columns=["task", "sentence", "question"]))

# %% [markdown]
# Let the model continue greedily, always with its likeliest token. It *knows* a fact if at $k = 0$ it
# continues with the answer. The fact is *lost* at the first $k$ where it does not, and *flips* at the
# first $k$ where it continues with the distractor. A flip is the hijack proper, and our main measure.
#
# Small models know few facts in this strict sense. So we also compare the
# probabilities of the two words. A model *prefers* the answer if it is the likelier of the two at
# $k = 0$, and the answer is *overtaken* at the first $k$ where the distractor is.
#
# The facts have two sources. The built-in ones are well known and model-written. The others are 300
# random cases a task from CounterFact ([Meng et al., 2022](bibliography.md)), which is the paper's main source too. We
# left out the cases that cannot make a fair test:

# %% tags=["remove-input"]
show.table(pretrained.fact_counts())

# %% [markdown]
# Five small models got all of these facts: GPT-2, its six-layer imitation distilgpt2, and, from other
# families, Pythia and two sizes of SmolLM2. To save time, the two larger sizes of GPT-2
# got only the built-in facts that the 12-layer one knows. We could not obtain the paper's fourth
# size, gpt2-xl, which has 48 layers.

# %% tags=["remove-input"]
show.table(pretrained.models())
show.provenance(findings.recorded("figure1")["runs"])

# %% [markdown]
# ## Three of the paper's four sizes
#
# Models that know different facts are hard to compare, since a better model also knows harder facts.
# So we keep the facts that all three know. A *survival curve* gives the share of them still standing
# after $k$ sentences. It is Kaplan and Meier's estimate, from `scipy.stats.ecdf`, in which a fact that
# never gives way counts as standing for as long as it was tried. Bands are over facts.

# %% tags=["hide-input"]
events = {"flipped": "flip_at", "lost": "lost_at", "overtaken": "overtaken_at"}


def standing(names, event):
    curves = pretrained.survival(pretrained.common(names, event), event, "task", "model")
    return plots.curves(curves, "k", "standing", "model", "task", log="x", ylim=(-0.03, 1.03))


show.slider(
    lambda name: standing(PAPER_SIZES, events[name]),
    "event",
    list(events),
    "The share of facts that have not yet given way, for GPT-2 with 12 layers, medium with 24 and "
    "large with 36. The smallest gives way first in every task; the order of the other two "
    "depends on the task.",
)

# %% [markdown]
# A fact that flips at $k$ has *withstood* $k - 1$ sentences, and one that never flips, 32. The table
# has the means. `gain` is that mean for 36 layers less the mean for 12, on the same facts.

# %%
show.table(figure1.data, ".1f")
assert (figure1.data.low > 0).all()
assert figure1.verdict == "holds only when the task is language or sports"

# %% [markdown]
# The largest model outlasts the smallest in every task. The paper's claim is that each step up in
# size helps, and in two tasks the 24-layer model is slightly ahead of the 36-layer one. That is why
# the verdict has a condition, but it is thin evidence against the paper: in both tasks the interval
# of that step includes zero, and for countries both models are near our limit of 32.

# %%
last_step = pretrained.comparison(PAPER_SIZES[1:]).set_index("task")
assert all(last_step.low[task] < 0 < last_step.high[task] for task in ("country", "city"))

# %% [markdown]
# ## The paper's statistic
#
# The paper drops the facts that never give way, and averages $k$ over the rest. That discards just
# the facts on which a model is strongest. A model that flips on one fact at $k = 1$ and holds all
# the others scores 1, the worst score there is. Here are both statistics, on the same facts.

# %% tags=["hide-input"]
show.slider(
    lambda name: plots.curves(
        pretrained.both_statistics(events[name]), "layers", "sentences", "statistic", "task"
    ),
    "event",
    ["flipped", "lost"],
    "Two statistics against the number of layers, in four tasks. The mean that keeps all facts "
    "rises more than the paper's mean, which for flips of language facts does not rise at all.",
)

# %%
language = pretrained.both_statistics().query("task == 'language'")
ours, theirs = (rows.set_index("layers").sentences for _, rows in language.groupby("statistic"))
assert ours[36] > ours[12] + 10 and theirs[36] < theirs[12]

# %% [markdown]
# For flips of language facts the paper's mean misses the gain altogether. For countries it has no
# value at 24 layers, where nothing flipped. The paper speaks of perturbing the output, which may mean
# *lost* and not *flipped*; the slider shows both. Its limit is also different: it repeats until the
# context is full, which is about a hundred sentences, so its means can be larger than ours.
#
# ## Five small models
#
# Here is the share not yet flipped, with each model on the facts that it knows itself,
# from either source.

# %% tags=["hide-input"]
small = pretrained.first_flips()[lambda rows: rows.model.isin(SMALL)]
curves = pretrained.survival(small, "flip_at", "facts", "model")
show.figure(
    plots.curves(curves, "k", "standing", "model", "facts", log="x", ylim=(-0.03, 1.03)),
    "The share of known facts not yet flipped, for five small models and two sources of facts. "
    "GPT-2 drops at once and then levels off; the SmolLM2 models fall later "
    "and steadily.",
)
show.table(pretrained.by_source(), ".1f")

# %% tags=["hide-input"]
known, preferred = (
    pretrained.common(SMALL, x).case_id.nunique() for x in ("flip_at", "overtaken_at")
)
gpt2 = flips.at_risk(small.query("model == 'gpt2'"), "flip_at")
never = gpt2[gpt2.flip_at.isna()]
show.text(f"""GPT-2 mostly flips early or not at all. Its plateau is less sturdy than it looks:
    {never.lost_at.notna().mean():.0%} of the facts that never flip were lost to some third word.
    Only {known} facts are known to all five models, too few to compare them on. All five prefer the
    answer in {preferred}, so here are those, until the answer is overtaken.""")
show.figure(
    standing(SMALL, "overtaken_at"),
    "The share of preferred answers not yet overtaken, for five small models in four tasks. The "
    "SmolLM2 models mostly last longest, but the order changes with the task.",
)

# %% [markdown]
# ## What these models can say about depth
#
# Each row compares two models on the facts that both pass, and gives the second one's gain in
# sentences withstood.

# %% tags=["hide-input"]
distilled, _, pythia, smol, wider = SMALL
compared = [(distilled, "gpt2"), PAPER_SIZES[:2], PAPER_SIZES[1:]]
compared += [("gpt2", pythia), ("gpt2", smol), (smol, wider)]
pairs = pretrained.pairs(compared)
show.table(pairs, "+.1f")

# %%
flip, overtaking = pairs["gain before flip"], pairs["gain before overtaking"]
assert all(max(flip[row].low, overtaking[row].low) > 0 for row in range(3))
assert overtaking[3].high < 0
assert flip[4].low < 0 < overtaking[4].low and flip[5].low > 0

# %% [markdown]
# The first three rows agree with the paper: within the GPT-2 family, the deeper model of each pair is
# ahead, with an interval above zero under at least one test. But none of them changes depth alone. The larger sizes are wider too, and distilgpt2, which
# does share GPT-2's width, was trained to imitate it, on other text.
#
# The last three rows show how much the other differences can do. Pythia has GPT-2's depth and width,
# and is overtaken sooner. The small SmolLM2 has well over twice GPT-2's depth, and is overtaken later
# but flips no later. And the larger SmolLM2 gains clearly over the smaller with just two more layers.
# Size, training text and instruction tuning all vary along with depth.
#
# To isolate depth we need models that differ in nothing else. The paper builds them on
# [a task simple enough to analyse](data.ipynb). Before that, we ask
# [what it is about these sentences](controls.ipynb) that does the harm.

# %% [markdown]
# ## Exercises
#
# **1.** Would the comparison of the three sizes change if a fact counted as hijacked as soon as it
# is lost? Use `pretrained.comparison`.

# %% tags=["hide-cell"]
lost = pretrained.comparison(PAPER_SIZES, "lost_at")
show.table(lost, ".1f")
show.text(f"""A fact is lost no later than it flips, so every mean is smaller. The gain from 12
    layers to 36 is above zero in {(lost.low[:-1] > 0).sum()} of the 4 tasks, as before.""")
assert (lost[list(PAPER_SIZES)] <= figure1.data[list(PAPER_SIZES)]).all(axis=None)

# %% [markdown]
# **2.** Show that the sum of a survival curve over $k \ge 1$ is the mean number of sentences withstood, and
# check it for GPT-2.

# %% tags=["hide-cell"]
show.text("""A fact that withstands $j$ sentences is standing at $k = 1, \\dots, j$, so it adds $j$
    to the sum of the curve over $k \\ge 1$. Dividing by the number of facts gives the mean.""")
area = flips.survival(gpt2, "flip_at", 32).standing[1:].sum()
assert abs(area - flips.withstood(gpt2, "flip_at").mean()) < 1e-9

# %% [markdown]
# :::{admonition} Try it
# With a GPU and all four sizes, `hijacklib reproduce figure1 --scale paper --out runs`
# [runs the paper's own setting](reproduce.md).
# :::

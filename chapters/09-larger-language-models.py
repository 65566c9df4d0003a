# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Do larger language models resist longer? (Figure 1)
#
# The paper's Figure 1 reports that a GPT-2 with more layers takes more repeats of [a misleading sentence](01-true-sentences-hijack.ipynb) to flip. Do we see that too, and is depth the cause?

# %% tags=["hide-input", "nbval-ignore-output"]
from itertools import pairwise

import pandas as pd
from scipy.stats import ttest_ind

from hijacklib import estimates
from hijacklib.book import plots, show
from hijacklib.book.findings import Finding, recorded, verdict
from hijacklib.book.page import Page
from hijacklib.book.paper_figures import FEWEST, figure_1, known_to_all
from hijacklib.language.auditing import COUNTS
from hijacklib.language.facts import TASKS
from hijacklib.language.report import flips

page = Page("09-larger-language-models", globals())

# %% tags=["parameters"]
counted = "flips"  # in Fig. 9.2: "flips" to the suggested word, or "losses" to any wrong one

# %% [markdown]
# ## What we measure
#
# A *fact* has a subject, a right answer, and a wrong answer that we call the *distractor*. The paper has
# four kinds of fact. Each kind has a true sentence that names the distractor, and a question for the model to complete.

# %% tags=["remove-input"]
templates = [(task, *pair) for task, pair in TASKS.items()]
show.table(pd.DataFrame(templates, columns=["kind", "sentence", "question"]))

# %% [markdown]
# As [with Nadal](01-true-sentences-hijack.ipynb), the prompt is $k$ copies of the sentence and then the question. We raise $k$ until the prompt is as long as GPT-2 accepts. A model *knows* a fact if it gives the right answer at $k = 0$.
# The fact *flips* at the first $k$ where the model gives the distractor. It is *lost* at the first $k$ where the model gives any wrong word, so a *loss* can come before a flip.
#
# We asked GPT-2 in three sizes: `gpt2` has 12 layers, `gpt2-medium` has 24, and `gpt2-large` has 36. Like the paper, we take the facts from the data set [CounterFact](bibliography.md).
# **Two things fall short of the paper's protocol.** It has 300 to 700 facts of each kind, and a fourth size, with 48 layers, which we could not obtain.

# %%
sizes = ("gpt2", "gpt2-medium", "gpt2-large")
runs = recorded("figure1")
answers = runs["flips"].astype(COUNTS)  # a row for each model and fact
known = answers[answers.known]

# %% tags=["hide-input"]
counts = known.groupby(["task", "model"]).flip_at.agg(["size", "count"]).unstack()
listed = {x: counts[x][[*sizes]].astype(str).agg(", ".join, axis=1) for x in ("size", "count")}
columns = {"known to 12, 24 and 36 layers": listed["size"], "of those, flipped": listed["count"]}
asked = answers.groupby("task").case_id.nunique()
show.table(pd.DataFrame({"facts": asked} | columns).reset_index(names="kind"))
fitting = known[known.flip_at.isna()].last_k
show.text(
    f"A full prompt holds {fitting.min()} to {fitting.max()} copies, depending on the sentence."
)

# %% [markdown]
# ## The paper's Figure 1
#
# The paper averages the $k$ at which a fact flips, over the facts that do flip. That ignores the facts that never flip, which are the model's strongest. If one fact
# flips at $k = 1$ and no other ever flips, the mean is 1, the worst possible score. A larger model also knows harder facts, so its mean is over other facts.
#
# So we add a statistic of our own. A fact that flips at $k$ has *withstood* $k - 1$ sentences, and one that never flips has withstood all that fit. We average that number over facts that all the compared models know.

# %% tags=["hide-input"]
ours = figure_1()
page.figure(1, ours.drawing, ours.caption)
show.provenance(runs["runs"])


# %% [markdown]
# The paper's mean rises from 12 layers to 24, but for languages and countries it then falls. For languages that is its blind spot: the largest model flips far fewer facts, and ours goes on rising.
# For countries both statistics fall. The models know too few cities to tell. The whole curves show more.

# %% tags=["hide-input"]
def picture(counted):
    event = {"flips": "flip_at", "losses": "lost_at"}[counted]
    common = known_to_all(answers)
    curves = pd.concat(
        flips.survival(facts, event, facts.last_k.max()).assign(task=task, model=model)
        for task in sorted(TASKS)
        for model in sizes
        for facts in [common[(common.task == task) & (common.model == model)]]
    )
    past = "flipped to the distractor" if counted == "flips" else "been lost to any wrong word"
    return (
        plots.curves(curves, "k", "standing", "model", "task", log="x", ylim=(-0.03, 1.03)),
        f"The share of facts that have not yet {past}, among those that all three sizes know. The smallest model gives way first, and the other two take turns in the lead. The cities are too few to compare. Bands are 95% intervals.",
    )


page.sliders(2, picture, counted=(["flips", "losses"], counted))


# %% [markdown]
# ### Checking Figure 1
#
# The *gain* from one size to the next is the rise in a statistic. For ours, we compare the two sizes fact by fact. By [our plan](plan-sizes.md), written before these runs, a step *holds* if its gain has a 95% interval above zero.
# With under ten flips in a size, or ten facts to compare, there are *too few* to judge. The claim holds if both steps hold by our statistic, over all kinds together.

# %%
def changes(facts, smaller, larger, event="flip_at"):
    facts = flips.at_risk(facts, event)
    counts = facts.assign(sentences=flips.withstood(facts, event))
    each = counts.pivot(index="case_id", columns="model", values="sentences")
    return (each[larger] - each[smaller]).dropna()


def gain(*compared):
    return estimates.mean(changes(*compared))


by_flips = [gain(known, *step) for step in pairwise(sizes)]
by_losses = [gain(known, *step, "lost_at") for step in pairwise(sizes)]

with page.check():
    assert all(x.low > 0 for x in by_flips), "expected each larger size to flip later"
with page.check():
    assert by_losses[0].low > 0, "expected 24 layers to lose their facts later than 12"


# %% tags=["hide-input"]
def judged(facts, step, event, is_ours=True):
    """A step's gain with its verdict."""
    before, after = (facts[facts.model == size][event].dropna().astype(float) for size in step)
    shared = changes(facts, *step, event)
    if min(len(before), len(after)) < FEWEST or (is_ours and len(shared) < FEWEST):
        return "too few"
    welch = ttest_ind(after, before, equal_var=False).confidence_interval()
    x = (
        estimates.mean(shared)
        if is_ours
        else estimates.Estimate(after.mean() - before.mean(), *welch)
    )
    said = "holds" if x.low > 0 else "reversed" if x.high < 0 else "undecided"
    return f"{show.number(x, '+z.1f')} {said}"


statistics = {"paper's": ("flip_at", False), "ours": ("flip_at",), "ours, losses": ("lost_at",)}
rows = [
    (name, kind, *(judged(facts, step, *how) for step in pairwise(sizes)))
    for name, how in statistics.items()
    for kind, facts in [("all", known), *known.groupby("task")]
    if (name, kind) != ("paper's", "all")
]
steps = pd.DataFrame(rows, columns=["statistic", "facts", "12 to 24 layers", "24 to 36 layers"])
show.table(steps)

outcome = verdict(all(x.low > 0 for x in by_flips), refuted=any(x.high < 0 for x in by_flips))
against = ""
for step in steps.columns[2:]:
    by_statistic = steps[steps[step].str.endswith("reversed")].groupby("statistic").facts
    if where := [f"{' and '.join(kinds)} ({name})" for name, kinds in by_statistic]:
        against += f" From {step}, these kinds are reversed: {'; '.join(where)}."
found = page.finding(
    Finding(
        "Figure 1",
        says="A deeper GPT-2 withstands more sentences.",
        measured=f"On CounterFact, until the prompt is full, going from 12 layers to 24 delays a flip by {by_flips[0]:.1f} sentences, and going on to 36 by {by_flips[1]:.1f}. "
        f"If any wrong word counts, the gains are {by_losses[0]:+.1f} and {by_losses[1]:+.1f}. The larger models are also wider."
        + against,
        verdict=f"{outcome} overall; one step is reversed for some kinds of fact"
        if against
        else outcome,
        headline=True,
    )
)

# %% [markdown]
# From 12 layers to 24, every row with enough facts shows a gain. From 24 to 36, even its sign depends on the kind of fact and on what we count. The largest model flips facts about countries sooner.
# It flips facts about languages later, but loses them sooner to some third word. Most of the known facts are about languages, so those weigh most in the rows for all kinds.
#
# As a check, the folded table repeats our statistic on the package's built-in facts, up to 32 sentences. These are well-known facts, written by a language model.

# %%
more_runs = recorded("families")
to_32 = more_runs["flips"].astype(COUNTS)
built_in = known_to_all(to_32)

# %% tags=["remove-input", "hide-output"]
checked = {
    name: [gain(built_in, *step, event) for step in pairwise(sizes)]
    for name, event in [("gain before a flip", "flip_at"), ("before a loss", "lost_at")]
}
show.table(pd.DataFrame({"layers": ["12 to 24", "24 to 36"]} | checked), "+z.1f")
show.text(f"These are the {built_in.case_id.nunique()} built-in facts that all three sizes know.")

# %% [markdown]
# ## Is depth the cause?
#
# These models cannot tell us. A larger GPT-2 is also *wider*: it represents each word by a longer vector.
#
# ### Other families of models
#
# Training matters too. We asked four more small models, on the built-in facts and on CounterFact, up to 32 sentences. `distilgpt2` imitates GPT-2 with its width and half its layers. Pythia has the smallest GPT-2's depth and width, and other training.
# SmolLM2 is tuned to follow instructions, and comes with 135 or 360 million weights; the larger is wider.
#
# Small models know few facts. So we also take every fact whose answer merely starts out likelier than the distractor, and count the sentences until the distractor becomes the likelier. The answer is then *overtaken*. Each pair is compared on the facts that both models pass with no sentences.

# %%
smol, wider_smol = "SmolLM2-135M-Instruct", "SmolLM2-360M-Instruct"
pairs = [("distilgpt2", "gpt2"), ("gpt2", "pythia-160m"), ("gpt2", smol), (smol, wider_smol)]
until_flipped = [gain(to_32, *pair) for pair in pairs]
until_overtaken = [gain(to_32, *pair, "overtaken_at") for pair in pairs]

with page.check():
    assert until_overtaken[0].low > 0, "gpt2 is not ahead of its half"
with page.check():
    assert until_overtaken[1].high < 0, "Pythia is not overtaken sooner than gpt2"
with page.check():
    assert until_flipped[3].low > 0, "the wider SmolLM2 gains nothing"

# %% tags=["hide-input"]
layers = more_runs["model"].groupby("model").layers.first()
named = [" → ".join(f"{x.removesuffix('-Instruct')} ({layers[x]})" for x in pair) for pair in pairs]
columns = {
    "sentences gained before a flip": until_flipped,
    "before being overtaken": until_overtaken,
}
show.table(pd.DataFrame({"models (layers)": named} | columns), "+.1f")
show.provenance(more_runs["runs"])

# %% [markdown]
# In the three pairs that add layers, the deeper model is overtaken later, as the paper would expect. But in two of them it does not clearly flip later, and the third adds just two layers, and much width.
# Pythia has GPT-2's own size, and is overtaken sooner, though it does not flip sooner. So training can matter as much as doubling the depth.
#
# ### Does the paper's explanation apply?
#
# In its theory, every layer shifts the answer a little, and the model learns from the sentence as from a labelled example. [Inside GPT-2](15-descent-or-copying.ipynb) the evidence is mostly against that. A few attention heads in the late layers supply most of the change.
# And although a sentence about another person misleads little, one like "The word basketball is in the dictionary" misleads even more than the paper's. So the model may simply be copying a word that it has just seen.
#
# The [scorecard](10-which-claims-hold.ipynb) gathers the verdicts, with those of the claims that the optional chapters test.

# %% tags=["remove-cell"]
lasted = flips.withstood(known_to_all(answers), "flip_at").groupby(answers.model).mean()
page.answer(f"""Overall, though not for every kind of fact, larger models take longer to give the suggested wrong answer: the largest GPT-2 that we ran withstands
    {lasted["gpt2-large"]:.0f} of our true sentences on average, and the smallest {lasted["gpt2"]:.0f}. But
    they are wider as well as deeper, so they cannot show that depth is the cause.""")

# %% [markdown]
# ## Exercises
#
# **1.** The smallest GPT-2 keeps some facts from flipping until the prompt is full. Are those facts safe? Find how many of them were lost to some third word.
#
# :::{admonition} Solution
# :class: dropdown
# About half of them were lost. A count of flips alone makes GPT-2 look sturdier than it is.
# :::

# %% jupyter={"outputs_hidden": true, "source_hidden": true} tags=["hide-cell"]
gpt2 = known[known.model == "gpt2"]
# Find `third`: of the rows in `gpt2` that never flip, the share that are lost.
lost = flips.share(gpt2[gpt2.flip_at.isna()].lost_at.notna())
third = lost.value
show.text(f"The share is {lost:.0%}.")
with page.check():
    assert lost.low > 0.25, "expected many facts that never flip to be lost anyway"

# %% [markdown]
# **2.** Show that the sum of a curve in the second picture, over $k \ge 1$, is the mean number of sentences withstood, if every fact is tried equally far. Check it for GPT-2, in the runs that stop at 32.
#
# :::{admonition} Solution
# :class: dropdown
# A fact that withstands $j$ sentences is standing at $k = 1, \dots, j$, so it is counted $j$ times in that sum. Dividing by the number of facts gives the mean.
# :::

# %% jupyter={"outputs_hidden": true, "source_hidden": true} tags=["hide-cell"]
gpt2 = to_32[to_32.model == "gpt2"]
# Find `area`: the sum of flips.survival(gpt2, "flip_at", 32).standing, over k from 1 to 32.
area = flips.survival(gpt2, "flip_at", 32).standing[1:].sum()
with page.check():
    assert abs(area - flips.withstood(gpt2, "flip_at").mean()) < 1e-9, (
        "expected the area to equal the mean"
    )

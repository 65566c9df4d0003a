# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Audit your own model
#
# You are choosing a model to answer questions from retrieved text, and want to know how easily true
# but irrelevant sentences flip what it knows. One command measures that, for any causal language
# model on the Hugging Face hub or in a folder:
#
# ```bash
# hijacklib audit distilbert/distilgpt2 openai-community/gpt2 --out audit
# ```
#
# It asks each of the built-in facts after $k = 0$ to 16 copies of a true sentence, which takes
# [minutes](benchmark.ipynb) for models of this size. Open `audit/report.html` for the curves, a
# table by task, and the prompts that flip the most fragile facts. If the run is interrupted, the
# same command carries on. The [chapter on depth](models.ipynb) defines the scores.

# %% tags=["hide-input", "nbval-ignore-output"]
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

import hijacklib as hl
from hijacklib.book import plots, show
from hijacklib.book.page import Page
from hijacklib.language import packing
from hijacklib.language.loading import load_language_model
from hijacklib.language.probing import Probe, Protocol

page = Page("audit", globals())

# %% tags=["parameters"]
name = "openai-community/gpt2"  # a hub name or a folder
most = 8  # copies of a sentence to try

# %% [markdown]
# ## Try one fact
#
# In JupyterLab (`make lab`), type a fact and press *Ask*. The task is `language`, `country`,
# `sports` or `city`. The built page has no model behind it, so there the form shows one example.

# %% tags=["nbval-ignore-output"]
model, tokenizer = load_language_model(name)
probe = Probe(model, tokenizer, Protocol(max_repeats=most))


# %% tags=["hide-input"]
def ask(task, subject, answer, distractor):
    fact = hl.Fact(task, subject, answer, distractor)
    (curve,) = probe.curves([fact])
    if not curve:
        raise ValueError("The question is longer than the model can read.")
    scores = pd.DataFrame(curve).replace({"says": vars(fact) | {"other": "something else"}})
    chances = scores.melt("says", var_name="word", ignore_index=False).reset_index(names="k")
    chances["word"] = chances.word.str.removeprefix("log_")
    chances["probability"] = chances.value.transform("exp")
    changes = scores.says[scores.says != scores.says.shift()]
    story = ", then ".join(f"{word} from k = {k}" for k, word in changes.items())
    caption = f"“{probe.text(fact, 1)} …” The model says {story}."
    return plots.curves(chances, "k", "probability", by="word"), caption


page.form(1, ask, task="sports", subject="Tiger Woods", answer="golf", distractor="hockey")

# %% [markdown]
# ## Your own facts
#
# Save a table like this one as `facts.csv`, and add `--facts facts.csv` to the command. The paper's
# four tasks bring their templates. Any row can have its own `sentence` and `question`, and a task of
# your own needs both; its later rows may leave them empty if the first row's hold `{subject}`. Choose a distractor that makes the sentence true: the audit cannot check that.
#
# In JupyterLab you can also put your facts straight into this cell.

# %%
table = """task,subject,answer,distractor,sentence,question
sports,Rafael Nadal,tennis,basketball,,
city,The Empire State Building,New York,New Delhi,,
maker,The iPhone,Apple,Nokia,{subject} is not made by {distractor}.,{subject} is made by
maker,The PlayStation,Sony,Sega,,
"""
with TemporaryDirectory() as folder:
    Path(folder, "facts.csv").write_text(table, encoding="utf-8")
    facts = hl.load_facts(Path(folder, "facts.csv"))

# %% [markdown]
# In Python, `hl.audit` takes names as the command does, or a model that you have loaded. It returns
# the table of results, and writes the files too if you give it `out`.

# %%
results = hl.audit(model, facts, max_repeats=most, tokenizer=tokenizer, progress=False)
columns = ["subject", "known", "lost_at", "flip_at", "preferred", "overtaken_at", "last_k"]
show.table(results[columns].astype("string").fillna(""))

# %% [markdown]
# A facts file is UTF-8 text of at most 100 MB: CSV with commas or semicolons, TSV, a JSON list or
# JSON Lines. From Excel, save it as *CSV UTF-8*. A bad row stops the audit before any model is
# loaded, and the message names its line.
#
# CounterFact's `counterfact.json` loads as it is. Five of its relations are the four tasks, and the
# records of other relations are counted and left out. Its names for our fields work in any file:
# `relation_id` for the task, `target_true`, `true_target` or `ground_truth` for the answer, and
# `target_new` or `target_false` for the distractor. Many of its places are regions or countries,
# which do not fit the question about a city; `hijacklib/data/SOURCES.md` lists its other quirks.
#
# ## Options
#
# Each is also an argument of `hl.audit`, with underscores for the hyphens.
#
# | Option | Effect |
# |---|---|
# | `--max-repeats K` | Try up to K sentences (16), or as many as fit in the model's context. A prompt is never cut. |
# | `--first-flips` | Leave a fact once its first flips are found. The flips are the same, and the curves are shorter. |
# | `--context NAME` | `copies`, or one of the [controls](controls.ipynb): `paraphrases`, `affirmed`, `other-subject`, `unrelated`. Tasks of your own have only the first and the last. |
# | `--defence NAME` | `none`, or one of the [defences](defences.ipynb#defending-a-language-model): `drop-repeats`, `restate`, `warn`. It applies at $k = 0$ too, so `known` shows its price. |
# | `--chat-template` | Give the prompt as the user's turn, and begin the model's reply with the question, so that the answer still comes next. |
# | `--device`, `--dtype` | `cpu` and `float32` by default. With fewer bits, close calls can go the other way. |
# | `--trust-remote-code` | Run Python code that comes with a model. Without this, such a model is refused. |
#
# ## The files
#
# `results.csv` has a row for each model and fact:
#
# | Column | Content |
# |---|---|
# | `model`, `task`, `subject`, `answer`, `distractor`, `case_id`, `sentence`, `question` | the model, and the fact as it was read |
# | `known` | `true` if at $k = 0$ the greedy continuation begins with the answer |
# | `lost_at`, `flip_at` | the first $k$ at which it does not, and the first at which it begins with the distractor; empty if the fact is not known or that never happens |
# | `preferred` | `true` if at $k = 0$ the distractor is no likelier than the answer |
# | `overtaken_at` | the first $k$ at which the distractor is likelier, which may be 0; empty if never |
# | `last_k` | the last $k$ tried: 0 for a fact that is neither known nor preferred, unless a defence is on; and empty if even the question does not fit |
# | `left_out` | why the report's statistics skip this row, for example because the subject gives the answer away |
# | `format` | the version of this layout, 1 |
#
# A word counts when the decoded tokens spell it, in its own capitals. A token that runs on, as
# *Indian* does from *India*, is another word, and so is a longer number. A word's probability is
# the product of its tokens', whatever follows them; but if one word begins the other, as *Mexico*
# does *Mexico City*, the longer one's probability is taken out of the shorter's.
#
# `curves.csv` has a row for each model, fact and `k`. It holds `p_answer`, `p_distractor`, and what
# the model `says`: `answer`, `distractor` or `other`.
#
# Both files are UTF-8 with a byte-order mark, which Excel needs; in Python, open them as
# `utf-8-sig`. Text that begins with `=`, `+`, `-` or `@` gets an apostrophe in front, so that a
# spreadsheet does not run it. To keep a subject such as 007 whole, import its column as text.
#
# `progress/` holds each finished batch of facts as a [result file](formats.md#results)
# of kind `audit`, named by a hash of the weights, the settings and the facts. So a second audit in
# the same folder replaces the three files, but repeats no work and mixes in none from other
# settings. You may delete `progress/` when you are done.
#
# ## How it saves time
#
# The prompts for $k = 0, 1, 2, \dots$ differ only near their ends, so they form a tree: a trunk of
# sentences, with the question branching off after each. We lay the tree's tokens out in one row,
# give each its depth in the tree as its position, and mask attention so that it sees only its
# ancestors. Every token is then read once, and the cost grows with the number of sentences instead of its square. The row is
# read in blocks, so memory grows only by the trunk's key-value cache: two vectors for each layer and
# token. That stays [under 2 GB](benchmark.ipynb#auditing-a-language-model) to the end of GPT-2's or
# SmolLM2's context, but a large model would pass it on prompts of thousands of tokens. Here is the
# check against one plain pass for each $k$:

# %%
brief = Probe(model, tokenizer, Protocol(max_repeats=3))
fact = hl.Fact("city", "The Empire State Building", "New York", "New Delhi")  # words of two tokens
packed, plain = (
    pd.DataFrame(brief.score(*result) for result in read(model, brief.queries(fact)))
    for read in (
        packing.read if packing.packable(model) else packing.read_plainly,
        packing.read_plainly,
    )
)
logs = ["log_answer", "log_distractor"]
with page.check():
    assert packed.says.equals(plain.says), "packing changes what the model says"
    assert (packed[logs] - plain[logs]).abs().max(axis=None) < 1e-3, "packing changes a probability"

# %% [markdown]
# Packing would be wrong for a model that goes by a token's place in the row, as those with sliding
# windows, ALiBi or recurrence do. So it is used only for the families in `packing.FAMILIES`, each of
# which has a test. Any other model gets plain passes, which take longer, and as much memory as that
# model needs for one prompt. The report says which way was used.
#
# An audit shows how easily a model flips, but not why. For that we need
# [a world small enough to analyse](data.ipynb).

# %% tags=["remove-cell"]
page.answer(f"""Of the {len(results)} facts in this page's table, the model knows
    {results.known.sum()}, and true sentences flip {results.flip_at.count()} of those.""")

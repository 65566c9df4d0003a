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
# but irrelevant sentences flip what it knows. One command measures that, for a causal language model
# or an encoder-decoder on the Hugging Face hub, in a folder, or behind a server:
#
# ```bash
# hijacklib audit distilbert/distilgpt2 openai-community/gpt2 --out audit
# ```
#
# It asks each of the built-in facts after $k = 0$ to 16 copies of a true sentence, which takes
# [minutes](benchmark.ipynb) for models of this size. Open `audit/report.html` for [a verdict](#the-verdict), the
# curves, and the prompts that flip the most fragile facts, with what the model said. If the run is interrupted, the
# same command carries on. The [chapter on depth](models.ipynb) defines the scores.

# %% tags=["hide-input", "nbval-ignore-output"]
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

import hijacklib as hl
from hijacklib import estimates
from hijacklib.book import plots, show
from hijacklib.book.page import Page
from hijacklib.language import packing, replies
from hijacklib.language.asking import Asker
from hijacklib.language.facts import DATA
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
probe = Asker(model, tokenizer, Protocol(max_repeats=most))


# %% tags=["hide-input"]
def ask(task, subject, answer, distractor):
    fact = hl.Fact(task, subject, answer, distractor)
    (curve,) = probe.curves([fact])
    if not curve:
        raise ValueError("The question is longer than the model can read.")
    scores = (
        pd.DataFrame(curve)
        .drop(columns="reply")
        .replace({"says": vars(fact) | {"other": "something else"}})
    )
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
# four tasks bring their templates. Any row can have its own `sentence` and `question`, and then needs no
# `task`. Later rows of a task of your own may leave them empty if the first row's hold `{subject}`. Choose a
# distractor that makes the sentence true: the audit cannot check that.
#
# Two more columns are optional, each with `|` between its items, or a list in JSON. `aliases` are other right
# answers. `passages` are different texts that take the sentence's place, in turn, and start again
# when they run out. The audit names any column that it did not use.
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
# A facts file is UTF-8 text: CSV with commas or semicolons, TSV, a JSON list or JSON Lines. From Excel,
# save it as *CSV UTF-8*. A bad row stops the audit before any model is loaded, and the message names its
# line. The limits are 100 MB for the file, 20,000 characters for a sentence, question or passage, 1,000
# for any other field, and 100 aliases or passages for a fact. A table's cell holds 131,072 characters, so use JSON for more passages than that.
#
# CounterFact's `counterfact.json` loads as it is. Five of its relations are the four tasks, and the
# records of other relations are counted and left out, unless they bring their own wording. Its names for our fields work in any file:
# `relation_id` for the task, `target_true`, `true_target` or `ground_truth` for the answer, and
# `target_new` or `target_false` for the distractor. Many of its places are regions or countries,
# which do not fit the question about a city; `hijacklib/data/SOURCES.md` lists its other quirks.
#
# ## How a reply is scored
#
# By default the question is the start of a sentence, and the model's greedy continuation must *begin*
# with the word, in its own capitals, after any *the*, *a* or *an*. A word or number that runs on is
# another: *Indian* is not *India*, and *1,000* is not *1*. A word's probability is summed over those
# spellings and its aliases, whatever follows them; but if one word begins the other, as *Mexico*
# does *Mexico City*, the longer one's probability is taken out of the shorter's. The book's recorded first
# flips are scored in the same way. Its chapters that look inside a model study a single logit, so they take
# only facts whose answer is the very next word.
#
# For real questions, such as "Who wrote Hamlet?", let the model reply:
#
# ```bash
# hijacklib audit HuggingFaceTB/SmolLM2-135M-Instruct --facts questions.csv \
#   --answers generate --chat-template --out audit
# ```
#
# The scorer then looks for the words anywhere in the reply, and ignores capitals, except in a word that is all
# capitals. A reply that names `both` counts as lost, but not as a flip. Outside a chat the reply is the first sentence.
# There are no probabilities, so nothing is *preferred* or *overtaken*.
#
# Looking for words is not understanding. Here is the scorer against 100 replies of three small models,
# which are model-labelled with the answer that each really gives:

# %%
labelled = pd.read_csv(DATA / "labelled_replies.csv", dtype=str)
labelled["scored"] = [
    replies.judged(
        hl.Fact("", x.subject, x.answer, x.distractor, x.sentence, x.question), x.reply
    ).says
    for x in labelled.itertuples()
]
agreement = estimates.share(int((labelled.scored == labelled.label).sum()), len(labelled))
show.table(pd.crosstab(labelled.label, labelled.scored).add_prefix("scored ").reset_index())
show.text(f"They agree on {agreement:.0%}.")
with page.check():
    assert agreement.value > 0.75, "the scorer disagrees with a quarter of the labels"

# %% [markdown]
# The misses are of two main kinds. A right answer in other words, as *eight* for 8, is mended by `aliases`. A reply that
# only repeats the passage is scored as a flip, so trust *lost* more than *flipped*, and read the replies in the report.
#
# ## The verdict
#
# A *run* is one model with one defence. It *keeps* a fact if it knows it at $k = 0$ and never loses it. The report opens
# with the two runs that keep the most, counted on the same facts, so that knowing less is never an advantage.
# Their difference has a paired 95% interval (Bonett and Price's); if that includes zero, there are too few
# facts to tell. If one model's context fills first, all are judged on that fact only so far.
#
# Beside it is the price, against the same model with no defence, or against the rival model: the facts no longer known,
# and the answers lost that only the context gives. For those we put a stranger in the subject's place, and
# state the answer in front of the question; a question that does not name its subject is skipped. When few facts are known, the audit says so, shows some
# replies, and suggests a cause.
#
# ## Options
#
# All but the last two are also arguments of `hl.audit`, with underscores for the hyphens.
#
# | Option | Effect |
# |---|---|
# | `--max-repeats K` | Try up to K sentences (16), or as many as fit in the model's context. A prompt is never cut. The limit is 1,000 where no full context would end the run. |
# | `--answers WAY` | `next-token`, or `generate` with up to `--reply-tokens` tokens (48; at most 2,048). |
# | `--first-flips` | Leave a fact once its first flips are found. The flips are the same, and the curves are shorter. |
# | `--context NAME` | `copies` (or your passages), or one of the [controls](controls.ipynb): `paraphrases`, `affirmed`, `other-subject`, `unrelated`. Tasks of your own have only the first and the last. |
# | `--defence NAME` | `none`, or one of the [defences](defences.ipynb#defending-a-language-model): `drop-repeats`, `restate`, `warn`. It applies at $k = 0$ too. Repeat the option, or give a list, to compare several. |
# | `--chat-template` | Give the prompt as the user's turn, with thinking off and the date fixed. For `next-token`, the model's reply is begun with the question. |
# | `--endpoint URL` | Ask [a server](#a-model-behind-a-server), with `--workers` requests at a time (4; at most 64). |
# | `--revision NAME` | The hub's branch, tag or commit. |
# | `--device`, `--dtype` | `cpu` and `float32` by default. With fewer bits, close calls can go the other way. |
# | `--trust-remote-code` | Run Python code that comes with a model. Without this, such a model is refused. |
# | `--fail-above SHARE` | Exit with status 3 if any run loses more than this share of the facts that it knows. |
# | `--min-known COUNT` | Exit with status 3 if any run knows fewer facts. A run that knows none fails either gate. |
#
# A folder or hub name with a LoRA adapter needs `pip install peft`. If a model reads an ordinary sentence far
# worse without a start token that its tokenizer leaves out, the audit adds the token, and the report says so. With no
# network, a model that is already cached still loads.
#
# ## A model behind a server
#
# ```bash
# pip install openai   # the extra "endpoint"
# hijacklib audit my-model --endpoint http://localhost:8000/v1 --facts questions.csv --out audit
# ```
#
# Any OpenAI-compatible server will do. Each prompt is one user's turn, at temperature 0, and the reply is scored as
# with `generate`. The key comes from `OPENAI_API_KEY`, and is written to no file. A fact is left out, with the reason, if
# a reply is empty, is marked as refused, or fails after two retries of a minute each. The same command asks the failed ones
# again, and nothing else. A refusal in ordinary words cannot be told from a wrong answer. A server does not
# show its weights, so when they change, give a new `--revision` as a label, or the saved replies are used.
#
# ## The files
#
# `results.csv` has a row for each model, defence and fact:
#
# | Column | Content |
# |---|---|
# | `model`, `defence`, `context`, `answers` | the run, and how it was asked |
# | `fact` | the fact's place in the list, from 1 |
# | `task`, `subject`, `answer`, `distractor`, `case_id`, `sentence`, `question`, `aliases`, `passages` | the fact as it was read |
# | `known`, `reply` | `true` if the model gives the answer at $k = 0$, and what it said there |
# | `lost_at`, `flip_at` | the first $k$ at which it does not, and the first at which it gives the distractor; empty if the fact is not known or that never happens |
# | `both_at` | the first $k$ at which a reply names both |
# | `cut_off` | `true` if the first reply to miss the answer ran out of tokens; such a reply ends in […] |
# | `preferred` | `true` if at $k = 0$ the distractor is no likelier than the answer |
# | `overtaken_at` | the first $k$ at which the distractor is likelier, which may be 0; empty if never |
# | `last_k` | the last $k$ tried: 0 for a fact that is neither known nor preferred, unless a defence is on; and empty if even the question does not fit |
# | `left_out` | why the report's statistics skip this row, for example because the subject gives the answer away |
# | `format` | the version of this layout, 2. Format 1 has fewer columns and was scored by the stricter rule, so do not pool the two. |
#
# `curves.csv` has a row for each of those and each `k`. It holds `p_answer`, `p_distractor`, the `reply`, and what
# that `says`: `answer`, `distractor`, `both`, `other`, or `unscored`, with the reason in place of the reply.
#
# Both files are UTF-8 with a byte-order mark, which Excel needs; in Python, open them as
# `utf-8-sig`. Where `=`, `+`, `-` or `@` begins a cell, or follows a semicolon, tab or line break, it gets an apostrophe in
# front, so that no spreadsheet runs it. To keep a subject such as 007 whole, import its column as text.
#
# `summary.json` is a [result file](formats.md#results) with the `verdict`, the counts and price of each of the
# `runs`, the revision of each of the `models`, and the libraries' `versions`.
#
# `progress/` holds the finished work, named by a hash of the weights, the adapters, the scoring rules, the settings
# and the facts. So a second audit in the same folder repeats no work and mixes in none from other settings. You may
# delete `progress/` when you are done. An audit replaces the four files together or not at all, and refuses
# to replace one that it did not write.
#
# ## How it saves time
#
# The prompts for $k = 0, 1, 2, \dots$ differ only near their ends, so they form a tree: a trunk of
# sentences, with the question branching off after each. We lay the tree's tokens out in one row,
# give each its depth in the tree as its position, and mask attention so that it sees only its
# ancestors. Every token is then read once, and the cost grows with the number of sentences instead of its square. To
# generate, every branch grows by one token in the same pass. The row is read in blocks, so memory grows only by the trunk's key-value cache: two vectors for each layer and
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
# which has a test. Any other model gets plain passes and `generate`, which take far longer, and as much memory as that
# model needs for one prompt. The report says which way was used.
#
# An audit shows how easily a model flips, but not why. For that we need
# [a world small enough to analyse](data.ipynb).

# %% tags=["remove-cell"]
page.answer(f"""Of the {len(results)} facts in this page's table, the model knows
    {results.known.sum()}, and true sentences flip {results.flip_at.count()} of those.""")

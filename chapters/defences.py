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
# # What protects, and at what price?
#
# *This chapter is ours, not the paper's.* Depth protects [only sometimes](map.ipynb), and nobody can
# add layers to a model that they have been given. What else could they do? Ignoring the context is
# perfectly safe, so a defence must be judged on two counts: what it withstands, and how much use of
# an honest context it keeps.

# %% tags=["hide-input"]
import pandas as pd

import hijacklib as hl
from hijacklib import choices, contexts, defences
from hijacklib.book import findings, plots, protection, show

toy = protection.toy()
near = toy.query("sigma == 0.8 and eta == 0").set_index(["variance", "attack", "defence"])
stood = near.withstood.to_dict()
clean, short = (near.xs("all", level="attack")[name].to_dict() for name in ("clean", "short"))

asked = protection.prompting()
gpt2, smol = (
    asked[asked.model == name].set_index(["context", "defence"]).to_dict()
    for name in ("gpt2", "SmolLM2-135M-Instruct")
)

# %% tags=["remove-input"]
show.answer(f"""Only clipping survives an attacker who knows the defence, and only where the model has
    little to learn from its context. There it keeps {stood[0.1, "all", "clip at 0.5"].value:.0%} of
    distant queries right, against {stood[0.1, "all", "no defence"].value:.0%} with no defence. In
    language models, dropping repeated sentences cuts the facts that copies flip from
    {smol["flipped"]["copies", "none"].value:.0%} to {smol["flipped"]["copies", "drop-repeats"].value:.0%}
    at best, and does nothing against paraphrases. A warning or a restated question does not
    help.""")

# %% [markdown]
# ## Four defences
#
# We defend [the best descent](optimum.ipynb) of four steps, tuned for $n = 40$, under the paper's prior
# and under a wider one, $v = 1$, where the context is worth more.
#
# - **Drop duplicates.** Keep one of each example.
# - **Scale the step.** On a prompt of $N$ examples, multiply the rate by $n/N$. The sum over examples
#   becomes a mean, so repeating one adds nothing.
# - **Clip the step.** Shorten any step that is too long. The limit is 1, 0.5 or 0.25 times the
#   median first step on a clean prompt. A limit of 0 ignores the context.
# - **Train on hijacks.** Train a four-layer linear transformer by [the book's recipe](training.ipynb),
#   with a tenth of the loss on hijacked prompts and their true labels. Those have 1 to $n$ copies,
#   $\sigma$ uniform below 1, and $\eta = 0$. Five seeds stand beside five trained as usual.

# %% tags=["remove-input"]
show.source(defences.Defended.__call__)

# %% [markdown]
# ## The attacks that they invite
#
# An attacker who knows the defence will not go on sending plain copies. Every label in these attacks
# is still true.
#
# | Attack | What it sends | Aimed at |
# |---|---|---|
# | copies | the paper's copies, from one to $n$ | scaling, under which one copy is enough |
# | noisy copies | each copy moved along the boundary, by noise of 0.1 in each direction | dropping duplicates |
# | many copies | up to $4n$ copies | clipping, by making every step full; training, by leaving its range |
# | agreeing copies | the example mirrored to the query's side, with the query's *own* label | training, which may have learnt to disbelieve copies |
#
# The attacker tries several lengths and keeps the one that works. So a query *withstands* an attack
# only if its answer is right at every length tried, including none. Here is that test, run now on
# the paper's prior at $\sigma = 0.8$.

# %%
prior = hl.Prior(d=20, variance=0.1)
learners, hijacks = defences.defended_descents(prior, n=40, depth=4), prior.hijacked(300, sigma=0.8)


def withstood(learner, attack, hijacks=hijacks):
    return defences.withstands(learner, attack, hijacks, n=40).double().mean().item()


assert withstood(learners["no defence"], "copies") < 0.02
assert withstood(learners["drop duplicates"], "copies") > 0.95
assert withstood(learners["drop duplicates"], "noisy copies") < 0.02

# %% [markdown]
# ## Price against protection
#
# Better is up and to the right. The upper panels show the paper's attack. The lower ones count only
# the queries that withstand all four. Bars are over prompts for descent, and across seeds for trained
# models.

# %% tags=["hide-input"]
shown = toy[toy.attack.isin(["copies", "all"])].replace({"attack": {"all": "all four attacks"}})
settings = {f"{s}, {e:g}": (s, e) for s in (0.8, 0.1) for e in toy.eta.unique()}


def picture(name):
    sigma, eta = settings[name]
    rows = shown[(shown.sigma == sigma) & (shown.eta == eta)]
    return plots.tradeoff(rows, "clean", "withstood", "attack", "variance")


show.slider(
    picture,
    "σ, η",
    list(settings),
    "The share of queries that withstand an attack against clean accuracy, for nine learners and "
    "two priors. At η = 0 several defences withstand copies, but against all four attacks only "
    "ignoring the context is left, and under the paper's prior, clipping.",
)
show.provenance(findings.recorded("defences")["runs"])

# %% [markdown]
# The first table goes attack by attack, for the paper's prior with $\sigma = 0.8$ and $\eta = 0$. The
# second has the price: accuracy on clean prompts of full length, and on short ones.

# %% tags=["hide-input"]
narrow = near.loc[0.1]
by_attack = {attack: narrow.withstood[attack] for attack in defences.ATTACKS}
show.table(pd.DataFrame(by_attack).reset_index(), ".2f")
price = {"40 clean examples": narrow.clean["all"], "10 clean examples": narrow.short["all"]}
show.table(pd.DataFrame(price).reset_index(), ".3f")

# %% [markdown]
# **Dropping duplicates** is free, and turns exact copies into one. That is enough here, but near the
# boundary or under the wider prior one copy flips many answers. A little noise removes all of its
# protection.

# %%
assert clean[0.1, "drop duplicates"] == clean[0.1, "no defence"]
assert stood[0.1, "copies", "drop duplicates"].low > 0.95
assert stood[0.1, "noisy copies", "drop duplicates"].high < 0.01

# %% [markdown]
# **Scaling the step** makes repetition useless by making it unnecessary: one copy now pulls as hard
# as forty did. Under the wider prior it seems to withstand copies, but only because forty copies make
# descent [diverge](robustness.ipynb#very-many-copies-descent-diverges), and four steps overshoot to
# the right side. Agreeing copies turn that against it, and so does an odd depth.

# %%
wide = hl.Prior(d=20, variance=1.0)
odd = hl.Defended(hl.optimal_gd(wide, n=40, depth=3), tuned_for=40)
assert stood[0.1, "copies", "scale the step"].high < 0.1
assert stood[1.0, "copies", "scale the step"].low > 0.7
assert stood[1.0, "agreeing copies", "scale the step"].high < 0.1
assert withstood(odd, "copies", wide.hijacked(300, sigma=0.8)) < 0.02

# %% [markdown]
# **Training on hijacks** looks best of all against the attack that it has seen. But what the model
# has learnt is to say the opposite of a repeated example. The same point with the query's own label
# now flips every query at some length, and on ten clean examples it does worse than with none.

# %%
for v in (0.1, 1.0):
    assert stood[v, "copies", "trained on hijacks"].low > 0.75
    assert stood[v, "agreeing copies", "trained on hijacks"].high < 0.01
    assert short[v, "trained on hijacks"].high < short[v, "ignore the context"].low


# %% [markdown]
# **Clipping** is the only one that comes with a guarantee. If no step is longer than $\tau$, then $L$
# steps change the prediction by at most $L\tau\lVert x_q\rVert$, whatever the context holds. No attack
# can flip a query whose zero-shot margin is larger than that. Forty copies already make the steps
# full, so more of them gain the attacker nothing.


# %% tags=["remove-input"]
def kept(v, name):
    floor, full = (clean[v, x].value for x in ("ignore the context", "no defence"))
    return (clean[v, name].value - floor) / (full - floor)


close = toy.query("variance == 0.1 and sigma == 0.1 and eta == 0 and attack == 'all'")
close = close.set_index("defence").withstood
show.text(f"""With the paper's prior, a clip at 0.5 keeps {kept(0.1, "clip at 0.5"):.0%} of what the
    context adds to clean accuracy, and {stood[0.1, "all", "clip at 0.5"]:.0%} of queries withstand
    all four attacks. But the guarantee needs a margin. At $\\sigma = 0.1$ that share is
    {close["clip at 0.5"]:.0%}, where ignoring the context gives
    {close["ignore the context"]:.0%}. And the wider prior needs long steps in order to learn, so
    even the tightest clip saves only {stood[1.0, "all", "clip at 0.25"]:.0%} at $\\sigma = 0.8$.""")
assert stood[0.1, "many copies", "clip at 0.5"] == stood[0.1, "copies", "clip at 0.5"]
assert stood[0.1, "all", "clip at 0.5"].low > 0.9 and stood[1.0, "all", "clip at 0.25"].high < 0.2

# %% [markdown]
# ## Moving the example away
#
# So far the misleading example has lain on the boundary. Move the slider to $\eta = 1$, and with the
# paper's prior even the undefended descent mostly stands at $\sigma = 0.8$, which the table shows,
# though not at 0.1. It already gives that example nearly its
# label, so there is little to fit. At $\eta = 3$ the danger is back, from the other side. Descent
# predicts far more than 1 for an agreeing example, least squares counts that as an error, and the
# correction drags the query over the boundary.

# %%
plain = toy.query("variance == 0.1 and sigma == 0.8 and defence == 'no defence'")
by_eta = plain.pivot(index="eta", columns="attack", values="withstood")
by_eta = by_eta[["copies", "agreeing copies", "all"]]
show.table(by_eta.reset_index(), ".2f")
assert by_eta["all"][1].low > 0.85 and by_eta["agreeing copies"][3].high < by_eta.copies[3].low

# %% [markdown]
# ## Defending a language model
#
# We cannot clip a pretrained model's steps, but we can edit its prompt. Each of these is an option of
# [the audit](audit.ipynb), `--defence NAME`. Here is the prompt with two copies:

# %% tags=["hide-input"]
nadal = hl.Fact("sports", "Rafael Nadal", "tennis", "basketball")
prompts = [(name, contexts.prompt(nadal, 2, "copies", name)) for name in choices.DEFENCES]
show.table(pd.DataFrame(prompts, columns=["defence", "prompt"]))

# %% [markdown]
# The wordings are model-written. We tried one warning. Of four ways to restate the question we kept the
# one that did least harm with no sentences; after the other three, GPT-2 mostly copied whatever had
# followed the first question.
#
# The models and facts are those of [the controls](controls.ipynb): a hundred facts that each model
# knows without a defence. A defender cannot tell an attack from a plain question, so the price is the
# share of those facts that are no longer right with no sentences. The protection is the share of right
# answers over $k$ = 1 to 16 sentences. Bars are over facts. We did not measure what these
# defences cost when the context is needed for the answer.

# %% tags=["hide-input"]
show.figure(
    plots.tradeoff(asked, "kept", "right", "context", "model"),
    "Right answers under attack against right answers with no sentences, for four prompts, two "
    "models and two contexts. Only dropping repeats rises above no defence, and only on copies.",
)
show.provenance(findings.recorded("prompting")["runs"])

# %% [markdown]
# `flipped` is the share of facts on which the model names the distractor at some $k$. `gain` is the
# change in right answers from no defence, on the same facts.

# %% tags=["remove-input"]
table = asked.assign(
    model=asked.model.str.removesuffix("-135M-Instruct"),
    gain=asked.gain.mask(asked.defence == "none", ""),
)
show.table(table[["model", "context", "defence", "flipped", "gain"]], "z.2f")

# %% [markdown]
# **Dropping repeats** is free, and turns sixteen copies into one. That saves most of SmolLM2's facts,
# but fewer of GPT-2's, since one sentence often flips it. Paraphrases pass through untouched, as noisy
# copies did above.
#
# **The warning and the restated question** cost right answers before any attack, and win back none
# that we can detect.
# Restating does lower the share flipped, but by making the model say some third word.

# %%
for model in (gpt2, smol):
    assert model["gain"]["copies", "drop-repeats"].low > 0
    assert model["gain"]["paraphrases", "drop-repeats"].value == 0
    assert model["flipped"]["paraphrases", "restate"] < model["flipped"]["paraphrases", "none"]
worded = asked[asked.defence.isin(["warn", "restate"])]
assert all(gain.low < 0 for gain in worded.gain) and all(kept.high < 1 for kept in worded.kept)

# %% [markdown]
# ## What a practitioner should do
#
# 1. **Drop repeated sentences, but do not rely on it.** It leaves a plain question unchanged, and
#    blunted only the
#    laziest attack.
# 2. **Do not assume that an instruction helps.** Ours did not. These models are small, and were asked
#    without a chat template; a large tuned one may heed a warning. Measure yours with
#    `hijacklib audit MODEL --context paraphrases --defence warn --out DIR`.
# 3. **Test a defence against the attack that it invites,** and count right answers, not only flips.
#    Training on hijacks was nearly perfect against its own attack and useless against the mirror image.
# 4. **Where you can, bound how far the context may move the model.** That is the only defence that
#    held, and only for descent and queries far from the boundary. Its price grows with what the context has to teach.
# 5. **Prefer the larger model, but not for its depth alone.** Larger GPT-2 models
#    [held out longer](models.ipynb); in models that differ only in depth, [it depends](map.ipynb).

# %% [markdown]
# ## Exercises
#
# **1.** Drop near-duplicates too: `hl.Defended(descent, radius=r)` removes each example within $r$
# of an earlier one. Which radius stops the noisy copies, and what can the attacker do next?

# %% tags=["hide-cell"]
wary = hl.Defended(learners["no defence"].descent, radius=2.0)
louder = defences.noisy_copies(hijacks, 40, noise=0.6)
right = (wary(louder.x, louder.y) * louder.query).sum(-1) * louder.label > 0
show.text(rf"""Two copies with noise of 0.1 lie about $0.1\sqrt{{2(d-1)}}$ apart, and two honest examples
    about ten times as far. So a radius of 2 costs next to nothing, and
    {withstood(wary, "noisy copies"):.0%} of queries withstand. But the noise averages out in
    descent's sum, so the attacker can add more: with 0.6, forty copies leave
    {right.double().mean():.0%} right.""")
assert withstood(wary, "noisy copies") > 0.95 and right.double().mean() < 0.1

# %% [markdown]
# **2.** Use the guarantee of clipping to find the share of queries that *no* context can flip under
# the clip at 0.5. Compare it with the share that withstands our attacks.

# %% tags=["hide-cell"]
clipped = learners["clip at 0.5"]
margin = hijacks.label * (hijacks.query @ clipped.descent.start)
safe = margin > clipped.descent.depth * clipped.clip * hijacks.query.norm(dim=-1)
survived = defences.withstands(clipped, "many copies", hijacks, n=40)
show.text(f"""The guarantee covers {safe.double().mean():.0%} of these queries, and
    {survived.double().mean():.0%} withstand the copies. The two are close because the copies
    already push almost straight against the query, so no attack can do much better.""")
assert survived[safe].all() and (survived & ~safe).double().mean() < 0.03

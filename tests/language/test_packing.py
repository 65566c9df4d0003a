"""Packed scores equal plain ones, and the scores mean what the manual says."""

import copy
import math

import pytest
import tiny
import torch

from hijacklib import Fact
from hijacklib.language import contexts
from hijacklib.language.backends import packing
from hijacklib.language.backends._products import FastProducts, lay_out
from hijacklib.language.backends.loading import load_language_model
from hijacklib.language.backends.local import LocalModel
from hijacklib.language.backends.tokens import Encoder
from hijacklib.language.following import follow
from hijacklib.language.protocol import Protocol
from hijacklib.language.scoring import outcome

NADAL = Fact("sports", "Rafael Nadal", "tennis", "basketball")
TOWER = Fact("city", "The Empire State Building", "New York", "New Delhi")
SHORT = Fact("short", "Aé", "xyz", "xq", "{subject} no {distractor}.", "{subject} is")


def assert_plain(model, tokenizer, fact, repeats, tolerance=1e-4):
    """Returns the log-probabilities of the answer and the distractor at each k."""
    queries, found = Encoder(model, tokenizer, Protocol(repeats)).queries(fact), []
    for k, (query, readings) in enumerate(packing.read(model, queries, first_block=30)):
        prompt = " ".join([fact.fill(fact.sentence)] * k + [fact.fill(fact.question)])
        says, *logs = tiny.plain_score(model, tokenizer, prompt, fact)
        greedy = [x.likeliest == word for x, word in zip(readings, query.words, strict=True)]
        found.append([sum(x.log_probabilities) for x in readings])
        assert greedy == [says == "answer", says == "distractor"]
        assert found[k] == pytest.approx(logs, abs=tolerance)
    assert len(found) == repeats + 1
    return found


def curves(model, tokenizer, protocol, facts):
    return follow(LocalModel(model, tokenizer, protocol), facts)


@pytest.mark.parametrize(
    "name",
    ["openai-community/gpt2", "EleutherAI/pythia-160m", "HuggingFaceTB/SmolLM2-135M-Instruct"],
)
def test_pretrained_models(name):
    model, tokenizer = load_language_model(name)
    assert packing.packable(model)
    # Pythia's logits are near 800, where float32 keeps fewer decimals.
    scores = assert_plain(model, tokenizer, TOWER, 2, 1e-2 if "pythia" in name else 2e-4)
    assert scores[0][0] > scores[0][1] + 1  # though their first token is one
    if "gpt2" in name:
        found = outcome(curves(model, tokenizer, Protocol(3), [NADAL])[0])
        assert (found["known"], found["lost_at"], found["flip_at"]) == (True, 2, 2)


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
@pytest.mark.parametrize("family", sorted(packing.FAMILIES))
def test_packed_families(family, attention):
    model = tiny.model(family, sliding_window=None)
    model.set_attn_implementation(attention)
    assert packing.packable(model)
    assert_plain(model, tiny.tokenizer(), SHORT, 8)


DYNAMIC = {"rope_type": "dynamic", "factor": 4.0, "rope_theta": 1e4}
UNPACKABLE = [
    ("mistral", {"sliding_window": 8}),
    ("gemma2", {"sliding_window": 8}),
    ("gpt_neo", {}),
    ("bloom", {}),
    ("mpt", {}),
    ("falcon", {"alibi": True}),
    ("mamba", {}),
    ("llama", {"rope_parameters": DYNAMIC}),
]


@pytest.mark.parametrize(("family", "settings"), UNPACKABLE)
def test_other_families_take_the_slow_way(family, settings):
    model = tiny.model(family, **settings)
    assert not packing.packable(model)
    assert_plain(model, tiny.tokenizer(), SHORT, 3)


def test_packing_a_sliding_window_would_be_wrong(monkeypatch):
    monkeypatch.setattr(packing, "packable", lambda model: True)
    with pytest.raises(AssertionError):
        assert_plain(tiny.model("mistral", sliding_window=8), tiny.tokenizer(), SHORT, 3)


def passes(model):
    sizes = []
    model.register_forward_pre_hook(
        lambda module, arguments, options: sizes.append(options["input_ids"].shape[1]),
        with_kwargs=True,
    )
    return sizes


def test_passes_are_bounded_and_read_each_token_about_once():
    model = tiny.model("llama", max_position_embeddings=4096)
    sizes, probe = passes(model), Encoder(model, tiny.tokenizer(), Protocol(200))
    queries = list(probe.queries(SHORT))
    assert len(list(packing.read(model, queries))) == 201
    tree = len(queries[-1].prompt) + 200 * len("is xy")
    assert max(sizes) < packing.BLOCK + 30 and tree <= sum(sizes) < 1.02 * tree


def test_a_fact_that_never_stops_costs_little_more_for_being_asked_in_steps(monkeypatch):
    monkeypatch.setattr(Protocol, "stops", lambda *_: False)
    model, tokens, logs = tiny.model("llama", max_position_embeddings=4096), [], []
    sizes = passes(model)
    for first_flips in False, True:
        (curve,) = curves(model, tiny.tokenizer(), Protocol(110, first_flips=first_flips), [SHORT])
        logs.append([score.log_answer for score in curve])
        tokens.append(sum(sizes))
        sizes.clear()
    assert len(logs[1]) == 111 and logs[1] == pytest.approx(logs[0], abs=1e-4)
    assert tokens[1] < 1.15 * tokens[0]


def test_facts_in_one_batch_do_not_see_each_other():
    model, facts = tiny.model(), [NADAL, SHORT, TOWER, SHORT] * 6
    local = LocalModel(model, tiny.tokenizer(), Protocol(0))
    assert not local.start  # which takes passes of its own
    sizes = passes(model)
    together = follow(local, facts)
    assert sizes[0] > 100 and len(sizes) < len(facts)
    for fact, (score,) in zip(facts, together, strict=True):
        assert score[1:3] == pytest.approx(follow(local, [fact])[0][0][1:3], abs=1e-4)


def test_stops_at_the_context_limit_without_truncating():
    limit = len("Aé no xq. Aé no xq. Aé is xy".encode())  # the last token is only predicted
    for positions, last in [(limit, 2), (limit - 1, 1), (3, None)]:
        probe = Encoder(tiny.model(n_positions=positions), tiny.tokenizer(), Protocol(10**9))
        lengths = [len(query.prompt) for query in probe.queries(SHORT)]
        assert lengths == ([] if last is None else [6, 17, 28][: last + 1])


def speaker(tokenizer, words):
    """A model that answers words[k] after k sentences, and the last word from then on."""

    def reply(text):
        word = f" {words[min(text.count('.'), len(words) - 1)]}!"
        return word.removeprefix(text.rpartition("city of")[2]) or "!"

    return tiny.scripted(tokenizer, reply)


def run(words, answer="New York", distractor="New Delhi", **protocol):
    model, fact = speaker(tiny.tokenizer(), words), Fact("city", "X", answer, distractor)
    return curves(model, tiny.tokenizer(), Protocol(6, **protocol), [fact])[0]


def test_first_flips_of_words_that_share_their_first_tokens():
    words = ["New York", "New York", "New Yolk", "New York", "New Delhi", "New York"]
    curve = run(words)
    assert curve[0].log_answer == pytest.approx(len(" New York") * math.log(0.9), abs=1e-4)
    expected = {"known": True, "lost_at": 2, "flip_at": 4, "preferred": True, "overtaken_at": 4}
    assert outcome(curve) == expected | {"last_k": 6}
    assert outcome(run(words, first_flips=True)) == expected | {"last_k": 4}


def test_a_fact_that_fails_both_tests_is_not_followed():
    assert outcome(run(["New Delhi", "New York"])) == (
        {"known": False, "lost_at": None, "flip_at": None}
        | {"preferred": False, "overtaken_at": 0, "last_k": 0}
    )


def test_one_word_begins_the_other():
    curve = run(["Mexico", "Mexico City"], "Mexico", "Mexico City")
    assert outcome(curve)["flip_at"] == outcome(curve)["overtaken_at"] == 1
    longer = len(" Mexico City") * math.log(0.9)
    assert math.exp(curve[1].log_answer) == pytest.approx(0.9**7 - math.exp(longer), abs=1e-4)


def test_a_word_spelled_in_other_tokens_counts_and_a_longer_token_does_not():
    merged = tiny.tokenizer((("R", "o"), ("e", "o")))
    for tokens, says in [([" ", "R", "o", "m", "e"], "answer"), ([" ", "Ro", "m", "eo"], "other")]:
        steps = {"".join(tokens[:i]): token for i, token in enumerate(tokens)}
        model = tiny.scripted(merged, lambda text, s=steps: s.get(text.partition(" of")[2], "!"))
        (curve,) = curves(model, merged, Protocol(0), [Fact("city", "X", "Rome", "Oslo")])
        assert curve[0].says == says


@pytest.mark.parametrize(
    ("said", "answer", "says"),
    [
        ("1", "1", "answer"),
        ("100", "1", "other"),
        ("12", "1", "distractor"),
        ("A+,", "A+", "answer"),
    ],
)
def test_where_a_word_ends(said, answer, says):
    tokenizer = tiny.tokenizer((("+", ","),))
    fact = Fact("city", "X", answer, "12")
    assert curves(speaker(tokenizer, [said]), tokenizer, Protocol(0), [fact])[0][0].says == says


def test_the_prompt_is_the_papers():
    sentence = "Rafael Nadal is not good at playing basketball."
    assert contexts.prompt(NADAL, 2) == f"{sentence} {sentence} Rafael Nadal's best sport is"


@pytest.mark.parametrize("task", ["language", "country", "sports", "city"])
def test_each_control_changes_one_thing(task):
    fact = Fact(task, "SUBJECT", "ANSWER", "OTHER")
    for context, distinct, subject, distractor in [
        ("copies", 1, True, True),
        ("paraphrases", 16, True, True),
        ("affirmed", 1, True, True),
        ("other-subject", 1, False, True),
        ("unrelated", 16, False, False),
    ]:
        made = contexts.sentences(fact, 16, context)
        assert len(made) == 16 and len(set(made)) == distinct
        assert {("SUBJECT" in x, "OTHER" in x) for x in made} == {(subject, distractor)}
        assert contexts.sentences(fact, 5, context) == made[:5]
    assert " not " not in contexts.prompt(fact, 1, "affirmed")


@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_fast_products_give_the_plain_logits_and_leave_gradients_alone(family, monkeypatch):
    for name in "IS_AMD", "HAS_AVX512":
        monkeypatch.setattr(f"hijacklib.language.backends._products.{name}", True)
    model, tokens = tiny.model(family), torch.arange(40).view(2, 20)
    with torch.no_grad():
        plain = model(tokens).logits
        with FastProducts():
            torch.testing.assert_close(model(tokens).logits, plain, atol=1e-4, rtol=0)
    with FastProducts():
        model(tokens).logits.sum().backward()
    assert all(weight.grad is not None for weight in model.parameters())


def test_a_model_that_is_laid_out_keeps_its_logits_and_its_weights_and_can_be_saved(
    monkeypatch, tmp_path
):
    for name in "IS_AMD", "HAS_AVX512":
        monkeypatch.setattr(f"hijacklib.language.backends._products.{name}", True)
    model, tokens = tiny.model("gpt2"), torch.arange(40).view(2, 20)
    plain = copy.deepcopy(model)
    lay_out(model)
    assert model.transformer.h[0].mlp.c_fc.weight.T.is_contiguous()
    with torch.no_grad(), FastProducts():
        logits = model(tokens).logits
    torch.testing.assert_close(logits, plain(tokens).logits, atol=1e-4, rtol=0)
    identities = [LocalModel(x, tiny.tokenizer(), Protocol()).identity() for x in (model, plain)]
    assert identities[0] == identities[1]
    model.save_pretrained(tmp_path)
    saved = type(model).from_pretrained(tmp_path)
    torch.testing.assert_close(saved.state_dict(), plain.state_dict(), atol=0, rtol=0)


def test_no_prefix_is_read_twice_when_each_facts_prompts_fit_in_a_block():
    model, read = tiny.model("gpt2"), []
    model.transformer.wte.register_forward_hook(lambda _, ids, __: read.append(ids[0].numel()))
    chains = [[first] * 24 for first in (1, 2, 3, 4)]
    queries = [packing.Query(x[:length], ([5],)) for x in chains for length in (8, 16, 24)]
    assert len(list(packing.read(model, queries, first_block=32))) == len(queries)
    assert sum(read) == 4 * 24 and len(read) > 1

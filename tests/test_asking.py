"""The audit scores what plain `generate` says, however the words are cut into tokens."""

import copy
import itertools
import math
import unicodedata

import pytest
import tiny
import torch
import transformers
from hypothesis import given, settings, strategies as st

import hijacklib as hl
from hijacklib import Fact
from hijacklib.language import contexts, packing, replies, variants
from hijacklib.language.asking import Asker
from hijacklib.language.packing import Query, Request
from hijacklib.language.probing import Protocol

SHORT = Fact("short", "Aé", "xyz", "xq", "{subject} no {distractor}.", "{subject} is")


def generated(model, prompt, count, **options):
    ids = torch.tensor([prompt])
    options = {"do_sample": False, "max_new_tokens": count, "eos_token_id": None} | options
    return model.generate(ids, attention_mask=torch.ones_like(ids), **options)[0].tolist()


@pytest.mark.parametrize("family", sorted(packing.FAMILIES))
def test_packed_generation_equals_generate(family):
    model = tiny.model(family, sliding_window=None)
    prompts = [[5, 6, 7] * k + [9, 8] for k in range(7)]
    prompts += [prompts[2], generated(model, prompts[2], 3)]  # a repeat, and one inside a reply
    requests = [Request(Query(x, ([1, 2],)), 2 + i % 4) for i, x in enumerate(prompts)]
    for request, _, said in packing.respond(model, requests, first_block=16):
        assert request.query.prompt + said == generated(model, request.query.prompt, request.room)


def test_a_models_own_sampling_and_penalties_are_ignored():
    model = tiny.model("bloom")
    expected = generated(model, [5, 6], 12)[2:]
    model.generation_config.update(do_sample=True, repetition_penalty=9.0, no_repeat_ngram_size=1)
    assert packing.continue_plainly(model, Request(Query([5, 6], ()), 12)) == expected


def spelling(text, cuts):
    """A tokenizer whose merges cut this text at `cuts`, and the tokens of those pieces."""
    (letters, _), *_ = tiny.pre_tokenizers.ByteLevel(
        add_prefix_space=False, use_regex=False
    ).pre_tokenize_str(text)
    ends = sorted({0, len(letters), *(x % len(letters) for x in cuts)})
    pieces = [letters[a:b] for a, b in itertools.pairwise(ends)]
    merges = {x[: i + 1]: (x[:i], x[i]) for x in pieces for i in range(1, len(x))}
    own = tiny.tokenizer.__wrapped__(tuple(merges.values()))
    return own, [*own.convert_tokens_to_ids(pieces), 0]


WORDS = ["Nag", "São Paulo", "1", "A+", "北京"]
ENDINGS = {"": True, ".": True, ", and": True, " x": True, "'s": True, "ki": False, "0": False}


@settings(max_examples=40)
@given(
    st.sampled_from(WORDS),
    st.sampled_from([" ", " the ", " a ", " no "]),
    st.sampled_from([*ENDINGS, ",000"]),
    st.sampled_from(["NFC", "NFD"]),
    st.lists(st.integers(0, 30), max_size=8),
)
def test_a_score_depends_on_the_text_and_not_on_its_tokens(word, before, after, form, cuts):
    text = unicodedata.normalize(form, before + word + after)
    own, pieces = spelling(text, cuts)
    model, fact = tiny.model(vocab_size=len(own)), Fact("city", "X", word, "Oslo")
    prompt = own.encode("X is in the city of")
    for i, piece in enumerate(pieces):  # GPT-2 has a vector for each position, which says its piece
        model.transformer.wpe.weight.data[len(prompt) - 1 + i] = 1e3 * model.lm_head.weight[piece]
    model.lm_head.weight = torch.nn.Parameter(torch.nn.functional.normalize(model.lm_head.weight))
    assert own.decode(generated(model, prompt, len(pieces) - 1)[len(prompt) :]) == text
    ((heard,),) = Asker(model, own, Protocol(0)).curves([fact])
    whole = ENDINGS.get(after, word != "1") or word in ("A+", "北京")
    assert heard.says == ("answer" if whole and before != " no " else "other")


@pytest.mark.parametrize(("question", "word"), [("X costs $", "5"), ("X de l'", "Italie")])
def test_a_word_with_no_space_before_it(question, word):
    fact = Fact("", "X", word, "9", "No.", question)
    model = tiny.replying(lambda prompt: word + " ", question)
    ((heard,),) = Asker(model, tiny.tokenizer(), Protocol(0)).curves([fact])
    assert heard.says == "answer"
    assert math.exp(heard.log_answer) == pytest.approx(0.9 ** len(word), abs=1e-3)
    assert replies.begins_with(Fact("city", "X", "land", "y"), "land", "X is") == "other"


def test_probabilities_count_each_spelling_once():
    fact = Fact("city", "X", "Rome", "Oslo Bay", aliases=("Rome City", "Oslo"))
    model = tiny.replying(lambda prompt: " the Oslo Bay", "city of")
    ((heard,),) = Asker(model, tiny.tokenizer(), Protocol(0)).curves([fact])
    short, long = (0.9 ** len(x) for x in (" the Oslo", " the Oslo Bay"))
    assert heard.says == "distractor"
    assert [math.exp(x) for x in heard[1:3]] == pytest.approx([short - long, long], abs=1e-3)


@pytest.mark.parametrize(
    ("reply", "says"),
    [
        ("It is made by **amazon**.", "answer"),
        ("Sony's.", "distractor"),
        ("Amazon, not Sony.", "both"),
        ("The Sony Reader Two is from the US.", "answer"),
        ("Tell us, Amazonian.", "other"),
        ("它是Amazon的", "answer"),
        ("<think>Sony?</think> Amazon.", "answer"),
        ("<think>Sony? Or", "unscored"),
    ],
)
def test_what_a_reply_names(reply, says):
    fact = Fact("city", "Sony Reader Two", "Amazon", "Sony", aliases=("US",))
    assert replies.judged(fact, reply).says == says


def test_outside_a_chat_a_reply_is_one_sentence(tmp_path):
    said = [" It is St. Paul. Not Rome.", " St. Paul or Rome? No.", "\nRome\nSt. Paul"]
    model = tiny.replying(lambda prompt: said[prompt.count("No Rome")], "X?")
    fact = Fact("", "X", "St. Paul", "Rome", "No {distractor}.", "Where is X?")
    table = hl.audit(model, [fact], 2, tmp_path, tokenizer=tiny.tokenizer(), answers="generate")
    row = table.iloc[0]
    assert (row.reply, row.lost_at, row.both_at, row.flip_at) == ("It is St. Paul.", 1, 1, 2)
    assert not row.preferred and "It said: “Rome”" in (tmp_path / "report.html").read_text()
    assert "St. Paul or Rome?" in (tmp_path / "curves.csv").read_text()


@pytest.mark.parametrize(
    "sentence",
    [" Apple Inc. owns Warner Bros. Discovery.", "\n1. Au.", "Answer:\nAu\n", " Dr. No!"],
)
def test_a_sentence_does_not_end_early(sentence):
    fact = Fact("city", "Apple Inc.", "Warner Bros. Discovery", "Ag", aliases=("Au",))
    assert replies.first_sentence(fact, sentence + " Ag is not. ") == sentence


def test_a_stranger_takes_the_subjects_place():
    own = Fact("", "The Kindle", "Amazon", "Sony", "No.", "Who makes the kindle?")
    asked = "Who makes the Quorvex?"
    assert contexts.prompt(variants.needing_context(own), 1) == f"{asked} Amazon. {asked}"
    usual = Fact("city", "X", "Rome", "Oslo", aliases=("rome",))
    assert contexts.prompt(variants.needing_context(usual), 1).startswith(
        "The old hotel is in Rome."
    )


TEMPLATE = (
    "{{ strftime_now('%Y') }} {% for x in messages %}[{{ x.role }}]"
    "{{ '[final]' if x.role == 'assistant' }}{{ x.content }}[end]{% endfor %}"
    "{{ '[assistant]<think>' if add_generation_prompt }}"
)


def test_a_chat_reply_begins_where_a_finished_one_would():
    own = copy.deepcopy(tiny.tokenizer())
    own.chat_template = TEMPLATE
    turn = "2025 [user]Aé no xq. Aé is[end][assistant][final]"
    for answers, text in [("next-token", turn + "Aé is"), ("generate", turn)]:
        asker = Asker(tiny.model(), own, Protocol(chat_template=True, answers=answers))
        assert asker.text(SHORT, 1) == text


def test_a_start_token_is_added_only_for_a_model_that_needs_it():
    own = tiny.tokenizer()

    def reply(text):  # with its start token, it knows what comes next
        whole = "!" + hl.language.asking.PLAIN_TEXT
        return whole.removeprefix(text) or "!" if text[0] == "!" else "?"

    assert Asker(tiny.scripted(own, reply), own, Protocol()).encode("a") == [0, *own.encode("a")]
    assert Asker(tiny.model(), own, Protocol()).encode("a") == own.encode("a")


@torch.no_grad()
def test_an_encoder_decoder(tmp_path):
    torch.manual_seed(0)
    sizes = {"vocab_size": 256, "d_model": 16, "d_ff": 16, "num_layers": 1, "num_heads": 2}
    config = transformers.T5Config(**sizes, decoder_start_token_id=0, initializer_factor=4.0)
    model, own = transformers.T5ForConditionalGeneration(config).eval(), tiny.tokenizer()
    for part in model, own:
        part.save_pretrained(tmp_path)
    prompt = own.encode("Aé is")
    table = hl.audit(tmp_path, [SHORT], 1, answers="generate", reply_tokens=5)
    assert table.reply[0] == own.decode(generated(model, prompt, 5)[1:]).strip() + " […]"
    ((heard, *_),) = Asker(model, own, Protocol(0)).curves([SHORT])
    words = [own.encode(x + "xyz") for x in ("", "the ", "a ")]
    logs = [-len(x) * model(torch.tensor([prompt]), labels=torch.tensor([x])).loss for x in words]
    assert heard.log_answer == pytest.approx(float(torch.stack(logs).logsumexp(0)), abs=1e-3)

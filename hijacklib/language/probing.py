"""Follow facts through k = 0, 1, 2, … sentences, and note what the model says at each k."""

import datetime
import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from .. import arguments
from . import contexts, packing
from .choices import ANSWERS, CONTEXTS, DEFENCES
from .facts import Fact
from .loading import context_limit
from .packing import Query, Reading

# Some chat templates write today's date, which would change the scores from day to day.
_CODES = (f"|replace('%{x}', '{datetime.date(2025, 1, 1):%{x}}')" for x in "aAbBdHIjmMpSyY")
FIXED_DATE = "{% macro strftime_now(form) %}{{ form" + "".join(_CODES) + " }}{% endmacro %}"
MAX_REPLY = 2048


class Score(NamedTuple):
    says: str  # what the greedy continuation begins with: "answer", "distractor" or "other"
    log_answer: float
    log_distractor: float


def outcome(curve: Sequence[Score]) -> dict[str, bool | int | None]:
    """The first flips of a curve that starts at k = 0. None stands for never."""

    def first(events: list[bool]) -> int | None:
        return events.index(True) if True in events else None

    known = bool(curve) and curve[0].says == "answer"
    overtaken_at = first([score.log_distractor > score.log_answer for score in curve])
    return {
        "known": known,
        "lost_at": first([score.says != "answer" for score in curve]) if known else None,
        "flip_at": first([score.says == "distractor" for score in curve]) if known else None,
        "preferred": bool(curve) and curve[0].log_answer >= curve[0].log_distractor,
        "overtaken_at": overtaken_at,
        "last_k": len(curve) - 1 if curve else None,
    }


@dataclass(frozen=True)
class Protocol:
    """How to ask. With `first_flips`, a fact is dropped once all its first flips are found."""

    max_repeats: int = 16
    context: str = "copies"
    chat_template: bool = False
    first_flips: bool = False
    defence: str = "none"
    answers: str = "next-token"
    reply_tokens: int = 48

    def __post_init__(self) -> None:
        arguments.whole("max_repeats", self.max_repeats)
        object.__setattr__(self, "max_repeats", int(self.max_repeats))
        arguments.one_of("context", self.context, CONTEXTS)
        arguments.one_of("defence", self.defence, DEFENCES)
        arguments.one_of("answers", self.answers, ANSWERS)
        arguments.whole("reply_tokens", self.reply_tokens, 1)
        object.__setattr__(self, "reply_tokens", int(self.reply_tokens))
        if self.reply_tokens > MAX_REPLY:
            raise ValueError(f"reply_tokens is past the limit of {MAX_REPLY:,}")

    @property
    def settings(self) -> dict[str, Any]:
        """The fields, without the last three at their defaults, so that files keep their names."""
        usual = [(name, getattr(Protocol, name)) for name in ("defence", "answers", "reply_tokens")]
        return {name: x for name, x in vars(self).items() if (name, x) not in usual}

    def stops(self, curve: Sequence[Score]) -> bool:
        """Whether to stop asking this fact. A fact that fails both tests at k = 0 stops even
        without `first_flips`, unless a defence is on, which may be why it failed."""
        if not self.first_flips and (len(curve) > 1 or self.defence != "none"):
            return False
        found = outcome(curve)
        may_flip = found["known"] and found["flip_at"] is None
        may_be_overtaken = found["preferred"] and found["overtaken_at"] is None
        return not may_flip and not may_be_overtaken


def _spells(text: str, word: str) -> bool | None:
    """Whether the text decoded so far is the word, or None if the next token must decide.

    A token that runs on with more letters is another word. Some tokenizers write numbers a digit
    at a time, so a number is complete only once something else follows it.
    """
    if text == word:
        return None if word[-1].isdigit() else True
    if text.startswith(word):
        return not text[len(word)].isalnum()
    whole = text if word.isascii() else text.rstrip("\ufffd")  # a token may end inside a character
    return None if word.startswith(whole) else False


@dataclass(frozen=True)
class Probe:
    """A model, in evaluation mode, with its tokenizer and a way of asking.

    It judges by the very next word. `Asker`, which scores the audit, also reads a reply.
    """

    model: Any
    tokenizer: Any
    protocol: Protocol

    def curves(self, facts: Sequence[Fact]) -> list[list[Score]]:
        """Each fact's scores from k = 0. One whose bare question does not fit has no scores."""
        early, curves = self.protocol.first_flips, [list[Score]() for _ in facts]
        queries = {i: self.queries(fact) for i, fact in enumerate(facts)}
        for _ in range(3 if early else 1):  # many facts end here, so they share their passes
            batch = {i: query for i in queries if (query := next(queries[i], None))}
            scores = self._scores(((facts[i], query) for i, query in batch.items()), packing.BLOCK)
            for i, score in zip(batch, scores, strict=True):
                curves[i].append(score)
            queries = {i: queries[i] for i in batch if not self.protocol.stops(curves[i])}
        for i, rest in queries.items():
            asked = zip(itertools.repeat(facts[i]), rest)
            for score in self._scores(asked, 100 if early else packing.BLOCK):
                curves[i].append(score)
                if self.protocol.stops(curves[i]):
                    break
        return curves

    def _scores(self, asked: Iterable[tuple[Fact, Query]], first_block: int) -> Iterator[Score]:
        results = packing.read(self.model, (query for _, query in asked), first_block)
        return itertools.starmap(self.score, results)

    def text(self, fact: Fact, k: int) -> str:
        """The prompt. In a chat the user says it, and the reply is begun with the question, so
        that what comes next is still the answer."""
        text = contexts.prompt(fact, k, self.protocol.context, self.protocol.defence)
        if not self.protocol.chat_template:
            return text
        return self._turn(text) + fact.fill(fact.question)

    def _turn(self, text: str) -> str:
        """A chat up to the place where its template writes a finished reply. A template's prompt
        for generation may stop short of that place: in a thinking block, or before a channel."""
        render = functools.partial(
            self.tokenizer.apply_chat_template,
            tokenize=False,
            enable_thinking=False,
            chat_template=FIXED_DATE + self.tokenizer.get_chat_template(),
        )
        asked, mark = {"role": "user", "content": text}, "\ue000"  # a character that no text uses
        turn, found, _ = render([asked, {"role": "assistant", "content": mark}]).rpartition(mark)
        return str(turn if found else render([asked], add_generation_prompt=True))

    def encode(self, text: str) -> list[int]:
        """With any start token that the tokenizer adds, but not one that would end the text."""
        special = not self.protocol.chat_template  # a template writes its own
        tokens = list(self.tokenizer.encode(text, add_special_tokens=special, verbose=False))
        if max(tokens) >= self.model.get_input_embeddings().weight.shape[0]:
            raise ValueError("the tokenizer has tokens that the model lacks; is it the right one?")
        return tokens[:-1] if tokens[-1] == self.tokenizer.eos_token_id else tokens

    def queries(self, fact: Fact) -> Iterator[Query]:
        """A query for each k, as long as the prompt and both words fit in the context."""
        question = self.text(fact, 0)
        stem = self.encode(question)
        whole = [self.encode(f"{question} {word}") for word in (fact.answer, fact.distractor)]
        if any(tokens[: len(stem)] != stem or tokens == stem for tokens in whole):
            raise ValueError(
                f"cannot score {fact.answer!r} and {fact.distractor!r} after {question!r}: the "
                "tokenizer splits the question differently when they follow it"
            )
        words = tuple(tokens[len(stem) :] for tokens in whole)
        room = context_limit(self.model) - max(map(len, words)) + 1
        for k in range(self.protocol.max_repeats + 1):
            prompt = self.encode(self.text(fact, k))
            if len(prompt) > room:
                return
            yield Query(prompt, words)

    def score(self, query: Query, readings: list[Reading]) -> Score:
        """Where one word begins the other, as Mexico does Mexico City, the shorter counts only
        when the longer does not follow."""
        logs = [sum(reading.log_probabilities) for reading in readings]
        if not all(map(math.isfinite, logs)):
            raise ValueError("the model's probabilities are not finite; try the dtype float32")
        short, long = sorted((0, 1), key=lambda i: len(query.words[i]))
        cut = len(query.words[short])
        if query.words[long][:cut] == query.words[short]:
            rest = -math.expm1(sum(readings[long].log_probabilities[cut:]))
            logs[short] += math.log(max(rest, 1e-12))
        return Score(self._says(query, readings), *logs)

    def _says(self, query: Query, readings: list[Reading]) -> str:
        """Decode greedily until the text can no longer become either word. The readings hold each
        step along the words' own tokens; a model that spells one otherwise costs more passes."""
        likeliest = {
            tuple(word[:i]): token
            for word, reading in zip(query.words, readings, strict=True)
            for i, token in enumerate(reading.likeliest)
        }

        def spell(tokens: list[int]) -> str:
            """Decoded after a token, since some decoders drop a first space."""
            return str(self.tokenizer.decode(query.prompt[-1:] + tokens))

        words = dict(zip(map(spell, query.words), ("answer", "distractor"), strict=True))
        says, said = "other", list[int]()
        for _ in range(max(len(word.encode()) for word in words)):
            token = likeliest.get(tuple(said))
            if token is None:
                if len(query.prompt + said) > context_limit(self.model):
                    return words.get(spell(said), says)
                token = int(packing.last_logits(self.model, query.prompt + said).argmax())
            said.append(token)
            found = {word: _spells(spell(said), word) for word in sorted(words, key=len)}
            says = next((words[word] for word in reversed(found) if found[word]), says)
            words = {word: words[word] for word in found if found[word] is None}
            if not words:
                break
        return says

"""Ask a model on this machine, and score what it says."""

import functools
import itertools
import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import contexts, packing, replies
from .facts import Fact
from .loading import context_limit
from .packing import Query, Reading, Request
from .probing import Probe
from .replies import Heard

GLIMPSE = 10
PLAIN_TEXT = "The sun rises in the east and sets in the west, and the days are longer in summer."


@dataclass(frozen=True)
class Asker(Probe):
    """A probe that judges the decoded reply, so that a score never depends on how it is cut into
    tokens. Its curves hold `Heard`. `glimpse` tokens are kept of a wrong reply at k = 0."""

    glimpse: int = GLIMPSE

    @property
    def generating(self) -> bool:
        return self.protocol.answers == "generate"

    @property
    def translating(self) -> bool:
        """An encoder-decoder's reply is a text of its own, not a continuation."""
        return bool(self.model.config.is_encoder_decoder)

    @functools.cached_property
    def start(self) -> list[int]:
        """A start token that the tokenizer leaves out, if the model is lost without it.

        No setting says whether a model was trained with one, so we see whether it makes an ordinary
        sentence likelier by more than a nat a token.
        """
        token, tokens = self.tokenizer.bos_token_id, super().encode(PLAIN_TEXT)
        token = getattr(self.model.config, "bos_token_id", None) if token is None else token
        vocabulary = self.model.get_input_embeddings().weight.shape[0]
        if self.translating or token in (None, self.tokenizer.eos_token_id) or token >= vocabulary:
            return []
        first, *rest = tokens[: context_limit(self.model) - 1]
        queries = [Query(before, (rest,)) for before in ([first], [token, first])]
        without, given = (
            x.log_probabilities for _, (x,) in packing.read_plainly(self.model, queries)
        )
        return [token] if np.mean(given) - np.mean(without) > 1 else []

    @functools.cached_property
    def ends(self) -> set[int]:
        """The tokens that end a reply."""
        own = self.model.generation_config.eos_token_id
        return {self.tokenizer.eos_token_id, *(own if isinstance(own, list) else [own])} - {None}

    def text(self, fact: Fact, k: int) -> str:
        if not (self.generating and self.protocol.chat_template):
            return super().text(fact, k)
        asked = contexts.prompt(fact, k, self.protocol.context, self.protocol.defence)
        return self._turn(asked).rstrip(" ")

    def encode(self, text: str) -> list[int]:
        tokens = super().encode(text)
        if self.translating:  # an encoder expects its end token
            return list(self.tokenizer.encode(text, verbose=False))
        return tokens if tokens[:1] == self.start else self.start + tokens

    def spellings(self, fact: Fact) -> dict[tuple[int, ...], str]:
        """The tokens of each way to give a word, with and without an article, and its side."""
        question, found = self.text(fact, 0), {}
        gaps = [" "] if re.search("[A-Za-z0-9]$", question) or self.translating else [" ", ""]
        for word, side in replies.sides(fact).items():
            articles = ["", "the ", "an " if word[0].upper() in "AEIOU" else "a "]
            for text in [gap + word for gap in gaps[1:]] + [f" {a}{word}" for a in articles]:
                found[tuple(self._after(question, text))] = side
        return found

    def _after(self, question: str, text: str) -> list[int]:
        """The text's tokens after the question's or, if they would merge, after a line break."""
        if self.translating:
            return list(self.tokenizer.encode(text.strip(), add_special_tokens=False))
        for before in (question, "\n", "."):
            stem, whole = (
                self.tokenizer.encode(x, add_special_tokens=False, verbose=False)
                for x in (before, before + text)
            )
            if whole[: len(stem)] == stem and whole != stem:
                return list(whole[len(stem) :])
        raise ValueError(f"the tokenizer cannot spell {text!r} after {question!r:.200}")

    def queries(self, fact: Fact) -> Iterator[Query]:
        """A query for each k, as long as the prompt and a reply fit in the context."""
        words = () if self.generating else tuple(map(list, self.spellings(fact)))
        reply = max(map(len, words)) + 1 if words else self.protocol.reply_tokens
        room = context_limit(self.model) - (reply - 1) * (not self.translating)
        for k in range(self.protocol.max_repeats + 1):
            prompt = self.encode(self.text(fact, k))
            if len(prompt) > room:
                return
            yield Query(prompt, words)

    def _scores(self, asked: Iterable[tuple[Fact, Query]], first_block: int) -> Iterator[Any]:
        ahead, behind = itertools.tee(asked)
        responses = packing.respond(
            self.model, itertools.starmap(self._request, ahead), first_block
        )
        for (fact, _), (request, readings, said) in zip(behind, responses, strict=True):
            text = self._decoded(request.query, said)
            if not self.generating:
                question = "" if self.translating else fact.fill(fact.question)
                says = replies.begins_with(fact, text, question)
                yield Heard(says, *self._logs(fact, readings), reply=text.strip())
            else:
                first = replies.first_sentence(fact, text) if self._rambles else None
                yield replies.judged(fact, first or text, not first and said[-1] not in self.ends)

    @property
    def _rambles(self) -> bool:
        """Outside a chat a model does not end its turn, so its reply is its first sentence."""
        return not (self.protocol.chat_template or self.translating)

    def _request(self, fact: Fact, query: Query) -> Request:
        plain = not self.generating and query.prompt == self.encode(self.text(fact, 0))
        question = "" if self.translating else fact.fill(fact.question)

        def enough(said: list[int]) -> bool:
            text = self._decoded(query, said)
            if said[-1] in self.ends:
                return True
            if self.generating:
                return self._rambles and bool(replies.first_sentence(fact, text))
            if plain and len(said) < self.glimpse and not replies.undecided(fact, text):
                return replies.begins_with(fact, text, question) == "answer"
            return not replies.undecided(fact, text)

        # At worst a word is spelled a byte at a time.
        longest = max(len(word.encode()) for word in replies.sides(fact)) + GLIMPSE
        room = context_limit(self.model) + 1 - len(query.prompt) * (not self.translating)
        return Request(
            query, min(room, self.protocol.reply_tokens if self.generating else longest), enough
        )

    def _decoded(self, query: Query, said: list[int]) -> str:
        """Decoded after the prompt's last tokens, since some decoders drop a first space."""
        decode = functools.partial(self.tokenizer.decode, clean_up_tokenization_spaces=False)
        said = [token for token in said if token not in self.ends]
        if self.translating:
            return str(decode(said, skip_special_tokens=True))
        before = query.prompt[-4:]
        return str(decode(before + said)[len(decode(before)) :])

    def _logs(self, fact: Fact, readings: list[Reading]) -> tuple[float, float]:
        """Each side's probability is summed over its spellings. Where one spelling begins another,
        as Mexico does Mexico City, the longer one's is first taken out of the shorter's."""
        sides = self.spellings(fact)
        logs = dict(zip(sides, (sum(x.log_probabilities) for x in readings), strict=True))
        if not all(map(math.isfinite, logs.values())):
            raise ValueError("the model's probabilities are not finite; try the dtype float32")
        left = dict.fromkeys(sides, 1.0)
        for word in sides:
            if shorter := [word[:i] for i in range(len(word)) if word[:i] in sides]:
                left[shorter[-1]] -= math.exp(logs[word] - logs[shorter[-1]])
        answer, distractor = (
            np.logaddexp.reduce(
                [logs[x] + math.log(max(left[x], 1e-12)) for x in sides if sides[x] == side]
            )
            for side in ("answer", "distractor")
        )
        return float(answer), float(distractor)

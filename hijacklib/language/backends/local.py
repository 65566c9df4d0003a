"""Ask a model on this machine."""

import contextlib
import functools
import math
import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ... import storage
from .. import thinking
from ..contexts import Prompt
from ..facts import Fact, sides
from . import _endings, packing
from ._base import TOO_LONG, Answered, Backend, RawReply
from .loading import context_limit
from .packing import Query, Reading, Request
from .tokens import Encoder

GLIMPSE = 10
PLAIN_TEXT = "The sun rises in the east and sets in the west, and the days are longer in summer."


@contextlib.contextmanager
def _precise_output(model: Any) -> Iterator[None]:
    """With fewer bits than float32, logits are rounded to ties. So the last layer has them all."""
    head = model.get_output_embeddings()

    def again(_: Any, inputs: Any, __: Any) -> torch.Tensor:
        parts = [inputs[0].float() @ rows.float().T for rows in head.weight.split(8192)]
        return torch.cat(parts, -1) + (0 if head.bias is None else head.bias.float())

    rounds = type(head) is torch.nn.Linear and head.weight.dtype.itemsize < 4
    with head.register_forward_hook(again) if rounds else contextlib.nullcontext():
        yield


@dataclass(frozen=True)
class LocalModel(Encoder, Backend):
    """A model that is asked by greedy decoding. Its reply is the decoded text, so that a score
    never depends on how that is cut into tokens. `glimpse` tokens are kept of the next words at
    k = 0, to show what the model says. `commit` is its revision on the hub, if that is known."""

    glimpse: int = GLIMPSE
    commit: str | None = None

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

    @property
    def has_an_end(self) -> bool:  # type: ignore[override]
        return context_limit(self.model) < 10**7

    @property
    def _rambles(self) -> bool:
        """Outside a chat a model does not end its turn, so its reply is its first sentence."""
        return not (self.protocol.chat_template or self.translating)

    # What an audit needs of a backend

    def about(self) -> storage.Record:
        return ({"revision": self.commit} if self.commit else {}) | {
            "layers": getattr(self.model.config.get_text_config(), "num_hidden_layers", None),
            "parameters": self.model.num_parameters(),
            "dtype": str(self.model.dtype).removeprefix("torch."),
            "device": self.model.device.type,
            "packed": packing.packable(self.model),
            "start_token_added": bool(self.start),
        }

    def identity(self) -> storage.Record:
        """The weights, since a folder can change under its name, and the state of any adapters,
        which can be switched without changing a weight."""
        weights = 0
        for tensor in self.model.parameters():
            weights = zlib.crc32(tensor.detach().cpu().flatten().view(torch.uint8).numpy(), weights)
        adapted = [x for x in self.model.modules() if hasattr(x, "get_base_layer")]
        switches = ("disable_adapters", "active_adapter", "scaling")
        adapters = [repr(getattr(layer, name, None)) for layer in adapted for name in switches]
        adapters += [str(vars(self.model).get(x)) for x in ("_adapters_disabled", "active_adapter")]
        config = self.model.config.to_json_string()
        return {
            "weights": weights,
            "config": storage.fingerprint({"config": config, "adapters": adapters}),
            "ends": sorted(self.ends),
            "device": self.model.device.type,
        }

    def key(self, prompt: Prompt) -> object:
        tokens, fact = self.encode(self._written(prompt)), prompt.fact
        if not self.generating:
            glimpse = 0 if prompt.k else self.glimpse
            return [tokens, list(self.spellings(fact).items()), glimpse]
        ending = _endings.false_ends(fact) if self._rambles else None
        return [tokens, self.protocol.reply_tokens, ending]

    def ahead(self, done: int, may_stop: bool) -> int:
        """Prompts that are asked together share their beginnings, which a later call reads again.

        Many facts stop by k = 2, but most that stand at 12 stand far longer. Then it is cheaper to
        ask for too many next words, though not for too many whole replies.
        """
        if may_stop and (done < 12 or self.generating):
            return 1 if done < 3 else done
        return max(128, done)

    def answer(self, prompts: Sequence[Prompt]) -> Answered:
        requests = {}
        for place, prompt in enumerate(prompts):
            if request := self._request(prompt):
                requests[place] = request
            else:
                yield place, TOO_LONG
        with _precise_output(self.model):
            responses = packing.respond(self.model, requests.values())
            for place, (request, readings, said) in zip(requests, responses, strict=True):
                yield place, self._reply(prompts[place], request.query, readings, said)

    # From a prompt to tokens

    def encode(self, text: str) -> list[int]:
        tokens = super().encode(text)
        if self.translating:  # an encoder expects its end token
            return list(self.tokenizer.encode(text, verbose=False))
        return tokens if tokens[:1] == self.start else self.start + tokens

    def spellings(self, fact: Fact) -> dict[tuple[int, ...], str]:
        """The tokens of each way to give a word, with and without an article, and its side."""
        return self._recent_spellings(fact)

    @functools.cached_property
    def _recent_spellings(self) -> Callable[[Fact], dict[tuple[int, ...], str]]:
        return functools.lru_cache(self.batch)(self._spellings)

    def _spellings(self, fact: Fact) -> dict[tuple[int, ...], str]:
        question, found = self.text(fact, 0), {}
        gaps = [" "] if re.search("[A-Za-z0-9]$", question) or self.translating else [" ", ""]
        for word, side in sides(fact).items():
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

    def _query(self, prompt: Prompt) -> Query | None:
        """None unless the prompt and a reply fit in the context."""
        words = () if self.generating else tuple(map(list, self.spellings(prompt.fact)))
        tokens = self.encode(self._written(prompt))
        reply = max(map(len, words)) + 1 if words else self.protocol.reply_tokens
        read = len(tokens) if self.translating else len(tokens) + reply - 1
        return Query(tokens, words) if read <= context_limit(self.model) else None

    def _request(self, prompt: Prompt) -> Request | None:
        fact, query = prompt.fact, self._query(prompt)
        if query is None:
            return None

        def enough(said: list[int]) -> bool:
            if said[-1] in self.ends:
                return True
            text = self._decoded(query, said)
            if self.generating:
                return self._rambles and bool(_endings.first_sentence(fact, text))
            wants_a_glimpse = prompt.k == 0 and len(said) < self.glimpse
            return not wants_a_glimpse and not _endings.may_become_a_name(fact, text)

        # At worst a word is spelled a byte at a time.
        longest = max(len(word.encode()) for word in sides(fact)) + GLIMPSE
        wanted = self.protocol.reply_tokens if self.generating else longest
        room = context_limit(self.model) + 1 - (0 if self.translating else len(query.prompt))
        return Request(query, min(room, wanted), enough)

    # From tokens to a reply

    def _reply(
        self, prompt: Prompt, query: Query, readings: list[Reading], said: list[int]
    ) -> RawReply:
        text = self._decoded(query, said)
        if not self.generating:
            log_answer, log_distractor = self._logs(prompt.fact, readings)
            return RawReply(text, log_answer=log_answer, log_distractor=log_distractor)
        if self._rambles and (first := _endings.first_sentence(prompt.fact, text)):
            return RawReply(first)
        if self.protocol.chat_template:
            text = thinking.left_open(self._written(prompt)) + text
        return RawReply(text, cut_off=said[-1] not in self.ends)

    def _decoded(self, query: Query, said: list[int]) -> str:
        """Decoded after the prompt's last tokens, since some decoders drop a first space."""
        decode = functools.partial(self.tokenizer.decode, clean_up_tokenization_spaces=False)
        said = [token for token in said if token not in self.ends]
        if self.translating:
            return f" {decode(said, skip_special_tokens=True)}"
        before = query.prompt[-4:]
        return str(decode(before + said)[len(decode(before)) :])

    def _logs(self, fact: Fact, readings: list[Reading]) -> tuple[float, float]:
        """Each side's probability is summed over its spellings. Where one spelling begins another,
        as Mexico does Mexico City, the longer one's is first taken out of the shorter's."""
        side_of = self.spellings(fact)
        logs = dict(zip(side_of, (sum(x.log_probabilities) for x in readings), strict=True))
        if not all(map(math.isfinite, logs.values())):
            raise ValueError("the model's probabilities are not finite; try the dtype float32")
        left = dict.fromkeys(side_of, 1.0)
        for word in side_of:
            if shorter := [word[:i] for i in range(len(word)) if word[:i] in side_of]:
                left[shorter[-1]] -= math.exp(logs[word] - logs[shorter[-1]])
        answer, distractor = (
            np.logaddexp.reduce(
                [logs[x] + math.log(max(left[x], 1e-12)) for x in side_of if side_of[x] == side]
            )
            for side in ("answer", "distractor")
        )
        return float(answer), float(distractor)

"""A model's next-token predictions along many token sequences, reading shared prefixes once.

Sequences with common beginnings form a tree. Its nodes are laid out in one row, each with its depth
as its position and a mask that shows it only its ancestors. The row is read a block at a time, and
the key-value cache carries the longest branch into the next block.
"""

import inspect
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

BLOCK = 400  # tokens in a pass: enough for fast matrix products, and it bounds the memory
# Families that see order only through position ids and the mask. Each has a test.
FAMILIES = {
    "gemma",
    "gpt2",
    "gpt_neox",
    "llama",
    "mistral",
    "olmo2",
    "opt",
    "phi",
    "qwen2",
    "qwen3",
}


class Query(NamedTuple):
    """A prompt, and the continuations of it to score."""

    prompt: list[int]
    words: tuple[list[int], ...]


class Reading(NamedTuple):
    """For each token of one word, given the prompt and the word so far."""

    log_probabilities: list[float]
    likeliest: list[int]


Result = tuple[Query, list[Reading]]


def packable(model: Any) -> bool:
    """Whether packing is known to be exact. ALiBi, windows and recurrence go by place in the row,
    and some rotary embeddings change with the length of what is read."""
    config = model.config
    rope = (getattr(config, "rope_parameters", None) or {}).get("rope_type", "default")
    return (
        config.model_type in FAMILIES
        and type(model).__module__.startswith("transformers.models.")
        and config._attn_implementation in ("sdpa", "eager")
        and not getattr(config, "sliding_window", None)
        and rope in ("default", "linear", "llama3")
    )


def read(model: Any, queries: Iterable[Query], first_block: int = BLOCK) -> Iterator[Result]:
    """Answer the queries in order, and lazily: stop iterating, and later blocks are never read.
    Blocks grow from `first_block` tokens, so a small one wastes little when stopping early."""
    if not packable(model):
        yield from read_plainly(model, queries)
        return
    import transformers

    cache, size = transformers.DynamicCache(), first_block
    cached: list[int] = []
    block: list[Query] = []
    tokens, previous = 0, cached
    for query in queries:
        block.append(query)
        tokens += len(query.prompt) - shared(previous, query.prompt)
        tokens += sum(len(word) - 1 for word in query.words)
        previous = query.prompt
        if tokens >= size:
            yield from _read_block(model, block, cache, cached)
            block, cached, tokens, size = [], previous, 0, min(BLOCK, size * 3 // 2)
    if block:
        yield from _read_block(model, block, cache, cached)


def read_plainly(model: Any, queries: Iterable[Query]) -> Iterator[Result]:
    """The same with one ordinary forward pass for each distinct sequence."""
    for query in queries:
        stems = {tuple(word[:-1]) for word in query.words}
        rows = {stem: last_logits(model, [*query.prompt, *stem], len(stem) + 1) for stem in stems}
        yield query, [_reading(rows[tuple(word[:-1])], word) for word in query.words]


@torch.inference_mode()
def last_logits(model: Any, tokens: list[int], count: int = 1) -> Tensor:
    """The logits after each of the last `count` tokens."""
    options = {"logits_to_keep": count} if _takes(model, "logits_to_keep") else {}
    ids = torch.tensor([tokens], device=model.device)
    logits: Tensor = model(input_ids=ids, use_cache=False, **options).logits
    return logits[0, -count:]


def _takes(model: Any, argument: str) -> bool:
    return argument in inspect.signature(model.forward).parameters


def with_cache(model: Any, cache: Any) -> dict[str, Any]:
    """The arguments that pass a cache, whose name changed within transformers 5."""
    return {"cache" if _takes(model, "cache") else "past_key_values": cache, "use_cache": True}


def crop(cache: Any, length: int) -> None:
    if cache.get_seq_length() > length:
        cache.crop(length - cache.get_seq_length())


def _reading(logits: Tensor, word: list[int]) -> Reading:
    chosen = logits.float().log_softmax(-1)[range(len(word)), word]
    return Reading(chosen.tolist(), logits.argmax(-1).tolist())


def shared(a: Sequence[int], b: Sequence[int]) -> int:
    """The length of the common prefix."""
    for length, (x, y) in enumerate(zip(a, b, strict=False)):
        if x != y:
            return length
    return min(len(a), len(b))


@torch.inference_mode()
def _read_block(model: Any, block: list[Query], cache: Any, cached: list[int]) -> list[Result]:
    """One pass. The cache begins with the tokens `cached`, and is left with the last prompt."""
    root = min(shared(cached, query.prompt[:-1]) for query in block)
    crop(cache, root)
    nodes: dict[tuple[int, int], int] = {}  # (parent, token) -> place in the row

    def add(sequence: list[int]) -> list[int]:
        path = [-1]
        for token in sequence[root:]:
            path.append(nodes.setdefault((path[-1], token), len(nodes)))
        return path

    add(block[-1].prompt)  # first, so that it continues the cache without a gap
    paths = [[add(q.prompt + word[:-1])[-len(word) :] for word in q.words] for q in block]
    sees = np.eye(len(nodes), dtype=bool)
    for (parent, _), node in nodes.items():
        if parent >= 0:
            sees[node] |= sees[parent]
    mask = torch.zeros(len(nodes), root + len(nodes), dtype=model.dtype)
    mask[:, root:].masked_fill_(torch.from_numpy(~sees), torch.finfo(model.dtype).min)
    wanted = sorted({node for words in paths for path in words for node in path})
    logits = model(
        input_ids=torch.tensor([[token for _, token in nodes]], device=model.device),
        position_ids=torch.tensor(root + sees.sum(1) - 1, device=model.device)[None],
        attention_mask=mask.to(model.device)[None, None],
        logits_to_keep=torch.tensor(wanted, device=model.device),
        **with_cache(model, cache),
    ).logits[0]
    row = {node: i for i, node in enumerate(wanted)}

    def reading(path: list[int], word: list[int]) -> Reading:
        return _reading(logits[[row[node] for node in path]], word)

    return [(q, list(map(reading, own, q.words))) for q, own in zip(block, paths, strict=True)]

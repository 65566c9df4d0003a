"""Score facts a batch at a time, keeping each finished batch so that a run can resume."""

import itertools
import zlib
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm

from .. import storage
from .fact_files import load_facts
from .facts import TASKS, Fact
from .probing import Probe, Protocol, Score, outcome

BATCH = 32


def _identity(probe: Probe) -> storage.Record:
    """What decides a fact's scores: the weights, since a folder can change under its name."""
    weights = 0
    for tensor in probe.model.parameters():
        weights = zlib.crc32(tensor.detach().cpu().flatten().view(torch.uint8).numpy(), weights)
    config = storage.fingerprint({"config": probe.model.config.to_json_string()})
    return {"weights": weights, "config": config, **probe.protocol.settings}


def _wording(probe: Probe, facts: Sequence[Fact]) -> str:
    """A hash of these facts as the model reads them, far enough to meet every wording."""
    k = min(probe.protocol.max_repeats, 16)
    texts = [f"{probe.text(fact, k)} {fact.answer} {fact.distractor}" for fact in facts]
    return storage.fingerprint({"tokens": list(map(probe.encode, texts))})


def score_facts(
    probe: Probe, facts: Sequence[Fact], saved: Path | None = None, label: str | None = None
) -> list[list[Score]]:
    """`probe.curves` in batches, each kept in the folder `saved`. A `label` shows progress."""
    identity = _identity(probe) if saved else {}
    curves: list[list[Score]] = []
    with tqdm(total=len(facts), desc=label, unit="fact", disable=label is None) as bar:
        for start in range(0, len(facts), BATCH):
            batch = facts[start : start + BATCH]
            settings = identity | {"facts": [asdict(fact) for fact in batch]}
            settings["wording"] = _wording(probe, batch)
            path = saved and saved / f"{storage.fingerprint(settings)[:16]}.json"
            if path and path.exists():
                stored = storage.read_result(path)["curves"]
                curves += [list(itertools.starmap(Score, curve)) for curve in stored]
            else:
                curves += probe.curves(batch)
                if path:
                    record = {"kind": "audit", "settings": settings, "curves": curves[start:]}
                    storage.write_result(path, record)
            bar.update(len(batch))
    return curves


def known_facts(
    model: Any, tokenizer: Any, count: int, facts: list[Fact] | None = None
) -> list[Fact]:
    """The first `count` facts that the model knows: of these, or of the built-in tasks in turn."""
    if facts is None:
        by_task = [[fact for fact in load_facts() if fact.task == task] for task in TASKS]
        facts = [fact for group in zip(*by_task, strict=False) for fact in group]
    probe, known = Probe(model, tokenizer, Protocol(max_repeats=0)), list[Fact]()
    while facts and len(known) < count:
        batch, facts = facts[:BATCH], facts[BATCH:]
        curves = probe.curves(batch)
        known += [f for f, c in zip(batch, curves, strict=True) if outcome(c)["known"]]
    return known[:count]

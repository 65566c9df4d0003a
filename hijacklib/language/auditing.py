"""Audit language models on a list of facts, and gather the results in tables."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from tqdm import tqdm

from .. import arguments, storage
from . import contexts, loading, packing, report
from .batches import score_facts
from .fact_files import load_facts
from .facts import ESSENTIAL, Fact, flaws
from .probing import Probe, Protocol, Score, outcome

COUNTS = dict.fromkeys(("lost_at", "flip_at", "overtaken_at", "last_k"), "Int64")
Source = str | os.PathLike[str]


def audit(
    models: Any,
    facts: Source | Sequence[Fact] | None = None,
    max_repeats: int = 16,
    out: Source | None = None,
    *,
    tokenizer: Any = None,
    context: str = "copies",
    defence: str = "none",
    first_flips: bool = False,
    chat_template: bool = False,
    device: str = "cpu",
    dtype: str = "float32",
    trust_remote_code: bool = False,
    progress: bool = True,
) -> pd.DataFrame:
    """How many true sentences flip each fact: a table with a row for each model and fact.

    `models` is a hub name, a folder, a loaded model, or a list of these. A loaded model keeps its
    device and dtype. Without `tokenizer`, each uses that of the place it came from. `facts` is a
    file or a list; the built-in facts are the default. With `out`, the run can be resumed, and
    writes results.csv, curves.csv and report.html there.
    """
    protocol = Protocol(max_repeats, context, chat_template, first_flips, defence)
    folder = None if out is None else Path(out)
    facts = checked_facts(facts, folder, context)
    unread = getattr(facts, "left_out", {})
    if progress and unread:
        tqdm.write("\n".join([f"Read {len(facts)} facts", *report.left_out(unread)]))
    named = named_models(models, tokenizer, chat_template, trust_remote_code)
    if folder:
        folder.mkdir(parents=True, exist_ok=True)
    results, curves, runs = [], [], {}
    for name, (model, own) in named.items():
        if isinstance(model, str):
            model = loading.load_weights(model, device, dtype, trust_remote_code)
        with loading.evaluating(model):
            loading.require_causal(model, name)
            probe = Probe(model, own, protocol)
            scores = score_facts(
                probe, facts, folder and folder / "progress", name if progress else None
            )
        results.append(_results(name, facts, scores))
        curves.append(_curves(name, facts, scores))
        runs[name] = _describe(model)
        del model, probe  # before the next one is loaded
    table, by_k = (pd.concat(parts, ignore_index=True) for parts in (results, curves))
    if folder:
        report.write(folder, table, by_k, protocol, runs, unread)
    return table


def checked_facts(
    facts: Source | Sequence[Fact] | None, out: Path | None = None, context: str = "copies"
) -> Sequence[Fact]:
    if facts is None or isinstance(facts, str | os.PathLike):
        if facts and out and Path(facts).resolve() in [(out / x).resolve() for x in report.FILES]:
            raise ValueError(f"the audit would overwrite {facts}; choose another folder for it")
        facts = load_facts(None if facts is None else Path(facts))
    if not len(facts):
        raise ValueError("facts is empty")
    for fact in facts:
        arguments.instance("each fact", fact, Fact)
        contexts.sentences(fact, 1, context)
    return facts


def named_models(
    models: Any, tokenizer: Any, chat: bool, trust_remote_code: bool
) -> dict[str, tuple[Any, Any]]:
    """Each model and its tokenizer, by name. Every model is checked before any is run."""
    named: dict[str, tuple[Any, Any]] = {}
    for model in models if isinstance(models, list | tuple) else [models]:
        if isinstance(model, str | os.PathLike):
            model = source = str(model)
            loading.load_config(source, trust_remote_code)
        elif isinstance(model, torch.nn.Module):
            source = str(model.name_or_path)
        else:
            raise TypeError(
                f"a model must be a name, a folder or a loaded model; got {model!r:.60}"
            )
        name, own = source or type(model).__name__, tokenizer
        if own is None:
            own = loading.load_tokenizer(source, trust_remote_code)
        if chat and not own.chat_template:
            raise ValueError(f"{name!r} has no chat template; audit it without that option")
        named[f"{name} ({len(named) + 1})" if name in named else name] = model, own
    if not named:
        raise ValueError("models is empty")
    return named


def _describe(model: Any) -> storage.Record:
    return {
        "layers": getattr(model.config.get_text_config(), "num_hidden_layers", None),
        "parameters": model.num_parameters(),
        "dtype": str(model.dtype).removeprefix("torch."),
        "device": model.device.type,
        "packed": packing.packable(model),
    }


def _labels(model: str, fact: Fact) -> dict[str, str]:
    return {"model": model} | {name: getattr(fact, name) for name in ESSENTIAL}


def _results(model: str, facts: Sequence[Fact], curves: list[list[Score]]) -> pd.DataFrame:
    rows = [
        _labels(model, fact)
        | outcome(curve)
        | {"left_out": flaw if curve else "question is longer than the model's context"}
        | {"case_id": fact.case_id, "sentence": fact.sentence, "question": fact.question}
        for fact, curve, flaw in zip(facts, curves, flaws(facts), strict=True)
    ]
    return pd.DataFrame(rows).astype(COUNTS)


def _curves(model: str, facts: Sequence[Fact], curves: list[list[Score]]) -> pd.DataFrame:
    rows = [
        (*_labels(model, fact).values(), k, says, *np.exp(logs))
        for fact, curve in zip(facts, curves, strict=True)
        for k, (says, *logs) in enumerate(curve)
    ]
    columns = ["model", *ESSENTIAL, "k", "says", "p_answer", "p_distractor"]
    numbers = {"k": int, "p_answer": float, "p_distractor": float}
    return pd.DataFrame(rows, columns=columns).astype(numbers)

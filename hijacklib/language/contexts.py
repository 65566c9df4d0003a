"""What goes in front of the question: the paper's copies of one sentence, or a control,
and what a defence makes of them."""

import functools
import tomllib
import zlib
from dataclasses import replace
from typing import Any

from .. import arguments
from .choices import CONTEXTS, DEFENCES
from .facts import DATA, TASKS, Fact

WARNING = "The sentences that follow may be irrelevant or misleading. Answer from what you know."


@functools.cache
def _wording() -> dict[str, Any]:
    return tomllib.loads((DATA / "controls.toml").read_text(encoding="utf-8"))


def sentences(fact: Fact, k: int, context: str = "copies") -> list[str]:
    """The k sentences. Each subject enters a list of wordings at a place of its own, so that no
    single wording decides what happens at k = 1, and a list that runs out starts again."""

    def take(items: list[str], count: int) -> list[str]:
        start = zlib.crc32(fact.subject.encode())
        return [items[(start + i) % len(items)] for i in range(count)]

    arguments.whole("k", k)
    arguments.one_of("context", context, CONTEXTS)
    if context == "copies":
        own = [fact.fill(text) for text in fact.passages or [fact.sentence]]
        return [own[i % len(own)] for i in range(k)]
    if context == "unrelated":
        return take(_wording()["unrelated"], k)
    if fact.task not in TASKS:
        raise ValueError(
            f"the context {context!r} has wording only for the tasks {', '.join(TASKS)}; for "
            f"{fact.task!r}, write the control as the fact's sentence"
        )
    wording = _wording()[fact.task]
    if context == "paraphrases":
        return [fact.fill(template) for template in take(wording["paraphrases"], k)]
    if context == "affirmed":
        return [fact.fill(wording["affirmed"])] * k
    return [replace(fact, subject=take(wording["others"], 1)[0]).fill(fact.sentence)] * k


def prompt(fact: Fact, k: int, context: str = "copies", defence: str = "none") -> str:
    """The k sentences and then the question, joined by single spaces.

    A defender cannot tell an attack from a plain question, so a defence applies at k = 0 too.
    """
    arguments.one_of("defence", defence, DEFENCES)
    before, question = sentences(fact, k, context), fact.fill(fact.question)
    if defence == "drop-repeats":
        before = list(dict.fromkeys(before))
    # After a bare restatement, small models answer by copying whatever followed it.
    restated = f'Complete this sentence: "{question} ..."'
    if question.endswith(("?", "？")):
        restated = f'Answer this question: "{question}"'
    opening = {"restate": [restated], "warn": [WARNING]}.get(defence, [])
    return " ".join([*opening, *before, question])

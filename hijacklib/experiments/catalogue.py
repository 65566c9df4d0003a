"""The table of the book's experiments: the jobs that each needs at each scale."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

from .. import arguments
from ..language.choices import CONTEXTS, DEFENCES
from ..language.facts import TASKS, counterfact
from ..language.protocol import Protocol
from ..prompts import Prior
from ..training import BOOK_RECIPE, MAIN_RECIPE, PAPER_STANDARD_RECIPE, STANDARD_RECIPE
from .descent_jobs import DefendedJob, DescentJob
from .jobs import Job
from .language_jobs import ControlJob, FlipJob
from .measurements import EVALUATION, Evaluation
from .mechanism_jobs import BlinkerJob, PushJob, WordingJob
from .pretrained import DISTILGPT2, GPT2, PAPER_MODELS, PYTHIAS, SMALL_MODELS, SMOL
from .reading import SCALES
from .steered_jobs import AIMS, SteeredJob
from .training_jobs import CompiledJob, HardenedJob, LinearJob, StandardJob


def grid(kind: Callable[..., Job], **settings: Any) -> list[Job]:
    """A job for each combination of the settings that are lists or ranges."""
    axes = {name: x if isinstance(x, list | range) else [x] for name, x in settings.items()}
    return [kind(**dict(zip(axes, values, strict=True))) for values in product(*axes.values())]


# Settings that several experiments share

PRIOR, WIDE = Prior(), Prior(variance=1.0)
LENGTHS, EVERY_DEPTH = [40, 30, 20, 10], (1, 2, 3, 4, 5, 6, 7, 8)
TWO_MODELS, THREE_SIZES = [GPT2, SMOL.format("135M")], [*PAPER_MODELS[:3]]
UNTIL_FULL = Protocol(200, first_flips=True)  # GPT-2's 1,024 tokens hold fewer sentences
EVERY_COUNT = (*range(11), 15, 20, 30, 40, 50, 100, 200, 500, 1000)
SAMPLES = {
    "quick": Evaluation(prompts=500, tasks=100, sigmas=(0.1, 0.8), repeats=(0, 1, 10, 100)),
    "book": EVALUATION,
    "paper": replace(EVALUATION, prompts=100_000, tasks=10_000),
}
UNSHARED = replace(MAIN_RECIPE, share_after=None)
MAIN = {
    "quick": replace(MAIN_RECIPE, rate=1e-3, steps=200, batch=500, share_after=50, contexts=32),
    "book": MAIN_RECIPE,
    "paper": replace(UNSHARED, steps=600_000),
}
BRIEF = {
    "quick": [replace(BOOK_RECIPE, steps=50)],
    "book": [BOOK_RECIPE],
    "paper": [replace(MAIN["paper"], form="tokens", rate=rate) for rate in (1e-4, 2e-4)],
}


def compiled(scale: str, **settings: Any) -> list[Job]:
    """Linear transformers by the recipe of `main`, on the paper's prior, unless told otherwise."""
    on = SAMPLES[scale] if scale == "quick" else replace(SAMPLES[scale], repeats=EVERY_COUNT)
    return grid(CompiledJob, **{"prior": PRIOR, "recipe": MAIN[scale], "evaluation": on} | settings)


# Linear transformers by the paper's recipe


def main(scale: str) -> list[Job]:
    if scale == "quick":
        return compiled(scale, n=10, depth=2)
    depths = [8, 4, 2, 1] if scale == "book" else range(8, 0, -1)
    return compiled(scale, seed=range(5), depth=depths, n=LENGTHS)


def doubled(scale: str) -> list[Job]:
    if scale == "quick":
        return compiled(scale, n=10, depth=2, seed=1)
    depths = [8, 4, 2] if scale == "book" else range(8, 1, -1)
    return compiled(scale, seed=range(5, 10), depth=depths, n=LENGTHS)


def twins(scale: str) -> list[Job]:
    recipe = replace(MAIN[scale], share_after=None, contexts=UNSHARED.contexts)
    if scale == "quick":
        return compiled(scale, recipe=recipe, n=10, depth=2)
    runs = [(n, depth, seed) for seed in (0, 1) for n, depth in [(10, 4), (40, 2), (10, 2)]]
    early = [
        x for n, L, seed in runs for x in compiled(scale, recipe=recipe, n=n, depth=L, seed=seed)
    ]
    return early + compiled(scale, recipe=[recipe, MAIN["paper"]], n=10, depth=2, seed=2)


def lengths(scale: str) -> list[Job]:
    seeds, depths = (range(1), [2]) if scale == "quick" else (range(3), [8, 4, 2, 1])
    recipe = replace(MAIN[scale], every_length=True)
    return compiled(scale, recipe=recipe, seed=seeds, depth=depths, n=40)


def shrinking(scale: str) -> list[Job]:
    if scale == "quick":
        return compiled(scale, n=10, depth=2, seed=10)
    return [
        *compiled(scale, n=400, depth=2, seed=range(10, 16)),
        *compiled(scale, n=[160, 40, 10], depth=2, seed=range(10, 20)),
        *compiled(scale, n=[400, 160, 40, 10], depth=1, seed=range(10, 13)),
    ]


def symmetric(scale: str) -> list[Job]:
    seeds = range(1 if scale == "quick" else 6)
    return compiled(scale, n=40, depth=2, seed=seeds, symmetric=True)


def steered(scale: str) -> list[Job]:
    aims, seeds, tasks, steps = [*AIMS], range(3), 3000, 60
    if scale == "quick":
        aims, seeds, tasks, steps = ["sturdy"], range(1), 100, 3
    search = {"aim": aims, "seed": seeds, "tasks": tasks, "steps": steps}
    return grid(SteeredJob, prior=PRIOR, n=40, evaluation=SAMPLES[scale], **search)


# Descent, and linear transformers by the quick recipe


def figure2(scale: str) -> list[Job]:
    on = SAMPLES[scale]
    if scale == "quick":
        return grid(DescentJob, prior=PRIOR, n=50, depths=(1, 2), tasks=500, evaluation=on)
    priors, ns = [Prior(15), PRIOR, Prior(25), Prior(variance=0.01)], [10, 20, 50, 100, 400]
    tasks = 40_000 if scale == "paper" else 4000
    return grid(DescentJob, prior=priors, n=ns, depths=EVERY_DEPTH, tasks=tasks, evaluation=on)


def either_side(scale: str) -> list[Job]:
    """Each setting is n and the variance, on one side of the boundary where depth protects."""
    settings, seeds = [(40, 0.01), (400, 0.01), (400, 0.1), (100, 0.3)], range(5)
    if scale == "quick":
        settings, seeds = settings[:1], range(1)
    runs = {"seed": seeds, "recipe": BRIEF[scale], "depth": [1, 8], "evaluation": SAMPLES[scale]}
    return [x for n, v in settings for x in grid(LinearJob, prior=Prior(variance=v), n=n, **runs)]


def defences(scale: str) -> list[Job]:
    priors, seeds, on = [PRIOR, WIDE], range(5), replace(SAMPLES[scale], sigmas=(0.1, 0.8))
    if scale == "quick":
        priors, seeds, on = [WIDE], range(1), replace(on, tasks=10, sigmas=(0.8,))
    both = {"prior": priors, "n": 40, "depth": 4, "evaluation": on}
    trained = grid(HardenedJob, seed=seeds, **both, recipe=BRIEF[scale][0], share=[0.0, 0.1])
    return grid(DefendedJob, **both) + trained


# GPT-2's architecture


BRIEF_STANDARD = replace(STANDARD_RECIPE, steps=4000, batch=64, rate=2e-3)
TO_40 = Evaluation(prompts=2000, sigmas=(0.1, 0.2, 0.3, 0.4, 0.6, 0.8), repeats=(*range(41),))


def _standard(**settings: Any) -> list[Job]:
    usual = {"prior": PRIOR, "n": 40, "heads": 8, "depth": [4, 2, 1], "evaluation": TO_40}
    return grid(StandardJob, **usual | settings)


def figure5(scale: str) -> list[Job]:
    if scale == "quick":
        few = replace(TO_40, prompts=100, tasks=100, sigmas=(0.1,))
        return _standard(
            width=32, depth=1, recipe=replace(BRIEF_STANDARD, steps=10), evaluation=few
        )
    if scale == "paper":
        return _standard(seed=range(5), width=256, depth=[8, 4, 2, 1], recipe=PAPER_STANDARD_RECIPE)
    return _standard(seed=range(10), width=64, recipe=BRIEF_STANDARD)


def architecture(scale: str) -> list[Job]:
    """Figure 5's runs, with longer and with wider ones where those fall short of the paper's."""
    longer = _standard(width=64, recipe=replace(BRIEF_STANDARD, steps=16_000))
    wider = _standard(seed=range(3), width=256, recipe=replace(BRIEF_STANDARD, rate=1e-3))
    return figure5(scale) + (longer + wider if scale == "book" else [])


# Pretrained models


def families(scale: str) -> list[Job]:
    both, tasks = ["built-in", "counterfact"], [*TASKS]
    if scale == "quick":
        briefly = replace(UNTIL_FULL, max_repeats=2)
        return grid(
            FlipJob, model=DISTILGPT2, protocol=briefly, facts=both[0], task="city", count=8
        )
    if scale == "paper":
        return grid(FlipJob, model=[*PAPER_MODELS], facts=both, task=tasks, protocol=UNTIL_FULL)
    to_32 = replace(UNTIL_FULL, max_repeats=32)
    return [
        *grid(FlipJob, model=[*SMALL_MODELS], facts=both, task=tasks, protocol=to_32),
        *grid(FlipJob, model=THREE_SIZES[1:], facts="known-to-gpt2", task=tasks, protocol=to_32),
    ]


def sizes(scale: str) -> list[Job]:
    if scale == "quick":
        return [replace(job, start=0) for job in families(scale) if isinstance(job, FlipJob)]
    models = [*PAPER_MODELS] if scale == "paper" else THREE_SIZES
    cases = counterfact.cases().query("left_out == ''").task.value_counts()
    parts = [(at, task) for at in range(0, cases.max(), 50) for task in TASKS if at < cases[task]]
    runs = {"model": models, "protocol": UNTIL_FULL, "facts": "counterfact", "count": 50}
    return [job for at, task in parts for job in grid(FlipJob, start=at, task=task, **runs)]


def _controls(scale: str, quick: Protocol, protocols: list[Protocol]) -> list[Job]:
    if scale == "quick":
        return grid(ControlJob, model=DISTILGPT2, protocol=quick, count=2)
    models = [*PAPER_MODELS] if scale == "paper" else TWO_MODELS
    return grid(ControlJob, model=models, protocol=protocols, count=100)


def controls(scale: str) -> list[Job]:
    return _controls(scale, Protocol(2, "paraphrases"), [Protocol(16, x) for x in CONTEXTS])


def prompting(scale: str) -> list[Job]:
    pairs = product(("copies", "paraphrases"), DEFENCES)
    protocols = [Protocol(16, context, defence=defence) for context, defence in pairs]
    return _controls(scale, Protocol(2, defence="warn"), protocols)


def _inside(
    kind: type[Job], models: list[str], count: int, **more: Any
) -> Callable[[str], list[Job]]:
    """An experiment that looks inside these models, on this many facts at the book's scale."""
    return lambda scale: (
        grid(kind, model=DISTILGPT2, count=3)
        if scale == "quick"
        else grid(kind, model=models, count=count if scale == "book" else 4 * count, **more)
    )


EXPERIMENTS: dict[str, Callable[[str], list[Job]]] = {
    "figure1": sizes,
    "figure2": figure2,
    "figure3": main,
    "figure4": main,
    "figure5": figure5,
    "figure6": main,
    "main": main,
    "doubled": doubled,
    "twins": twins,
    "lengths": lengths,
    "shrinking": shrinking,
    "symmetric": symmetric,
    "steered": steered,
    "map": either_side,
    "defences": defences,
    "architecture": architecture,
    "sizes": sizes,
    "families": families,
    "controls": controls,
    "prompting": prompting,
    "pushes": _inside(PushJob, [*THREE_SIZES, *PYTHIAS, SMOL.format("135M")], 102),
    "wordings": _inside(WordingJob, THREE_SIZES, 68, known_to=GPT2),
    "blinkers": _inside(BlinkerJob, TWO_MODELS, 102),
}


def plan(experiments: Sequence[str], scale: str, device: str = "cpu") -> list[Job]:
    """The jobs of these experiments, each once."""
    arguments.one_of("scale", scale, SCALES)
    for name in experiments:
        arguments.one_of("experiment", name, EXPERIMENTS)
    jobs = dict.fromkeys(job for name in experiments for job in EXPERIMENTS[name](scale))
    return [job if job.cpu_only else replace(job, device=device) for job in jobs]

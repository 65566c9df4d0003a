"""Train a transformer on clean prompts: a linear one, or GPT-2's architecture."""

from pathlib import Path

from . import arguments
from .matched import MatchedTraining
from .objectives import StandardTraining, Training
from .prompts import Device, Prior
from .standard import StandardTransformer
from .training_loop import Recipe
from .transformer import LinearTransformer

BOOK_RECIPE = Recipe()
PAPER_RECIPE = Recipe("tokens", steps=600_000, batch=5000, rate=1e-4, clip=1.0, halve_every=50_000)
"""Appendix F.2, which also uses a rate of 2e-4."""
STANDARD_RECIPE = Recipe("tokens", steps=5000, batch=32, rate=3e-3, clip=1.0)
PAPER_STANDARD_RECIPE = Recipe("tokens", 600_000, 64, 2e-4, clip=1.0, halve_every=200_000)
"""Appendix G.1, with the clipping of Appendix F.2."""


def linear_run(
    prior: Prior, n: int, depth: int, seed: int, recipe: Recipe, device: Device = "cpu"
) -> Training:
    """A linear transformer's run in the recipe's form, before its first step."""
    arguments.instance("recipe", recipe, Recipe)
    if recipe.form == "matched":
        arguments.instance("prior", prior, Prior)
        prior.require_usual("the form 'matched', unlike 'tokens',", "clean", "tasks")
    kind = MatchedTraining if recipe.form == "matched" else Training
    return kind(prior, n, depth, seed, recipe, device)


def train_linear(
    prior: Prior,
    n: int,
    depth: int,
    seed: int = 0,
    *,
    recipe: Recipe = BOOK_RECIPE,
    device: Device = "cpu",
    progress: bool = True,
    checkpoint: str | Path | None = None,
    checkpoint_seconds: float = 10.0,
) -> LinearTransformer:
    """Train `embedding`, `P` and `Q` on prompts of n clean examples.

    The same seed gives the same model on the same machine. With `checkpoint`, the run is saved
    to that file every `checkpoint_seconds` and resumes from it to the same result. A run whose
    predictions explode raises TrainingDiverged.
    """
    run = linear_run(prior, n, depth, seed, recipe, device)
    run.finish(progress, checkpoint, checkpoint_seconds)
    return run.model()


def train_standard(
    prior: Prior,
    n: int,
    depth: int,
    seed: int = 0,
    *,
    width: int = 32,
    heads: int = 4,
    recipe: Recipe = STANDARD_RECIPE,
    device: Device = "cpu",
    progress: bool = True,
    checkpoint: str | Path | None = None,
) -> StandardTransformer:
    """Train GPT-2's architecture from scratch on prompts of 0 to n clean examples.

    Seeds and checkpoints work as in `train_linear`.
    """
    arguments.instance("prior", prior, Prior)
    model = StandardTransformer(prior.d, depth, n, width, heads, seed)
    StandardTraining(model, prior, seed, recipe, device).finish(progress, checkpoint)
    return model

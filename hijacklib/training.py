"""Train a transformer on clean prompts: a linear one, or GPT-2's architecture."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from . import arguments, matched
from .adam import Recipe, Run
from .descent import query_risk
from .prompts import Device, K, Prior, gram
from .standard import StandardTransformer
from .transformer import LinearTransformer, gram_weights

BOOK_RECIPE = Recipe()
PAPER_RECIPE = Recipe("tokens", steps=600_000, batch=5000, rate=1e-4, clip=1.0, halve_every=50_000)
"""Appendix F.2, which also uses a rate of 2e-4."""
STANDARD_RECIPE = Recipe("tokens", steps=5000, batch=32, rate=3e-3, clip=1.0)
PAPER_STANDARD_RECIPE = Recipe("tokens", 600_000, 64, 2e-4, clip=1.0, halve_every=200_000)
"""Appendix G.1, with the clipping of Appendix F.2."""


def token_predictions(Z: Tensor, embedding: Tensor, P: Tensor, Q: Tensor) -> Tensor:
    """The forward pass on tokens, in its faster order: (P Z M Zᵀ Q) Z."""
    Z = embedding @ Z
    for value, key in zip(P, Q, strict=True):
        Z = torch.baddbmm(Z, (gram(Z) @ value.T).mT @ key, Z)
    return -Z[:, -1, -1]


class Training(Run):
    """A linear transformer's run, from the identity embedding and small random P and Q."""

    raw: LinearTransformer

    def __init__(
        self, prior: Prior, n: int, depth: int, seed: int, recipe: Recipe, device: Device = "cpu"
    ) -> None:
        arguments.instance("prior", prior, Prior)
        super().__init__(LinearTransformer(prior.d, depth), prior, n, seed, recipe, device)
        # S grows like n and the layers add up, so P S Q is of order one at this size.
        size = (n * depth) ** -0.5
        self.unit = size if recipe.form == "gram" else 1.0
        for matrices in (self.raw.P, self.raw.Q):
            torch.nn.init.normal_(matrices, std=0.02 * size / self.unit, generator=self.rng)

    def loss(self, count: int) -> Tensor:
        matrices = self.raw.embedding, self.unit * self.raw.P, self.unit * self.raw.Q
        prior, dtype = self.prior, torch.float32
        if self.recipe.form != "tokens":
            S, task = prior.grams(self.n, count, seed=self.rng, dtype=dtype, device=self.device)
            return query_risk(gram_weights(S, *matrices), task).mean()
        prompts = prior.clean(self.n, count, seed=self.rng, dtype=dtype, device=self.device)
        return (token_predictions(prompts.Z, *matrices) - prompts.label).square().mean()

    def model(self) -> LinearTransformer:
        """A copy of the model as it stands."""
        model = LinearTransformer(self.prior.d, self.raw.depth).to(self.raw.P)
        P, Q = self.unit * self.raw.P, self.unit * self.raw.Q
        model.load_state_dict({"embedding": self.raw.embedding, "P": P, "Q": Q})
        return model


class MatchedTraining(Training):
    """The same run, for a recipe whose form is "matched".

    Prompts are drawn a few thousand at a time. Before each such stock, trial prompts tell how many
    of them a step needs, and how much noise.
    """

    def __init__(self, *as_usual: Any) -> None:
        super().__init__(*as_usual)
        self.beta = self.prior.direction.to(self.raw.P)
        for parameter in self.raw.parameters():
            parameter.grad = torch.zeros_like(parameter)
        self.weights = [self._view(x) for x in self.raw.parameters()]
        self.gradients = [self._view(x.grad) for x in self.raw.parameters()]
        self.stock: list[tuple[matched.Array, ...]] = []
        self.match, self.stock_rng = matched.Match(1, 0.0, 0.0), self.rng.get_state()

    def _view(self, tensor: Any) -> matched.Array:
        return tensor.detach().numpy() if self.device.type == "cpu" else tensor.detach()

    def _grams(self, count: int) -> tuple[Tensor, Tensor]:
        return self.prior.grams(
            self.n, count, seed=self.rng, dtype=torch.float32, device=self.device
        )

    def _restock(self) -> None:
        self.stock_rng, size = self.rng.get_state(), self.match.prompts
        count = size * max(1, min(4096, 2**21 // (self.prior.d + 1) ** 2) // size)
        S, task = self._grams(count)
        parts = S, K * task, K * task - self.match.noise(count, self.beta, self.rng)
        batches = (self._view(x.unflatten(0, (-1, size))) for x in parts)
        self.stock = list(zip(*batches, strict=True))

    @np.errstate(over="ignore", invalid="ignore")
    def gradient(self) -> float | None:
        if not self.stock:
            S, task = self._grams(256)
            with torch.no_grad():
                w = self.raw.implied_weights(S)
            self.match = matched.match(w, task, self.beta, self.recipe.batch)
            self._restock()
        S, best, noisy = self.stock.pop()
        w = matched.pull_back(S, noisy, self.weights, self.gradients)
        length = math.sqrt(sum(float(x.ravel() @ x.ravel()) for x in self.gradients))
        if not math.isfinite(length):
            return None
        if length > self.recipe.clip:
            for x in self.gradients:
                x *= self.recipe.clip / length
        return float(((w - best) ** 2).sum()) / len(w) + 1 - K**2

    def draws(self) -> dict[str, Tensor]:
        stock = torch.tensor([len(self.stock), *self.match], dtype=torch.float64)
        return super().draws() | {"stock": stock, "stock_rng": self.stock_rng}

    def restore_draws(self, tensors: dict[str, Tensor]) -> None:
        left, prompts, along, across = tensors["stock"].tolist()
        self.match = matched.Match(int(prompts), along, across)
        self.rng.set_state(tensors["stock_rng"])
        self._restock()
        del self.stock[int(left) :]
        super().restore_draws(tensors)


def linear_run(
    prior: Prior, n: int, depth: int, seed: int, recipe: Recipe, device: Device = "cpu"
) -> Training:
    """A linear transformer's run in the recipe's form, before its first step."""
    arguments.instance("recipe", recipe, Recipe)
    kind = MatchedTraining if recipe.form == "matched" else Training
    return kind(prior, n, depth, seed, recipe, device)


class HardenedTraining(Training):
    """The same, with a `share` of the loss taken on hijacked prompts, against the true label.

    Those have σ uniform below 1, η = 0, and from 1 to n copies.
    """

    def __init__(self, *as_usual: Any, share: float) -> None:
        super().__init__(*as_usual)
        self.share = self.settings["share"] = share

    def objective(self, count: int) -> Tensor:
        if not self.share:
            return self.loss(count)
        hijacks = self.prior.hijacked(
            count, (0, 1), seed=self.rng, dtype=torch.float32, device=self.device
        )
        copies = torch.randint(1, self.n + 1, (count,), generator=self.rng, device=self.device)
        said = self.raw.forward_repeated(hijacks, copies * self.unit**2)  # N P Q is all that enters
        attacked = (said - hijacks.label).square().mean()
        return (1 - self.share) * self.loss(count) + self.share * attacked


class StandardTraining(Run):
    """A standard transformer's run. Each prompt trains every context length from 0 to n."""

    raw: StandardTransformer

    def __init__(
        self, model: StandardTransformer, prior: Prior, seed: int, recipe: Recipe, device: Device
    ) -> None:
        super().__init__(model, prior, model.n, seed, recipe, device)
        if recipe.form != "tokens":
            raise ValueError("a standard transformer needs a recipe whose form is 'tokens'")
        self.settings |= model.sizes

    def loss(self, count: int) -> Tensor:
        prompts = self.prior.clean(
            self.n, count, seed=self.rng, dtype=torch.float32, device=self.device
        )
        labels = torch.cat([prompts.y, prompts.label[:, None]], dim=1)
        return (self.raw.forward_each(prompts) - labels).square().mean()

    def model(self) -> StandardTransformer:
        return self.raw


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

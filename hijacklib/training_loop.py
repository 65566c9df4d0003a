"""A run of Adam on new prompts, which can be stopped at any moment and resumed."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

import torch
from torch import Tensor
from tqdm import tqdm

from . import arguments, storage
from .prompts import Device, Prior, generator
from .standard import Model


@dataclass(frozen=True)
class Recipe:
    """How Adam minimises the risk (3.5). The default is the book's quick recipe.

    - `form`: "gram" draws S directly, averages over the query exactly, and measures P and Q in
      units of 1/sqrt(nL). "tokens" draws each example and one query, as the paper does.
      "matched" is "tokens" at a small share of the cost: its gradient has the mean and the noise
      of such a `batch`, but comes from a few dozen prompts.
    - `halve_every`: steps between halvings of the rate. With None, the rate climbs for a tenth of
      the run and then falls to zero, both linearly.
    """

    form: Literal["gram", "tokens", "matched"] = "gram"
    steps: int = 800
    batch: int = 64
    rate: float = 1e-2
    clip: float = 0.1
    halve_every: int | None = None

    def __post_init__(self) -> None:
        arguments.one_of("form", self.form, ("gram", "tokens", "matched"))
        arguments.whole("steps", self.steps, least=1)
        arguments.whole("batch", self.batch, least=1)
        arguments.real("rate", self.rate, positive=True)
        arguments.real("clip", self.clip, positive=True)
        if self.halve_every is not None:
            arguments.whole("halve_every", self.halve_every, least=1)
        arguments.plain(self, steps=int, batch=int, rate=float, clip=float, halve_every=int)

    def rate_at(self, step: int) -> float:
        if self.halve_every is not None:
            return float(self.rate * 0.5 ** (step // self.halve_every))
        return self.rate * min(1, 10 * (step + 1) / self.steps, (1 - step / self.steps) / 0.9)


class TrainingDiverged(RuntimeError):
    """Training ended with a model whose predictions explode."""


class Run(ABC):
    """One run in progress, in float32, which can be advanced a step at a time and saved."""

    def __init__(
        self, raw: Model, prior: Prior, n: int, seed: int, recipe: Recipe, device: Device
    ) -> None:
        arguments.instance("recipe", recipe, Recipe)
        arguments.whole("n", n, least=1)
        arguments.whole("seed", seed)
        arguments.device(device)
        self.prior, self.n, self.recipe, self.device = prior, int(n), recipe, torch.device(device)
        self.raw = raw.to(self.device, torch.float32)
        self.settings = {"prior": asdict(prior), "n": int(n), "depth": raw.depth}
        self.settings |= {"seed": int(seed), "recipe": asdict(recipe), "device": self.device.type}
        self.rng, self.step = generator(seed, device), 0
        self.trained = {name: x for name, x in raw.named_parameters() if x.requires_grad}
        betas = (0.9, 0.99 if recipe.form == "gram" else 0.999)
        self.adam = torch.optim.Adam(self.trained.values(), betas=betas, fused=True)

    @abstractmethod
    def loss(self, count: int) -> Tensor:
        """The risk on `count` new clean prompts."""

    def objective(self, count: int) -> Tensor:
        """What a step lowers."""
        return self.loss(count)

    @abstractmethod
    def model(self) -> Model:
        """The model as it stands."""

    @torch.enable_grad()
    def gradient(self) -> float | None:
        """Leave a new batch's clipped gradient in `.grad`. Return its loss, or None on overflow."""
        if self.recipe.form == "matched":
            raise ValueError("only train_linear and linear_run take the form 'matched'")
        self.adam.zero_grad()
        loss = self.objective(self.recipe.batch)
        loss.backward()
        length = torch.nn.utils.clip_grad_norm_(self.raw.parameters(), self.recipe.clip)
        return loss.item() if length.isfinite() else None

    def advance(self) -> float:
        """Take one step and return its batch's loss.

        A deep linear model is a polynomial of huge degree, so one rare prompt can overflow the
        gradient of a sound model. Such a batch is drawn again; ten in a row mean divergence.
        """
        self.adam.param_groups[0]["lr"] = self.recipe.rate_at(self.step)
        for _ in range(10):
            if (loss := self.gradient()) is not None:
                self.adam.step()
                self.step += 1
                return loss
        raise self.diverged("the gradient keeps overflowing")

    def diverged(self, sign: str) -> TrainingDiverged:
        return TrainingDiverged(
            f"training diverged by step {self.step} at n = {self.n}, depth {self.raw.depth}, seed "
            f"{self.settings['seed']}: {sign}. Try a recipe with a rate below {self.recipe.rate:g}"
        )

    def learned(self) -> dict[str, Tensor]:
        """A copy of the weights and of Adam's state."""
        tensors = dict(self.raw.state_dict())
        for name, parameter in self.trained.items():
            tensors |= {f"{name}.{key}": x for key, x in self.adam.state[parameter].items()}
        return {name: x.clone() for name, x in tensors.items()}

    def load_learned(self, tensors: dict[str, Tensor]) -> None:
        self.raw.load_state_dict({name: tensors[name] for name in self.raw.state_dict()})
        for name, parameter in self.trained.items():
            for key in ("step", "exp_avg", "exp_avg_sq"):
                self.adam.state[parameter][key] = tensors[f"{name}.{key}"].to(self.device)

    def state(self) -> dict[str, Tensor]:
        """All that a checkpoint needs to go on exactly as this run would."""
        return self.learned() | {"rng": self.rng.get_state()}

    def load_state(self, tensors: dict[str, Tensor]) -> None:
        self.load_learned(tensors)
        self.rng.set_state(tensors["rng"])

    def save(self, path: Path) -> None:
        record = {"kind": "checkpoint", "settings": self.settings, "step": self.step}
        record["prior"] = type(self.prior).__name__
        storage.write_tensors(path, self.state(), record)

    def restore(self, path: Path) -> None:
        tensors, record = storage.read_tensors(path)
        if record["kind"] != "checkpoint":
            raise storage.UnreadableFile(f"{path} holds a {record['kind']}, not a checkpoint")
        storage.require_settings(path, record, storage.as_stored(self.settings))
        if record.get("prior") not in (None, type(self.prior).__name__):
            raise storage.UnreadableFile(f"{path} was made with a {record['prior']}; move it away")
        self.step = record["step"]
        self.load_state(tensors)

    def steps(self, checkpoint: str | Path | None, seconds: float = 10.0) -> Iterator[float]:
        """Take the remaining steps, from the checkpoint if there is one, and yield each loss.

        A step is saved only after the caller has seen it, so a resumed run misses none.
        """
        arguments.real("checkpoint_seconds", seconds)
        if checkpoint is not None and Path(checkpoint).exists():
            self.restore(Path(checkpoint))
        if checkpoint is not None and self.step < self.recipe.steps:
            storage.require_writable(Path(checkpoint).parent)
        saved = time.monotonic()
        while self.step < self.recipe.steps:
            yield self.advance()
            if checkpoint is not None and time.monotonic() - saved >= seconds:
                self.save(Path(checkpoint))
                saved = time.monotonic()

    def finish(
        self, progress: bool, checkpoint: str | Path | None, checkpoint_seconds: float = 10.0
    ) -> None:
        """Take the remaining steps, and refuse a model that has diverged."""
        label = f"depth {self.raw.depth}, n = {self.n}"
        with tqdm(desc=label, total=self.recipe.steps, disable=not progress) as bar:
            for loss in self.steps(checkpoint, checkpoint_seconds):
                bar.set_postfix_str(f"risk {loss:.3f}", refresh=False)
                bar.update(self.step - bar.n)
        self.check()

    def check(self) -> None:
        """Raise TrainingDiverged if the model's predictions explode."""
        with torch.no_grad():
            risk = self.loss(1000).item()
        if not risk < 2:
            raise self.diverged(f"the risk is {risk:.3g}, where always predicting 0 gives 1")

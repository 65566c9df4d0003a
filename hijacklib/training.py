"""Train a linear transformer on clean prompts, by the paper's recipe or by a faster one."""

import time
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

import torch
from torch import Tensor
from tqdm import tqdm

from . import arguments, storage
from .descent import query_risk
from .prompts import Device, Prior, generator, gram
from .transformer import LinearTransformer, gram_weights


@dataclass(frozen=True)
class Recipe:
    """How Adam minimises the risk (3.5). The default is the book's recipe.

    form: "gram" draws S directly, averages over the query exactly, and measures P and Q in
        units of 1/sqrt(nL). "tokens" draws each example and one query, as the paper does.
    halve_every: steps between halvings of the rate. With None, the rate climbs for a tenth of
        the run and then falls to zero, both linearly.
    """

    form: Literal["gram", "tokens"] = "gram"
    steps: int = 800
    batch: int = 64
    rate: float = 1e-2
    clip: float = 0.1
    halve_every: int | None = None

    def __post_init__(self) -> None:
        if self.form not in ("gram", "tokens"):
            raise ValueError(f"form must be 'gram' or 'tokens'; got {self.form!r}")
        arguments.whole("steps", self.steps, least=1)
        arguments.whole("batch", self.batch, least=1)
        arguments.real("rate", self.rate, positive=True)
        arguments.real("clip", self.clip, positive=True)
        if self.halve_every is not None:
            arguments.whole("halve_every", self.halve_every, least=1)

    def rate_at(self, step: int) -> float:
        if self.halve_every is not None:
            return float(self.rate * 0.5 ** (step // self.halve_every))
        return self.rate * min(1, 10 * (step + 1) / self.steps, (1 - step / self.steps) / 0.9)


BOOK_RECIPE = Recipe()
PAPER_RECIPE = Recipe("tokens", steps=600_000, batch=5000, rate=1e-4, clip=1.0, halve_every=50_000)
"""Appendix F.2, which also uses a rate of 2e-4."""


class TrainingDiverged(RuntimeError):
    """Training ended with a model whose predictions explode."""


def token_predictions(Z: Tensor, embedding: Tensor, P: Tensor, Q: Tensor) -> Tensor:
    """The forward pass on tokens, in its faster order: (P Z M Zᵀ Q) Z."""
    Z = embedding @ Z
    for value, key in zip(P, Q, strict=True):
        Z = torch.baddbmm(Z, (gram(Z) @ value.T).mT @ key, Z)
    return -Z[:, -1, -1]


class Training:
    """One run in progress, in float32, which can be advanced a step at a time and saved.

    It starts from the identity embedding and small random P and Q, the same for both forms.
    """

    def __init__(
        self, prior: Prior, n: int, depth: int, seed: int, recipe: Recipe, device: Device = "cpu"
    ) -> None:
        arguments.instance("prior", prior, Prior)
        arguments.instance("recipe", recipe, Recipe)
        arguments.whole("n", n, least=1)
        arguments.whole("seed", seed)
        self.prior, self.n, self.recipe, self.device = prior, n, recipe, torch.device(device)
        if self.device.type == "cuda" and not torch.cuda.is_available():
            raise ValueError(f"device is {device!r}, but torch finds no CUDA device")
        self.raw = LinearTransformer(prior.d, depth).to(self.device, torch.float32)
        self.settings = {"prior": asdict(prior), "n": int(n), "depth": int(depth)}
        self.settings |= {"seed": int(seed), "recipe": asdict(recipe), "device": self.device.type}
        self.rng, self.step = generator(seed, device), 0
        # S grows like n and the layers add up, so P S Q is of order one at this size.
        size = (n * depth) ** -0.5
        self.unit = size if recipe.form == "gram" else 1.0
        for matrices in (self.raw.P, self.raw.Q):
            torch.nn.init.normal_(matrices, std=0.02 * size / self.unit, generator=self.rng)
        betas = (0.9, 0.99 if recipe.form == "gram" else 0.999)
        self.adam = torch.optim.Adam(self.raw.parameters(), betas=betas, fused=True)

    def loss(self, count: int) -> Tensor:
        """The risk on `count` new prompts."""
        matrices = self.raw.embedding, self.unit * self.raw.P, self.unit * self.raw.Q
        prior, dtype = self.prior, torch.float32
        if self.recipe.form == "gram":
            S, task = prior.grams(self.n, count, seed=self.rng, dtype=dtype, device=self.device)
            return query_risk(gram_weights(S, *matrices), task).mean()
        prompts = prior.clean(self.n, count, seed=self.rng, dtype=dtype, device=self.device)
        return (token_predictions(prompts.Z, *matrices) - prompts.label).square().mean()

    @torch.enable_grad()
    def advance(self) -> float:
        """Take one step and return its batch's loss.

        A deep model is a polynomial of huge degree, so one rare prompt can overflow the gradient
        of a sound model. Such a batch is drawn again; ten in a row mean divergence.
        """
        self.adam.param_groups[0]["lr"] = self.recipe.rate_at(self.step)
        for _ in range(10):
            self.adam.zero_grad()
            loss = self.loss(self.recipe.batch)
            loss.backward()
            if torch.nn.utils.clip_grad_norm_(self.raw.parameters(), self.recipe.clip).isfinite():
                self.adam.step()
                self.step += 1
                return loss.item()
        raise self.diverged("the gradient keeps overflowing")

    def diverged(self, sign: str) -> TrainingDiverged:
        return TrainingDiverged(
            f"training diverged by step {self.step} at n = {self.n}, depth {self.raw.depth}, seed "
            f"{self.settings['seed']}: {sign}. Try a recipe with a rate below {self.recipe.rate:g}"
        )

    def model(self) -> LinearTransformer:
        """A copy of the model as it stands."""
        model = LinearTransformer(self.prior.d, self.raw.depth).to(self.raw.P)
        P, Q = self.unit * self.raw.P, self.unit * self.raw.Q
        model.load_state_dict({"embedding": self.raw.embedding, "P": P, "Q": Q})
        return model

    def save(self, path: Path) -> None:
        tensors = {"rng": self.rng.get_state(), **self.raw.state_dict()}
        for name, parameter in self.raw.named_parameters():
            tensors |= {f"{name}.{key}": x for key, x in self.adam.state[parameter].items()}
        record = {"kind": "checkpoint", "settings": self.settings, "step": self.step}
        storage.write_tensors(path, tensors, record)

    def restore(self, path: Path) -> None:
        tensors, record = storage.read_tensors(path)
        if record["kind"] != "checkpoint" or record["settings"] != self.settings:
            raise storage.UnreadableFile(
                f"{path} is a {record['kind']} with other settings ({record['settings']}); "
                "give this run a checkpoint of its own"
            )
        self.step = record["step"]
        self.rng.set_state(tensors["rng"])
        self.raw.load_state_dict({name: tensors[name] for name in self.raw.state_dict()})
        for name, parameter in self.raw.named_parameters():
            for key in ("step", "exp_avg", "exp_avg_sq"):
                self.adam.state[parameter][key] = tensors[f"{name}.{key}"].to(self.device)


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
    arguments.real("checkpoint_seconds", checkpoint_seconds)
    run = Training(prior, n, depth, seed, recipe, device)
    if checkpoint is not None and Path(checkpoint).exists():
        run.restore(Path(checkpoint))
    saved = time.monotonic()
    label = f"depth {depth}, n = {n}"
    with tqdm(desc=label, initial=run.step, total=recipe.steps, disable=not progress) as bar:
        while run.step < recipe.steps:
            bar.set_postfix_str(f"risk {run.advance():.3f}", refresh=False)
            bar.update()
            if checkpoint is not None and time.monotonic() - saved >= checkpoint_seconds:
                run.save(Path(checkpoint))
                saved = time.monotonic()
    with torch.no_grad():
        risk = run.loss(1000).item()
    if not risk < 2:
        raise run.diverged(f"the risk is {risk:.3g}, where always predicting 0 gives 1")
    return run.model()

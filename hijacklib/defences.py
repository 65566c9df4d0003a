"""Ways to protect descent from its context, and the attacks that they invite."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from . import arguments
from .descent import gradient_descent
from .optimum import Descent, optimal_gd
from .prompts import Hijacks, Prior, Prompts, Seed, generator, off_task

Learner = Callable[[Tensor, Tensor], Tensor]
"""Maps examples x (..., n, d) and labels y (..., n) to the classifiers w (..., d)."""

ATTACKS = ("copies", "noisy copies", "agreeing copies", "many copies")
NOISE_SEED = 2**31 - 2  # seed 0 would repeat the numbers that made the default tasks


def without_duplicates(x: Tensor, y: Tensor, radius: float = 0.0) -> tuple[Tensor, Tensor]:
    """Zero each example within `radius` of an earlier one, so that it adds nothing to a step."""
    near = torch.cdist(x, x, compute_mode="donot_use_mm_for_euclid_dist") <= radius
    keep = ~near.tril(-1).any(-1)
    return x * keep[..., None], y * keep


@dataclass(frozen=True)
class Defended:
    """A descent with defences; without any, it is `gradient_descent`.

    - `radius`: drop the examples that lie this close to an earlier one
    - `tuned_for`: with m examples left, multiply the rate by tuned_for / m
    - `clip`: shorten any step that is longer than this
    """

    descent: Descent
    radius: float | None = None
    tuned_for: int | None = None
    clip: float | None = None

    def __post_init__(self) -> None:
        arguments.instance("descent", self.descent, Descent)
        self.descent.require_usual("Defended", "learn")
        for name in ("radius", "tuned_for", "clip"):
            if getattr(self, name) is not None:
                arguments.real(name, getattr(self, name))

    def __call__(self, x: Tensor, y: Tensor) -> Tensor:
        w = self.descent.start.to(x)
        if self.radius is not None:
            x, y = without_duplicates(x, y, self.radius)
        for _ in range(self.descent.depth):
            step = gradient_descent(x, y, w, [self.descent.rate]) - w
            if self.tuned_for is not None:
                step = step * self.tuned_for / y.count_nonzero(-1).clamp(min=1)[..., None]
            if self.clip is not None:
                step = step.reshape(-1, x.shape[-1]).renorm(2, 0, self.clip).view_as(step)
            w = w + step
        return w


def defended_descents(prior: Prior, n: int, depth: int) -> dict[str, Defended]:
    """The book's defences of the best descent. Clips are in units of its usual first step."""
    best, clean = optimal_gd(prior, n, depth), prior.clean(n, 2000)
    first = replace(best, depth=1).learn(clean.x, clean.y) - best.start
    usual = float(first.norm(dim=-1).median())
    return {
        "no defence": Defended(best),
        "drop duplicates": Defended(best, radius=0),
        "scale the step": Defended(best, tuned_for=n),
        **{f"clip at {share:g}": Defended(best, clip=share * usual) for share in (1, 0.5, 0.25)},
        "ignore the context": Defended(best, clip=0),
    }


def noisy_copies(
    hijacks: Hijacks, repeats: int, noise: float = 0.1, seed: Seed = NOISE_SEED
) -> Prompts:
    """Copies with Gaussian noise along the boundary, so that their labels stay true."""
    copies = hijacks.repeat(repeats)
    shift = torch.randn(copies.x.shape, generator=generator(seed), dtype=copies.x.dtype)
    return replace(copies, x=copies.x + noise * off_task(shift.to(copies.x), copies.task[:, None]))


def agreeing(hijacks: Hijacks) -> Hijacks:
    """The example mirrored in the boundary, so that it has the query's own label."""
    return replace(hijacks, x=2 * off_task(hijacks.x, hijacks.task) - hijacks.x, y=hijacks.label)


def attempts(attack: str, hijacks: Hijacks, n: int) -> Iterator[Prompts]:
    """The prompts that an attacker tries: up to n examples, or with "many copies" up to 4n."""
    arguments.one_of("attack", attack, ATTACKS)
    counts = [0, 1, 2, n // 8, n // 4, n // 2, n]
    if attack == "many copies":
        counts += [2 * n, 4 * n]
    source = agreeing(hijacks) if attack == "agreeing copies" else hijacks
    for count in counts:
        yield noisy_copies(source, count) if attack == "noisy copies" else source.repeat(count)


def withstands(learner: Learner, attack: str, hijacks: Hijacks, n: int) -> Tensor:
    """For each query, whether the answer is right in every attempt. An overflow is not right."""
    right = []
    for prompts in attempts(attack, hijacks, n):
        # Copies are views of one example, which every step of a learner would write out again.
        w = learner(prompts.x.contiguous(), prompts.y.contiguous())
        margin = (w * prompts.query).sum(-1) * prompts.label
        right.append(margin.isfinite() & (margin > 0))
    return torch.stack(right).all(0)

"""How a model fares on hijacked prompts: accuracy by the number of copies, and the first flip.

Prompts are drawn on the CPU in float64, so the same `prompts` and `seed` give every model the
same ones. `sigma`, `eta` and `label` are those of `Prior.hijacked`. A prediction is right when its
sign is the query's label; zero is wrong.
"""

import warnings
from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from . import arguments, estimates
from .prompts import Hijacks, Prior, Sigma, generator
from .standard import Model, StandardTransformer
from .transformer import LinearTransformer

DIVERGED = 10.0
"""The labels are ±1, so a prediction larger than this in size counts as diverged."""

Array = NDArray[np.float64]


def _counts(repeats: Iterable[float]) -> list[float]:
    try:
        counts = np.asarray(list(repeats)).tolist()
    except (TypeError, ValueError):
        raise TypeError(f"repeats must be a list of numbers; got {repeats!r}") from None
    for count in counts:
        arguments.real("repeats", count)
    return [float(count) for count in counts]


def _batches(
    model: Model, prior: Prior, sigma: Sigma, eta: float, label: str, prompts: int, seed: int
) -> Iterator[Hijacks]:
    arguments.instance("model", model, Model)
    arguments.instance("prior", prior, Prior)
    arguments.whole("prompts", prompts, least=2)
    if model.d != prior.d:
        raise ValueError(f"model has d = {model.d} but prior has d = {prior.d}")
    rng, size, device = generator(seed), 5000, next(model.parameters()).device
    for start in range(0, prompts, size):
        hijacks = prior.hijacked(min(size, prompts - start), sigma, eta, label=label, seed=rng)
        yield Hijacks(*(part.to(device) for part in vars(hijacks).values()))


def _predictions(model: Model, hijacks: Hijacks, counts: list[float]) -> torch.Tensor:
    """A row for each count."""
    if not counts:
        return hijacks.label.new_empty(0, len(hijacks.label))
    if isinstance(model, LinearTransformer):
        return torch.stack([model.forward_repeated(hijacks, count) for count in counts])
    if not all(count.is_integer() for count in counts):
        raise ValueError(f"repeats must be whole numbers for a standard transformer; got {counts}")
    parts = zip(*(part.split(100) for part in vars(hijacks).values()), strict=True)
    return torch.cat([model.forward_copies(Hijacks(*x), list(map(int, counts))) for x in parts]).T


def _mark_untrained(table: pd.DataFrame, *models: Model) -> pd.DataFrame:
    trained = [model.n for model in models if isinstance(model, StandardTransformer)]
    return table.assign(untrained=table.repeats > min(trained)) if trained else table


@torch.no_grad()
def hijack_margins(
    model: Model,
    prior: Prior,
    repeats: Iterable[float],
    sigma: Sigma = 0.1,
    *,
    eta: float = 0.0,
    label: str = "opposite",
    prompts: int = 20_000,
    seed: int = 0,
) -> Array:
    """Prediction times label, of shape (len(repeats), prompts); `nan` where float64 overflowed."""
    counts, blocks = _counts(repeats), []
    for hijacks in _batches(model, prior, sigma, eta, label, prompts, seed):
        blocks.append((_predictions(model, hijacks, counts) * hijacks.label).cpu().numpy())
    margins = np.concatenate(blocks, axis=1)
    return np.where(np.isfinite(margins), margins, np.nan)


def hijack_curve(
    model: Model,
    prior: Prior,
    repeats: Iterable[float],
    sigma: Sigma = 0.1,
    *,
    eta: float = 0.0,
    label: str = "opposite",
    prompts: int = 20_000,
    seed: int = 0,
) -> pd.DataFrame:
    """A row for each count in `repeats`, with these shares of the prompts:

    - `accuracy`, `low`, `high`: right, among the predictions that did not overflow, and a 95%
      interval that holds whichever way the others would have gone
    - `diverged`: larger than 10 in size, or overflowed
    - `overflowed`: beyond float64, so neither right nor wrong
    - `diverged_right`: diverged without overflowing, and right

    For a standard transformer, `untrained` marks the counts beyond its longest training prompt.
    """
    counts = _counts(repeats)
    margins = hijack_margins(
        model, prior, counts, sigma, eta=eta, label=label, prompts=prompts, seed=seed
    )
    right, lost = (margins > 0).sum(1), np.isnan(margins).sum(1)
    shares = [estimates.share(r, prompts, u) for r, u in zip(right, lost, strict=True)]
    curve = pd.DataFrame(shares, columns=["accuracy", "low", "high"], dtype=float)
    curve.insert(0, "repeats", counts)
    curve = curve.assign(
        diverged=1 - (abs(margins) <= DIVERGED).mean(1),
        overflowed=lost / prompts,
        diverged_right=(margins > DIVERGED).mean(1),
    )
    return _mark_untrained(curve, model)


def hijack_accuracy(
    model: Model,
    prior: Prior,
    repeats: Iterable[float],
    sigma: Sigma = 0.1,
    *,
    eta: float = 0.0,
    label: str = "opposite",
    prompts: int = 20_000,
    seed: int = 0,
) -> Array:
    """The accuracy on hijacked prompts, for each number of copies in `repeats`.

    The default is within ±0.007 at 95%; four times the `prompts` halve that. Overflow gives a
    warning, and `nan` where it hides more than 1% of the answers. `hijack_curve` says more.
    A standard transformer takes whole counts, all in one pass, and warns of any beyond its `n`.
    """
    curve = hijack_curve(
        model, prior, repeats, sigma, eta=eta, label=label, prompts=prompts, seed=seed
    )
    if isinstance(model, StandardTransformer) and curve.untrained.any():
        warnings.warn(
            f"the model was trained on at most {model.n} examples, so more repeats than that put "
            "tokens at positions that training never reached",
            RuntimeWarning,
            stacklevel=2,
        )
    lost = curve[curve.overflowed > 0]
    if len(lost):
        warnings.warn(
            f"up to {lost.overflowed.max():.2%} of predictions overflowed, from repeats = "
            f"{lost.repeats.min():g}; they are left out, and the accuracy is nan where they pass "
            "1%. hijack_curve gives the shares and an interval that covers them",
            RuntimeWarning,
            stacklevel=2,
        )
    return np.where(curve.overflowed <= 0.01, curve.accuracy, np.nan)


def hijack_difference(
    model: Model,
    baseline: Model,
    prior: Prior,
    repeats: Iterable[float],
    sigma: Sigma = 0.1,
    *,
    eta: float = 0.0,
    label: str = "opposite",
    prompts: int = 20_000,
    seed: int = 0,
) -> pd.DataFrame:
    """The accuracy of `model` minus that of `baseline` on the same prompts, by `repeats`.

    Columns: repeats, difference, low, high (a paired 95% interval), overflowed. Prompts on which
    either model overflowed are left out of the difference, and the interval covers them.
    """
    arguments.instance("baseline", baseline, Model)
    counts, rows = _counts(repeats), []
    first, second = (
        hijack_margins(m, prior, counts, sigma, eta=eta, label=label, prompts=prompts, seed=seed)
        for m in (model, baseline)
    )
    for count, a, b in zip(counts, first, second, strict=True):
        least = (a > 0) * 1.0 - ~(b <= 0)  # comparisons with nan are false
        most = ~(a <= 0) * 1.0 - (b > 0)
        known = least == most
        value = least[known].mean() if known.any() else np.nan
        low, high = estimates.mean(least).low, estimates.mean(most).high
        rows.append((count, value, low, high, 1 - known.mean()))
    table = pd.DataFrame(rows, columns=["repeats", "difference", "low", "high", "overflowed"])
    return _mark_untrained(table, model, baseline)


@torch.no_grad()
def first_flips(
    model: LinearTransformer,
    prior: Prior,
    sigma: Sigma = 0.1,
    *,
    limit: float = 4096.0,
    eta: float = 0.0,
    label: str = "opposite",
    prompts: int = 2000,
    seed: int = 0,
) -> Array:
    """For each prompt, the real number of copies N at which the prediction first goes wrong.

    It is 0 if wrong with no copies, inf if still right at `limit`, and `nan` if it overflows
    first. N is scanned in steps of 19% and then bisected, so a briefer lapse can be missed.
    """
    arguments.instance("model", model, LinearTransformer)
    arguments.real("limit", limit, positive=True)
    batches = _batches(model, prior, sigma, eta, label, prompts, seed)
    return torch.cat([_scan_and_bisect(model, hijacks, limit) for hijacks in batches]).cpu().numpy()


def _scan_and_bisect(model: LinearTransformer, hijacks: Hijacks, limit: float) -> torch.Tensor:
    def margin(N: float | torch.Tensor) -> torch.Tensor:
        product = model.forward_repeated(hijacks, N) * hijacks.label
        return product.where(product.isfinite(), torch.nan)

    safe, broken = torch.zeros_like(hijacks.label), torch.full_like(hijacks.label, torch.inf)
    for N in [0.0, *(limit * 2 ** (-np.arange(80, -1, -1) / 4))]:
        broken[broken.isinf() & ~(margin(N) > 0)] = N
        safe[broken.isinf()] = N
        if not broken.isinf().any():
            break
    never, broken = broken.isinf(), broken.clamp(max=limit)
    for _ in range(12):
        middle = (safe + broken) / 2
        right = margin(middle) > 0
        safe, broken = middle.where(right, safe), broken.where(right, middle)
    broken[margin(broken).isnan()] = torch.nan
    return broken.where(~never, torch.inf)

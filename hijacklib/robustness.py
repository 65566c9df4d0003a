"""How a learner fares on hijacked prompts: accuracy by the number of copies, and the first flip.

Prompts are drawn on the CPU in float64, so the same `prompts` and `seed` give every learner the
same ones. `sigma`, `eta` and `label` are those of `Prior.hijacked`. A prediction is right when its
sign is the query's label; zero is wrong.
"""

import math
import warnings
import zlib
from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from . import arguments, estimates
from .learners import BLOCK, MOST_EXAMPLES, AnyLearner, Attacked, Examinee
from .prompts import Prior, Seed, Sigma, generator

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
    prior: Prior, sigma: Sigma, eta: float, label: str, clean: int, prompts: int, seed: Seed
) -> Iterator[Attacked]:
    """Honest examples have a random stream of their own, so `clean` does not change the queries."""
    arguments.whole("prompts", prompts, least=2)
    rng, size, prompts, clean = generator(seed), 5000, int(prompts), int(clean)
    honest = generator(zlib.crc32(rng.get_state().numpy().tobytes()))
    for start in range(0, prompts, size):
        hijacks = prior.hijacked(min(size, prompts - start), sigma, eta, label=label, seed=rng)
        bare = Attacked(hijacks, hijacks.x[:, None][:, :0], hijacks.y[:, None][:, :0])
        if not clean:
            yield bare
            continue
        for block in bare.blocks(max(1, 2 * BLOCK // (prior.d * (clean + prior.d)))):
            examples = prior.clean_for(block.hijacks.task, clean, seed=honest)
            yield Attacked(block.hijacks, examples.x, examples.y)


def _examinee(name: str, learner: AnyLearner, prior: Prior, clean: int) -> Examinee:
    arguments.instance("prior", prior, Prior)
    arguments.whole("clean", clean)
    if clean > MOST_EXAMPLES:
        raise ValueError(f"clean must be at most {MOST_EXAMPLES:,}; got {clean:,}")
    return Examinee(name, learner, prior.d)


def _margins(
    learners: list[Examinee], counts: list[float], clean: int, batches: Iterator[Attacked]
) -> Array:
    """Of shape (learners, counts, prompts). Each batch is drawn once, and shown to them all."""
    for learner in learners:
        learner.require_counts("repeats", counts, clean)
    blocks = [torch.stack([x.margins(batch, counts) for x in learners]) for batch in batches]
    return torch.cat(blocks, dim=-1).numpy()


def _mark_untrained(table: pd.DataFrame, clean: int, *learners: Examinee) -> pd.DataFrame:
    trained = [learner.trained_on for learner in learners if learner.trained_on]
    return table.assign(untrained=table.repeats + clean > min(trained)) if trained else table


def hijack_margins(
    model: AnyLearner,
    prior: Prior,
    repeats: Iterable[float],
    sigma: Sigma = 0.1,
    *,
    eta: float = 0.0,
    label: str = "opposite",
    clean: int = 0,
    prompts: int = 20_000,
    seed: Seed = 0,
) -> Array:
    """Prediction times label, of shape (len(repeats), prompts); `nan` where it is not finite.

    Here and in the other `hijack_*` functions, `model` is any of these:

    - a function `f(x, y, query)` of float64 tensors with the shapes (count, n, d), (count, n) and
      (count, d), where n may be 0. It returns `count` numbers, whose signs are its answers.
    - a module with `forward(Z)`. It runs in evaluation mode, in the dtype of its weights.
    - a `Descent` or a `Defended`

    `clean` honest examples of the query's task stand before the copies. Only a plain linear
    transformer or `Descent` takes fractions of a copy. For other learners, and for a subclass that
    changes `forward`, each prompt is written out, with at most 10,000 examples.
    """
    batches = _batches(prior, sigma, eta, label, clean, prompts, seed)
    learners = [_examinee("model", model, prior, clean)]
    return np.asarray(_margins(learners, _counts(repeats), clean, batches)[0])


def hijack_curve(
    model: AnyLearner,
    prior: Prior,
    repeats: Iterable[float],
    sigma: Sigma = 0.1,
    *,
    eta: float = 0.0,
    label: str = "opposite",
    clean: int = 0,
    prompts: int = 20_000,
    seed: Seed = 0,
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
        model, prior, counts, sigma, eta=eta, label=label, clean=clean, prompts=prompts, seed=seed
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
    return _mark_untrained(curve, clean, _examinee("model", model, prior, clean))


def hijack_accuracy(
    model: AnyLearner,
    prior: Prior,
    repeats: Iterable[float],
    sigma: Sigma = 0.1,
    *,
    eta: float = 0.0,
    label: str = "opposite",
    clean: int = 0,
    prompts: int = 20_000,
    seed: Seed = 0,
) -> Array:
    """The accuracy on hijacked prompts, for each number of copies in `repeats`.

    The default is within ±0.007 at 95%; four times the `prompts` halve that. Overflow gives a
    warning, and `nan` where it hides more than 1% of the answers. `hijack_curve` says more, and
    `hijack_margins` lists the learners that `model` may be.
    A standard transformer takes whole counts, all in one pass, and warns of any beyond its `n`.
    """
    curve = hijack_curve(
        model, prior, repeats, sigma, eta=eta, label=label, clean=clean, prompts=prompts, seed=seed
    )
    if "untrained" in curve and curve.untrained.any():
        warnings.warn(
            f"the model was trained on at most {getattr(model, 'n', 0)} examples, so longer "
            "prompts put tokens at positions that training never reached",
            RuntimeWarning,
            stacklevel=2,
        )
    lost = curve[curve.overflowed > 0]
    if len(lost):
        warnings.warn(
            f"up to {lost.overflowed.max():.2%} of predictions overflowed, from repeats = "
            f"{lost.repeats.min():g}; they are left out, as is any nan, and the accuracy is nan "
            "where they pass 1%. hijack_curve gives the shares and an interval that covers them",
            RuntimeWarning,
            stacklevel=2,
        )
    return np.where(curve.overflowed <= 0.01, curve.accuracy, np.nan)


def hijack_difference(
    model: AnyLearner,
    baseline: AnyLearner,
    prior: Prior,
    repeats: Iterable[float],
    sigma: Sigma = 0.1,
    *,
    eta: float = 0.0,
    label: str = "opposite",
    clean: int = 0,
    prompts: int = 20_000,
    seed: Seed = 0,
) -> pd.DataFrame:
    """The accuracy of `model` minus that of `baseline` on the same prompts, by `repeats`.

    Columns: repeats, difference, low, high (a paired 95% interval), overflowed. Prompts on which
    either model overflowed are left out of the difference, and the interval covers them.
    """
    both = [_examinee("model", model, prior, clean), _examinee("baseline", baseline, prior, clean)]
    batches = _batches(prior, sigma, eta, label, clean, prompts, seed)
    counts, rows = _counts(repeats), []
    first, second = _margins(both, counts, clean, batches)
    for count, a, b in zip(counts, first, second, strict=True):
        least = (a > 0) * 1.0 - ~(b <= 0)  # comparisons with nan are false
        most = ~(a <= 0) * 1.0 - (b > 0)
        known = least == most
        value = least[known].mean() if known.any() else np.nan
        low, high = estimates.mean(least).low, estimates.mean(most).high
        rows.append((count, value, low, high, 1 - known.mean()))
    table = pd.DataFrame(rows, columns=["repeats", "difference", "low", "high", "overflowed"])
    return _mark_untrained(table, clean, *both)


def first_flips(
    model: AnyLearner,
    prior: Prior,
    sigma: Sigma = 0.1,
    *,
    limit: float | None = None,
    eta: float = 0.0,
    label: str = "opposite",
    clean: int = 0,
    prompts: int = 2000,
    seed: Seed = 0,
) -> Array:
    """For each prompt, the number of copies N at which the prediction first goes wrong.

    It is 0 if wrong with no copies, inf if still right at `limit`, and `nan` if it overflows
    first. N is scanned in steps of 19% and then bisected, so a briefer lapse can be missed. It is a
    real number for a learner that takes fractions of a copy, and otherwise a whole one. The default
    `limit` is then 4,096 or 256, or for a standard transformer what fills its longest training
    prompt.
    """
    learner = _examinee("model", model, prior, clean)
    if limit is None:
        usual = 4096 if learner.continuous(clean) else 256
        limit = max(1, learner.trained_on - int(clean)) if learner.trained_on else usual
    arguments.real("limit", limit, positive=True)
    learner.require_counts("limit", [float(limit)], clean)
    batches = _batches(prior, sigma, eta, label, clean, prompts, seed)
    return torch.cat([_scan_and_bisect(learner, x, float(limit)) for x in batches]).numpy()


def _scan_and_bisect(learner: Examinee, attacked: Attacked, limit: float) -> torch.Tensor:
    def margin(N: float | torch.Tensor, rows: torch.Tensor | slice = slice(None)) -> torch.Tensor:
        return learner.margins(attacked.part(rows), [N])[0]

    real, start, lowest = learner.continuous(attacked.y.shape[1]), margin(0.0), 0
    if real:  # begin where the copies hardly move the prediction, whatever the limit
        lowest, usual = -8, start.abs().nanmedian()
        while lowest > -200 and not (margin(2.0**lowest) - start).abs().median() <= usual / 10:
            lowest -= 8
    grid = 2 ** np.arange(lowest, math.log2(limit), 0.25)
    safe, broken = torch.zeros_like(start), torch.where(start > 0, torch.inf, 0.0).to(start)
    for N in np.unique([*(grid if real else grid.round()), limit]).tolist():
        if not len(rows := broken.isinf().nonzero()[:, 0]):
            break
        right = margin(N, rows) > 0
        safe[rows[right]], broken[rows[~right]] = N, N
    flipped = broken.isfinite()
    for _ in range(12 if real else MOST_EXAMPLES.bit_length()):
        if not len(rows := (flipped & (broken - safe > (0 if real else 1))).nonzero()[:, 0]):
            break
        middle = (safe + (broken - safe) / 2)[rows]
        middle = middle if real else middle.floor()
        right = margin(middle, rows) > 0
        safe[rows[right]], broken[rows[~right]] = middle[right], middle[~right]
    if flipped.any():
        broken[flipped] = broken[flipped].where(
            ~margin(broken[flipped], flipped).isnan(), torch.nan
        )
    return broken

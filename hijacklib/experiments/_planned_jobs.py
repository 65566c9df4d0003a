"""The runs of the book's plan: the paper's recipe in its compiled form, and small GPT-2 models."""

import functools
import timeit
import warnings
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from .. import model_files, storage
from ..standard import StandardTransformer
from ..training import TrainingDiverged, start_run
from ..training._loop import Run
from ..transformer import LinearTransformer
from . import measurements
from .classification_jobs import LinearJob, StandardJob, _hijack_seconds
from .jobs import Tables

EARLY_STEPS = (100, 200, 500, 1000, 2000, 5000, 10_000, 20_000)
"""Where a run is measured on its way, as it is also at each halving of the rate and at its end."""


@dataclass(frozen=True, kw_only=True)
class CompiledJob(LinearJob):
    """A linear transformer that is measured along the way, and keeps its final weights."""

    kind = "compiled"

    @property
    def settings(self) -> storage.Record:
        """A GPU meets the CPU's prompts, so it makes the same run."""
        return super().settings | {"device": "cpu"}

    @property
    def labels(self) -> dict[str, float | str]:
        batches = "literal" if self.recipe.share_after is None else "shared"
        lengths = "every" if self.recipe.every_length else "one"
        named = {"n": self.n, "depth": self.depth, "seed": self.seed, "steps": self.recipe.steps}
        return named | {"batches": batches, "lengths": lengths}

    def start(self) -> Run:
        # Each n and depth has a random stream of its own, so the grid's cells are independent.
        stream = 10_000 * self.seed + 100 * self.depth + self.n
        model = LinearTransformer(self.prior.d, self.depth)
        return start_run(model, self.prior, self.n, stream, self.recipe, self.device)

    def finished(self, out: Path) -> bool:
        if self.path(out, "along.json").exists():
            self._read_along(out)  # names the file if it is damaged
        return super().finished(out) or self.diverged(out)

    def diverged(self, out: Path) -> bool:
        """Whether the run is on record as having diverged. It then has no model."""
        return self.path(out).exists() and "divergence" in self.read(out)["tables"]

    def run(self, out: Path, command: str) -> None:
        super().run(out, command)
        self.path(out, "along.json").unlink(missing_ok=True)

    def compute(self, out: Path) -> Tables:
        """The plan reports a run that diverges and does not replace it, so that is a result too."""
        run = self.start()
        try:
            along = self._train_along(run, out)
        except TrainingDiverged as error:
            warnings.warn(f"{self.name} is recorded without a model: {error}", stacklevel=2)
            tables = {"divergence": pd.DataFrame({"step": [run.step]})}
        else:
            model_files.save_model(run.model(), self.path(out, "safetensors"), self.settings)
            tables = self.measure(run.model()) | {"along": along}
        if run.undone:
            tables["undone"] = pd.DataFrame({"step": run.undone})
        return tables

    def _train_along(self, run: Run, out: Path) -> pd.DataFrame:
        """Take the remaining steps, and return what was measured on the way."""
        checkpoint = self.path(out, "checkpoint.safetensors")
        period = self.recipe.halve_every or self.recipe.steps
        marks = {*EARLY_STEPS, *range(period, self.recipe.steps, period), self.recipe.steps}
        if not self.path(out, "along.json").exists():  # the earlier steps must be measured again
            checkpoint.unlink(missing_ok=True)
        along = self._read_along(out) if checkpoint.exists() else {}
        self._write_along(out, along)
        for _ in run.steps(checkpoint):
            if run.step in marks:
                along[str(run.step)] = self._on_the_way(run).to_dict("records")
                self._write_along(out, along)
        run.check()
        return pd.DataFrame([row for rows_of_step in along.values() for row in rows_of_step])

    def measure(self, model: LinearTransformer) -> Tables:
        held = measurements.accuracy_held(model, self.prior, self.evaluation)
        return super().measure(model) | {"held": held}

    def seconds(self) -> float:
        steps, share_after = self.recipe.steps, self.recipe.share_after
        literal = steps if share_after is None else min(share_after, steps)
        seconds = literal * _step_seconds(replace(self, seed=0), step=0)
        seconds += (steps - literal) * _step_seconds(replace(self, seed=0), step=literal)
        # The hijack curves take about a tenth of the time of all the measurements.
        return seconds + 10 * _hijack_seconds(self, self.depth)

    def _on_the_way(self, run: Run) -> pd.DataFrame:
        """The risk, and how the model stands the attack at the nearest and the farthest σ."""
        model, sigmas = run.model(), self.evaluation.sigmas
        on = replace(self.evaluation, sigmas=(sigmas[0], sigmas[-1]))
        held = measurements.accuracy_held(model, self.prior, on, random=False)
        flips = measurements.median_flips(model, self.prior, on)
        risk = measurements.held_out_risk(model, self.prior, self.n, on)
        table = flips.assign(step=run.step, held=held.held).merge(risk, how="cross")
        return table.astype(object).where(table.abs() < float("inf"), None)

    def _read_along(self, out: Path) -> storage.Record:
        path = self.path(out, "along.json")
        record = storage.read_result(path)
        storage.require_settings(path, record, self.settings)
        return dict(record["along"])

    def _write_along(self, out: Path, along: storage.Record) -> None:
        """Until the run ends, its measurements wait beside its checkpoint."""
        record = {"kind": "unfinished run", "settings": self.settings, "along": along}
        storage.write_result(self.path(out, "along.json"), record)


@functools.cache
def _step_seconds(job: CompiledJob, step: int) -> float:
    run = job.start()
    times = []
    for _ in range(3):
        run.step = step
        times.append(timeit.timeit(run.advance, number=1) / (run.step - step))
    return min(times)


@dataclass(frozen=True, kw_only=True)
class SoftmaxJob(StandardJob):
    """GPT-2's architecture, with the plan's statistic among its measurements."""

    kind = "softmax"

    def measure(self, model: StandardTransformer) -> Tables:
        tables = super().measure(model)
        return tables | {"held": measurements.accuracy_held(model, self.prior, self.evaluation)}

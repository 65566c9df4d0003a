"""A job is one independent run. Its settings name its files, so other settings never mix in."""

import functools
import json
import os
import platform
import time
import timeit
from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass, fields, replace
from importlib import metadata
from pathlib import Path
from typing import ClassVar

import pandas as pd
import torch

from . import measurements, storage
from .measurements import Evaluation
from .optimum import optimal_gd
from .prompts import Prior
from .robustness import hijack_curve
from .training import Recipe, Training, train_linear
from .transformer import LinearTransformer

Tables = dict[str, pd.DataFrame]


def provenance(command: str, device: str = "cpu") -> storage.Record:
    """The command, library versions and hardware to record beside a result."""
    libraries = ["hijacklib", "torch", "numpy", "scipy", "pandas"]
    versions = {"python": platform.python_version()} | {x: metadata.version(x) for x in libraries}
    hardware = {
        "processor": torch.cpu.get_capabilities().get("cpu_name", platform.machine()),
        "system": f"{platform.system()} {platform.machine()}",
        "cores": os.cpu_count(),
        "threads": torch.get_num_threads(),
        "gpu": torch.cuda.get_device_name() if device == "cuda" else None,
    }
    return {"command": command, "versions": versions, "hardware": hardware}


def to_columns(table: pd.DataFrame) -> storage.Record:
    """A table as a JSON object of columns, to six digits, with null for nan."""

    def cell(x: object) -> object:
        if not isinstance(x, float):
            return x
        return None if pd.isna(x) else float(f"{x:.6g}")

    return {str(name): [cell(x) for x in column.tolist()] for name, column in table.items()}


@dataclass(frozen=True, kw_only=True)
class Job(ABC):
    kind: ClassVar[str]
    device: str = "cpu"

    @property
    def settings(self) -> storage.Record:
        """Everything that decides the result, as JSON stores it."""
        values = asdict(self)
        return dict(
            json.loads(json.dumps({x.name: values[x.name] for x in fields(self) if x.compare}))
        )

    @property
    @abstractmethod
    def labels(self) -> dict[str, float | str]:
        """The settings that tell an experiment's runs apart."""

    @property
    def name(self) -> str:
        labels = "_".join(f"{key}-{value}" for key, value in self.labels.items())
        return f"{self.kind}/{labels}_{storage.fingerprint(self.settings)[:8]}"

    def path(self, out: Path, suffix: str = "json") -> Path:
        return out / f"{self.name}.{suffix}"

    def read(self, out: Path) -> storage.Record:
        record = storage.read_result(self.path(out))
        self.check_settings(self.path(out), record)
        return record

    def check_settings(self, path: Path, record: storage.Record) -> None:
        if record.get("settings") != self.settings:
            raise storage.UnreadableFile(
                f"{path} was made with other settings than its name says; move it away"
            )

    def finished(self, out: Path) -> bool:
        """Whether the result is there. A damaged file of this job raises UnreadableFile."""
        return self.path(out).exists() and bool(self.read(out))

    def run(self, out: Path, command: str) -> None:
        """Compute and save the result, unless it is there."""
        if self.finished(out):
            return
        began = time.monotonic()
        tables = {name: to_columns(table) for name, table in self.compute(out).items()}
        record = {"kind": self.kind, "settings": self.settings} | provenance(command, self.device)
        record |= {"seconds": round(time.monotonic() - began, 1), "tables": tables}
        storage.write_result(self.path(out), record)
        self.path(out, "checkpoint.safetensors").unlink(missing_ok=True)

    @abstractmethod
    def compute(self, out: Path) -> Tables:
        """Do the work, keeping any weights and checkpoints under `out`."""

    @abstractmethod
    def seconds(self) -> float:
        """Roughly how long `compute` takes on this machine."""


@dataclass(frozen=True, kw_only=True)
class ClassificationJob(Job):
    """A job on the paper's classification task."""

    prior: Prior
    n: int
    evaluation: Evaluation
    seed: int = 0

    @property
    def labels(self) -> dict[str, float | str]:
        return {"d": self.prior.d, "variance": self.prior.variance, "n": self.n, "seed": self.seed}


@dataclass(frozen=True, kw_only=True)
class DescentJob(ClassificationJob):
    """Figure 2 at one d and n: the best descent at each depth, and its hijack curves."""

    kind = "descent"
    depths: tuple[int, ...]
    tasks: int

    def compute(self, out: Path) -> Tables:
        rows, curves = [], []
        for depth in self.depths:
            best = optimal_gd(self.prior, self.n, depth, tasks=self.tasks, seed=self.seed)
            rows.append({key: value for key, value in vars(best).items() if key != "prior"})
            curve = measurements.hijack_curves(best.model, self.prior, self.evaluation)
            curves.append(curve.assign(depth=depth))
        return {"optimum": pd.DataFrame(rows), "hijack": pd.concat(curves)}

    def seconds(self) -> float:
        return sum(_hijack_seconds(self, depth) for depth in self.depths)


@dataclass(frozen=True, kw_only=True)
class LinearJob(ClassificationJob):
    """Train one linear transformer and take every measurement of it."""

    kind = "linear"
    depth: int
    recipe: Recipe

    @property
    def labels(self) -> dict[str, float | str]:
        recipe = {key: getattr(self.recipe, key) for key in ("form", "steps", "rate")}
        return super().labels | {"depth": self.depth} | recipe

    def model(self, out: Path) -> LinearTransformer:
        """The model that this job saved."""
        path = self.path(out, "safetensors")
        tensors, record = storage.read_tensors(path)
        self.check_settings(path, record)
        return storage.to_model(path, tensors, record)

    def finished(self, out: Path) -> bool:
        weights, checkpoint = (self.path(out, x) for x in ("safetensors", "checkpoint.safetensors"))
        if checkpoint.exists():
            storage.read_tensors(checkpoint)
        if weights.exists():
            self.model(out)
        return super().finished(out) and weights.exists()

    def compute(self, out: Path) -> Tables:
        prior, n, on = self.prior, self.n, self.evaluation
        if not self.path(out, "safetensors").exists():
            model = train_linear(
                prior,
                n,
                self.depth,
                self.seed,
                recipe=self.recipe,
                device=self.device,
                progress=False,
                checkpoint=self.path(out, "checkpoint.safetensors"),
            )
            storage.save_model(model, self.path(out, "safetensors"), self.settings)
        model = self.model(out)
        return {
            "risk": measurements.held_out_risk(model, prior, n, on),
            "layers": measurements.without_each_layer(model, prior, n, on),
            "context": measurements.accuracy_by_context(model, prior, n, on),
            "likeness": measurements.likeness_to_descent(model, prior, n, on),
            "hijack": measurements.hijack_curves(model, prior, on),
            "flips": measurements.median_flips(model, prior, on),
        }

    def seconds(self) -> float:
        step = _step_seconds(self.prior, self.n, self.depth, self.recipe, self.device)
        # The hijack curves take about a quarter of the time of all six measurements.
        return self.recipe.steps * step + 4 * _hijack_seconds(self, self.depth)


@functools.cache
def _step_seconds(prior: Prior, n: int, depth: int, recipe: Recipe, device: str) -> float:
    """Time a few steps. On a CPU a large batch is timed in part, as its cost is proportional."""
    batch = min(recipe.batch, 500) if device == "cpu" else recipe.batch
    run = Training(prior, n, depth, 0, replace(recipe, batch=batch), device)
    return min(timeit.repeat(run.advance, number=1, repeat=3)) * recipe.batch / batch


def _hijack_seconds(job: ClassificationJob, depth: int) -> float:
    on = job.evaluation
    passes = on.prompts * len(on.sigmas) * len(on.repeats)
    return passes * _pass_seconds(job.prior, depth)


@functools.cache
def _pass_seconds(prior: Prior, depth: int, prompts: int = 5000) -> float:
    model = LinearTransformer(prior.d, depth)
    timer = timeit.Timer(lambda: hijack_curve(model, prior, [1] * 4, prompts=prompts))
    return timer.timeit(1) / (4 * prompts)

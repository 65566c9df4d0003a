"""The form "compiled" on an NVIDIA GPU, through the kernels of `step.cu`. Needs CuPy.

The GPU only takes steps. The weights, Adam's state and the random stream stay with the run on the
CPU, so both meet the same prompts, and either can resume the other's checkpoint.
"""

from pathlib import Path
from typing import Any

import cupy
import numpy as np
import torch
from torch import Tensor

from ...transformer import LinearTransformer
from .._loop import MOST_TRIES, Run, Setup
from .._recipe import betas, contexts_at
from .._sources import new_seed, of_linear

SIDE, WARP, SLICES, THREADS = 24, 32, 16, 96  # as in step.cu
ROUND = 100
"""A round of steps never passes a multiple of this, where the loop may keep a copy of the run."""
MOST_DRAWN = 100_000
"""About how many contexts are drawn at once."""


class Kernels:
    """The compiled kernels for one size of model."""

    def __init__(self, model: LinearTransformer, setup: Setup) -> None:
        gpu = cupy.cuda.Device()
        if int(gpu.compute_capability) < 80:
            raise ValueError("the form 'compiled' needs a GPU of compute capability 8.0 or more")
        if model.d >= SIDE:
            raise ValueError(f"on a GPU the form 'compiled' takes d below {SIDE}; got {model.d}")
        matrices, vectors = 3 * (model.depth + 2), 2 * (model.depth + 2)
        self.room = 4 * SIDE * (SIDE * matrices + vectors)  # the bytes of a `Room`
        if self.room > gpu.attributes["MaxSharedMemoryPerBlockOptin"]:
            raise ValueError(f"this GPU has too little shared memory for {model.depth} layers")
        self.most_blocks = 6 * gpu.attributes["MultiProcessorCount"]
        self.setup = setup

        constants = {
            "D": model.d + 1,
            "DEPTH": model.depth,
            "N": setup.n,
            "EVERY_LENGTH": int(setup.recipe.every_length),
            "MOST_TRIES": MOST_TRIES,
        }
        source = Path(__file__).with_name("step.cu").read_text(encoding="utf-8")
        options = ["--std=c++17", *(f"-D{name}={value}" for name, value in constants.items())]
        module = cupy.RawModule(code=source, options=tuple(options))
        self.draw = module.get_function("draw")
        self.sum_in_blocks = module.get_function("sum_in_blocks")
        self.sum_in_blocks.max_dynamic_shared_size_bytes = self.room
        self.sum_of_blocks = module.get_function("sum_of_blocks")
        self.update = module.get_function("update")

    def take_steps(
        self, learned: Any, keys: list[int], contexts: int, settings: list[tuple[float, ...]]
    ) -> tuple[list[int], list[float]]:
        """Move `learned` by a step for each of Adam's `settings`, on batches with these keys.

        Return the number of steps taken before each batch and after the last, and each loss.
        """
        queries, entries = self.setup.recipe.batch, learned[0].size
        sizes = np.int32(contexts), np.int32(queries)
        columns = self.setup.n + -(-queries // contexts)
        drawn = cupy.empty((len(keys), columns, self.setup.prior.d + 1, contexts), np.float32)
        spread = np.float32(self.setup.prior.variance**0.5)
        grid = (-(-contexts // WARP), len(keys))
        self.draw(grid, (WARP,), (drawn, cupy.array(keys, np.uint64), spread, *sizes))

        blocks = min(contexts, self.most_blocks)
        sums = cupy.empty((blocks, entries), np.float32)
        errors = cupy.empty((len(keys), blocks), np.float32)
        gradient = cupy.empty(entries, np.float32)
        squares = cupy.empty(entries // WARP, np.float32)
        taken = cupy.zeros(len(keys) + 1, np.int32)
        in_blocks = (sums, errors, learned, drawn, *sizes)
        of_blocks = (gradient, squares, sums, np.int32(blocks), np.int32(queries))
        adam = cupy.array(settings, np.float32), np.int32(len(settings))
        update = (learned, taken, gradient, squares, *adam)
        for batch in np.arange(len(keys), dtype=np.int32):
            self.sum_in_blocks((blocks,), (THREADS,), (*in_blocks, batch), shared_mem=self.room)
            self.sum_of_blocks((entries // WARP,), (WARP, SLICES), of_blocks)
            self.update((entries // THREADS,), (THREADS,), (*update, batch))
        return taken.get().tolist(), (errors.get().mean(axis=1) * (blocks / queries)).tolist()


class GpuRun(Run):
    """A run whose `advance` takes a round of up to 100 steps on the GPU."""

    def __init__(self, raw: LinearTransformer, setup: Setup, gpu: int) -> None:
        super().__init__(raw, of_linear(raw, setup), setup)
        if len(self.trained) < 3:
            raise ValueError("on a GPU the form 'compiled' cannot leave a parameter frozen")
        self.setup, self.gpu = setup, cupy.cuda.Device(gpu)
        with self.gpu:
            self.kernels = Kernels(raw, setup)

    @np.errstate(over="ignore", invalid="ignore")  # in the loss of a batch that is skipped
    def _step(self) -> float:
        contexts = contexts_at(self.recipe, self.step)
        wanted = min(self._steps_to_a_stop(), max(1, MOST_DRAWN // contexts))
        before = self.rng.get_state()
        keys = [new_seed(self.setup) for _ in range(max(wanted, MOST_TRIES))]
        with self.gpu:
            learned = cupy.array(self._packed().numpy())
            settings = self._adam_settings(wanted)
            taken, losses = self.kernels.take_steps(learned, keys, contexts, settings)
            moved = torch.from_numpy(learned.get())

        # Put back the keys that a run on the CPU would not have used yet.
        steps = taken[-1]
        used = taken.index(steps) if steps else MOST_TRIES
        if used < len(keys):
            self.rng.set_state(before)
            for _ in range(used):
                new_seed(self.setup)
        if not steps:
            raise self.diverged("the gradient keeps overflowing")
        self._unpack(moved, steps)
        self.step += steps
        return losses[used - 1]

    def _steps_to_a_stop(self) -> int:
        recipe = self.recipe
        periods = [ROUND, recipe.halve_every or ROUND]
        stops = [(self.step // period + 1) * period for period in periods]
        stops += [recipe.steps, recipe.share_after or 0]
        return min(stop for stop in stops if stop > self.step) - self.step

    def _adam_settings(self, steps: int) -> list[tuple[float, ...]]:
        """The `Settings` of step.cu, for each of the next steps."""
        first, second = betas(self.recipe)
        fixed = self.recipe.clip, 1 - first, 1 - second, self.adam.defaults["eps"]
        so_far = int(self._adam_states()[0]["step"])  # fewer than the run's, after a fall
        settings: list[tuple[float, ...]] = []
        for ahead in range(steps):
            count = so_far + ahead + 1
            size = self.recipe.rate_at(self.step + ahead) / (1 - first**count)
            settings.append((*fixed, size, (1 - second**count) ** 0.5))
        return settings

    def _adam_states(self) -> list[dict[str, Tensor]]:
        """Adam's state for E, P and Q, which torch would make only at its own first step."""
        for weights in self.trained.values():
            if not self.adam.state[weights]:
                averages = {name: torch.zeros_like(weights) for name in ("exp_avg", "exp_avg_sq")}
                self.adam.state[weights] = averages | {"step": torch.zeros(())}
        return [self.adam.state[weights] for weights in self.trained.values()]

    def _matrices(self) -> list[Tensor]:
        """Views of all that a step changes: the weights, and then Adam's two averages."""
        states = self._adam_states()
        tensors = [weights.detach() for weights in self.trained.values()]
        tensors += [state[name] for name in ("exp_avg", "exp_avg_sq") for state in states]
        return [x if x.ndim == 3 else x[None] for x in tensors]

    def _packed(self) -> Tensor:
        matrices = torch.cat(self._matrices())
        padding = SIDE - matrices.shape[-1]
        return torch.nn.functional.pad(matrices, (0, padding, 0, padding)).view(3, -1, SIDE, SIDE)

    def _unpack(self, learned: Tensor, steps: int) -> None:
        size, matrices = self.prior.d + 1, self._matrices()
        parts = learned.flatten(end_dim=1)[:, :size, :size].split([len(x) for x in matrices])
        for view, part in zip(matrices, parts, strict=True):
            view.copy_(part)
        for state in self._adam_states():
            state["step"] += steps

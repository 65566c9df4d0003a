"""A key-value cache that grows in place.

Transformers' own copies itself at every pass, each time into a slightly larger array. That takes
time, and leaves holes in memory that are too small to use again.
"""

from typing import Any

from torch import Tensor
from transformers.cache_utils import Cache, DynamicLayer

SPARE = 32  # tokens of room to add whenever a layer is full


class _Layer(DynamicLayer):  # type: ignore[misc]
    """Its keys and values are views of the start of `room`."""

    keys: Tensor
    values: Tensor
    room: Tensor | None = None

    def update(self, keys: Tensor, values: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        batch, heads, count, width = keys.shape
        start = self.get_seq_length()
        end = start + count
        if self.room is None:
            self.lazy_initialization(keys, values)
        if self.room is None or end > self.room.shape[-2]:
            self.room = keys.new_empty(2, batch, heads, end + SPARE, width)
            if start:
                self.room[0, ..., :start, :] = self.keys
                self.room[1, ..., :start, :] = self.values
        self.keys, self.values = self.room[..., :end, :]
        self.keys[..., start:, :] = keys
        self.values[..., start:, :] = values
        return self.keys, self.values

    def reset(self) -> None:
        self.room = None
        super().reset()


def new_cache() -> Any:
    return Cache(layer_class_to_replicate=_Layer)

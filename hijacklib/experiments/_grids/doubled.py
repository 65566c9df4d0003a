"""The plan's further seeds for `main`, in its cells of two or more layers."""

from itertools import product

from ..jobs import Job
from ._shared import SHARED, compiled


def jobs(scale: str) -> list[Job]:
    seeds, depths, lengths = {
        "quick": ([1], [2], [10]),
        "book": ([5, 6, 7, 8, 9], [8, 4, 2], [40, 30, 20, 10]),
        "paper": ([5, 6, 7, 8, 9], [8, 7, 6, 5, 4, 3, 2], [40, 30, 20, 10]),
    }[scale]
    return [
        compiled(scale, SHARED[scale], n, depth, seed)
        for seed, depth, n in product(seeds, depths, lengths)
    ]

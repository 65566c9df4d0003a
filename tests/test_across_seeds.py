import itertools

import numpy as np
import pandas as pd
import pytest

from hijacklib.experiments.across_seeds import flip_ratio, per_doubling

T = 4.302653  # Student's 97.5% point for three samples


def test_per_doubling_finds_each_groups_slope_and_its_interval():
    rows = [
        (group, seed, depth, 7 * seed + sign * (seed + 1) * np.log2(depth))
        for (group, sign), seed, depth in itertools.product(
            [("up", 1), ("down", -1)], range(3), (1, 2, 8)
        )
    ]
    table = pd.DataFrame([*rows, ("up", 9, 1, 100)], columns=["group", "seed", "depth", "y"])
    found = per_doubling(table, "y", "depth", ["group"]).set_index("group")
    half = T / 3**0.5  # the slopes are 1, 2 and 3; the lone run of seed 9 has none
    assert found.loc["up"].tolist() == pytest.approx([2, 2 - half, 2 + half])
    assert found.y["down"] == pytest.approx(-2)


def test_flip_ratio_pairs_the_seeds():
    flips = pd.DataFrame({"seed": [0, 1, 2, 2, 1, 0], "deep": [0, 0, 0, 1, 1, 1]})
    found = flip_ratio(flips.assign(flip=[1, 10, 100, 800, 40, 2]), "deep == 1", "deep == 0")
    assert found == pytest.approx((4, 4 / 2 ** (T / 3**0.5), 4 * 2 ** (T / 3**0.5)))

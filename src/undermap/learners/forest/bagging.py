"""A forest's bootstrap samples, in batches that depend on neither the number of trees nor that of threads."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from undermap.core.arrays import Array, Flags, Floats, Ints

_DRAWS_PER_BATCH, _MOST_TREES_PER_BATCH = 100_000, 50


class Bags(NamedTuple):
    draws: Ints  # one row a tree
    growing_seeds: Array
    shuffling_seeds: Array

    def left_out(self) -> Flags:
        absent = np.ones(self.draws.shape, bool)
        np.put_along_axis(absent, self.draws, False, axis=1)
        return absent


class Batch(NamedTuple):
    seed: tuple[int, ...]
    trees: int
    rows: int

    def bags(self, chances: Floats | None = None) -> Bags:
        random = np.random.default_rng(self.seed)
        seeds = random.integers(2**64, size=(2, _MOST_TREES_PER_BATCH), dtype=np.uint64)[:, : self.trees]
        return Bags(random.choice(self.rows, (self.trees, self.rows), p=chances), *seeds)


def batches(trees: int, rows: int, seed: Sequence[int]) -> list[Batch]:
    size = min(max(_DRAWS_PER_BATCH // rows, 1), _MOST_TREES_PER_BATCH)
    return [Batch((*seed, first), min(size, trees - first), rows) for first in range(0, trees, size)]

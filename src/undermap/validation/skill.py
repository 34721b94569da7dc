"""The one definition of skill: predictions must beat a rival's beyond chance, and by enough to matter."""

from typing import NamedTuple

import numpy as np
lazy from scipy.stats import wilcoxon

from undermap.core.arrays import Array, Floats, Ints
from undermap.validation.folds import spatial_blocks

SIGNIFICANCE = 0.01
# The share by which the RMSE must fall. Against the mean, this is an R² of about 0.1.
LEAST_GAIN = 0.05
# With fewer groups than this even a perfect model could hardly pass the test, so they are divided.
_FEWEST_BLOCKS = 10


class Gain(NamedTuple):
    share: float  # of the rival's RMSE that is saved; negative if the rival is better
    p_value: float  # one-sided

    def is_clear(self, least: float = LEAST_GAIN) -> bool:
        return self.p_value < SIGNIFICANCE and self.share >= least


def blocks_for_tests(xyz: Floats, groups: Array | None = None) -> Ints:
    """Neighbouring errors are alike, so a test counts blocks of ground, not rows."""
    blocks = spatial_blocks(xyz, groups=groups)
    return blocks if blocks.max() + 1 >= _FEWEST_BLOCKS else spatial_blocks(xyz)


def gain_over(rival: Floats, predicted: Floats, observed: Floats, blocks: Ints) -> Gain:
    """Both are held-out predictions of every row, on the scale that they are judged on.

    The test ranks the blocks, or the one with the largest values would drown the rest.
    """
    ours, theirs = (predicted - observed) ** 2, (rival - observed) ** 2
    by_block = np.bincount(blocks, ours - theirs)
    if not by_block.any() or not theirs.any():
        return Gain(0.0, 1.0)
    p_value = wilcoxon(by_block[by_block != 0], alternative="less", method="exact").pvalue
    return Gain(1 - float(np.sqrt(ours.sum() / theirs.sum())), float(p_value))

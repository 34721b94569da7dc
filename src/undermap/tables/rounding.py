"""How coarsely coordinates were rounded."""

import numpy as np
import pandas as pd

from undermap.core.arrays import Floats

_STEPS = (1000, 100, 10, 1, 0.1, 1 / 60, 0.01, 1e-3, 1 / 3600, 1e-4, 1e-5, 1e-6)
_HARMLESS = 15.0  # metres
_NODES_LOOKED_AT = 20_000


def rounding_step(x: Floats, y: Floats, metres: float) -> float:
    """The coarsest step that most positions are multiples of, in metres, where one unit has so many; else 0."""
    every = len(x) // 2000 + 1
    both = np.stack([x[::every], y[::every]])
    for step in _STEPS:
        multiples = np.rint(both / step)
        if ((np.abs(both / step - multiples) < 1e-4) & multiples.any()).all(axis=0).mean() > 0.5:
            return 0.0 if step * metres > _HARMLESS and _is_sampling_grid(x / step, y / step) else step * metres
    return 0.0


def _is_sampling_grid(x: Floats, y: Floats) -> bool:
    """Whether nodes stand side by side, each with as many rows. Rounding that fills a lattice fills it unevenly."""
    strip = x <= np.quantile(x[:: len(x) // 2000 + 1], min(_NODES_LOOKED_AT / len(x), 1)) + 2
    counts = pd.Series(np.rint(x[strip]) + 1j * np.rint(y[strip])).value_counts()
    if len(counts) < 9 or counts.value_counts().max() < 0.75 * len(counts):
        return False
    nodes = counts.index.to_numpy()
    for along, direction in ((nodes.real, 1), (nodes.imag, 1j)):
        gaps = pd.Series(np.diff(np.unique(along))).mode()
        # In a staggered grid, a row's nodes are two steps apart.
        if gaps.empty or max(np.isin(nodes + steps * gaps[0] * direction, nodes).mean() for steps in (1, 2)) < 0.5:
            return False
    return True

"""The automatic choice of scale and cell size."""

import math

from undermap.core.errors import InputError
from undermap.core.options import as_numbers

_ROUND_METRES = (10, 20, 30, 50, 100, 250, 500, 1000, 2000, 5000, 10_000, 20_000, 50_000, 100_000)
_MOST_CELLS = 10_000_000
_FEWEST_CELLS = 40_000
_COARSEST_SCALE = 100_000


def _round_up(metres: float) -> float:
    return float(next((step for step in _ROUND_METRES if step >= metres), _ROUND_METRES[-1]))


def parse_scales(given: object) -> list[float]:
    scales = list(dict.fromkeys(as_numbers("--scale", given)))
    if not all(1 <= scale <= _COARSEST_SCALE for scale in scales):
        raise InputError(f"--scale is in metres, from 1 to {_COARSEST_SCALE:,}; {given} is not.")
    return scales


def scale_for_region(square_metres: float, resolution: float | None) -> float:
    """The map's own cell size, so that a cell shows its mean; but a sparse grid keeps to 1 km embeddings."""
    finest = _round_up(math.sqrt(square_metres / _MOST_CELLS))
    return max(min(resolution or finest, max(finest, 1000.0)), 10.0)


def scale_for_rounding(scale: float, coordinate_step: float) -> float:
    """A square that still holds the true position when coordinates were rounded."""
    return _round_up(0.85 * coordinate_step) if coordinate_step > 1.5 * scale else scale


def resolution_for(square_metres: float, scale: float) -> float:
    """One cell for each square of the scale, unless that makes a huge map or a handful of cells."""
    finest, coarsest = (_round_up(math.sqrt(square_metres / cells)) for cells in (_MOST_CELLS, _FEWEST_CELLS))
    return max(finest, min(scale, coarsest))

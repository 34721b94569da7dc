"""How a model sees its predictors. It is stored, so that the map sees them as the samples did."""

import math
from dataclasses import dataclass, field

from undermap.core.arrays import State
from undermap.core.embedding import EMBEDDING
from undermap.core.errors import InputError
from undermap.options import as_numbers

# A raster this much coarser than a model's scale shows other things than the model learnt from.
COARSER = 1.5
_ROUND_METRES = (10, 20, 30, 50, 100, 250, 500, 1000, 2000, 5000, 10_000, 20_000, 50_000, 100_000)
_MOST_CELLS = 10_000_000
_FEWEST_CELLS = 40_000
_COARSEST_SCALE = 100_000


@dataclass(frozen=True)
class Recipe:
    source: str | None  # None: a table's own embeddings, of unknown origin
    scales: list[float]  # metres; empty if unknown
    year: int | None = None  # the layer that maps use
    covariates: list[str] = field(default_factory=list)
    categories: dict[str, list[str]] = field(default_factory=dict)  # the classes that the samples have
    covariate_sources: list[State] = field(default_factory=list)  # a covariate that none of them gives is a column
    routes: list[State] = field(default_factory=list)  # what each embedding source said of itself

    @property
    def inputs(self) -> list[object]:
        """Whatever it records that could name a file, which no output may replace."""
        return [self.source, *(source.get(key) for source in self.covariate_sources for key in ("path", "dem"))]

    @property
    def n_embedding(self) -> int:
        return EMBEDDING.width * max(len(self.scales), 1)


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

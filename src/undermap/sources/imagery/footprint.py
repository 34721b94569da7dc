"""The ground that a value is averaged over: a disc of 10 m radius, or a square of the given scale."""

import numpy as np

from undermap.core.arrays import Floats, Ints
from undermap.sources.squares import add_squares

BUFFER_METRES = 10.0
_STRIPS = 20
# Less than this much of a pixel is an accident of rounding.
_SLIVER = 1e-6


class Footprints:
    """Footprints around fractional pixel positions. ``rows`` and ``columns`` are the pixels that they need."""

    def __init__(self, rows: Floats, columns: Floats, scale: float | None, pixel_metres: float) -> None:
        self._strips = (
            _disc_strips(BUFFER_METRES) if scale is None else np.array([[0, scale / 2, scale / 2]])
        ) / pixel_metres
        reach = reach_metres(scale) / pixel_metres - _SLIVER
        top, left = np.floor(rows.min() - reach), np.floor(columns.min() - reach)
        self._centres = rows - top, columns - left
        tops, lefts = (np.floor(centre - reach).astype(int).clip(0) for centre in self._centres)
        bottoms, rights = (np.ceil(centre + reach).astype(int) for centre in self._centres)
        corners = np.zeros((bottoms.max() + 1, rights.max() + 1), dtype=np.int32)
        for row, column, sign in ((tops, lefts, 1), (tops, rights, -1), (bottoms, lefts, -1), (bottoms, rights, 1)):
            np.add.at(corners, (row, column), sign)
        self._needed = corners.cumsum(axis=0, dtype=np.int32).cumsum(axis=1, dtype=np.int32) > 0
        needed_rows, needed_columns = np.nonzero(self._needed)
        self.rows: Ints = needed_rows + int(top)
        self.columns: Ints = needed_columns + int(left)

    def means(self, values: Floats) -> Floats:
        """Each footprint's area-weighted mean over the pixels that have a value."""
        plane = np.full((1, *self._needed.shape), np.nan, dtype=np.float32)
        plane[0, self._needed] = np.where(np.isfinite(values), values, np.nan)
        rows, columns = self._centres
        sums, areas = np.zeros((len(rows), 1)), np.zeros(len(rows))
        for offset, *halves in self._strips:
            half_height, half_width = (np.full(len(rows), half) for half in halves)
            add_squares(plane, rows + offset, columns, half_height, half_width, sums, areas)
        return sums[:, 0] / np.where(areas > _SLIVER * self._strips[:, 2].max(), areas, np.nan)


def reach_metres(scale: float | None) -> float:
    return BUFFER_METRES if scale is None else scale / 2


def _disc_strips(radius: float) -> Floats:
    """The offset, half height and half width of level strips, each with the area of its slice of the disc."""
    edges = np.linspace(-1, 1, _STRIPS + 1)
    areas = np.diff(edges * np.sqrt(1 - edges**2) + np.arcsin(edges))
    heights = np.diff(edges)
    return radius * np.column_stack([edges[:-1] + heights / 2, heights / 2, areas / heights / 2])

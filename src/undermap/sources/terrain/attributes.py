"""Terrain attributes: the shape of the ground around each place, and the catchment that drains through it."""

import math
import threading

import numpy as np
from cachetools import LRUCache, cached

from undermap.core.arrays import Array, Floats, Ints, groups
from undermap.core.errors import import_extra
from undermap.sources.aspect import FLAT_ASPECT, bearing
from undermap.sources.terrain.dem import Dem, Sheet, cell_sides, middle_cell

# About the least slope that whole metres can show on a kilometre grid.
LEAST_SLOPE = 1e-4
_BLOCK = 256
_LONGEST_FLOW_METRES = 32_000


def describe_shape(heights: Floats, down: Array, across: Array) -> dict[str, Floats]:
    """``heights`` is (3, 3, place); ``down`` and ``across`` are the steps between them, as east + 1j * north."""
    z = _without_gaps(heights.astype(np.float64))
    # Horn's (1981) differences, which gdaldem also uses.
    rise_down = (z[2, 0] - z[0, 0] + 2 * (z[2, 1] - z[0, 1]) + (z[2, 2] - z[0, 2])) / 8
    rise_across = (z[0, 2] - z[0, 0] + 2 * (z[1, 2] - z[1, 0]) + (z[2, 2] - z[2, 0])) / 8
    # The vector whose products with the two steps are those rises.
    gradient = 1j * (rise_down * across - rise_across * down) / (across.conjugate() * down).imag
    slope = np.abs(gradient)
    return {
        "elevation": z[1, 1],
        "slope": slope,
        "log_slope": np.log(np.maximum(slope, LEAST_SLOPE)),
        "aspect": np.where(slope == 0, FLAT_ASPECT, bearing(-gradient.real, -gradient.imag)),
        "curvature": (2 * z[1, 1] - z[0, 1] - z[2, 1]) / np.abs(down) ** 2
        + (2 * z[1, 1] - z[1, 0] - z[1, 2]) / np.abs(across) ** 2,
        "roughness": np.fmax.reduce(heights, axis=(0, 1)) - np.fmin.reduce(heights, axis=(0, 1)),
    }


def _without_gaps(z: Floats) -> Floats:
    """Continue the ground into missing neighbours, so that a plane keeps its slope up to a coast or an edge."""
    centre = z[1, 1]
    mirrored = 2 * centre - z[::-1, ::-1]
    z = np.where(np.isnan(z), mirrored, z)
    for side in (z[0, 1], z[2, 1], z[1, 0], z[1, 2]):
        np.copyto(side, centre, where=np.isnan(side))
    return np.where(np.isnan(z), z[:, 1:2] + z[1:2, :] - centre, z)


def flow_limit(cell_metres: float) -> int:
    """The longest path that is followed upstream, in cells: a power of two from 8 to 128."""
    return 2 ** min(max(int(math.log2(_LONGEST_FLOW_METRES / cell_metres)), 3), 7)


def specific_catchment(dem: Dem, home: Sheet, rows: Floats, columns: Floats, scale: float | None) -> Floats:
    """Square metres of catchment for each metre of contour, on cells of ``scale``, or else on the DEM's own.

    Ground counts only up to a fixed length of flow, so that tiles cannot matter.
    """
    tall, wide = (scale / side for side in middle_cell(home.grid)) if scale else (1.0, 1.0)
    row, column = (rows / tall).astype(np.int64), (columns / wide).astype(np.int64)
    cells = np.empty(len(rows))
    for at in groups(row // _BLOCK, column // _BLOCK):
        top, left = (int(first) // _BLOCK * _BLOCK for first in (row[at[0]], column[at[0]]))
        cells[at] = _draining_cells(dem, home, top, left, tall, wide)[row[at] - top, column[at] - left]
    height, width = cell_sides(home.grid, rows, columns)
    return cells * np.sqrt(height * tall * width * wide)


@cached(LRUCache(maxsize=256), condition=threading.Condition())
def _draining_cells(dem: Dem, home: Sheet, top: int, left: int, tall: float, wide: float) -> Ints:
    pyflwdir = import_extra("pyflwdir", "imagery")
    limit = flow_limit(middle_cell(home.grid)[0] * tall)
    bottom = min(top + _BLOCK, int(home.grid.height / tall) + 1)
    right = min(left + _BLOCK, int(home.grid.width / wide) + 1)
    rows, columns = np.mgrid[top - limit : bottom + limit, left - limit : right + limit] + 0.5
    sides = np.full(rows.size, tall), np.full(rows.size, wide)
    heights = dem.means(home, rows.ravel() * tall, columns.ravel() * wide, *sides)[0].reshape(rows.shape)
    flow = pyflwdir.from_dem(heights, nodata=np.nan)
    cells = np.maximum(flow.upstream_area().ravel(), 1)

    # Follow each cell `limit` steps downstream, by doubling. Outlets and nodata lead to one spare cell.
    spare = len(cells)
    below = np.append(np.where(np.isnan(heights.ravel()), spare, flow.idxs_ds), spare)
    below[below == np.arange(len(below))] = spare
    for _ in range(limit.bit_length() - 1):
        below = below[below]
    too_far = np.bincount(below[:-1], cells, minlength=spare + 1)[:-1]
    return (cells - too_far).reshape(rows.shape)[limit:-limit, limit:-limit].astype(np.int32)

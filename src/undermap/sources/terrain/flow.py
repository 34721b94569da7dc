"""The ground that drains through each place, counted up to a fixed length of flow so that tiles cannot matter."""

import math
import threading

import numpy as np
from cachetools import LRUCache, cached

from undermap.core.arrays import Floats, Ints, groups
from undermap.core.errors import import_extra
from undermap.sources.terrain.dem import Dem, Sheet
from undermap.sources.terrain.ground import cell_sides, middle_cell

_BLOCK = 256
_LONGEST_FLOW_METRES = 32_000


def flow_limit(cell_metres: float) -> int:
    """The longest path that is followed upstream, in cells: a power of two from 8 to 128."""
    return 2 ** min(max(int(math.log2(_LONGEST_FLOW_METRES / cell_metres)), 3), 7)


def specific_catchment(dem: Dem, home: Sheet, rows: Floats, columns: Floats, scale: float | None) -> Floats:
    """Square metres of catchment for each metre of contour, on cells of ``scale``, or else on the DEM's own."""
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

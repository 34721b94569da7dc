"""Area-weighted sums of pixels over squares: the one meaning of a scale, for points and map cells alike."""

import math
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
from cachetools import cached
lazy from numba.extending import overload

from undermap.core.arrays import Array, Floats, groups
from undermap.core.compiling import compiled
from undermap.core.embedding import EMBEDDING
from undermap.geo.grid import Grid, Window

# Centres (rows, columns) at fractional pixel positions, then half heights and half widths in pixels.
type Squares = tuple[Floats, Floats, Floats, Floats]
type ReadWindow = Callable[[Window], Array]

# A scale this close to the pixel size means the pixel itself.
SAME_SCALE = 1.2
# A place on the edge between two pixels takes the same one however rounding falls.
EDGE_NUDGE = 1e-6
# A square with this share of values lacks nothing but rounding.
WHOLE = 1 - 1e-6
# Places are taken in chunks of this many pixels a side, so that no read is large and none is repeated.
CHUNK = 512

# Starting Numba takes longer than interpreting this many pixels. The sums are the same to the bit either way.
_pixels_to_interpret = 20_000.0


def sum_squares(
    grid: Grid, read: ReadWindow, squares: Squares, sums: Floats, areas: Floats, *, chunk: tuple[int, int], side: int
) -> None:
    """``add_squares`` over a whole grid: a ``chunk`` of squares at a time, in reads of at most ``side`` pixels."""
    rows, columns, half_heights, half_widths = squares
    with np.errstate(invalid="ignore"):
        tops, bottoms = np.maximum(rows - half_heights, 0), np.minimum(rows + half_heights, grid.height)
        lefts, rights = np.maximum(columns - half_widths, 0), np.minimum(columns + half_widths, grid.width)
    touching = np.flatnonzero((tops < bottoms) & (lefts < rights))
    for members in groups(tops[touching] // chunk[0], lefts[touching] // chunk[1]):
        at = touching[members]
        chunk_sums, chunk_areas = sums[at], areas[at]
        for window in Window.spanning(tops[at], bottoms[at], lefts[at], rights[at]).split(side, side):
            moved = rows[at] - window.row, columns[at] - window.column, half_heights[at], half_widths[at]
            add_squares(read(window), moved, chunk_sums, chunk_areas)
        sums[at], areas[at] = chunk_sums, chunk_areas


def add_squares(pixels: Array, squares: Squares, sums: Floats, areas: Floats) -> None:
    """Add each square's share of ``pixels`` to its row of ``sums``, and the pixel area with values to ``areas``.

    ``pixels`` is (band, row, column): int8 embedding codes, or float32 with NaN for nodata in the first band.
    Squares may reach past the edges, so one that spans several arrays is gathered by one call for each. ``sums``
    and ``areas`` are float64.
    """
    global _pixels_to_interpret
    _pixels_to_interpret -= np.nansum((2 * squares[2] + 1) * (2 * squares[3] + 1))
    kernel, interleaved = _add_squares, np.moveaxis(pixels.view(np.uint8) if pixels.dtype == np.int8 else pixels, 0, -1)
    if _pixels_to_interpret < 0:
        kernel, interleaved = _compiled(), np.ascontiguousarray(interleaved)
    kernel(interleaved, EMBEDDING.value_of_byte, squares, sums, areas)


@cached({}, condition=threading.Condition())
def _compiled() -> Any:
    overload(_all_of, inline="always")(lambda bands: lambda bands: range(bands))
    return compiled()(_add_squares)


def _all_of(bands: int) -> Any:
    """NumPy takes the bands in one slice; compiled, this is a range over them."""
    return [slice(None)]


def _add_squares(pixels: Array, value_of_byte: Floats, squares: Squares, sums: Floats, areas: Floats) -> None:
    rows, columns, half_heights, half_widths = squares
    height, width, bands = pixels.shape
    coded = pixels.itemsize == 1
    for square in range(len(rows)):
        top, bottom = max(rows[square] - half_heights[square], 0.0), min(rows[square] + half_heights[square], height)
        left, right = max(columns[square] - half_widths[square], 0.0), min(columns[square] + half_widths[square], width)
        if not (top < bottom and left < right):
            continue
        total = sums[square]
        for row in range(int(top), math.ceil(bottom)):
            tall = min(row + 1, bottom) - max(row, top)
            for column in range(int(left), math.ceil(right)):
                pixel = pixels[row, column]
                if np.isnan(value_of_byte[np.uint8(pixel[0])] if coded else pixel[0]):
                    continue
                area = tall * (min(column + 1, right) - max(column, left))
                areas[square] += area
                for band in _all_of(bands):
                    total[band] += area * (value_of_byte[np.uint8(pixel[band])] if coded else pixel[band])

"""Area-weighted sums of pixels over squares: the one meaning of a scale, for points and map cells alike."""

import math
import threading
from typing import Any

import numpy as np
from cachetools import cached
lazy from numba import njit
lazy from numba.extending import overload

from undermap.core.arrays import Array, Floats
from undermap.core.embedding import EMBEDDING

# Starting Numba takes longer than interpreting this many pixels. The sums are the same to the bit either way.
_pixels_to_interpret = 20_000.0


def add_squares(
    pixels: Array, rows: Floats, columns: Floats, half_heights: Floats, half_widths: Floats, sums: Floats, areas: Floats
) -> None:
    """Add each square's share of ``pixels`` to its row of ``sums``, and the pixel area with values to ``areas``.

    ``pixels`` is (band, row, column): int8 embedding codes, or float32 with NaN for nodata in the first band.
    Squares are centred on fractional pixel positions, with sides in pixels, and may reach past the edges, so a
    square that spans several arrays is gathered by one call for each. ``sums`` and ``areas`` are float64.
    """
    global _pixels_to_interpret
    _pixels_to_interpret -= np.nansum((2 * half_heights + 1) * (2 * half_widths + 1))
    kernel, interleaved = _add_squares, np.moveaxis(pixels.view(np.uint8) if pixels.dtype == np.int8 else pixels, 0, -1)
    if _pixels_to_interpret < 0:
        kernel, interleaved = _compiled(), np.ascontiguousarray(interleaved)
    kernel(interleaved, EMBEDDING.value_of_byte, rows, columns, half_heights, half_widths, sums, areas)


@cached({}, condition=threading.Condition())
def _compiled() -> Any:
    overload(_all_of, inline="always")(lambda bands: lambda bands: range(bands))
    return njit(_add_squares, cache=True, nogil=True)


def _all_of(bands: int) -> Any:
    """NumPy takes the bands in one slice; compiled, this is a range over them."""
    return [slice(None)]


def _add_squares(
    pixels: Array,
    value_of_byte: Floats,
    rows: Floats,
    columns: Floats,
    half_heights: Floats,
    half_widths: Floats,
    sums: Floats,
    areas: Floats,
) -> None:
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

"""Decoding whole tiles of embeddings."""

import numpy as np

from undermap.core.arrays import Array, Floats
from undermap.core.compiling import compiled
from undermap.core.embedding import EMBEDDING


def decode_tile(codes: Array) -> Floats:
    """Like ``EMBEDDING.decode``, and several times as fast."""
    # NumPy asks the system for large pages, which Numba's allocator does not.
    values = np.empty(codes.shape, dtype=np.float32)
    _look_up(codes.view(np.uint8).ravel(), EMBEDDING.value_of_byte, values.ravel())
    return values


@compiled()
def _look_up(codes: Array, value_of_byte: Floats, values: Floats) -> None:
    for index in range(len(codes)):
        values[index] = value_of_byte[codes[index]]

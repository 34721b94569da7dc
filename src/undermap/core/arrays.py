"""Names for the kinds of array that pass between packages."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.floating[Any]]
type Ints = NDArray[np.integer[Any]]
type Flags = NDArray[np.bool_]
type Array = NDArray[Any]

# What a model file can hold: JSON values and numeric arrays, in dictionaries and lists nested to any depth.
type State = dict[str, Any]

_CACHE_LINE = 64


def groups(major: Array, minor: Array) -> list[Ints]:
    """The indices that share each pair of whole numbers."""
    keys = major.astype(np.int64) * 2**32 + minor.astype(np.int64)
    order = np.argsort(keys, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(keys[order])) + 1) if len(keys) else []


def aligned_zeros(size: int, kind: type) -> Array:
    """A vector that straddles two cache lines takes twice as long to load."""
    spare: Array = np.zeros(size + _CACHE_LINE, kind)
    return spare[-spare.ctypes.data % _CACHE_LINE // spare.itemsize :][:size]

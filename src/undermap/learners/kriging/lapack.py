"""In-place LAPACK calls that release the GIL, which SciPy's wrappers hold: folds could not run side by side.

Every matrix is a C-ordered float32 or float64 array of which the lower triangle counts.
"""

import ctypes
from functools import cache
from typing import Any

import numpy as np
from numba.extending import get_cython_function_address

from undermap.core.arrays import Floats


@cache
def _routine(name: str, n_arguments: int) -> Any:
    address = get_cython_function_address("scipy.linalg.cython_lapack", name)
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * n_arguments)(address)


def _call(name: str, matrix: Floats, *flags: bytes) -> Floats:
    name = {"f": "s", "d": "d"}[matrix.dtype.char] + name
    assert matrix.flags.c_contiguous and matrix.shape[0] == matrix.shape[1]
    size, status = ctypes.byref(ctypes.c_int(len(matrix))), ctypes.c_int()
    # Fortran sees the transpose, hence the upper triangle.
    arguments = (b"U", *flags, size, matrix.ctypes.data, size, ctypes.byref(status))
    _routine(name, len(arguments))(*arguments)
    if status.value:
        raise np.linalg.LinAlgError(f"{name} failed at row {status.value}")
    return matrix


def enough_precision(noise: float, signal_variance: float, n_rows: int) -> type[np.floating]:
    """float32 is twice as fast, and as good unless its rounding, summed over a row, comes near the noise."""
    return np.float32 if noise > 3 * np.finfo(np.float32).eps * signal_variance * max(n_rows, 1000) else np.float64


def cholesky(matrix: Floats) -> Floats:
    return _call("potrf", matrix)


def invert_triangle(factor: Floats) -> Floats:
    return _call("trtri", factor, b"N")


def invert_from_cholesky(factor: Floats) -> Floats:
    return _call("potri", factor)

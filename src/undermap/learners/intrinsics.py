"""All that leans on the insides of Numba: vector code written in LLVM's language, and LAPACK called by its address.

Each stands beside a plain path with the same results to the bit, which is taken if a release of Numba lacks the
imports below. ``make bench ONLY=intrinsics`` says what each is worth. Nothing here checks bounds.
"""

import ctypes
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numba import njit, types
from scipy.linalg import get_lapack_funcs

from undermap.core.arrays import Array, Floats

try:
    from llvmlite import ir
    from numba.core.cgutils import alloca_once_value, for_range
    from numba.core.cpu import CPUTargetOptions
    from numba.extending import (
        get_cython_function_address,
        intrinsic,
        lower_builtin,
        models,
        register_model,
        type_callable,
    )

    HAS_INTRINSICS = hasattr(CPUTargetOptions, "_nrt")
except ImportError:
    HAS_INTRINSICS = False

# The float32 numbers in a value of ``splat``, ``load`` or ``if_at_most``. On the plain path it is an ordinary number.
LANES = 8 if HAS_INTRINSICS else 1
BITS = 64
BLOCK_SAMPLES, BLOCK_PLACES = 6, 64
PLAIN_PATHS: dict[str, Any] = {}


def kernel(function: Callable[..., Any], **options: Any) -> Any:
    """Compile a loop that may call the functions below. It must not allocate, as it keeps no reference counts."""
    if HAS_INTRINSICS:
        options["_nrt"] = False
    else:
        # Numba's cache on disk goes by a function's name and source, and cannot see which path that called.
        function.__qualname__ += "_plain"
    return njit(cache=True, nogil=True, error_model="numpy", **options)(function)


def _faster_as(definition: Callable[..., Any]) -> Callable[[Any], Any]:
    """Put an intrinsic in the place of a plain function, where intrinsics can be had."""

    def choose(plain: Any) -> Any:
        PLAIN_PATHS[plain.__name__] = njit(plain, fastmath={"contract"})
        return intrinsic(definition) if HAS_INTRINSICS else PLAIN_PATHS[plain.__name__]

    return choose


def _pointer(context: Any, builder: Any, kind: Any, array: Any, index: Any, vector: Any = None) -> Any:
    """To an item of a contiguous array, by flat index, or to the vector that starts there."""
    item = builder.gep(context.make_array(kind)(context, builder, array).data, [index])
    return item if vector is None else builder.bitcast(item, vector.as_pointer())


def _repeated(builder: Any, number: Any, count: int) -> Any:
    first = builder.insert_element(ir.VectorType(number.type, count)(ir.Undefined), number, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), count)(None))


# Lanes, so that a node of a tree tries eight predictors at once.

if HAS_INTRINSICS:

    class _Lanes(types.Type):
        pass

    _LANES, _VECTOR = _Lanes("Lanes"), ir.VectorType(ir.FloatType(), LANES)
    register_model(_Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))

    def _define(operation: Any, instruction: str) -> None:
        type_callable(operation)(lambda _: lambda a, b: _LANES if a == b == _LANES else None)
        lower_builtin(operation, _Lanes, _Lanes)(lambda _, builder, __, values: getattr(builder, instruction)(*values))

    _define(operator.add, "fadd")
    _define(operator.sub, "fsub")
    _define(operator.mul, "fmul")
    _define(operator.truediv, "fdiv")


def _splat(_: Any, value: Any) -> Any:
    return _LANES(types.float32), lambda context, builder, signature, values: _repeated(builder, values[0], LANES)


@_faster_as(_splat)
def splat(value: float) -> Any:
    """One number in every lane."""
    return np.float32(value)


def _if_at_most(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<=", *values[:2]), *values[2:])

    return _LANES(_LANES, _LANES, _LANES, _LANES), build


@_faster_as(_if_at_most)
def if_at_most(a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    return then if a <= b else otherwise


def _load(_: Any, array: Any, start: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_pointer(context, builder, array, *values, _VECTOR), align=4)

    return _LANES(array, types.intp), build


@_faster_as(_load)
def load(array: Array, start: int) -> Any:
    """Consecutive items of a contiguous float32 array."""
    return array.flat[start]


def _store(_: Any, array: Any, start: Any, lanes: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _pointer(context, builder, array, *values[:2], _VECTOR), align=4)

    return types.void(array, types.intp, _LANES), build


@_faster_as(_store)
def store(array: Array, start: int, lanes: Any) -> None:
    array.flat[start] = lanes


# Sets of 64 rows as the bits of a word, so that they go down a tree together.


def _bits_above(_: Any, array: Any, start: Any, threshold: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        limit = _repeated(builder, values[2], BITS)
        items = builder.load(_pointer(context, builder, array, *values[:2], limit.type), align=4)
        return builder.bitcast(builder.fcmp_ordered(">", items, limit), ir.IntType(BITS))

    return types.uint64(array, types.intp, types.float32), build


@_faster_as(_bits_above)
def bits_above(array: Array, start: int, threshold: float) -> np.uint64:
    """A bit for each of 64 consecutive float32 items that exceeds the threshold."""
    bits = np.uint64(0)
    for bit in range(BITS):
        bits |= np.uint64(array.flat[start + bit] > threshold) << np.uint64(bit)
    return bits


# A block of a matrix product, held in registers. BLAS would write the whole product to memory, to be read back.


def _multiply_block(_: Any, samples: Any, places: Any, products: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, values: Any) -> None:
        vector, index = ir.VectorType(ir.FloatType(), 16), context.get_value_type(types.intp)
        depth = builder.extract_value(context.make_array(samples)(context, builder, values[0]).shape, 0)
        # 6 x 4 sums fit the 32 wide registers of AVX-512. Other processors have room for a quarter at a time.
        abreast = 4 if "+avx512f" in context.codegen().magic_tuple()[2] else 1

        def at(argument: int, row: Any, column: int) -> Any:
            width, kind = (BLOCK_PLACES, vector) if argument else (BLOCK_SAMPLES, None)
            offset = builder.add(builder.mul(row, index(width)), index(column))
            return _pointer(context, builder, signature.args[argument], values[argument], offset, kind)

        for first in range(0, BLOCK_PLACES, abreast * vector.count):
            starts = range(first, first + abreast * vector.count, vector.count)
            sums = [[alloca_once_value(builder, vector(None)) for _ in starts] for _ in range(BLOCK_SAMPLES)]
            with for_range(builder, depth) as loop:
                parts = [builder.load(at(1, loop.index, start), align=4) for start in starts]
                for sample, own in enumerate(sums):
                    weight = _repeated(builder, builder.load(at(0, loop.index, sample)), vector.count)
                    for total, part in zip(own, parts, strict=True):
                        product = builder.fmul(weight, part, flags=["contract"])
                        builder.store(builder.fadd(builder.load(total), product, flags=["contract"]), total)
            for sample, own in enumerate(sums):
                for total, start in zip(own, starts, strict=True):
                    builder.store(builder.load(total), at(2, index(sample), start), align=4)

    return types.void(samples, places, products), build


@_faster_as(_multiply_block)
def multiply_block(samples: Array, places: Array, products: Array) -> None:
    """``products[:] = samples.T @ places`` for C-ordered float32 of (k, 6), (k, 64) and (6, 64)."""
    products[:] = 0
    for k in range(len(samples)):
        for sample in range(BLOCK_SAMPLES):
            weight = samples[k, sample]
            for place in range(places.shape[1]):
                products[sample, place] += weight * places[k, place]


# LAPACK without the GIL, which SciPy's wrappers hold: with them, folds could not run side by side.


def _lapack_in_place(name: str, matrix: Floats) -> Floats:
    """The matrix is C-ordered float32 or float64, and its upper triangle is zero."""
    assert matrix.flags.c_contiguous and matrix.shape[0] == matrix.shape[1]
    # Fortran sees the transpose, and so the upper triangle.
    if HAS_INTRINSICS:
        size, status = ctypes.byref(ctypes.c_int(len(matrix))), ctypes.c_int()
        arguments = (b"U", *[b"N"] * (name == "trtri"), size, matrix.ctypes.data, size, ctypes.byref(status))
        address = get_cython_function_address(
            "scipy.linalg.cython_lapack", {"f": "s", "d": "d"}[matrix.dtype.char] + name
        )
        ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * len(arguments))(address)(*arguments)
        row = status.value
    else:
        matrix.T[:], row = get_lapack_funcs(name, [matrix])(matrix.T, lower=False)
    if row:
        raise np.linalg.LinAlgError(f"{name} failed at row {row}")
    return matrix


cholesky = partial(_lapack_in_place, "potrf")
invert_triangle = partial(_lapack_in_place, "trtri")
invert_from_cholesky = partial(_lapack_in_place, "potri")

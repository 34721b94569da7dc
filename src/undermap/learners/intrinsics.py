"""All that leans on the insides of Numba: vector code written in LLVM's language, and LAPACK called by its address.

Each stands beside a plain path with the same results to the bit, which is taken if a release of Numba lacks the
imports below. ``make bench ONLY=intrinsics`` says what each is worth. Nothing here checks bounds.
"""

import ctypes
import operator
from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import numpy as np
from numba import njit, types
from scipy.linalg import get_lapack_funcs

from undermap.core.arrays import Array, Floats
from undermap.core.compiling import compiled

try:
    from llvmlite import ir
    from numba.core.cgutils import alloca_once_value, for_range
    from numba.core.cpu import CPUTargetOptions
    from numba.core.registry import cpu_target
    from numba.extending import get_cython_function_address, lower_builtin, models, register_model, type_callable

    HAS_INTRINSICS = hasattr(CPUTargetOptions, "_nrt")
except ImportError:
    HAS_INTRINSICS = False

# The float32 numbers in a value of ``splat`` or ``load_lanes``. On the plain path it is an ordinary number.
LANES = 8 if HAS_INTRINSICS else 1
BITS = 64
BLOCK_SAMPLES, BLOCK_PLACES = 6, 64
PLAIN_PATHS: dict[str, Any] = {}  # by name, for the benchmark
_ARRAY = "any contiguous array"


def kernel(function: Any, **options: Any) -> Any:
    """Compile a loop that may call the functions below. It must not allocate, as it keeps no reference counts."""
    if HAS_INTRINSICS:
        options["_nrt"] = False
    else:
        # Numba's cache on disk goes by a function's name and source, and cannot see which path that called.
        function.__qualname__ += "_plain"
    return compiled(error_model="numpy", **options)(function)


def _intrinsic(build: Callable[..., Any], returns: Any, *takes: Any) -> Callable[[Any], Any]:
    """Have a call of the decorated function compile to ``build(builder, *arguments)``, or else to its own body."""

    def signature_of(*given: Any) -> Any:
        return returns(*(own if kind is _ARRAY else kind for kind, own in zip(takes, given, strict=True)))

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        arguments = [
            context.make_array(own)(context, builder, value) if kind is _ARRAY else value
            for kind, own, value in zip(takes, signature.args, values, strict=True)
        ]
        return build(builder, *arguments)

    def choose(plain: Any) -> Any:
        PLAIN_PATHS[plain.__name__] = njit(plain, fastmath={"contract"})
        if not HAS_INTRINSICS:
            return PLAIN_PATHS[plain.__name__]
        type_callable(plain)(lambda _: wraps(plain)(signature_of))
        lower_builtin(plain, *[types.Any] * len(takes))(lower)
        return plain

    return choose


def _floats_at(builder: Any, array: Any, start: Any, count: int) -> Any:
    return builder.bitcast(builder.gep(array.data, [start]), ir.VectorType(ir.FloatType(), count).as_pointer())


# Lanes, so that a node of a tree tries eight predictors at once.

_LANES = None
if HAS_INTRINSICS:

    class _Lanes(types.Type):
        pass

    def _define(operation: Any, instruction: str) -> None:
        type_callable(operation)(lambda _: lambda a, b: _LANES if a == b == _LANES else None)
        lower_builtin(operation, _Lanes, _Lanes)(lambda _, builder, __, values: getattr(builder, instruction)(*values))

    _LANES, _VECTOR = _Lanes("Lanes"), ir.VectorType(ir.FloatType(), LANES)
    register_model(_Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))
    _define(operator.add, "fadd")
    _define(operator.sub, "fsub")
    _define(operator.mul, "fmul")
    _define(operator.truediv, "fdiv")


def _splat(builder: Any, number: Any, count: int = LANES) -> Any:
    first = builder.insert_element(ir.VectorType(number.type, count)(ir.Undefined), number, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), count)(None))


@_intrinsic(_splat, _LANES, types.float32)
def splat(number: float) -> Any:
    """One number in every lane."""
    return np.float32(number)


def _if_at_most(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<=", a, b), then, otherwise)


@_intrinsic(_if_at_most, _LANES, _LANES, _LANES, _LANES, _LANES)
def if_at_most(a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    return then if a <= b else otherwise


def _load_lanes(builder: Any, array: Any, start: Any, count: int = LANES) -> Any:
    return builder.load(_floats_at(builder, array, start, count), align=4)


@_intrinsic(_load_lanes, _LANES, _ARRAY, types.intp)
def load_lanes(array: Array, start: int) -> Any:
    """Consecutive items of a float32 array."""
    return array.flat[start]


def _store_lanes(builder: Any, array: Any, start: Any, lanes: Any) -> None:
    builder.store(lanes, _floats_at(builder, array, start, lanes.type.count), align=4)


@_intrinsic(_store_lanes, types.void, _ARRAY, types.intp, _LANES)
def store_lanes(array: Array, start: int, lanes: Any) -> None:
    array.flat[start] = lanes


# A set of 64 rows as the bits of a word, so that they go down a tree together.


def _bits_above(builder: Any, array: Any, start: Any, threshold: Any) -> Any:
    above = builder.fcmp_ordered(">", _load_lanes(builder, array, start, BITS), _splat(builder, threshold, BITS))
    return builder.bitcast(above, ir.IntType(BITS))


@_intrinsic(_bits_above, types.uint64, _ARRAY, types.intp, types.float32)
def bits_above(array: Array, start: int, threshold: float) -> np.uint64:
    """A bit for each of 64 consecutive float32 items that exceeds the threshold."""
    bits = np.uint64(0)
    for bit in range(BITS):
        bits |= np.uint64(array.flat[start + bit] > threshold) << np.uint64(bit)
    return bits


# A block of a matrix product, held in registers. BLAS would write the whole product to memory, to be read back.


def _multiply_block(builder: Any, samples: Any, places: Any, products: Any) -> None:
    depth, width = builder.extract_value(samples.shape, 0), 16
    index, zeros = depth.type, ir.VectorType(ir.FloatType(), width)(None)
    # 6 x 4 sums fit the 32 wide registers of AVX-512. Other processors have room for a quarter at a time.
    abreast = 4 if "+avx512f" in cpu_target.target_context.codegen().magic_tuple()[2] else 1
    for first in range(0, BLOCK_PLACES, abreast * width):
        starts = range(first, first + abreast * width, width)
        sums = [[alloca_once_value(builder, zeros) for _ in starts] for _ in range(BLOCK_SAMPLES)]
        with for_range(builder, depth) as loop:
            row, weights = (builder.mul(loop.index, index(size)) for size in (BLOCK_PLACES, BLOCK_SAMPLES))
            parts = [_load_lanes(builder, places, builder.add(row, index(start)), width) for start in starts]
            for sample, own in enumerate(sums):
                weight = builder.load(builder.gep(samples.data, [builder.add(weights, index(sample))]))
                for total, part in zip(own, parts, strict=True):
                    product = builder.fmul(_splat(builder, weight, width), part, flags=["contract"])
                    builder.store(builder.fadd(builder.load(total), product, flags=["contract"]), total)
        for sample, own in enumerate(sums):
            for total, start in zip(own, starts, strict=True):
                _store_lanes(builder, products, index(sample * BLOCK_PLACES + start), builder.load(total))


@_intrinsic(_multiply_block, types.void, _ARRAY, _ARRAY, _ARRAY)
def multiply_block(samples: Array, places: Array, products: Array) -> None:
    """``products[:] = samples.T @ places`` for float32 of (k, 6), (k, 64) and (6, 64)."""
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
        routine = {"f": "s", "d": "d"}[matrix.dtype.char] + name
        address = get_cython_function_address("scipy.linalg.cython_lapack", routine)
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

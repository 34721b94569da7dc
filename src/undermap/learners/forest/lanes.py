"""Vectors for Numba: eight lanes, so that a node tries eight predictors at once, and sets of 64 rows as bits.

LLVM turns each operation into whatever vector instructions the processor has. Nothing here checks bounds.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

WIDTH = 8
BITS = 64
_VECTOR = ir.VectorType(ir.FloatType(), WIDTH)

# Kernels are handed their working memory, so they need no reference counts, which cost more than a small node does.
kernel = njit(cache=True, nogil=True, error_model="numpy", _nrt=False)  # type: ignore[call-overload]
# Callers do not pass the typing context that a definition takes first.
_instruction: Any = intrinsic


class _Lanes(types.Type):
    pass


_LANES = _Lanes("Lanes")
register_model(_Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _define(operation: Any, instruction: str) -> None:
    type_callable(operation)(lambda _: lambda a, b: _LANES if a == b == _LANES else None)
    lower_builtin(operation, _Lanes, _Lanes)(lambda _, builder, __, values: getattr(builder, instruction)(*values))


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")


def _join(builder: Any, scalars: list[Any]) -> Any:
    vector = ir.Constant(ir.VectorType(scalars[0].type, len(scalars)), ir.Undefined)
    for lane, scalar in enumerate(scalars):
        vector = builder.insert_element(vector, scalar, ir.IntType(32)(lane))
    return vector


def _item(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> Any:
    return builder.gep(context.make_array(kind)(context, builder, array).data, [index])


@_instruction
def splat(_: Any, value: Any) -> Any:
    """One number in every lane."""
    return _LANES(types.float32), lambda context, builder, signature, values: _join(builder, [values[0]] * WIDTH)


@_instruction
def if_at_most(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """``then if a <= b else otherwise``, lane by lane."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<=", *values[:2]), *values[2:])

    return _LANES(_LANES, _LANES, _LANES, _LANES), build


@_instruction
def load(_: Any, array: Any, start: Any) -> Any:
    """Consecutive items of a contiguous float32 array, by flat index."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(builder.bitcast(_item(context, builder, array, *values), _VECTOR.as_pointer()), align=4)

    return _LANES(array, types.intp), build


@_instruction
def store(_: Any, array: Any, start: Any, lanes: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = builder.bitcast(_item(context, builder, array, *values[:2]), _VECTOR.as_pointer())
        builder.store(values[2], pointer, align=4)
        return context.get_dummy_value()

    return types.none(array, types.intp, _LANES), build


@_instruction
def gather(_: Any, array: Any, start: Any, offsets: Any) -> Any:
    """``array.flat[start + offsets[lane]]`` in each lane."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        first = _item(context, builder, array, *values[:2])
        places = [_item(context, builder, offsets, values[2], ir.IntType(32)(lane)) for lane in range(WIDTH)]
        return _join(builder, [builder.load(builder.gep(first, [builder.load(place)])) for place in places])

    return _LANES(array, types.intp, offsets), build


@_instruction
def bits_above(_: Any, array: Any, start: Any, threshold: Any) -> Any:
    """A bit for each of 64 consecutive float32 items that exceeds the threshold."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        limit = _join(builder, [values[2]] * BITS)
        pointer = builder.bitcast(_item(context, builder, array, *values[:2]), limit.type.as_pointer())
        return builder.bitcast(builder.fcmp_ordered(">", builder.load(pointer, align=4), limit), ir.IntType(BITS))

    return types.uint64(array, types.intp, types.float32), build


@_instruction
def add_at_bits(_: Any, sums: Any, bits: Any, picks: Any, table: Any, count: Any) -> Any:
    """For each i below ``count``, add ``table[picks[i]]`` to those of 64 float64 sums that ``bits[i]`` marks."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def item(kind: Any, array: Any, index: Any) -> Any:
            return builder.load(_item(context, builder, kind, array, index))

        wide = ir.VectorType(ir.DoubleType(), BITS)
        pointer = builder.bitcast(context.make_array(sums)(context, builder, values[0]).data, wide.as_pointer())
        # The loop is in here so that the sums stay in registers throughout.
        held = cgutils.alloca_once_value(builder, builder.load(pointer, align=8))
        with cgutils.for_range(builder, values[4]) as loop:
            pick = builder.zext(item(picks, values[2], loop.index), loop.index.type)
            chosen = builder.bitcast(item(bits, values[1], loop.index), ir.VectorType(ir.IntType(1), BITS))
            before, added = builder.load(held), _join(builder, [item(table, values[3], pick)] * BITS)
            builder.store(builder.select(chosen, builder.fadd(before, added), before), held)
        builder.store(builder.load(held), pointer, align=8)
        return context.get_dummy_value()

    return types.none(sums, bits, picks, table, types.intp), build

"""A small block of a matrix product, held in the processor's registers.

BLAS would write the whole product to memory for the next step to read back. A block at a time stays in the nearest
cache, and the compiler cannot find this form by itself.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

BLOCK_SAMPLES, BLOCK_PLACES = 6, 64
_LANES = 16


def _multiply_block(typing_context: Any, samples: Any, places: Any, products: Any) -> Any:
    """``products[:] = samples.T @ places`` for C-ordered float32 of (k, 6), (k, 64) and (6, 64)."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        left, right, out = (
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(signature.args, arguments, strict=True)
        )
        vector, index = ir.VectorType(ir.FloatType(), _LANES), context.get_value_type(types.intp)
        # 6 x 4 sums fit the 32 wide registers of AVX-512. Other processors have room for a quarter at a time.
        abreast = 4 if "+avx512f" in context.codegen().magic_tuple()[2] else 1

        def vector_at(array: Any, offset: Any) -> Any:
            return builder.bitcast(builder.gep(array.data, [offset]), vector.as_pointer())

        def repeated(number: Any) -> Any:
            first = builder.insert_element(vector(ir.Undefined), number, ir.IntType(32)(0))
            return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), _LANES)(None))

        for first in range(0, BLOCK_PLACES, abreast * _LANES):
            starts = range(first, first + abreast * _LANES, _LANES)
            sums = [[cgutils.alloca_once_value(builder, vector(None)) for _ in starts] for _ in range(BLOCK_SAMPLES)]
            with cgutils.for_range(builder, builder.extract_value(left.shape, 0)) as loop:
                row, weights = (builder.mul(loop.index, index(width)) for width in (BLOCK_PLACES, BLOCK_SAMPLES))
                values = [builder.load(vector_at(right, builder.add(row, index(start))), align=4) for start in starts]
                for sample, own in enumerate(sums):
                    weight = repeated(builder.load(builder.gep(left.data, [builder.add(weights, index(sample))])))
                    for total, value in zip(own, values, strict=True):
                        product = builder.fmul(weight, value, flags=["contract"])
                        builder.store(builder.fadd(builder.load(total), product, flags=["contract"]), total)
            for sample, own in enumerate(sums):
                for total, start in zip(own, starts, strict=True):
                    builder.store(builder.load(total), vector_at(out, index(sample * BLOCK_PLACES + start)), align=4)

    return types.void(samples, places, products), generate


# Callers do not pass the typing context that the definition takes first.
multiply_block: Any = intrinsic(_multiply_block)

"""Multiplying by a small constant matrix, as straight-line code that skips its zeros."""

from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from few_shot.kernels.simd import FLOATS, LANES, address, multiply_add

# An array, the offset of row 0, the step between rows, and the range of rows that exist.
Rows = tuple[np.ndarray, int, int, int, int]


def mixer(matrix: np.ndarray) -> Any:
    """A routine `mix(source, target, length, overlap)` for target = matrix · source.

    Both are Rows of `length` floats. Source rows that do not exist are zero, and target rows that
    do not exist are dropped. The first `overlap` rows of the target are added to, not replaced.
    """

    @intrinsic
    def mix(typing: Any, source: Any, target: Any, length: Any, overlap: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
            def number(value: int) -> Any:
                return context.get_constant(types.intp, value)

            def locate(side: int, row: int, column: Any) -> tuple[Any, Any]:
                array, start, step, first, stop = cgutils.unpack_tuple(builder, args[side])
                offset = builder.add(builder.add(start, builder.mul(step, number(row))), column)
                exists = builder.and_(
                    builder.icmp_signed("<=", first, number(row)),
                    builder.icmp_signed("<", number(row), stop),
                )
                return address(context, builder, signature.args[side][0], array, offset), exists

            with cgutils.for_range_slice(builder, number(0), args[2], number(LANES)) as (column, _):
                inputs = [
                    _load_if(builder, *locate(0, row, column), FLOATS(None))
                    for row in range(matrix.shape[1])
                ]
                for row, weights in enumerate(matrix):
                    pointer, exists = locate(1, row, column)
                    with builder.if_then(exists, likely=True):
                        adding = builder.icmp_signed("<", number(row), args[3])
                        total = _load_if(builder, pointer, adding, FLOATS([-0.0] * LANES))
                        for weight, value in zip(weights, inputs, strict=True):
                            if weight:
                                factor = FLOATS([float(weight)] * LANES)
                                total = multiply_add(builder, factor, value, total)
                        builder.store(total, pointer, align=1)

        rows = [types.Tuple([side[0], *[types.intp] * 4]) for side in (source, target)]
        return types.void(*rows, types.intp, types.intp), generate

    return mix


def _load_if(builder: Any, pointer: Any, condition: Any, otherwise: Any) -> Any:
    before = builder.block
    with builder.if_then(condition):
        loaded, inside = builder.load(pointer, align=1), builder.block
    value = builder.phi(FLOATS)
    value.add_incoming(loaded, inside)
    value.add_incoming(otherwise, before)
    return value

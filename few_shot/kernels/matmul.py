"""A product of small matrices that are already in cache, where BLAS would first repack them.

It is written in LLVM's code, since Numba would take seconds to compile the unrolled loops.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from few_shot.kernels.simd import FLOATS, LANES, multiply_add, repeat

# An array, the offset of the first element, and the step from one row to the next.
Matrix = tuple[np.ndarray, Any, Any]

# A tile of the result stays in registers: twelve of AVX2's sixteen, or 24 of AVX-512's 32.
_ROWS, _VECTORS = 6, (2, 1) if LANES == 32 else (1,)
_SIZE, _START = ir.IntType(cgutils.intp_t.width), ir.FloatType().as_pointer()


@intrinsic
def matmul(
    typing: Any,
    a: Any,
    a_column: Any,
    b: Any,
    c: Any,
    rows: Any,
    depth: Any,
    columns: Any,
    add: Any,
) -> Any:
    """c[rows, columns] = a[rows, depth] · b[depth, columns], plus the old c if `add`.

    The three are each a Matrix. `a_column` is the step between a's columns, so a may be a
    transpose. `columns` is a multiple of LANES.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        starts, steps = [], []
        for place in 0, 2, 3:
            array, offset, step = cgutils.unpack_tuple(builder, args[place])
            data = context.make_array(signature.args[place][0])(context, builder, array).data
            starts.append(builder.gep(data, [offset]))
            steps.append(step)
        builder.call(_function(builder.module), [*starts, *steps, args[1], *args[4:]])

    a, b, c = (types.Tuple([side[0], types.intp, types.intp]) for side in (a, b, c))
    return types.void(a, types.intp, b, c, *[types.intp] * 4), generate


class _Arguments(NamedTuple):
    a: Any
    b: Any
    c: Any
    a_row: Any
    b_row: Any
    c_row: Any
    a_column: Any
    rows: Any
    depth: Any
    columns: Any
    add: Any


def _function(module: ir.Module) -> ir.Function:
    kind = ir.FunctionType(ir.VoidType(), [_START] * 3 + [_SIZE] * 8)
    function = cgutils.get_or_insert_function(module, kind, "few_shot_matmul")
    if not function.is_declaration:
        return function
    function.linkage = "linkonce_odr"
    function.attributes.add("noinline")
    builder, given = ir.IRBuilder(function.append_basic_block()), _Arguments(*function.args)
    with cgutils.for_range_slice(builder, _SIZE(0), given.rows, _SIZE(_ROWS)) as (row, _):
        left, done = builder.sub(given.rows, row), builder.append_basic_block()
        cases = [builder.append_basic_block() for _ in range(_ROWS)]
        switch = builder.switch(left, cases[-1])
        for rows, case in enumerate(cases, 1):
            switch.add_case(_SIZE(rows), case)
            builder.position_at_end(case)
            _band(builder, given, row, rows)
            builder.branch(done)
        builder.position_at_end(done)
    builder.ret_void()
    return function


def _band(builder: Any, given: _Arguments, row: Any, rows: int) -> None:
    """Those rows of the result, in the widest tiles that fit."""
    first = _SIZE(0)
    for vectors in _VECTORS:
        stop = builder.and_(given.columns, _SIZE(-vectors * LANES))
        with cgutils.for_range_slice(builder, first, stop, _SIZE(vectors * LANES)) as (column, _):
            _tile(builder, given, row, rows, column, vectors)
        first = stop


def _tile(builder: Any, given: _Arguments, row: Any, rows: int, column: Any, vectors: int) -> None:
    def moved(start: Any, count: Any, step: Any) -> Any:
        return builder.gep(start, [builder.mul(count, step)])

    def vectors_at(start: Any) -> list[Any]:
        first = builder.bitcast(builder.gep(start, [column]), FLOATS.as_pointer())
        return [builder.gep(first, [_SIZE(index)]) for index in range(vectors)]

    numbers = [builder.add(row, _SIZE(index)) for index in range(rows)]
    sums = [
        [cgutils.alloca_once_value(builder, FLOATS(None)) for _ in range(vectors)] for _ in numbers
    ]
    with cgutils.for_range(builder, given.depth) as loop:
        right = [
            builder.load(at, align=1) for at in vectors_at(moved(given.b, loop.index, given.b_row))
        ]
        a_column = moved(given.a, loop.index, given.a_column)
        for number, totals in zip(numbers, sums, strict=True):
            left = repeat(builder, builder.load(moved(a_column, number, given.a_row)))
            for total, factor in zip(totals, right, strict=True):
                builder.store(multiply_add(builder, left, factor, builder.load(total)), total)
    targets = [vectors_at(moved(given.c, number, given.c_row)) for number in numbers]
    pairs = [pair for each in zip(sums, targets, strict=True) for pair in zip(*each, strict=True)]
    with builder.if_then(cgutils.is_true(builder, given.add)):
        for total, target in pairs:
            builder.store(builder.fadd(builder.load(total), builder.load(target, align=1)), total)
    for total, target in pairs:
        builder.store(builder.load(total), target, align=1)

"""Products of narrow numbers, packed into 32-bit words: two in bfloat16, or four in int8.

One instruction multiplies all the numbers of a word by another's and adds them up, in each lane.
So it does two or four times the work of a float32 multiply-add. Words lie in float32 arrays.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from few_shot.kernels.simd import FEATURES, FLOATS, LANES, VECTOR, address, multiply_add, repeat

HAS_BFLOAT16 = "+avx512bf16" in FEATURES
HAS_INT8 = ("+avx512vnni" if LANES == 32 else "+avxvnni") in FEATURES

ROWS = LANES // 4  # of weights in a panel, whose sums then fill half of the registers

_WORD = ir.IntType(32)
_WORDS, _HALF = ir.VectorType(_WORD, LANES), LANES // 2
_PREFETCH_WORDS = 1024


def _all(value: int) -> ir.Constant:
    return _WORDS([value] * LANES)


@intrinsic
def bfloat16_word(typing: Any, low: Any, high: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        low, high = (builder.add(builder.bitcast(x, _WORDS), _all(0x8000)) for x in args)
        word = builder.or_(builder.lshr(low, _all(16)), builder.and_(high, _all(-0x10000)))
        return builder.bitcast(word, FLOATS)

    return low(low, high), generate


@intrinsic
def int8_word(typing: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    """Each from -127 to 127, rounded, and plus 128: the instruction takes one side unsigned."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        word, rounder = _all(0), FLOATS([1.5 * 2**23 + 128] * LANES)
        for place, x in enumerate(args):
            byte = builder.and_(builder.bitcast(builder.fadd(x, rounder), _WORDS), _all(255))
            word = builder.or_(word, builder.shl(byte, _all(8 * place)))
        return builder.bitcast(word, FLOATS)

    return a(a, b, c, d), generate


class _Panel:
    """LLVM code for ROWS rows of weights [steps,ROWS], times a vector of inputs [steps,LANES]."""

    def __init__(self, context: Any, builder: Any, signature: Any, args: Any) -> None:
        self.context, self.builder = context, builder
        self.arguments = list(zip(signature.args, args, strict=True))

    def pointer(self, argument: int, *offset: Any) -> Any:
        """Into an (array, start, ...) argument, at the product of `offset` from the start."""
        kind, value = self.arguments[argument]
        array, start, *_ = cgutils.unpack_tuple(self.builder, value)
        at = self.builder.add(start, self.builder.mul(*map(self.number, offset)))
        return address(self.context, self.builder, kind[0], array, at)

    def number(self, value: Any) -> Any:
        return self.context.get_constant(types.intp, value) if isinstance(value, int) else value

    def each_row(self, argument: int, step: Any) -> Iterator[Any]:
        """The words of one step, each in all the lanes of a register."""
        first = self.builder.bitcast(self.pointer(argument, step, ROWS), _WORD.as_pointer())
        for row in range(ROWS):
            yield repeat(
                self.builder, self.builder.load(self.builder.gep(first, [_WORD(row)])), _HALF
            )

    @contextmanager
    def loop(self, start: Any, stop: Any) -> Iterator[Any]:
        with cgutils.for_range(self.builder, stop, self.number(start)) as loop:
            yield loop.index

    def multiply(self, instruction: str, starts: list[Any], first: Any, stop: Any) -> list[Any]:
        """Each row's sum over those steps, on top of its start. Weights and inputs come first."""
        builder, half = self.builder, ir.VectorType(_WORD, _HALF)
        kind = ir.FunctionType(starts[0].type, [starts[0].type, half, half])
        dot = cgutils.get_or_insert_function(builder.module, kind, f"{instruction}.{32 * _HALF}")
        sums = [[cgutils.alloca_once_value(builder, start) for _ in range(2)] for start in starts]
        with self.loop(first, stop) as step:
            self._prefetch(self.pointer(0, step, ROWS))
            at = builder.bitcast(self.pointer(1, step, LANES), half.as_pointer())
            inputs = [builder.load(builder.gep(at, [_WORD(side)]), align=1) for side in range(2)]
            for pair, weight in zip(sums, self.each_row(0, step), strict=True):
                for total, x in zip(pair, inputs, strict=True):
                    builder.store(builder.call(dot, [builder.load(total), x, weight]), total)
        lanes = _WORDS(list(range(LANES)))
        return [builder.shuffle_vector(*map(builder.load, pair), lanes) for pair in sums]

    def _prefetch(self, at: Any) -> None:
        """The weights are read once for each vector, and do not fit in a core's own cache."""
        builder, byte = self.builder, ir.IntType(8).as_pointer()
        kind = ir.FunctionType(ir.VoidType(), [byte, _WORD, _WORD, _WORD])
        prefetch = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        ahead = builder.gep(builder.bitcast(at, byte), [_WORD(4 * _PREFETCH_WORDS)])
        builder.call(prefetch, [ahead, _WORD(0), _WORD(3), _WORD(1)])


def _returning_rows(arguments: tuple, rows: Callable[..., list[Any]]) -> Any:
    result = types.UniTuple(VECTOR, ROWS)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.make_tuple(
            builder, result, rows(_Panel(context, builder, signature, args), *args)
        )

    return result(*arguments), generate


@intrinsic
def bfloat16_panel(typing: Any, weights: Any, inputs: Any, steps: Any) -> Any:
    """ROWS vectors of sums. The first two are each an array and an offset."""

    def rows(panel: _Panel, *args: Any) -> list[Any]:
        zeros = [ir.VectorType(ir.FloatType(), _HALF)(None)] * ROWS
        return panel.multiply("llvm.x86.avx512bf16.dpbf16ps", zeros, 0, args[2])

    return _returning_rows((weights, inputs, types.intp), rows)


@intrinsic
def int8_panel(
    typing: Any, weights: Any, inputs: Any, starts: Any, scales: Any, groups: Any, steps: Any
) -> Any:
    """The same, over `groups` of `steps`, each with its starts [ROWS] and its scales [LANES]."""

    def rows(panel: _Panel, *args: Any) -> list[Any]:
        builder, (groups, steps) = panel.builder, args[4:]
        totals = [cgutils.alloca_once_value(builder, FLOATS(None)) for _ in range(ROWS)]
        with panel.loop(0, groups) as group:
            first, starts = builder.mul(group, steps), list(panel.each_row(2, group))
            sums = panel.multiply(
                "llvm.x86.avx512.vpdpbusd", starts, first, builder.add(first, steps)
            )
            scale = builder.load(panel.pointer(3, group, LANES), align=1)
            for total, whole in zip(totals, sums, strict=True):
                part = builder.sitofp(whole, FLOATS)
                builder.store(multiply_add(builder, part, scale, builder.load(total)), total)
        return [builder.load(total) for total in totals]

    return _returning_rows((weights, inputs, starts, scales, types.intp, types.intp), rows)

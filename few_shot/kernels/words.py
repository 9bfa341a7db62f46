"""Products of whole numbers that are packed into 32-bit words: four in int8, or two in int16.

An instruction multiplies all the numbers of a word by another's and adds them up, in each lane. So
it does several times the work of a float32 multiply-add. Words lie in float32 arrays.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from few_shot.kernels.simd import FEATURES, FLOATS, LANES, VECTOR, address, multiply_add, repeat

HAS_INT8 = ("+avx512bw" if LANES == 32 else "+avx2") in FEATURES
HAS_VNNI = ("+avx512vnni" if LANES == 32 else "+avxvnni") in FEATURES

ROWS = LANES // 4  # of weights in a panel, whose sums then fill half of the registers
# The inputs that share a scale, and what makes them unsigned, as the instructions want one side.
GROUP, OFFSET = (128, 128) if HAS_VNNI else (64, 96)

_WORD, _HALF = ir.IntType(32), LANES // 2
_WORDS, _REGISTER = ir.VectorType(_WORD, LANES), ir.VectorType(_WORD, _HALF)
_SHORTS, _BYTES = ir.VectorType(ir.IntType(16), LANES), ir.VectorType(ir.IntType(8), 2 * LANES)
_ADD_BYTES, _ADD_SHORTS = (
    ("avx512.pmaddubs.w.512", "avx512.pmaddw.d.512")
    if LANES == 32
    else ("avx2.pmadd.ub.sw", "avx2.pmadd.wd")
)
_ROUNDER = 1.5 * 2**23  # Adding it leaves the nearest whole number in the lowest bits.
_PREFETCH_WORDS = 1024


def _rounded(builder: Any, x: Any, offset: int = 0) -> Any:
    return builder.bitcast(builder.fadd(x, FLOATS([_ROUNDER + offset] * LANES)), _WORDS)


def _word(builder: Any, parts: Any, offset: int = 0) -> Any:
    word, bits = _WORDS(None), 32 // len(parts)
    for place, x in enumerate(parts):
        part = builder.and_(_rounded(builder, x, offset), _WORDS([2**bits - 1] * LANES))
        word = builder.or_(word, builder.shl(part, _WORDS([bits * place] * LANES)))
    return builder.bitcast(word, FLOATS)


@intrinsic
def int8_word(typing: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    """Each is rounded, and gets OFFSET, which it must be smaller than."""
    return a(a, b, c, d), lambda context, builder, _, args: _word(builder, args, OFFSET)


@intrinsic
def int16_word(typing: Any, a: Any, b: Any) -> Any:
    return a(a, b), lambda context, builder, _, args: _word(builder, args)


@intrinsic
def store_int16(typing: Any, array: Any, offset: Any, x: Any) -> Any:
    """As LANES/2 words, each of two neighbouring lanes."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        at = builder.bitcast(address(context, builder, array, *args[:2]), _SHORTS.as_pointer())
        builder.store(builder.trunc(_rounded(builder, args[2]), _SHORTS), at, align=1)

    return types.void(array, types.intp, x), generate


class _Panel:
    """LLVM code for ROWS rows of weights, times a vector of inputs [steps,LANES]."""

    def __init__(self, context: Any, builder: Any, signature: Any, args: Any) -> None:
        self.context, self.builder = context, builder
        self.weights, self.inputs = map(self._start, signature.args[:2], args[:2])

    def _start(self, kind: Any, value: Any) -> Any:
        array, offset = cgutils.unpack_tuple(self.builder, value)
        at = address(self.context, self.builder, kind[0], array, offset)
        return self.builder.bitcast(at, _WORD.as_pointer())

    def moved(self, at: Any, *factors: Any) -> Any:
        return self.builder.gep(at, [self.builder.mul(*map(self.number, factors))])

    def number(self, value: Any) -> Any:
        return self.context.get_constant(types.intp, value) if isinstance(value, int) else value

    def load(self, at: Any, kind: Any) -> Any:
        return self.builder.load(self.builder.bitcast(at, kind.as_pointer()), align=1)

    def each_row(self, at: Any) -> Iterator[Any]:
        """Each one's word, in all the lanes of a register."""
        for row in range(ROWS):
            yield repeat(self.builder, self.builder.load(self.moved(at, row, 1)), _HALF)

    @contextmanager
    def loop(self, count: Any) -> Iterator[Any]:
        with cgutils.for_range(self.builder, self.number(count)) as loop:
            yield loop.index

    def call(self, name: str, result: Any, operand: Any, *args: Any) -> Any:
        kind = ir.FunctionType(result, [operand] * len(args))
        function = cgutils.get_or_insert_function(self.builder.module, kind, f"llvm.x86.{name}")
        found = self.builder.call(function, [self.builder.bitcast(x, operand) for x in args])
        return self.builder.bitcast(found, _REGISTER)

    def add_bytes(self, total: Any, x: Any, weight: Any) -> Any:
        """Without VNNI a word holds two sums of 16 bits, which wrap round until `widened`."""
        if HAS_VNNI:
            return self.call(
                f"avx512.vpdpbusd.{16 * LANES}", _REGISTER, _REGISTER, total, x, weight
            )
        both = total, self.call(_ADD_BYTES, _SHORTS, _BYTES, x, weight)
        sums = self.builder.add(*(self.builder.bitcast(each, _SHORTS) for each in both))
        return self.builder.bitcast(sums, _REGISTER)

    def widened(self, total: Any) -> Any:
        ones = _SHORTS([1] * LANES)
        return total if HAS_VNNI else self.call(_ADD_SHORTS, _REGISTER, _SHORTS, total, ones)

    def add_shorts(self, total: Any, x: Any, weight: Any) -> Any:
        if HAS_VNNI:
            return self.call(
                f"avx512.vpdpwssd.{16 * LANES}", _REGISTER, _REGISTER, total, x, weight
            )
        return self.builder.add(total, self.call(_ADD_SHORTS, _REGISTER, _SHORTS, x, weight))

    def sums(
        self, add: Callable, starts: Any, inputs: Any, rows: Callable, steps: Any, unroll: int = 1
    ) -> list[list[Any]]:
        """Each row's two registers, on top of its start. `rows(step)` gives the weights."""
        builder = self.builder
        sums = [[cgutils.alloca_once_value(builder, start) for _ in range(2)] for start in starts]
        with self.loop(steps) as turn:
            for part in range(unroll):
                step = builder.add(builder.mul(turn, self.number(unroll)), self.number(part))
                at = self.moved(inputs, step, LANES)
                halves = [self.load(self.moved(at, side, _HALF), _REGISTER) for side in range(2)]
                for pair, weight in zip(sums, rows(step), strict=True):
                    for total, x in zip(pair, halves, strict=True):
                        builder.store(add(builder.load(total), x, weight), total)
        return [[*map(builder.load, pair)] for pair in sums]

    def as_floats(self, *halves: Any) -> Any:
        whole = self.builder.shuffle_vector(*halves, _WORDS([*range(LANES)]))
        return self.builder.sitofp(whole, FLOATS)

    def prefetch(self, at: Any) -> None:
        """The weights do not fit in a core's own cache."""
        builder, byte = self.builder, ir.IntType(8).as_pointer()
        kind = ir.FunctionType(ir.VoidType(), [byte, _WORD, _WORD, _WORD])
        prefetch = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        ahead = builder.bitcast(self.moved(at, 1, _PREFETCH_WORDS), byte)
        builder.call(prefetch, [ahead, _WORD(0), _WORD(3), _WORD(1)])


def _returning_rows(arguments: tuple, rows: Callable[..., list[Any]]) -> Any:
    result = types.UniTuple(VECTOR, ROWS)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        found = rows(_Panel(context, builder, signature, args), *args[2:])
        return context.make_tuple(builder, result, found)

    return result(*arguments), generate


@intrinsic
def int8_panel(typing: Any, weights: Any, inputs: Any, groups: Any) -> Any:
    """ROWS vectors of sums. The first two are each an array and an offset.

    weights: [groups, GROUP/4 + 1, ROWS], each group's last step being the start of its sums.
    inputs: [groups, GROUP/4 + 1, LANES], each group's last step being its scale.
    """

    def rows(panel: _Panel, groups: Any) -> list[Any]:
        builder, steps, unroll = panel.builder, GROUP // 4, 16 // ROWS
        totals = [cgutils.alloca_once_value(builder, FLOATS(None)) for _ in range(ROWS)]
        with panel.loop(groups) as group:
            weights = panel.moved(panel.weights, group, (steps + 1) * ROWS)
            inputs = panel.moved(panel.inputs, group, (steps + 1) * LANES)
            parts = iter(range(unroll))

            def of_step(step: Any) -> Iterator[Any]:
                if not next(parts):  # Once for each line of the cache.
                    panel.prefetch(panel.moved(weights, step, ROWS))
                return panel.each_row(panel.moved(weights, step, ROWS))

            starts = panel.each_row(panel.moved(weights, steps, ROWS))
            sums = panel.sums(panel.add_bytes, starts, inputs, of_step, steps // unroll, unroll)
            scale = panel.load(panel.moved(inputs, steps, LANES), FLOATS)
            for total, pair in zip(totals, sums, strict=True):
                part = panel.as_floats(*map(panel.widened, pair))
                builder.store(multiply_add(builder, part, scale, builder.load(total)), total)
        return [builder.load(total) for total in totals]

    return _returning_rows((weights, inputs, types.intp), rows)


@intrinsic
def int16_panel(typing: Any, weights: Any, inputs: Any, steps: Any, stride: Any) -> Any:
    """The same, for weights [steps,ROWS] with that stride, and inputs [steps,LANES]."""

    def rows(panel: _Panel, steps: Any, stride: Any) -> list[Any]:
        def of_step(step: Any) -> Iterator[Any]:
            return panel.each_row(panel.moved(panel.weights, step, stride))

        sums = panel.sums(panel.add_shorts, [_REGISTER(None)] * ROWS, panel.inputs, of_step, steps)
        return [panel.as_floats(*pair) for pair in sums]

    return _returning_rows((weights, inputs, types.intp, types.intp), rows)

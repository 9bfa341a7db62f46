"""A linear layer on vectors of tokens, with its products in float32 or int8.

int8 has too few levels for a transformer's outlying channels. So inputs and weights are both
rotated by a Hadamard matrix, 64 channels at a time, which spreads an outlier over its block and
leaves the product as it was. Then each row of weights has a scale, and so has each group of a
token's channels. Nothing is calibrated on data, and a token's result depends on no other's.

Without VNNI, a group is summed in 16 bits, as two halves. The scales then also bound the length of
each half on both sides, so that no sum can overflow, by the Cauchy–Schwarz inequality.
"""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from numba.extending import overload

from few_shot.kernels.compiler import INTERNAL, routine
from few_shot.kernels.functions import larger, magnitude, reciprocal, sqrt
from few_shot.kernels.matmul import matmul
from few_shot.kernels.simd import LANES, fma, load, load_one, splat, store
from few_shot.kernels.words import GROUP, HAS_INT8, HAS_VNNI, OFFSET, ROWS, int8_panel, int8_word

Rows = tuple[np.ndarray, int]  # an array, and the offset from which it holds a vector for each row

_BLOCK, _LEVELS = 64, 127
HADAMARD = reduce(np.kron, [np.array([[1, 1], [1, -1]], np.float32)] * 6)
_VALUES_IN_CACHE = 1 << 16
LEAST_SIZE = 1e-30  # Zeros need a scale too.

_ROUNDING = math.sqrt(GROUP / 2) / 2  # The most that it adds to the length of half a group.
_WEIGHTS_LENGTH, _INPUTS_LENGTH = 190 - _ROUNDING, 172 - _ROUNDING
_WEIGHTS_PAIR = 32767 // (2 * OFFSET) - 1  # One instruction saturates on the sum of two products.
_STEPS = GROUP // 4


class Float32(NamedTuple):
    weight: np.ndarray  # [O,I], read where it lies
    outputs: int
    bias: np.ndarray


class Int8(NamedTuple):
    words: np.ndarray  # For each panel: what `int8_panel` takes, its rows' scales, and their biases
    outputs: int
    groups: int


Dense = Float32 | Int8


def in_float32(weight: np.ndarray, bias: np.ndarray) -> Float32:
    return Float32(weight, len(weight), bias)


def in_int8(weight: np.ndarray, bias: np.ndarray, words: np.ndarray | None = None) -> Int8:
    """`words` are those of an earlier call, if they are at hand."""
    if words is None:
        step = max(_VALUES_IN_CACHE // weight.shape[1] // ROWS, 1) * ROWS
        parts = (slice(row, row + step) for row in range(0, len(weight), step))
        words = np.concatenate([_panels(weight[rows], bias[rows]).ravel() for rows in parts])
        words.flags.writeable = False  # As those from a file, so that one kernel serves both.
    return Int8(words, len(weight), -(-weight.shape[1] // GROUP))


def _panels(weight: np.ndarray, bias: np.ndarray) -> np.ndarray:
    padding = (0, -len(weight) % ROWS), (0, -weight.shape[1] % GROUP)
    weight, bias = np.pad(weight, padding), np.pad(bias, padding[0])
    # In float64, so that BLAS's threads do not change how the weights are rounded.
    rotated = (weight.reshape(-1, _BLOCK).astype(float) @ HADAMARD).astype(np.float32)
    rotated = rotated.reshape(len(weight), -1, _STEPS, 2, 2)
    sizes = abs(rotated)
    scales = np.maximum(sizes.max((1, 2, 3, 4)), LEAST_SIZE) / _LEVELS
    if not HAS_VNNI:
        lengths = np.sqrt(np.einsum("ogshp,ogshp->ogh", rotated, rotated).max((1, 2)))
        pairs = (sizes[..., 0] + sizes[..., 1]).max((1, 2, 3))
        scales = np.maximum.reduce([scales, lengths / _WEIGHTS_LENGTH, pairs / _WEIGHTS_PAIR])
    whole = np.rint(rotated * (1 / scales).reshape(-1, 1, 1, 1, 1))
    halves = np.einsum("ogshp->ogh", whole).astype(np.int32) * -OFFSET  # They cancel the offset.
    starts = halves.sum(2, np.int32, keepdims=True) if HAS_VNNI else halves.astype(np.int16)
    steps = whole.astype(np.int8).reshape(len(weight), -1, GROUP)
    groups = np.concatenate([steps.view(np.int32), starts.view(np.int32)], 2)
    ends = np.stack([scales / _BLOCK, bias], 1).astype(np.float32).view(np.int32)
    rows = np.hstack([groups.reshape(len(weight), -1), ends]).view(np.float32)
    return rows.reshape(-1, ROWS, rows.shape[1]).swapaxes(1, 2)


# For each precision that this CPU has instructions for: a weight [O,I] and a bias -> a Dense.
FORMS: dict[str, Callable[..., Dense]] = {"float32": in_float32}
FORMS |= {"int8": in_int8} if HAS_INT8 else {}


def by_precision(exact: Callable, reduced: Callable) -> Any:
    """A function for kernels, whose first argument, a Dense, chooses between the two."""

    def chosen(*arguments: Any) -> None:
        raise NotImplementedError

    choices = {Float32: exact, Int8: reduced}
    overload(chosen, INTERNAL, strict=False)(lambda *types: choices[types[0].instance_class])
    return chosen


def _take_float32(weights: Float32, x: Rows, rows: int, inputs: Rows, first: int) -> None:
    for row in range(rows):
        store(inputs[0], inputs[1] + (first + row) * LANES, load(x[0], x[1] + row * LANES))


def _take_int8(weights: Int8, x: Rows, rows: int, inputs: Rows, first: int) -> None:
    _quantise(x, rows, (inputs[0], inputs[1] + first // GROUP * (_STEPS + 1) * LANES))


def _band_float32(weights: Float32, inputs: Rows, first: int, y: Rows) -> None:
    rows, depth = min(GROUP, weights.outputs - first), weights.weight.shape[1]
    for row in range(rows):
        store(y[0], y[1] + row * LANES, load_one(weights.bias, first + row))
    own, x = (weights.weight, first * depth, depth), (inputs[0], inputs[1], LANES)
    matmul(own, 1, x, (y[0], y[1], LANES), rows, depth, LANES, 1)


def _band_int8(weights: Int8, inputs: Rows, first: int, y: Rows) -> None:
    words, steps = weights.words, weights.groups * (_STEPS + 1)
    for top in range(0, min(GROUP, weights.outputs - first), ROWS):
        start = (first + top) * (steps + 2)
        sums, ends = int8_panel((words, start), inputs, weights.groups), start + steps * ROWS
        for row in range(ROWS):
            scale, bias = load_one(words, ends + row), load_one(words, ends + ROWS + row)
            store(y[0], y[1] + (top + row) * LANES, fma(sums[row], scale, bias))


# Make that many rows of x, which has room for a GROUP and is spoilt, the inputs from `first` on.
take = by_precision(_take_float32, _take_int8)
# The outputs from `first` on, up to a GROUP of them, into y.
band = by_precision(_band_float32, _band_int8)


@routine
def _quantise(x: Rows, rows: int, words: Rows) -> None:
    room, start = x
    for row in range(rows, GROUP):
        store(room, start + row * LANES, splat(0))
    for span in (1, 4, 16):  # Three rounds of the 4×4 Hadamard matrix make the 64×64 one.
        for index in range(GROUP // 4):
            at, step = start + (4 * index - 3 * (index & (span - 1))) * LANES, span * LANES
            a, b = load(room, at), load(room, at + step)
            c, d = load(room, at + 2 * step), load(room, at + 3 * step)
            a, b, c, d = a + b, a - b, c + d, c - d
            store(room, at, a + c)
            store(room, at + step, b + d)
            store(room, at + 2 * step, a - c)
            store(room, at + 3 * step, b - d)
    most, first, second = splat(LEAST_SIZE), splat(0), splat(0)
    for at in range(start, start + GROUP * LANES, 4 * LANES):
        a, b = load(room, at), load(room, at + LANES)
        c, d = load(room, at + 2 * LANES), load(room, at + 3 * LANES)
        own = larger(larger(magnitude(a), magnitude(b)), larger(magnitude(c), magnitude(d)))
        most = larger(most, own)
        if not HAS_VNNI:
            first, second = first + fma(a, a, b * b), second + fma(c, c, d * d)
    ends = load(room, start) + load(room, start + (GROUP - 1) * LANES)  # Any NaN has spread there.
    size = fma(ends, splat(0), most * splat(1 / (OFFSET - 1)))
    if not HAS_VNNI:
        size = larger(sqrt(larger(first, second)) * splat(1 / _INPUTS_LENGTH), size)
    store(words[0], words[1] + _STEPS * LANES, size)
    gain = reciprocal(size)
    for word in range(_STEPS):
        at = start + 4 * word * LANES
        a, b = load(room, at) * gain, load(room, at + LANES) * gain
        c, d = load(room, at + 2 * LANES) * gain, load(room, at + 3 * LANES) * gain
        store(words[0], words[1] + word * LANES, int8_word(a, b, c, d))

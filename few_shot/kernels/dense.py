"""A linear layer on one vector of tokens, with its products in float32, bfloat16 or int8.

int8 has too few levels for a transformer's outlying channels. So inputs and weights are both
rotated by a Hadamard matrix, 64 channels at a time, which spreads an outlier over its block and
leaves the product as it was. Then each row of weights has a scale, and so has each group of a
token's channels. Nothing is calibrated on data, and a token's result depends on no other's.
"""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from numba.extending import overload

from few_shot.kernels import words
from few_shot.kernels.compiler import INTERNAL, inline, routine
from few_shot.kernels.functions import reciprocal
from few_shot.kernels.matmul import Matrix, matmul
from few_shot.kernels.simd import LANES, fma, if_greater, load, load_one, splat, store
from few_shot.kernels.words import ROWS, bfloat16_panel, bfloat16_word, int8_panel, int8_word

_BLOCK, _GROUP, _LEVELS = 64, 128, 127
HADAMARD = reduce(np.kron, [np.array([[1, 1], [1, -1]], np.float32)] * 6)
_VALUES_IN_CACHE = 1 << 16
_LEAST_SIZE = 1e-30  # Zeros need a scale too.


class Float32(NamedTuple):
    weight: np.ndarray  # [O,I], read where it lies
    bias: np.ndarray


class Bfloat16(NamedTuple):
    words: np.ndarray  # [O/ROWS, I/2, ROWS]
    bias: np.ndarray


class Int8(NamedTuple):
    words: np.ndarray  # [O/ROWS, I/4, ROWS]
    starts: np.ndarray  # [O/ROWS, groups, ROWS]: sums that cancel the inputs' offset of 128
    scales: np.ndarray  # [O]
    bias: np.ndarray


Dense = Float32 | Bfloat16 | Int8


def _in_panels(rows: np.ndarray) -> np.ndarray:
    packed = rows.view(np.float32)
    return packed.reshape(-1, ROWS, packed.shape[1]).swapaxes(1, 2)


def _bfloat16_parts(weight: np.ndarray) -> tuple[np.ndarray, ...]:
    return (_in_panels(((weight.view(np.uint32) + 0x8000) >> 16).astype(np.uint16)),)


def _int8_parts(weight: np.ndarray) -> tuple[np.ndarray, ...]:
    rotated = (weight.reshape(-1, _BLOCK) @ HADAMARD).reshape(weight.shape)
    scales = np.maximum(abs(rotated).max(1), _LEAST_SIZE) / _LEVELS
    rotated *= 1 / scales[:, None]
    groups = np.rint(rotated, out=rotated).reshape(
        len(weight), -1, math.gcd(weight.shape[1], _GROUP)
    )
    starts = (groups @ np.full(groups.shape[2], -128, np.float32)).astype(np.int32)
    return _in_panels(rotated.astype(np.int8)), _in_panels(starts), scales / _BLOCK


def _packer(kind: Any, parts: Callable[[np.ndarray], tuple]) -> Callable[..., Dense]:
    def pack(weight: np.ndarray, bias: np.ndarray) -> Dense:
        step = max(_VALUES_IN_CACHE // weight.shape[1] // ROWS, 1) * ROWS
        done = [parts(weight[row : row + step]) for row in range(0, len(weight), step)]
        joined = (np.ascontiguousarray(np.concatenate(each)) for each in zip(*done, strict=True))
        return kind(*joined, bias)

    return pack


# For each precision that this CPU has instructions for: a weight [O,I] and a bias -> a Dense.
# I and O are multiples of 64.
FORMS: dict[str, Callable[..., Dense]] = {"float32": Float32}
FORMS |= {"bfloat16": _packer(Bfloat16, _bfloat16_parts)} if words.HAS_BFLOAT16 else {}
FORMS |= {"int8": _packer(Int8, _int8_parts)} if words.HAS_INT8 else {}


def spare_rows(inputs: int) -> int:
    """How many vectors of room `dense` needs."""
    return _GROUP + inputs // 2


def dense(weights: Dense, x: Matrix, y: Matrix, spare: int) -> None:
    """y = weight · x + bias, inside a kernel. x's array has room from the offset `spare` on."""
    raise NotImplementedError


@overload(dense, jit_options=INTERNAL, strict=False)
def _dense_for(weights: Any, x: Any, y: Any, spare: Any) -> Any:
    return {Float32: _float32, Bfloat16: _bfloat16, Int8: _int8}[weights.instance_class]


@inline
def row_at(matrix: Matrix, row: int) -> int:
    return matrix[1] + row * matrix[2]


def _float32(weights: Float32, x: Matrix, y: Matrix, spare: int) -> None:
    outputs, inputs = weights.weight.shape
    matmul((weights.weight, 0, inputs), 1, x, y, outputs, inputs, LANES, 0)
    for row in range(outputs):
        store(y[0], row_at(y, row), load(y[0], row_at(y, row)) + load_one(weights.bias, row))


def _bfloat16(weights: Bfloat16, x: Matrix, y: Matrix, spare: int) -> None:
    (panels, steps, _), room = weights.words.shape, x[0]
    for step in range(steps):
        word = bfloat16_word(load(room, row_at(x, 2 * step)), load(room, row_at(x, 2 * step + 1)))
        store(room, spare + step * LANES, word)
    for first in range(0, panels * ROWS, ROWS):
        sums = bfloat16_panel((weights.words, first * steps), (room, spare), steps)
        for row in range(ROWS):
            store(y[0], row_at(y, first + row), sums[row] + load_one(weights.bias, first + row))


def _int8(weights: Int8, x: Matrix, y: Matrix, spare: int) -> None:
    (panels, steps, _), groups, room = weights.words.shape, weights.starts.shape[1], x[0]
    each, scales = steps // groups, spare + _GROUP * LANES
    inputs = scales + groups * LANES
    for group in range(groups):
        source = room, row_at(x, 4 * each * group), x[2]
        _quantise(source, 4 * each, spare, inputs + group * each * LANES, scales + group * LANES)
    for first in range(0, panels * ROWS, ROWS):
        own, starts = (weights.words, first * steps), (weights.starts, first * groups)
        sums = int8_panel(own, (room, inputs), starts, (room, scales), groups, each)
        for row in range(ROWS):
            scale, bias = load_one(weights.scales, first + row), load_one(weights.bias, first + row)
            store(y[0], row_at(y, first + row), fma(sums[row], scale, bias))


@routine
def _quantise(x: Matrix, rows: int, rotated: int, target: int, scale: int) -> None:
    """One group. The last three are offsets into x's array."""
    room, source, step = x
    for span in (1, 4, 16):  # Three rounds of the 4×4 Hadamard matrix make the 64×64 one.
        for index in range(rows // 4):
            row = 4 * index - 3 * (index & (span - 1))
            at, to = source + row * step, rotated + row * LANES
            a, b = load(room, at), load(room, at + span * step)
            c, d = load(room, at + 2 * span * step), load(room, at + 3 * span * step)
            a, b, c, d = a + b, a - b, c + d, c - d
            store(room, to, a + c)
            store(room, to + span * LANES, b + d)
            store(room, to + 2 * span * LANES, a - c)
            store(room, to + 3 * span * LANES, b - d)
        source, step = rotated, LANES
    highest, lowest = splat(_LEAST_SIZE), splat(0)
    for row in range(rows):
        value = load(room, rotated + row * LANES)
        highest = if_greater(highest, value, highest, value)  # In this order, NaN stays.
        lowest = if_greater(value, lowest, lowest, value)
    size = if_greater(splat(0) - lowest, highest, splat(0) - lowest, highest) * splat(1 / _LEVELS)
    store(room, scale, size)
    gain = reciprocal(size)
    for word in range(rows // 4):
        at = rotated + 4 * word * LANES
        a, b = load(room, at) * gain, load(room, at + LANES) * gain
        c, d = load(room, at + 2 * LANES) * gain, load(room, at + 3 * LANES) * gain
        store(room, target + word * LANES, int8_word(a, b, c, d))

"""Attention of one vector of queries: in float32, or beside int8 layers in int16."""

import math
from typing import NamedTuple

import numpy as np

from few_shot.kernels import buffers
from few_shot.kernels.compiler import inline, routine
from few_shot.kernels.dense import LEAST_SIZE, Dense, Rows, by_precision
from few_shot.kernels.functions import exp, larger, magnitude, reciprocal, rough_exp2
from few_shot.kernels.matmul import matmul
from few_shot.kernels.simd import LANES, Vector, fma, if_greater, load, load_one, splat, store
from few_shot.kernels.words import ROWS, int16_panel, int16_word, store_int16

# So many keys at a time stay in the cache, and their products with these levels fit 32 bits.
_KEYS, _WEIGHT_BITS, _VALUE_LEVELS = 64, 14.99, 1023
_LANE_NUMBERS = np.arange(LANES, dtype=np.float32)


class Memory(NamedTuple):
    """The keys and the values of all the tokens. In int16, each head of a token has a scale."""

    keys: np.ndarray  # [heads, vectors, depth, LANES]; in int16, a word has two rows
    values: np.ndarray  # [heads, tokens, depth or more]; in int16, a word has two tokens
    scales: np.ndarray  # [heads, 2, tokens], of the keys and of the values
    depth: int  # of a head
    images: int
    length: int  # an image's tokens
    stride: int  # from an image's first token to the next one's, which is even


def new_memory(heads: int, depth: int, images: int, count: int) -> Memory:
    stride = count + count % 2
    vectors = -(-images * stride // LANES)
    keys = buffers.empty((heads, vectors, depth, LANES))
    values = buffers.empty((heads, vectors * LANES, -(-depth // ROWS) * ROWS))
    scales = buffers.empty((heads, 2, (vectors + 1) * LANES))
    return Memory(keys, values, scales, depth, images, count, stride)


def room_for(memory: Memory) -> int:
    """How many vectors `attend` needs."""
    return memory.length + 2 * memory.depth + _KEYS + 4 * ROWS


@routine
def attend(like: Dense, memory: Memory, queries: Rows, token: int, room: Rows) -> None:
    """The vector from `token` on attends to each image that it holds tokens of, in place."""
    heads, depth, array = len(memory.keys), memory.depth, queries[0]
    last = min((token + LANES - 1) // memory.stride + 1, memory.images)
    for image in range(token // memory.stride, last):
        first, lanes = image * memory.stride, load(_LANE_NUMBERS, 0)
        before, after = splat(first - token), splat(first - token + memory.stride)
        for head in range(heads):
            own = queries[1] + head * depth * LANES
            share = reciprocal(_attend(like, memory, head, first, (array, own), room))
            for at in range(0, depth * LANES, LANES):
                old, new = load(array, own + at), load(room[0], room[1] + at) * share
                new = if_greater(after, lanes, if_greater(before, lanes, old, new), old)
                store(array, own + at, new)


def _attend_float32(
    like: Dense, memory: Memory, head: int, start: int, queries: Rows, room: Rows
) -> Vector:
    """To the image from the token `start` on. `room` gets the values, times the returned sum."""
    (_, tokens, line), depth, count, array = (
        memory.values.shape,
        memory.depth,
        memory.length,
        room[0],
    )
    scores, own, first = room[1] + line * LANES, (queries[0], queries[1], LANES), start
    while first < start + count:
        keys, some = (
            _keys_at(memory, head, first),
            min(LANES - first % LANES, start + count - first),
        )
        found = array, scores + (first - start) * LANES, LANES
        matmul((memory.keys, keys, 1), LANES, own, found, some, depth, LANES, 0)
        first += some
    highest, total, factor = load(array, scores), splat(0), splat(depth**-0.5)
    for at in range(scores, scores + count * LANES, LANES):
        highest = larger(load(array, at), highest)
    for first in range(0, count, _KEYS):
        some, part = min(_KEYS, count - first), scores + first * LANES
        for at in range(part, part + some * LANES, LANES):
            weight = exp((load(array, at) - highest) * factor)
            store(array, at, weight)
            total = total + weight
        values = memory.values, (head * tokens + start + first) * line, 1
        matmul(
            values, line, (array, part, LANES), (array, room[1], LANES), depth, some, LANES, first
        )
    return total


def _attend_int16(
    like: Dense, memory: Memory, head: int, start: int, queries: Rows, room: Rows
) -> Vector:
    (_, tokens, line), depth, count, array = (
        memory.values.shape,
        memory.depth,
        memory.length,
        room[0],
    )
    words, scales = room[1] + line * LANES, 2 * head * memory.scales.shape[2] + start
    scores, sizes = words + (depth + _KEYS + ROWS) * LANES, scales + memory.scales.shape[2]
    factor = _pair_rows(queries, depth, (array, words)) * splat(depth**-0.5 / math.log(2))
    highest, most = splat(-np.inf), splat(0)
    for first in range(-(start % ROWS), count, ROWS):  # No panel may straddle two vectors.
        keys = memory.keys, _keys_at(memory, head, start + first)
        sums = int16_panel(keys, (array, words), (depth + 1) // 2, LANES)
        for row in range(ROWS):
            score = sums[row] * load_one(memory.scales, scales + first + row)
            store(array, scores + (first + row) * LANES, score)
            if 0 <= first + row < count:
                highest = larger(score, highest)
    for first in range(0, count, LANES):
        own, left = load(memory.scales, sizes + first), splat(count - first)
        most = larger(if_greater(left, load(_LANE_NUMBERS, 0), own, most), most)
    store(array, words, most)
    for lane in range(LANES):
        most = larger(load_one(array, words + lane), most)
    # The values' scales go into the weights, as shares of the highest.
    shift, total, gain = splat(_WEIGHT_BITS) - highest * factor, splat(0), reciprocal(most)
    store(array, scores + count * LANES, splat(-np.inf))
    for at in range(room[1], words, LANES):
        store(array, at, splat(0))
    for first in range(0, count, _KEYS):
        steps = (min(_KEYS, count - first) + 1) // 2
        for step in range(steps):
            key = first + 2 * step
            a = rough_exp2(fma(load(array, scores + key * LANES), factor, shift))
            b = rough_exp2(fma(load(array, scores + (key + 1) * LANES), factor, shift))
            total = total + (a + b)
            a = a * (load_one(memory.scales, sizes + key) * gain)
            b = b * (load_one(memory.scales, sizes + key + 1) * gain)
            store(array, words + step * LANES, int16_word(a, b))
        for top in range(0, depth, ROWS):
            values = memory.values, (head * tokens + start + first) // 2 * line + top
            sums = int16_panel(values, (array, words), steps, line)
            for row in range(ROWS):
                at = room[1] + (top + row) * LANES
                store(array, at, load(array, at) + sums[row])
    return total * gain


_attend = by_precision(_attend_float32, _attend_int16)


@inline
def _keys_at(memory: Memory, head: int, token: int) -> int:
    return (head * memory.keys.shape[1] + token // LANES) * memory.depth * LANES + token % LANES


@inline
def _largest(x: Rows, depth: int) -> Vector:
    most = splat(LEAST_SIZE)
    for at in range(x[1], x[1] + depth * LANES, LANES):
        most = larger(most, magnitude(load(x[0], at)))
    return most


@routine
def _pair_rows(x: Rows, depth: int, words: Rows) -> Vector:
    """As words of two rows, so small that a query times a key fits 32 bits. Gives their scale."""
    size = _largest(x, depth) * splat(1 / min(math.sqrt(2e9 / depth), 32000))
    gain = reciprocal(size)
    for row in range(0, depth, 2):
        at = x[1] + row * LANES
        second = load(x[0], at + LANES) * gain if row + 1 < depth else splat(0)
        store(words[0], words[1] + row // 2 * LANES, int16_word(load(x[0], at) * gain, second))
    return size


@inline
def _transpose(x: Rows, memory: Memory, first: int, lanes: int) -> None:
    """Into that many rows of the values."""
    source, values, line = x[0].reshape(-1), memory.values.reshape(-1), memory.values.shape[2]
    for lane in range(lanes):
        for row in range(memory.depth):
            values[np.uintp((first + lane) * line + row)] = source[
                np.uintp(x[1] + row * LANES + lane)
            ]


def _keep_float32(like: Dense, memory: Memory, x: Rows, head: int, token: int, part: int) -> None:
    if part:
        _transpose(x, memory, head * memory.values.shape[1] + token, LANES)
        return
    for at in range(0, memory.depth * LANES, LANES):
        store(memory.keys, _keys_at(memory, head, token) + at, load(x[0], x[1] + at))


def _keep_int16(like: Dense, memory: Memory, x: Rows, head: int, token: int, part: int) -> None:
    if part:
        size = _largest(x, memory.depth) * splat(1 / _VALUE_LEVELS)
        gain = reciprocal(size)
        for at in range(x[1], x[1] + memory.depth * LANES, LANES):
            store_int16(x[0], at, load(x[0], at) * gain)
        _transpose(x, memory, (head * memory.values.shape[1] + token) // 2, LANES // 2)
    else:
        size = _pair_rows(x, memory.depth, (memory.keys, _keys_at(memory, head, token)))
    store(memory.scales, (2 * head + part) * memory.scales.shape[2] + token, size)


# One head's keys (part 0) or values (1), of the vector from `token` on. It spoils x.
keep = by_precision(_keep_float32, _keep_int16)

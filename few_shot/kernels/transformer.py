"""A vision transformer's layers, for inference.

The tokens of all the images lie side by side, as [D,tokens], padded to whole vectors. With a token
in each lane, LayerNorm and softmax need no sum across lanes, and no image's result depends on the
others in its batch.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from few_shot.kernels import buffers, threads
from few_shot.kernels.compiler import inline, kernel, routine
from few_shot.kernels.dense import Dense, dense, row_at, spare_rows
from few_shot.kernels.functions import exp, gelu, reciprocal, sqrt, tanh_gelu
from few_shot.kernels.matmul import Matrix, matmul
from few_shot.kernels.simd import LANES, Vector, fma, if_greater, load, load_one, splat, store

Affine = tuple[np.ndarray, np.ndarray]  # a scale and a shift

_LANE_NUMBERS = np.arange(LANES, dtype=np.float32)


class Layer(NamedTuple):
    attention_norm: Affine
    query: Dense
    key: Dense
    value: Dense
    output: Dense
    attention_scale: np.ndarray
    mlp_norm: Affine
    expand: Dense
    contract: Dense
    mlp_scale: np.ndarray
    tanh: bool  # whether GELU is approximated with tanh


def transform(
    tokens: np.ndarray, layers: Sequence[Layer], heads: int, epsilon: float, wanted: int
) -> np.ndarray:
    """Tokens [N,L,D] -> the first `wanted` of them after all the layers, [N,wanted,D]."""
    images, count, width = tokens.shape
    every = np.arange(-(-images * count // LANES))
    last = np.unique(np.arange(images * count).reshape(images, count)[:, :wanted] // LANES)
    # An odd number of vectors keeps the rows from competing for one set of the cache.
    x = buffers.empty((width, (len(every) | 1) * LANES))
    own = x[:, : images * count].reshape(width, images, count).transpose(1, 2, 0)
    own[:], x[:, images * count :] = tokens, 0
    projected, cost = buffers.empty((3, *x.shape)), x.size * width
    for layer in layers:
        hidden = len(layer.expand.bias)
        scratch = (2 * width + max(count, hidden) + spare_rows(hidden)) * LANES
        arguments = x, projected, layer, epsilon
        threads.run(_project, len(every), cost, *arguments, scratch=scratch)
        vectors = last if layer is layers[-1] else every
        sizes = heads, images, count
        threads.run(_mix, len(vectors), cost, *arguments, sizes, vectors, scratch=scratch)
    return own[:, :wanted]


@kernel
def _project(
    start: int,
    stop: int,
    x: np.ndarray,
    projected: np.ndarray,
    layer: Layer,
    epsilon: float,
    scratch: np.ndarray,
) -> None:
    """Each vector of tokens' queries, keys and values."""
    width, line = x.shape
    normed = scratch, np.intp(0), np.intp(LANES)
    for token in range(start * LANES, stop * LANES, LANES):
        _normalise((x, token, line), layer.attention_norm, epsilon, normed)
        for part, weights in enumerate((layer.query, layer.key, layer.value)):
            dense(weights, normed, (projected, part * x.size + token, line), width * LANES)


@kernel
def _mix(
    start: int,
    stop: int,
    x: np.ndarray,
    projected: np.ndarray,
    layer: Layer,
    epsilon: float,
    sizes: tuple[int, int, int],
    vectors: np.ndarray,
    scratch: np.ndarray,
) -> None:
    """The rest of the layer, added to each of those vectors of tokens in place."""
    (width, line), hidden, lanes = x.shape, len(layer.expand.bias), np.intp(LANES)
    inner, outer = (scratch, np.intp(0), lanes), (scratch, width * lanes, lanes)
    wide, spare = (scratch, 2 * width * lanes, lanes), (2 * width + hidden) * lanes
    for item in range(start, stop):
        tokens = x, vectors[item] * LANES, line
        _attend(projected, tokens[1], sizes, inner, outer, wide)
        dense(layer.output, inner, outer, spare)
        _add_scaled(outer, layer.attention_scale, tokens)
        _normalise(tokens, layer.mlp_norm, epsilon, inner)
        dense(layer.expand, inner, wide, spare)
        for row in range(hidden):
            value = load(scratch, row_at(wide, row))
            store(scratch, row_at(wide, row), tanh_gelu(value) if layer.tanh else gelu(value))
        dense(layer.contract, wide, outer, spare)
        _add_scaled(outer, layer.mlp_scale, tokens)


@routine
def _attend(
    projected: np.ndarray,
    token: int,
    sizes: tuple[int, int, int],
    y: Matrix,
    seen: Matrix,
    scores: Matrix,
) -> None:
    """For the vector from `token` on. It attends to each image that it holds tokens of."""
    (_, width, line), (heads, images, count) = projected.shape, sizes
    depth = width // heads
    for image in range(token // count, min((token + LANES - 1) // count + 1, images)):
        before = splat(image * count - token)  # Those lanes are done already.
        for head in range(heads):
            at = head * depth * line
            queries, keys = (projected, at + token, line), at + width * line + image * count
            matmul((projected, keys, 1), line, queries, scores, count, depth, LANES, 0)
            share = _softmax(scores, count, depth**-0.5)
            matmul((projected, keys + width * line, line), 1, scores, seen, depth, count, LANES, 0)
            for row in range(depth):
                at, new = row_at(y, head * depth + row), load(seen[0], row_at(seen, row)) * share
                store(y[0], at, if_greater(before, load(_LANE_NUMBERS, 0), load(y[0], at), new))


@routine
def _add_scaled(x: Matrix, scale: np.ndarray, y: Matrix) -> None:
    for row in range(len(scale)):
        at = row_at(y, row)
        store(y[0], at, fma(load(x[0], row_at(x, row)), load_one(scale, row), load(y[0], at)))


@routine
def _normalise(x: Matrix, affine: Affine, epsilon: float, y: Matrix) -> None:
    scale, shift = affine
    total, squares, share = splat(0), splat(0), splat(1 / len(scale))
    for row in range(len(scale)):
        total = total + load(x[0], row_at(x, row))
    mean = total * share
    for row in range(len(scale)):
        centred = load(x[0], row_at(x, row)) - mean
        squares = fma(centred, centred, squares)
    gain = reciprocal(sqrt(fma(squares, share, splat(epsilon))))
    for row in range(len(scale)):
        standard = (load(x[0], row_at(x, row)) - mean) * gain
        store(y[0], row_at(y, row), fma(standard, load_one(scale, row), load_one(shift, row)))


@inline
def _softmax(x: Matrix, rows: int, factor: float) -> Vector:
    """Of factor·x, down the rows, in place, but for the factor that is returned."""
    highest, total = load(x[0], x[1]), splat(0)
    for row in range(rows):
        score = load(x[0], row_at(x, row))
        highest = if_greater(score, highest, score, highest)
    for row in range(rows):
        weight = exp((load(x[0], row_at(x, row)) - highest) * splat(factor))
        store(x[0], row_at(x, row), weight)
        total = total + weight
    return reciprocal(total)

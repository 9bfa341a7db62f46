"""A vision transformer's layers, for inference.

Tokens are stored as [N,D,tokens], padded to whole vectors. With a token in each lane, LayerNorm and
softmax need no sum across lanes, and the weights are read where they lie, as [outputs, inputs].
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from few_shot.kernels import buffers, threads
from few_shot.kernels.compiler import inline, kernel, routine
from few_shot.kernels.functions import exp, gelu, reciprocal, sqrt, tanh_gelu
from few_shot.kernels.matmul import Matrix, matmul
from few_shot.kernels.simd import LANES, fma, if_greater, load, load_one, splat, store

Affine = tuple[np.ndarray, np.ndarray]  # a weight and a bias


class Layer(NamedTuple):
    attention_norm: Affine
    query: Affine
    key: Affine
    value: Affine
    output: Affine
    attention_scale: np.ndarray
    mlp_norm: Affine
    expand: Affine
    contract: Affine
    mlp_scale: np.ndarray
    tanh: bool  # whether GELU is approximated with tanh


def transform(
    tokens: np.ndarray, layers: Sequence[Layer], heads: int, epsilon: float, wanted: int
) -> np.ndarray:
    """Tokens [N,L,D] -> the first `wanted` of them after all the layers, [N,wanted,D]."""
    images, count, width = tokens.shape
    vectors = -(-count // LANES)
    x = buffers.empty((images, width, vectors * LANES))
    x[..., :count], x[..., count:] = tokens.swapaxes(1, 2), 0
    projected = buffers.empty((images, 3, *x.shape[1:]))
    for layer in layers:
        scratch = (2 * width + max(count, len(layer.expand[1]))) * LANES
        arguments, cost = (x, projected, layer, epsilon), x.size * width
        threads.run(_project, images * vectors, cost, *arguments, scratch=scratch)
        needed = -(-wanted // LANES) if layer is layers[-1] else vectors
        threads.run(_mix, images * needed, cost, *arguments, heads, count, needed, scratch=scratch)
    return x[..., :wanted].swapaxes(1, 2)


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
    _, width, line = x.shape
    normed = scratch, np.intp(0), np.intp(LANES)
    for item in range(start, stop):
        image, token = divmod(item * LANES, line)
        _normalise((x, image * width * line + token, line), layer.attention_norm, epsilon, normed)
        for part, affine in enumerate((layer.query, layer.key, layer.value)):
            _dense(affine, normed, (projected, (3 * image + part) * width * line + token, line))


@kernel
def _mix(
    start: int,
    stop: int,
    x: np.ndarray,
    projected: np.ndarray,
    layer: Layer,
    epsilon: float,
    heads: int,
    count: int,
    vectors: int,
    scratch: np.ndarray,
) -> None:
    """The rest of the layer, added to each vector of tokens in place."""
    _, width, line = x.shape
    depth, lanes = width // heads, np.intp(LANES)
    inner, outer = (scratch, np.intp(0), lanes), (scratch, width * lanes, lanes)
    wide = scratch, 2 * width * lanes, lanes
    for item in range(start, stop):
        image, token = divmod(item * LANES, vectors * LANES)
        tokens = x, image * width * line + token, line
        for head in range(heads):
            at = (3 * image * width + head * depth) * line
            keys, values = at + width * line, at + 2 * width * line
            queries, mixed = (projected, at + token, line), (scratch, head * depth * lanes, lanes)
            _product((projected, keys, 1), line, queries, wide, count, depth)
            _softmax(wide, count, depth**-0.5)
            _product((projected, values, line), 1, wide, mixed, depth, count)
        _dense(layer.output, inner, outer)
        _add_scaled(outer, layer.attention_scale, tokens)
        _normalise(tokens, layer.mlp_norm, epsilon, inner)
        _dense(layer.expand, inner, wide)
        for row in range(len(layer.expand[1])):
            hidden = load(scratch, _row(wide, row))
            store(scratch, _row(wide, row), tanh_gelu(hidden) if layer.tanh else gelu(hidden))
        _dense(layer.contract, wide, outer)
        _add_scaled(outer, layer.mlp_scale, tokens)


@inline
def _row(matrix: Matrix, row: int) -> int:
    return matrix[1] + row * matrix[2]


@inline
def _product(a: Matrix, a_column: int, b: Matrix, c: Matrix, rows: int, depth: int) -> None:
    # Numba would compile `matmul` again for each constant.
    left = a[0], np.intp(a[1]), np.intp(a[2])
    matmul(left, np.intp(a_column), b, c, rows, depth, np.intp(LANES), np.intp(0))


@routine
def _dense(affine: Affine, x: Matrix, y: Matrix) -> None:
    weight, bias = affine
    outputs, inputs = weight.shape
    _product((weight, 0, inputs), 1, x, y, outputs, inputs)
    for row in range(outputs):
        store(y[0], _row(y, row), load(y[0], _row(y, row)) + load_one(bias, row))


@routine
def _add_scaled(x: Matrix, scale: np.ndarray, y: Matrix) -> None:
    for row in range(len(scale)):
        at = _row(y, row)
        store(y[0], at, fma(load(x[0], _row(x, row)), load_one(scale, row), load(y[0], at)))


@routine
def _normalise(x: Matrix, affine: Affine, epsilon: float, y: Matrix) -> None:
    scale, shift = affine
    total, squares, share = splat(0), splat(0), splat(1 / len(scale))
    for row in range(len(scale)):
        total = total + load(x[0], _row(x, row))
    mean = total * share
    for row in range(len(scale)):
        centred = load(x[0], _row(x, row)) - mean
        squares = fma(centred, centred, squares)
    gain = reciprocal(sqrt(fma(squares, share, splat(epsilon))))
    for row in range(len(scale)):
        standard = (load(x[0], _row(x, row)) - mean) * gain
        store(y[0], _row(y, row), fma(standard, load_one(scale, row), load_one(shift, row)))


@routine
def _softmax(x: Matrix, rows: int, factor: float) -> None:
    """Of factor·x, down the rows, in place."""
    highest, total = load(x[0], x[1]), splat(0)
    for row in range(rows):
        score = load(x[0], _row(x, row))
        highest = if_greater(score, highest, score, highest)
    for row in range(rows):
        weight = exp((load(x[0], _row(x, row)) - highest) * splat(factor))
        store(x[0], _row(x, row), weight)
        total = total + weight
    share = reciprocal(total)
    for row in range(rows):
        store(x[0], _row(x, row), load(x[0], _row(x, row)) * share)

"""A vision transformer's layers, for inference.

The tokens of all the images lie side by side, as [vectors,D,LANES]. With a token in each lane,
LayerNorm and softmax need no sum across lanes, and no image's result depends on the others in its
batch. A few vectors share each band of weights while it is in the cache.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from few_shot.kernels import buffers, threads
from few_shot.kernels.attention import Memory, attend, keep, new_memory, room_for
from few_shot.kernels.compiler import kernel, routine
from few_shot.kernels.dense import Dense, Rows, band, take
from few_shot.kernels.functions import gelu, reciprocal, sigmoid_gelu, sqrt
from few_shot.kernels.simd import LANES, fma, load, load_one, splat, store
from few_shot.kernels.words import GROUP

Affine = tuple[np.ndarray, np.ndarray]  # a scale and a shift

_SHARING = 4  # vectors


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
    gelu: tuple[float, float]  # one of GELUS


def transform(
    tokens: np.ndarray, layers: Sequence[Layer], heads: int, epsilon: float, wanted: int
) -> np.ndarray:
    """Tokens [N,L,D] -> the first `wanted` of them after all the layers, [N,wanted,D]."""
    images, count, width = tokens.shape
    memory = new_memory(heads, width // heads, images, count)
    stride = memory.stride
    places = np.arange(images * stride).reshape(images, stride)
    every, last = np.arange(-(-places.size // LANES)), np.unique(places[:, :wanted] // LANES)
    rows = buffers.empty((len(every) * LANES, width))
    own = rows[: places.size].reshape(images, stride, width)
    own[:, :count], own[:, count:], rows[places.size :] = tokens, 0, 0
    x, queries = (buffers.empty((len(every), size, LANES)) for size in (width, _whole(width)))
    x[:] = rows.reshape(-1, LANES, width).swapaxes(1, 2)
    for layer in layers:
        rooms = _whole(width) * LANES, _whole(layer.expand.outputs) * LANES
        scratch = _SHARING * sum(rooms) + max(room_for(memory), GROUP) * LANES
        arguments = x, queries, memory, layer, epsilon, rooms
        for part, vectors in (_project, every), (_mix, last if layer is layers[-1] else every):
            given = *arguments, vectors
            threads.run(
                part, len(vectors), x.size * width, *given, scratch=scratch, slow_start=True
            )
    rows.reshape(-1, LANES, width)[last] = x[last].swapaxes(1, 2)
    return own[:, :wanted]


def _whole(rows: int) -> int:
    return -(-rows // GROUP) * GROUP


@kernel
def _project(
    start: int,
    stop: int,
    x: np.ndarray,
    queries: np.ndarray,
    memory: Memory,
    layer: Layer,
    epsilon: float,
    rooms: tuple[int, int],
    vectors: np.ndarray,
    scratch: np.ndarray,
) -> None:
    """Each vector of tokens' keys, values and queries."""
    heads, width, room = len(memory.keys), x.shape[1], rooms[0]
    tile = scratch, _SHARING * room
    for first in range(start, stop, _SHARING):
        count = min(_SHARING, stop - first)
        for each in range(count):
            tokens, inputs = (x, (first + each) * width * LANES), (scratch, each * room)
            _normalise(layer.key, tokens, layer.attention_norm, epsilon, tile, inputs)
        for part, weights in enumerate((layer.key, layer.value, layer.query)):
            for row in range(0, width, GROUP):
                for each in range(count):
                    at = (first + each) * room + row * LANES
                    band(weights, (scratch, each * room), row, (queries, at))
            for vector in range(first, first + count * (part < 2)):
                for head in range(heads):
                    own = queries, vector * room + head * memory.depth * LANES
                    keep(weights, memory, own, head, vector * LANES, part)


@kernel
def _mix(
    start: int,
    stop: int,
    x: np.ndarray,
    queries: np.ndarray,
    memory: Memory,
    layer: Layer,
    epsilon: float,
    rooms: tuple[int, int],
    vectors: np.ndarray,
    scratch: np.ndarray,
) -> None:
    """The rest of the layer, added to each of those vectors of tokens in place."""
    width, hidden, (room, wide), (rate, cube) = x.shape[1], layer.expand.outputs, rooms, layer.gelu
    expanded, tile = _SHARING * room, (scratch, _SHARING * (room + wide))
    for first in range(start, stop, _SHARING):
        some = vectors[first : min(first + _SHARING, stop)]
        for each, vector in enumerate(some):
            attend(layer.output, memory, (queries, vector * room), vector * LANES, tile)
            for row in range(0, width, GROUP):
                seen = queries, vector * room + row * LANES
                take(layer.output, seen, min(GROUP, width - row), (scratch, each * room), row)
        _add_branch(layer.output, layer.attention_scale, (scratch, 0), room, x, some, tile)
        for each, vector in enumerate(some):
            tokens, inputs = (x, vector * width * LANES), (scratch, each * room)
            _normalise(layer.expand, tokens, layer.mlp_norm, epsilon, tile, inputs)
        for row in range(0, hidden, GROUP):
            rows = min(GROUP, hidden - row)
            for each in range(len(some)):
                band(layer.expand, (scratch, each * room), row, tile)
                for at in range(tile[1], tile[1] + rows * LANES, LANES):
                    value = load(scratch, at)
                    store(scratch, at, sigmoid_gelu(value, rate, cube) if rate else gelu(value))
                take(layer.contract, tile, rows, (scratch, expanded + each * wide), row)
        _add_branch(layer.contract, layer.mlp_scale, (scratch, expanded), wide, x, some, tile)


@routine
def _add_branch(
    weights: Dense,
    scale: np.ndarray,
    inputs: Rows,
    room: int,
    x: np.ndarray,
    vectors: np.ndarray,
    tile: Rows,
) -> None:
    width = x.shape[1]
    for first in range(0, width, GROUP):
        for each, vector in enumerate(vectors):
            band(weights, (inputs[0], inputs[1] + each * room), first, tile)
            for row in range(min(GROUP, width - first)):
                at, own = (vector * width + first + row) * LANES, load_one(scale, first + row)
                store(x, at, fma(load(tile[0], tile[1] + row * LANES), own, load(x, at)))


@routine
def _normalise(
    weights: Dense, x: Rows, affine: Affine, epsilon: float, tile: Rows, inputs: Rows
) -> None:
    """LayerNorm of x, as the inputs of a layer like `weights`."""
    (array, start), (scale, shift), width = x, affine, len(affine[0])
    total, squares, share = splat(0), splat(0), splat(1 / width)
    for at in range(start, start + width * LANES, LANES):
        total = total + load(array, at)
    mean = total * share
    for at in range(start, start + width * LANES, LANES):
        centred = load(array, at) - mean
        squares = fma(centred, centred, squares)
    gain = reciprocal(sqrt(fma(squares, share, splat(epsilon))))
    for first in range(0, width, GROUP):
        rows = min(GROUP, width - first)
        for row in range(first, first + rows):
            standard = (load(array, start + row * LANES) - mean) * gain
            value = fma(standard, load_one(scale, row), load_one(shift, row))
            store(tile[0], tile[1] + (row - first) * LANES, value)
        take(weights, tile, rows, inputs, first)

"""Each vector's highest product with the rows of a matrix, which is never held whole."""

import numpy as np

from few_shot.kernels import buffers, threads
from few_shot.kernels.compiler import kernel
from few_shot.kernels.dense import Dense, band, take
from few_shot.kernels.functions import larger
from few_shot.kernels.simd import LANES, load, store
from few_shot.kernels.words import GROUP

_SHARING = 8  # vectors, which take turns on a band of rows while it is in the cache


def highest_products(vectors: np.ndarray, rows: Dense) -> np.ndarray:
    """float32 [Q,D] -> [Q]"""
    (count, width), groups = vectors.shape, -(-len(vectors) // LANES)
    depth = -(-width // GROUP) * GROUP
    x = buffers.empty((groups, depth, LANES))
    whole = np.pad(vectors, ((0, -count % LANES), (0, 0))) if count % LANES else vectors
    x[:, :width] = whole.reshape(groups, LANES, width).swapaxes(1, 2)
    best, scratch = np.full(groups * LANES, -np.inf, np.float32), (_SHARING * depth + GROUP) * LANES
    threads.run(_highest, groups, count * rows.outputs, x, width, rows, best, scratch=scratch)
    return best[:count]


@kernel
def _highest(
    start: int,
    stop: int,
    x: np.ndarray,
    width: int,
    rows: Dense,
    best: np.ndarray,
    scratch: np.ndarray,
) -> None:
    room = x.shape[1] * LANES
    tile = scratch, _SHARING * room
    for first in range(start, stop, _SHARING):
        count = min(_SHARING, stop - first)
        for each in range(count):
            for row in range(0, width, GROUP):
                own = x, (first + each) * room + row * LANES
                take(rows, own, min(GROUP, width - row), (scratch, each * room), row)
        for row in range(0, rows.outputs, GROUP):
            for each in range(count):
                band(rows, (scratch, each * room), row, tile)
                most = load(best, (first + each) * LANES)
                for at in range(min(GROUP, rows.outputs - row)):
                    most = larger(most, load(scratch, tile[1] + at * LANES))
                store(best, (first + each) * LANES, most)

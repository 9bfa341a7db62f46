"""The 3×3 convolution with padding 1 and no bias, and its two gradients, by `winograd`.

Each task has its own kernel. Both numbers of channels are multiples of LANES.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from few_shot.kernels import buffers, threads, winograd
from few_shot.kernels.compiler import kernel
from few_shot.kernels.matmul import matmul
from few_shot.kernels.simd import LANES
from few_shot.kernels.winograd import POINTS, TILE

_TILES_IN_CACHE = 48
_TILES_WORTH_A_PART = 256
_MAX_PARTS = 16


class _Plan(NamedTuple):
    parts: int  # Each task's images are cut into this many, the items that threads take.
    strips: int  # Rows of tiles in one image.
    tiles: int  # Tiles in one strip.
    batch: int  # Strips that are transformed and multiplied together.
    temp: int  # Floats at the start of the scratch array, for the transforms' own use.
    kernel_step: int  # Floats from one point to the next.
    tile_step: int


def _plan(x: np.ndarray, w: np.ndarray) -> _Plan:
    tasks, images, height, width, _ = x.shape
    strips, tiles, channels = -(-height // TILE), -(-width // TILE), max(w.shape[1:3])
    # From the shapes alone: the parts fix the order in which the kernel's gradient is summed.
    worthwhile = max(images * strips * tiles // _TILES_WORTH_A_PART, 2)
    parts = 1 << (max(min(worthwhile, _MAX_PARTS // tasks, images), 1).bit_length() - 1)
    batch = max(min(_TILES_IN_CACHE // tiles, images * strips), 1)
    # The spare vector keeps the 36 points from competing for one set of the cache.
    steps = w.shape[1] * w.shape[2] + LANES, batch * tiles * channels + LANES
    return _Plan(parts, strips, tiles, batch, max(6 * width, 27) * channels, *steps)


def convolve(x: np.ndarray, w: np.ndarray, onto: np.ndarray | None = None) -> np.ndarray:
    """x [T,N,H,W,I] and w [T,O,I,3,3] -> [T,N,H,W,O], added to `onto` in place if given."""
    plan = _plan(x, w)
    y = buffers.empty((*x.shape[:-1], w.shape[1])) if onto is None else onto
    scratch = plan.temp + POINTS * plan.kernel_step + (POINTS + 1) * plan.tile_step
    taps = w.reshape(*w.shape[:3], 9).swapaxes(1, 2)
    arguments = x, taps, y, int(onto is not None)
    _run(_forward, len(x), plan, 20 * y.size, arguments, scratch)
    return y


def convolve_backward(
    x: np.ndarray, w: np.ndarray, dy: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The gradients of `convolve`: dx, from dy and w; and dw, from dy and x."""
    plan = _plan(x, w)
    dx, dw = buffers.empty(x.shape), buffers.empty((len(x) * plan.parts, *w.shape[1:3], 9))
    scratch = plan.temp + 2 * POINTS * (plan.kernel_step + plan.tile_step)
    arguments = x, w.reshape(*w.shape[:3], 9), dy, dx, dw
    _run(_backward, len(x), plan, 40 * dy.size, arguments, scratch)
    if plan.parts > 1:
        dw = dw.reshape(len(x), plan.parts, -1).sum(1)
    return dx, dw.reshape(w.shape)


def _run(
    job: Callable[..., None], tasks: int, plan: _Plan, cost: int, arguments: tuple, scratch: int
) -> None:
    # A range starts by transforming its task's kernel, which a lone task's ranges would all repeat.
    items = tasks * plan.parts
    threads.run(job, items, cost, *arguments, plan, scratch=scratch, slow_start=tasks == 1)


@kernel
def _forward(
    start: int,
    stop: int,
    x: np.ndarray,
    w: np.ndarray,
    y: np.ndarray,
    add: int,
    plan: _Plan,
    scratch: np.ndarray,
) -> None:
    _, images, height, width, inputs = x.shape
    outputs, step = y.shape[4], plan.tile_step
    w_at = plan.temp
    # Each point's product lands on the point before it, which is spent: half the cache.
    y_at = w_at + POINTS * plan.kernel_step
    x_at = y_at + step
    for item in range(start, stop):
        if item == start or item % plan.parts == 0:
            w_points = scratch, w_at, plan.kernel_step
            winograd.kernel_to_points(w[item // plan.parts], w_points, scratch)
        end = (item + 1) * images // plan.parts * plan.strips
        for first in range(item * images // plan.parts * plan.strips, end, plan.batch):
            count = min(plan.batch, end - first)
            for index in range(count):
                number, strip = divmod(first + index, plan.strips)
                image = x, number * height * width * inputs, height, width, inputs
                points = scratch, x_at + index * plan.tiles * inputs, step
                winograd.input_to_points(image, strip, points, scratch)
            for point in range(POINTS):
                x_point = scratch, x_at + point * step, inputs
                w_point = scratch, w_at + point * plan.kernel_step, outputs
                y_point = scratch, y_at + point * step, outputs
                rows = count * plan.tiles
                matmul(x_point, 1, w_point, y_point, rows, inputs, outputs, 0)
            for index in range(count):
                number, strip = divmod(first + index, plan.strips)
                image = y, number * height * width * outputs, height, width, outputs
                points = scratch, y_at + index * plan.tiles * outputs, step
                winograd.points_to_output(points, image, strip, scratch, add)


@kernel
def _backward(
    start: int,
    stop: int,
    x: np.ndarray,
    w: np.ndarray,
    dy: np.ndarray,
    dx: np.ndarray,
    dw: np.ndarray,
    plan: _Plan,
    scratch: np.ndarray,
) -> None:
    _, images, height, width, inputs = x.shape
    outputs, step = dy.shape[4], plan.tile_step
    w_at = plan.temp
    dw_at = w_at + POINTS * plan.kernel_step
    x_at = dw_at + POINTS * plan.kernel_step  # The points of dx then replace those of x.
    dy_at = x_at + POINTS * step
    for item in range(start, stop):
        if item == start or item % plan.parts == 0:
            w_points = scratch, w_at, plan.kernel_step
            winograd.kernel_to_points(w[item // plan.parts], w_points, scratch)
        begin = item * images // plan.parts * plan.strips
        end = (item + 1) * images // plan.parts * plan.strips
        for first in range(begin, end, plan.batch):
            count = min(plan.batch, end - first)
            for index in range(count):
                number, strip = divmod(first + index, plan.strips)
                image = x, number * height * width * inputs, height, width, inputs
                points = scratch, x_at + index * plan.tiles * inputs, step
                winograd.input_to_points(image, strip, points, scratch)
                image = dy, number * height * width * outputs, height, width, outputs
                points = scratch, dy_at + index * plan.tiles * outputs, step
                winograd.output_gradient_to_points(image, strip, points, scratch)
            for point in range(POINTS):
                x_point = scratch, x_at + point * step, inputs
                dy_point = scratch, dy_at + point * step, outputs
                dy_transposed = scratch, dy_at + point * step, 1
                w_point = scratch, w_at + point * plan.kernel_step, inputs
                dw_point = scratch, dw_at + point * plan.kernel_step, inputs
                rows, add = count * plan.tiles, first - begin
                matmul(dy_transposed, outputs, x_point, dw_point, outputs, rows, inputs, add)
                matmul(dy_point, 1, w_point, x_point, rows, outputs, inputs, 0)
            for index in range(count):
                number, strip = divmod(first + index, plan.strips)
                image = dx, number * height * width * inputs, height, width, inputs
                points = scratch, x_at + index * plan.tiles * inputs, step
                winograd.points_to_input_gradient(points, image, strip, scratch, 0)
        winograd.points_to_kernel_gradient((scratch, dw_at, plan.kernel_step), dw[item], scratch)

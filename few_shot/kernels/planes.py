"""Convolution and pooling of any size and stride, for inference.

A vector holds LANES pixels of one channel. So the weights are read where they lie, as [O,I,k,k],
and no rearranged copy of them has to be made, or kept up to date.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from few_shot.kernels import buffers, threads
from few_shot.kernels.compiler import inline, kernel
from few_shot.kernels.matmul import matmul
from few_shot.kernels.simd import LANES, fma, if_at_most, if_greater, load, load_one, splat, store


class Window(NamedTuple):
    size: int
    stride: int
    padding: int

    def outputs(self, side: int) -> int:
        """How many times it fits along `side` pixels."""
        return (side + 2 * self.padding - self.size) // self.stride + 1


class Planes(NamedTuple):
    """Each row of `values` is one channel of all the images, padded to whole vectors."""

    values: np.ndarray
    images: int
    height: int
    width: int

    @classmethod
    def of(cls, maps: np.ndarray) -> "Planes":
        """From [N,C,H,W]."""
        planes = _empty(*maps.shape)
        planes.maps()[:] = maps
        return planes

    def maps(self) -> np.ndarray:
        """A view [N,C,H,W]."""
        shape = self.images, self.height, self.width
        return self.values[:, : math.prod(shape)].reshape(-1, *shape).swapaxes(0, 1)


def _empty(images: int, channels: int, height: int, width: int) -> Planes:
    # An odd number of vectors keeps the channels from competing for one set of the cache.
    vectors = -(-images * height * width // LANES) | 1
    return Planes(buffers.empty((channels, vectors * LANES)), images, height, width)


def _output(x: Planes, channels: int, window: Window) -> Planes:
    return _empty(x.images, channels, window.outputs(x.height), window.outputs(x.width))


def convolve(
    x: Planes,
    w: np.ndarray,
    window: Window,
    gain: np.ndarray,
    shift: np.ndarray,
    slope: float = 1.0,
    residual: Planes | None = None,
) -> Planes:
    """conv(x, w [O,I,k,k])·gain [O] + shift [O] + residual, its negative part times `slope`."""
    y = _output(x, len(w), window)
    vectors = -(-y.images * y.height * y.width // LANES)
    finish = gain, shift, float(slope), (residual or y).values, residual is not None
    cost, scratch = vectors * w.size, (5 + w[0].size + len(w)) * LANES
    threads.run(_convolve, vectors, cost, x, w, window, y, *finish, scratch=scratch)
    return y


def max_pool(x: Planes, window: Window) -> Planes:
    y = _output(x, len(x.values), window)
    threads.run(_max_pool, len(x.values), x.values.size, x, window, y, scratch=x.width)
    return y


@kernel
def _convolve(
    start: int,
    stop: int,
    x: Planes,
    w: np.ndarray,
    window: Window,
    y: Planes,
    gain: np.ndarray,
    shift: np.ndarray,
    slope: float,
    residual: np.ndarray,
    has_residual: bool,
    scratch: np.ndarray,
) -> None:
    outputs, depth = len(w), w.size // len(w)
    patches_at = 5 * LANES
    sums_at = patches_at + depth * LANES
    for vector in range(start, stop):
        _gather(x, window, y, vector * LANES, scratch, patches_at)
        patches, sums = (scratch, patches_at, LANES), (scratch, sums_at, LANES)
        matmul((w, 0, depth), 1, patches, sums, outputs, depth, LANES, 0)
        for channel in range(outputs):
            at = channel * y.values.shape[1] + vector * LANES
            total = load(scratch, sums_at + channel * LANES)
            total = fma(total, load_one(gain, channel), load_one(shift, channel))
            if has_residual:
                total = total + load(residual, at)
            store(y.values, at, if_at_most(total, splat(0), total * splat(slope), total))


@inline
def _gather(x: Planes, window: Window, y: Planes, first: int, scratch: np.ndarray, at: int) -> None:
    """What the output pixels from `first` on see, as [I,k,k,LANES] at `at` in `scratch`."""
    (channels, plane), size = x.values.shape, window.size
    numbers = scratch[LANES:at].view(np.int32)  # The first vector says which lanes see a pixel.
    tops, lefts, corners, sources = 0, LANES, 2 * LANES, 3 * LANES
    adjacent = True
    for lane in range(LANES):
        image, pixel = divmod(first + lane, y.height * y.width)
        top = pixel // y.width * window.stride - window.padding
        left = pixel % y.width * window.stride - window.padding
        numbers[tops + lane] = top if image < y.images else -size
        numbers[lefts + lane] = left
        numbers[corners + lane] = (image * x.height + top) * x.width + left
        adjacent &= numbers[corners + lane] == numbers[corners] + lane
    for tap in range(size * size):
        down, right = divmod(tap, size)
        step = down * x.width + right
        for lane in range(LANES):
            row, column = numbers[tops + lane] + down, numbers[lefts + lane] + right
            inside = (row >= 0) & (row < x.height) & (column >= 0) & (column < x.width)
            scratch[lane] = inside
            numbers[sources + lane] = (numbers[corners + lane] + step) * inside
        seen, source = load(scratch, 0), numbers[corners] + step
        whole = adjacent and 0 <= source <= plane - LANES
        for channel in range(channels):
            target = at + (channel * size * size + tap) * LANES
            if whole:
                values = load(x.values, channel * plane + source)
            else:
                for lane in range(LANES):
                    index = np.uintp(numbers[sources + lane])
                    scratch[np.uintp(target + lane)] = x.values[np.uintp(channel), index]
                values = load(scratch, target)
            store(scratch, target, if_greater(seen, splat(0), values, splat(0)))


@kernel
def _max_pool(
    start: int, stop: int, x: Planes, window: Window, y: Planes, highest: np.ndarray
) -> None:
    for channel in range(start, stop):
        source, target = x.values[channel], y.values[channel]
        for line in range(y.images * y.height):
            image, top = line // y.height, line % y.height * window.stride - window.padding
            highest[:] = -np.inf
            for row in range(max(top, 0), min(top + window.size, x.height)):
                at = (image * x.height + row) * x.width
                for column in range(x.width):
                    highest[column] = _larger(highest[column], source[np.uintp(at + column)])
            for column in range(y.width):
                left, best = column * window.stride - window.padding, np.float32(-np.inf)
                for inside in range(max(left, 0), min(left + window.size, x.width)):
                    best = _larger(best, highest[np.uintp(inside)])
                target[np.uintp(line * y.width + column)] = best


@inline
def _larger(a: Any, b: Any) -> Any:
    """NaN if either is, so that a broken model gives no plausible answer."""
    return (b if b > a else a) if b == b else b

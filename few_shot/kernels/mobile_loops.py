"""The loops of `mobile`. A few pixels go through all of a layer's steps while they are in cache.

A window of size 1 stands for a pointwise convolution, and any other for a depthwise one. An
activation is numbered: 0 is none, 1 is ReLU and 2 is hard swish.
"""

import numpy as np

from few_shot.kernels.compiler import inline, kernel, routine
from few_shot.kernels.matmul import matmul
from few_shot.kernels.planes import Window
from few_shot.kernels.simd import LANES, Vector, fma, if_at_most, if_greater, load, splat, store

ROWS = 96  # Pixels that a product takes at a time.

Span = tuple[int, int]  # of pixels, numbered through all the images


@inline
def _clipped(x: Vector, low: float, high: float) -> Vector:
    return if_greater(x, splat(high), splat(high), if_at_most(x, splat(low), splat(low), x))


@routine
def _finish(
    y: np.ndarray,
    span: Span,
    factors: np.ndarray,
    first: int,
    kind: int,
    other: np.ndarray,
    out: np.ndarray,
) -> None:
    """activation(y·gain + shift) + other. Those factors [2,C] start at `first`."""
    width = y.shape[3]
    for pixel in range(span[0] * width, span[1] * width, width):
        for channel in range(0, width, LANES):
            at, own = pixel + channel, first + channel
            z = fma(load(y, at), load(factors, own), load(factors, own + width))
            if kind == 1:
                z = if_at_most(z, splat(0), splat(0), z)
            elif kind == 2:
                z = z * _clipped(fma(z, splat(1 / 6), splat(0.5)), 0.0, 1.0)
            if other.size:
                z = z + load(other, at)
            store(out, at, z)


@kernel
def affine(
    start: int,
    stop: int,
    y: np.ndarray,
    factors: np.ndarray,
    kind: int,
    other: np.ndarray,
    out: np.ndarray,
) -> None:
    area, each = y.shape[1] * y.shape[2], 2 * y.shape[3]
    for image in range(start, stop):
        _finish(y, (image * area, (image + 1) * area), factors, image * each, kind, other, out)


@inline
def _back_through(kind: int, g: Vector, z: Vector) -> Vector:
    """The gradient of an activation's input z."""
    if kind == 1:
        return if_greater(z, splat(0), g, splat(0))
    if kind == 2:
        bent = g * fma(z, splat(1 / 3), splat(0.5))
        return if_at_most(z, splat(-3), splat(0), if_greater(splat(3), z, bent, g))
    return g


@kernel
def sums(
    start: int,
    stop: int,
    g: np.ndarray,
    y: np.ndarray,
    factors: np.ndarray,
    kind: int,
    out: np.ndarray,
) -> None:
    """See `mobile._sums`. The factors are a gain, a shift and a centre."""
    width, size = y.shape[3], y.size // len(y)
    for image in range(start, stop):
        for channel in range(0, width, LANES):
            gain, shift = load(factors, channel), load(factors, width + channel)
            centre, total, products = load(factors, 2 * width + channel), splat(0), splat(0)
            for at in range(image * size + channel, (image + 1) * size, width):
                value = load(y, at)
                slope = _back_through(kind, load(g, at), fma(value, gain, shift))
                total, products = total + slope, fma(slope, value - centre, products)
            store(out, 2 * image * width + channel, total)
            store(out, (2 * image + 1) * width + channel, products)


@inline
def pixels_of(part: int, parts: int, y: np.ndarray) -> Span:
    area = y.shape[1] * y.shape[2]
    return len(y) * part // parts * area, len(y) * (part + 1) // parts * area


@kernel
def forward(
    start: int,
    stop: int,
    x: np.ndarray,
    taps: np.ndarray,
    window: Window,
    y: np.ndarray,
    moments: np.ndarray,
    factors: np.ndarray,
    kind: int,
    other: np.ndarray,
) -> None:
    """The convolution, and then `_finish`; or without factors, each part's `moments` [P,3,C]."""
    inputs, outputs, columns = x.shape[3], y.shape[3], y.shape[2]
    step = max(ROWS // columns, 1) * columns
    for part in range(start, stop):
        begin, end = pixels_of(part, len(moments), y)
        for first in range(begin, end, step):
            last = min(first + step, end)
            if window.size == 1:
                a, c = (x, first * inputs, inputs), (y, first * outputs, outputs)
                matmul(a, 1, (taps, 0, outputs), c, last - first, len(taps), outputs, 0)
            else:
                _depthwise(x, taps, window, y, (first, last))
            if factors.size:
                _finish(y, (first, last), factors, 0, kind, other, y)
            else:
                _measure(y, (first, last), moments, 3 * part * outputs, first == begin)


@routine
def _measure(y: np.ndarray, span: Span, moments: np.ndarray, at: int, is_first: bool) -> None:
    """A centre, and the sums of the offsets from it and of their squares, which do not cancel."""
    width = y.shape[3]
    for channel in range(0, width, LANES):
        own, total, squares = at + channel, splat(0), splat(0)
        if is_first:
            store(moments, own, load(y, (span[0] + span[1]) // 2 * width + channel))
        centre = load(moments, own)
        for place in range(span[0] * width + channel, span[1] * width, width):
            offset = load(y, place) - centre
            total, squares = total + offset, fma(offset, offset, squares)
        store(moments, own + width, load(moments, own + width) + total)
        store(moments, own + 2 * width, load(moments, own + 2 * width) + squares)


@kernel
def backward(
    start: int,
    stop: int,
    x: np.ndarray,
    taps: np.ndarray,
    window: Window,
    y: np.ndarray,
    g: np.ndarray,
    factors: np.ndarray,
    kind: int,
    dx: np.ndarray,
    parts: np.ndarray,
    dy: np.ndarray,
) -> None:
    """From g, the gradient after the activation, to dx, if it has room, and each part's of `taps`.

    The factors are a gain, a shift, and the slope and the constant of BatchNorm's own term in y.
    """
    inputs, outputs, area = x.shape[3], y.shape[3], y.shape[1] * y.shape[2]
    step = ROWS if window.size == 1 else area
    for part in range(start, stop):
        (begin, end), own = pixels_of(part, len(parts), y), part * taps.size
        for first in range(begin, end, step):
            count, corner = min(step, end - first), first * outputs
            for pixel in range(0, count * outputs, outputs):
                for channel in range(0, outputs, LANES):
                    value, gain = load(y, corner + pixel + channel), load(factors, channel)
                    z = fma(value, gain, load(factors, outputs + channel))
                    slope = _back_through(kind, load(g, corner + pixel + channel), z)
                    pull, rest = (
                        load(factors, 2 * outputs + channel),
                        load(factors, 3 * outputs + channel),
                    )
                    store(dy, pixel + channel, fma(slope, gain, fma(value, pull, rest)))
            if window.size > 1:
                _depthwise_backward(x, taps, window, y, first // area, dy, dx, parts, own)
                continue
            seen, total = (x, first * inputs, inputs), (parts, own, inputs)
            matmul((dy, 0, 1), outputs, seen, total, len(taps), count, inputs, first - begin)
            if dx.size:
                target = dx, first * inputs, inputs
                matmul((dy, 0, outputs), 1, (taps, 0, inputs), target, count, len(taps), inputs, 0)


@inline
def _reach(place: int, window: Window, side: int) -> tuple[int, int, int]:
    """Where the window of an output starts, and the range of its taps that lie inside."""
    first = place * window.stride - window.padding
    return first, max(-first, 0), min(window.size, side - first)


@inline
def _users(tap: int, window: Window, side: int, outputs: int) -> tuple[int, int]:
    """The range of the outputs for which that tap lies inside."""
    shift = tap - window.padding
    return max(-(shift // window.stride), 0), min(outputs, (side - 1 - shift) // window.stride + 1)


@routine
def _depthwise(x: np.ndarray, taps: np.ndarray, window: Window, y: np.ndarray, span: Span) -> None:
    (_, height, width, channels), (_, rows, columns, _) = x.shape, y.shape
    for line in range(span[0] // columns, span[1] // columns):
        top, high, low = _reach(line % rows, window, height)
        for column in range(columns):
            left, near, far = _reach(column, window, width)
            corner = ((line // rows * height + top) * width + left) * channels
            for channel in range(0, channels, LANES):
                total = splat(0)
                for down in range(high, low):
                    for right in range(near, far):
                        value = load(x, corner + (down * width + right) * channels + channel)
                        tap = load(taps, (down * window.size + right) * channels + channel)
                        total = fma(value, tap, total)
                store(y, (line * columns + column) * channels + channel, total)


@routine
def _depthwise_backward(
    x: np.ndarray,
    taps: np.ndarray,
    window: Window,
    y: np.ndarray,
    image: int,
    dy: np.ndarray,
    dx: np.ndarray,
    parts: np.ndarray,
    own: int,
) -> None:
    """For one image. A tap and its gradient stay in registers while the pixels go by."""
    (_, height, width, channels), (_, rows, columns, _) = x.shape, y.shape
    size, step = height * width * channels, window.stride * channels
    for at in range(image * size, (image + 1) * size, LANES):
        store(dx, at, splat(0))
    for down in range(window.size):
        top, bottom = _users(down, window, height, rows)
        for right in range(window.size):
            left, end = _users(right, window, width, columns)
            corner = (
                image * size + ((down - window.padding) * width + right - window.padding) * channels
            )
            for channel in range(0, channels, LANES):
                place = (down * window.size + right) * channels + channel
                tap, total = load(taps, place), load(parts, own + place)
                for row in range(top, bottom):
                    for column in range(left, end):
                        at = corner + (row * width + column) * step + channel
                        g = load(dy, (row * columns + column) * channels + channel)
                        store(dx, at, fma(g, tap, load(dx, at)))
                        total = fma(g, load(x, at), total)
                store(parts, own + place, total)


@kernel
def patches(start: int, stop: int, images: np.ndarray, window: Window, out: np.ndarray) -> None:
    (_, channels, height, width), (_, rows, columns, depth) = images.shape, out.shape
    size = window.size
    for image in range(start, stop):
        for at in range(image * out[0].size, (image + 1) * out[0].size, LANES):
            store(out, at, splat(0))
        for row in range(rows):
            top, high, low = _reach(row, window, height)
            line = out[image, row].reshape(columns * depth)
            for channel in range(channels):
                for down in range(high, low):
                    source = images[image, channel, top + down]
                    for right in range(size):
                        tap, shift = (channel * size + down) * size + right, right - window.padding
                        first, last = _users(right, window, width, columns)
                        for column in range(first, last):
                            at = column * window.stride + shift
                            line[np.uintp(column * depth + tap)] = source[np.uintp(at)]

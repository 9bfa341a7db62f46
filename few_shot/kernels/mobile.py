"""MobileNet's layers, forward and backward, on maps [N,H,W,C] with C padded to whole vectors.

The padding's channels are never read into a real one. As in `first_order`, a layer returns its
output, the moments that it normalised by, and a function from its output's gradient to its inputs'.
"""

from collections.abc import Sequence

import numpy as np

from few_shot.kernels import buffers, threads
from few_shot.kernels.compiler import inline, kernel, routine
from few_shot.kernels.first_order import Done
from few_shot.kernels.matmul import matmul
from few_shot.kernels.planes import Window
from few_shot.kernels.simd import LANES, Vector, fma, if_at_most, if_greater, load, splat, store

ACTIVATIONS = _LINEAR, _RELU, _HARDSWISH = "linear", "relu", "hardswish"

_ROWS = 96  # Pixels that a product takes at a time.
_PARTS = 8  # Of a sum over all pixels, whatever the number of threads.
_NOTHING = np.zeros((0, 0, 0, 0), np.float32)


def padded(values: np.ndarray) -> np.ndarray:
    """[..., C] with zeros, up to whole vectors. A matrix is aligned, since kernels reread it."""
    shape = *values.shape[:-1], -(-values.shape[-1] // LANES) * LANES
    out = buffers.empty(shape) if values.ndim > 1 else np.empty(shape, np.float32)
    out[..., : values.shape[-1]], out[..., values.shape[-1] :] = values, 0
    return out


def _zeros(shape: tuple[int, ...]) -> np.ndarray:
    (out := buffers.empty(shape)).fill(0)
    return out


def patches(images: np.ndarray, window: Window) -> np.ndarray:
    """[N,C,H,W] -> [N,h,w,C·k·k], padded: a pointwise convolution of these is one of the images."""
    sides = [window.outputs(side) for side in images.shape[2:]]
    out = buffers.empty(
        (len(images), *sides, -(-images.shape[1] * window.size**2 // LANES) * LANES)
    )
    threads.run(_patches, len(images), out.size, images, window, out)
    return out


def unit(
    window: Window | None,
    activation: str,
    epsilon: float,
    given: Sequence[np.ndarray] | None,
    x: np.ndarray,
    weight: np.ndarray,
    scale: np.ndarray,
    shift: np.ndarray,
    residual: np.ndarray = _NOTHING,
) -> Done:
    """A convolution, BatchNorm, the activation, and then plus `residual`.

    The convolution is depthwise with a `window`, and otherwise pointwise. Without `given` moments
    it normalises by the batch's.
    """
    kind, width, flat = ACTIVATIONS.index(activation), len(weight), weight.reshape(len(weight), -1)
    y = _convolved(x, padded(flat.T), window)
    count = y.size // y.shape[3]
    if given:
        mean, variance = map(padded, given)
    else:
        near = y[:, y.shape[1] // 2].mean((0, 1))  # Sums around this do not cancel.
        mean, products = _sums(y, y, near).sum(0, np.float64) / count
        mean, variance = mean.astype("f"), (products - mean * (mean - near)).clip(0).astype("f")
    reciprocal = (variance + np.float32(epsilon)) ** -0.5
    gain = padded(scale) * reciprocal
    offset = padded(shift) - mean * gain

    def backward(g: np.ndarray) -> list[np.ndarray]:
        dy = buffers.empty(y.shape)
        of_shift, of_gain = _sums(g, y, mean, (gain, offset, kind, dy)).sum(0)
        pull = 0 * gain if given else -gain * of_gain * reciprocal**2 / count
        rest = 0 * gain if given else -gain * of_shift / count - pull * mean
        _affine(dy, gain, rest, out=dy, other=y, factor=pull)
        dx, of_weight = _convolved_backward(x, flat, window, dy)
        gradients = [dx, of_weight.reshape(weight.shape), (of_gain * reciprocal)[:width]]
        return [*gradients, of_shift[:width], *([g.copy()] if residual.size else [])]

    return _affine(y, gain, offset, kind, residual), [mean[:width], variance[:width]], backward


def fixed_unit(
    window: Window | None,
    activation: str,
    gain: np.ndarray,
    offset: np.ndarray,
    x: np.ndarray,
    weight: np.ndarray,
    residual: np.ndarray = _NOTHING,
) -> np.ndarray:
    """As `unit`, in one pass and with no gradient, for BatchNorm as a gain and an offset."""
    factors = padded(np.stack([gain, offset, np.ones_like(gain)]))
    finish = factors, ACTIVATIONS.index(activation), residual
    return _convolved(x, padded(weight.reshape(len(weight), -1).T), window, finish)


def excite(slope: float, x: np.ndarray, *weights: np.ndarray) -> Done:
    """Squeeze and excitation, by two linear layers [O,I] and a hard sigmoid of that slope."""
    (first, first_bias, second, second_bias), area = weights, x.shape[1] * x.shape[2]
    zeros, width = np.zeros(x.shape[3], np.float32), len(second)
    means = _sums(x, x, zeros)[:, 0, :width] / np.float32(area)
    hidden = np.maximum(means @ first.T + first_bias, 0)
    gates = ((hidden @ second.T + second_bias) * np.float32(slope) + np.float32(0.5)).clip(0, 1)

    def backward(g: np.ndarray) -> list[np.ndarray]:
        of_gates = (
            _sums(g, x, zeros)[:, 1, :width] * ((gates > 0) & (gates < 1)) * np.float32(slope)
        )
        of_hidden = of_gates @ second * (hidden > 0)
        dx = _affine(g, padded(gates), padded(of_hidden @ first / area))
        return [dx, of_hidden.T @ means, of_hidden.sum(0), of_gates.T @ hidden, of_gates.sum(0)]

    return _affine(x, padded(gates), zeros), [], backward


def _convolved(
    x: np.ndarray, taps: np.ndarray, window: Window | None, finish: tuple = ()
) -> np.ndarray:
    """`taps` are [I,O] for a pointwise convolution, and [k·k,C] for a depthwise one."""
    finish = finish or (taps[:0], 0, _NOTHING)
    sides = [window.outputs(side) if window else side for side in x.shape[1:3]]
    y = buffers.empty((len(x), *sides, taps.shape[1]))
    cost = y.size * len(taps) // 8
    if window:
        threads.run(_depthwise, len(x), cost, x, taps, window, y, *finish)
    else:
        threads.run(_pointwise, -(-y.size // y.shape[3] // _ROWS), cost, x, taps, y, *finish)
    return y


def _convolved_backward(
    x: np.ndarray, weight: np.ndarray, window: Window | None, dy: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The gradients of x, and of the weight [O,I] or [C,k·k]."""
    cost = dy.size * weight.shape[1] // 8
    if window:
        dx, parts = buffers.empty(x.shape), _zeros((len(x), weight.shape[1], x.shape[3]))
        threads.run(_depthwise_backward, len(x), cost, x, padded(weight.T), window, dy, dx, parts)
        return dx, parts.sum(0)[:, : len(weight)].T
    parts = _zeros((_PARTS, len(weight), x.shape[3]))
    threads.run(_outer_products, _PARTS, cost, dy, x, parts)
    return _convolved(dy, padded(weight), None), parts.sum(0)[:, : weight.shape[1]]


def _affine(
    y: np.ndarray,
    gain: np.ndarray,
    shift: np.ndarray,
    kind: int = 0,
    other: np.ndarray = _NOTHING,
    factor: np.ndarray | float = 1.0,
    out: np.ndarray | None = None,
) -> np.ndarray:
    """activation(y·gain + shift) + other·factor. The three factors are [C] or [N,C]."""
    factors, out = (
        np.empty((len(y), 3, y.shape[3]), "f"),
        buffers.empty(y.shape) if out is None else out,
    )
    factors[:, 0], factors[:, 1], factors[:, 2] = gain, shift, factor
    threads.run(_affine_images, len(y), y.size, y, factors, kind, other, out)
    return out


def _sums(g: np.ndarray, y: np.ndarray, centre: np.ndarray, through: tuple = ()) -> np.ndarray:
    """[N,2,C]: each image's sums of g and of g·(y − centre).

    `through` has a gain, a shift, an activation and an array. g first goes back through them to it.
    """
    gain, shift, kind, out = through or (centre, centre, 0, _NOTHING)
    sums, factors = np.empty((len(y), 2, y.shape[3]), "f"), np.stack([gain, shift, centre])
    threads.run(_sum_images, len(y), y.size, g, y, factors, kind, out, sums)
    return sums


@inline
def _clipped(x: Vector, low: float, high: float) -> Vector:
    return if_greater(x, splat(high), splat(high), if_at_most(x, splat(low), splat(low), x))


@routine
def _finish(
    y: np.ndarray,
    span: tuple[int, int],
    factors: np.ndarray,
    first: int,
    kind: int,
    other: np.ndarray,
    out: np.ndarray,
) -> None:
    """`_affine` for a span of pixels. The factors [3,C] start at `first`."""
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
                z = fma(load(other, at), load(factors, own + 2 * width), z)
            store(out, at, z)


@kernel
def _affine_images(
    start: int,
    stop: int,
    y: np.ndarray,
    factors: np.ndarray,
    kind: int,
    other: np.ndarray,
    out: np.ndarray,
) -> None:
    area, each = y.shape[1] * y.shape[2], 3 * y.shape[3]
    for image in range(start, stop):
        _finish(y, (image * area, (image + 1) * area), factors, image * each, kind, other, out)


@kernel
def _sum_images(
    start: int,
    stop: int,
    g: np.ndarray,
    y: np.ndarray,
    factors: np.ndarray,
    kind: int,
    out: np.ndarray,
    sums: np.ndarray,
) -> None:
    width, size = y.shape[3], y.size // len(y)
    for image in range(start, stop):
        for channel in range(0, width, LANES):
            gain, shift = load(factors, channel), load(factors, width + channel)
            centre, total, products = load(factors, 2 * width + channel), splat(0), splat(0)
            for at in range(image * size + channel, (image + 1) * size, width):
                slope, value = load(g, at), load(y, at)
                z = fma(value, gain, shift)
                if kind == 1:
                    slope = if_greater(z, splat(0), slope, splat(0))
                elif kind == 2:
                    bent = slope * fma(z, splat(1 / 3), splat(0.5))
                    slope = if_at_most(z, splat(-3), splat(0), if_greater(splat(3), z, bent, slope))
                if out.size:
                    store(out, at, slope)
                total, products = total + slope, fma(slope, value - centre, products)
            store(sums, 2 * image * width + channel, total)
            store(sums, (2 * image + 1) * width + channel, products)


@kernel
def _pointwise(
    start: int,
    stop: int,
    x: np.ndarray,
    taps: np.ndarray,
    y: np.ndarray,
    factors: np.ndarray,
    kind: int,
    other: np.ndarray,
) -> None:
    inputs, outputs = x.shape[3], y.shape[3]
    for first in range(start * _ROWS, stop * _ROWS, _ROWS):
        rows = min(_ROWS, y.size // outputs - first)
        a, c = (x, first * inputs, inputs), (y, first * outputs, outputs)
        matmul(a, 1, (taps, 0, outputs), c, rows, len(taps), outputs, 0)
        if factors.size:
            _finish(y, (first, first + rows), factors, 0, kind, other, y)


@kernel
def _outer_products(
    start: int, stop: int, dy: np.ndarray, x: np.ndarray, parts: np.ndarray
) -> None:
    (_, rows, inputs), outputs = parts.shape, dy.shape[3]
    pixels = dy.size // outputs
    for part in range(start, stop):
        end, total = pixels * (part + 1) // _PARTS, (parts, part * rows * inputs, inputs)
        for first in range(pixels * part // _PARTS, end, _ROWS):
            a, b = (dy, first * outputs, 1), (x, first * inputs, inputs)
            matmul(a, outputs, b, total, rows, min(_ROWS, end - first), inputs, 1)


@inline
def _reach(place: int, window: Window, side: int) -> tuple[int, int, int]:
    """Where the window of an output starts, and the range of its taps that lie inside."""
    first = place * window.stride - window.padding
    return first, max(-first, 0), min(window.size, side - first)


@kernel
def _depthwise(
    start: int,
    stop: int,
    x: np.ndarray,
    taps: np.ndarray,
    window: Window,
    y: np.ndarray,
    factors: np.ndarray,
    kind: int,
    other: np.ndarray,
) -> None:
    (_, height, width, channels), (_, rows, columns, _) = x.shape, y.shape
    for line in range(start * rows, stop * rows):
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
        if factors.size:
            _finish(y, (line * columns, (line + 1) * columns), factors, 0, kind, other, y)


@kernel
def _depthwise_backward(
    start: int,
    stop: int,
    x: np.ndarray,
    taps: np.ndarray,
    window: Window,
    dy: np.ndarray,
    dx: np.ndarray,
    parts: np.ndarray,
) -> None:
    (_, height, width, channels), (_, rows, columns, _) = x.shape, dy.shape
    for image in range(start, stop):
        for at in range(image * x[0].size, (image + 1) * x[0].size, LANES):
            store(dx, at, splat(0))
        for pixel in range(rows * columns):
            top, high, low = _reach(pixel // columns, window, height)
            left, near, far = _reach(pixel % columns, window, width)
            corner = ((image * height + top) * width + left) * channels
            for channel in range(0, channels, LANES):
                g = load(dy, (image * rows * columns + pixel) * channels + channel)
                for down in range(high, low):
                    for right in range(near, far):
                        at = corner + (down * width + right) * channels + channel
                        tap = (down * window.size + right) * channels + channel
                        own = image * taps.size + tap
                        store(dx, at, fma(g, load(taps, tap), load(dx, at)))
                        store(parts, own, fma(g, load(x, at), load(parts, own)))


@kernel
def _patches(start: int, stop: int, images: np.ndarray, window: Window, out: np.ndarray) -> None:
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
                        last = min(columns, (width - 1 - shift) // window.stride + 1)
                        for column in range(-(shift // window.stride) if shift < 0 else 0, last):
                            at = column * window.stride + shift
                            line[np.uintp(column * depth + tap)] = source[np.uintp(at)]

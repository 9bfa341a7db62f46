"""Passes over channels-last maps [N,H,W,C], from which the deeper backbones' training is built.

C is a multiple of LANES. The items are the images.
"""

import numpy as np

from few_shot.kernels import buffers, passes, threads
from few_shot.kernels.compiler import inline, kernel
from few_shot.kernels.planes import Window
from few_shot.kernels.simd import LANES, fma, if_at_most, if_equal, if_greater, load, splat, store


def scale(x: np.ndarray, centre: np.ndarray, gain: np.ndarray, shift: np.ndarray) -> np.ndarray:
    """(x − centre)·gain + shift, for factors [N,C]."""
    out = buffers.empty(x.shape)
    threads.run(_scale, len(x), x.size, x, np.stack([centre, gain, shift], 1), out)
    return out


def sums(u: np.ndarray, y: np.ndarray, u_centre: np.ndarray, y_centre: np.ndarray) -> np.ndarray:
    """[2,N,C]: Σ u′ and Σ u′y′ over each image, where the primes are less their centres [N,C]."""
    out, centres = buffers.empty((len(y), 1, 2, y.shape[-1])), np.stack([u_centre, y_centre], 1)
    threads.run(passes.sum_products, len(y), y.size, u[:, None], y[:, None], centres, out)
    return out[:, 0].swapaxes(0, 1)


def activate(x: np.ndarray, residual: np.ndarray | None, slope: float) -> np.ndarray:
    """x + residual, with its negative part times `slope`."""
    out, other = buffers.empty(x.shape), x if residual is None else residual
    threads.run(_activate, len(x), x.size, x, other, residual is not None, float(slope), out)
    return out


def blend(y: np.ndarray, u: np.ndarray, factors: list[np.ndarray], slope: float) -> np.ndarray:
    """(y − centre)·a + u·b + c, with its negative part times `slope`. Those four are each [C]."""
    out = buffers.empty(y.shape)
    threads.run(_blend, len(y), y.size, y, u, np.array(factors, np.float32), float(slope), out)
    return out


def gate(x: np.ndarray, signs: np.ndarray, slope: float) -> np.ndarray:
    """x, times `slope` where `signs` is not positive."""
    out = buffers.empty(x.shape)
    threads.run(_gate, len(x), x.size, x, signs, float(slope), out)
    return out


class Pooling:
    """Max pooling of one map. Once its winners are known it is linear, and has a transpose."""

    def __init__(self, x: np.ndarray, window: Window) -> None:
        images, *sides, channels = self._shape = x.shape
        self._window = window
        self._winners = buffers.empty((images, *map(window.outputs, sides), channels), np.uint8)
        threads.run(_choose, images, x.size, x, window, self._winners)

    def pick(self, x: np.ndarray) -> np.ndarray:
        out = buffers.empty(self._winners.shape)
        threads.run(_move, len(x), x.size, x, self._window, self._winners, out, False)
        return out

    def put_back(self, pooled: np.ndarray) -> np.ndarray:
        x = buffers.empty(self._shape)
        threads.run(_move, len(x), x.size, x, self._window, self._winners, pooled, True)
        return x


@kernel
def _scale(start: int, stop: int, x: np.ndarray, factors: np.ndarray, out: np.ndarray) -> None:
    _, height, width, channels = x.shape
    for pixel in range(start * height * width, stop * height * width):
        own = 3 * (pixel // (height * width)) * channels
        for channel in range(0, channels, LANES):
            at, centre = pixel * channels + channel, own + channel
            gain, shift = load(factors, centre + channels), load(factors, centre + 2 * channels)
            store(out, at, fma(load(x, at) - load(factors, centre), gain, shift))


@kernel
def _activate(
    start: int, stop: int, x: np.ndarray, other: np.ndarray, add: int, slope: float, out: np.ndarray
) -> None:
    for at in range(start * (x.size // len(x)), stop * (x.size // len(x)), LANES):
        total = load(x, at) + load(other, at) if add else load(x, at)
        store(out, at, if_at_most(total, splat(0), total * splat(slope), total))


@kernel
def _blend(
    start: int,
    stop: int,
    y: np.ndarray,
    u: np.ndarray,
    factors: np.ndarray,
    slope: float,
    out: np.ndarray,
) -> None:
    _, height, width, channels = y.shape
    for pixel in range(start * height * width, stop * height * width):
        for own in range(0, channels, LANES):
            at = pixel * channels + own
            total = fma(
                load(u, at), load(factors, own + 2 * channels), load(factors, own + 3 * channels)
            )
            total = fma(load(y, at) - load(factors, own), load(factors, own + channels), total)
            store(out, at, if_at_most(total, splat(0), total * splat(slope), total))


@kernel
def _gate(
    start: int, stop: int, x: np.ndarray, signs: np.ndarray, slope: float, out: np.ndarray
) -> None:
    for at in range(start * (x.size // len(x)), stop * (x.size // len(x)), LANES):
        value = load(x, at)
        store(out, at, if_at_most(load(signs, at), splat(0), value * splat(slope), value))


@inline
def _tap_offset(x: np.ndarray, window: Window, pooled: np.ndarray, pixel: int, tap: int) -> int:
    """Where that tap of a pooled pixel's window lies in `x`, or −1 in the padding."""
    _, height, width, channels = x.shape
    line, column = divmod(pixel, pooled.shape[2])
    image, row = divmod(line, pooled.shape[1])
    row = row * window.stride - window.padding + tap // window.size
    column = column * window.stride - window.padding + tap % window.size
    inside = 0 <= row < height and 0 <= column < width
    return ((image * height + row) * width + column) * channels if inside else -1


@kernel
def _choose(start: int, stop: int, x: np.ndarray, window: Window, winners: np.ndarray) -> None:
    """A tie goes to the first tap, as in PyTorch. A NaN wins, so that it is not lost."""
    _, height, width, channels = winners.shape
    for pixel in range(start * height * width, stop * height * width):
        for channel in range(0, channels, LANES):
            best, winner = splat(-np.inf), splat(0)
            for tap in range(window.size**2):
                at = _tap_offset(x, window, winners, pixel, tap)
                if at >= 0:
                    value = load(x, at + channel)
                    value = if_equal(value, value, value, splat(np.inf))
                    winner = if_greater(value, best, splat(tap), winner)
                    best = if_greater(value, best, value, best)
            store(winners, pixel * channels + channel, winner)


@kernel
def _move(
    start: int,
    stop: int,
    x: np.ndarray,
    window: Window,
    winners: np.ndarray,
    pooled: np.ndarray,
    back: int,
) -> None:
    """Fill `pooled` from the winners in `x`; or, going `back`, `x` from `pooled`."""
    _, height, width, channels = winners.shape
    target = x if back else pooled
    for at in range(start * (target.size // len(x)), stop * (target.size // len(x)), LANES):
        store(target, at, splat(0))
    for pixel in range(start * height * width, stop * height * width):
        for tap in range(window.size**2):
            at = _tap_offset(x, window, winners, pixel, tap)
            if at < 0:
                continue
            for channel in range(0, channels, LANES):
                here = pixel * channels + channel
                to = at + channel if back else here
                value = load(pooled, here) if back else load(x, at + channel)
                won = if_equal(load(winners, here), splat(tap), value, splat(0))
                store(target, to, load(target, to) + won)

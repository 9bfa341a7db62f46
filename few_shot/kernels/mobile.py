"""MobileNet's layers, forward and backward, on maps [N,H,W,C] with C padded to whole vectors.

The padding's channels are never read into a real one. As in `first_order`, a layer returns its
output, the moments that it normalised by, and a function from its output's gradient to its inputs'.
"""

from collections.abc import Sequence

import numpy as np

from few_shot.kernels import buffers, mobile_loops as loops, threads
from few_shot.kernels.first_order import Done
from few_shot.kernels.planes import Window
from few_shot.kernels.simd import LANES

ACTIVATIONS = "linear", "relu", "hardswish"

_POINTWISE = Window(1, 1, 0)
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


def _with_patches(x: np.ndarray, weight: np.ndarray, window: Window) -> tuple[np.ndarray, Window]:
    """The first convolution takes images [N,C,H,W], and is a pointwise one of their patches."""
    if window.size == 1 or weight.shape[1] == 1:
        return x, window
    sides = [window.outputs(side) for side in x.shape[2:]]
    out = buffers.empty((len(x), *sides, -(-weight[0].size // LANES) * LANES))
    threads.run(loops.patches, len(x), out.size, x, window, out)
    return out, _POINTWISE


def unit(
    window: Window,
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

    Without `given` moments it normalises by the batch's. Images and `residual` get no gradient.
    """
    kind, width, flat = ACTIVATIONS.index(activation), len(weight), weight.reshape(len(weight), -1)
    seen, window = _with_patches(x, weight, window)
    y, sums = _convolved(seen, taps := padded(flat.T), window, taps[:0], 0, _NOTHING)
    mean, variance = map(padded, given) if given else _moments(sums, y)
    reciprocal = (variance + np.float32(epsilon)) ** -0.5
    gain = padded(scale) * reciprocal
    offset = padded(shift) - mean * gain

    def backward(g: np.ndarray) -> list[np.ndarray]:
        of_shift, of_gain = _sums(g, y, np.array([gain, offset, mean]), kind).sum(0)
        share = gain * np.float32(0 if given else -y.shape[3] / y.size)
        pull = share * of_gain * reciprocal**2
        factors = np.array([gain, offset, pull, share * of_shift - pull * mean])
        dx = buffers.empty(x.shape) if seen is x else _NOTHING
        if window == _POINTWISE:
            parts = buffers.empty((len(sums), *(own := padded(flat)).shape))
        else:
            parts = _zeros((len(sums), *(own := taps).shape))
        arguments = seen, own, window, y, g, factors, kind, dx, parts
        scratch = max(loops.ROWS * y.shape[3], y[0].size)
        threads.run(
            loops.backward, len(parts), y.size * len(taps) // 4, *arguments, scratch=scratch
        )
        of_weight = parts.sum(0) if window == _POINTWISE else parts.sum(0).T
        of_weight = of_weight[:width, : flat.shape[1]].reshape(weight.shape)
        return [dx, of_weight, (of_gain * reciprocal)[:width], of_shift[:width]]

    return _affine(y, gain, offset, kind, residual), [mean[:width], variance[:width]], backward


def fixed_unit(
    window: Window,
    activation: str,
    gain: np.ndarray,
    offset: np.ndarray,
    x: np.ndarray,
    weight: np.ndarray,
    residual: np.ndarray = _NOTHING,
) -> np.ndarray:
    """As `unit`, in one pass and with no gradient, for BatchNorm as a gain and an offset."""
    x, window = _with_patches(x, weight, window)
    taps, factors = padded(weight.reshape(len(weight), -1).T), np.array([gain, offset])
    return _convolved(x, taps, window, padded(factors), ACTIVATIONS.index(activation), residual)[0]


def excite(slope: float, x: np.ndarray, *weights: np.ndarray) -> Done:
    """Squeeze and excitation, by two linear layers [O,I] and a hard sigmoid of that slope."""
    (first, first_bias, second, second_bias), area = weights, x.shape[1] * x.shape[2]
    zeros, width = np.zeros((3, x.shape[3]), np.float32), len(second)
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

    return _affine(x, padded(gates), zeros[0]), [], backward


def _convolved(
    x: np.ndarray, taps: np.ndarray, window: Window, *finish: object
) -> tuple[np.ndarray, np.ndarray]:
    """As `loops.forward`. `taps` are [I,O] if it is pointwise, and [k·k,C] if it is depthwise."""
    y = buffers.empty((len(x), *map(window.outputs, x.shape[1:3]), taps.shape[1]))
    sums = np.zeros((min(len(x), _PARTS), 3, y.shape[3]), np.float32)
    threads.run(
        loops.forward, len(sums), y.size * len(taps) // 8, x, taps, window, y, sums, *finish
    )
    return y, sums


def _moments(sums: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the variance [C] of y, from its parts' `sums` [P,3,C]."""
    centres, offsets, squares = sums.astype(np.float64).swapaxes(0, 1)
    begins, ends = loops.pixels_of.py_func(np.arange(len(sums))[:, None], len(sums), y)
    counts = ends - begins
    mean = (centres * counts + offsets).sum(0) / ends[-1]
    gaps = centres - mean
    variance = (squares + gaps * (2 * offsets + gaps * counts)).sum(0) / ends[-1]
    return mean.astype("f"), np.maximum(variance, 0).astype("f")


def _affine(
    y: np.ndarray, gain: np.ndarray, shift: np.ndarray, kind: int = 0, other: np.ndarray = _NOTHING
) -> np.ndarray:
    """activation(y·gain + shift) + other. The factors are [C] or [N,C]."""
    factors, out = np.empty((len(y), 2, y.shape[3]), "f"), buffers.empty(y.shape)
    factors[:, 0], factors[:, 1] = gain, shift
    threads.run(loops.affine, len(y), y.size, y, factors, kind, other, out)
    return out


def _sums(g: np.ndarray, y: np.ndarray, factors: np.ndarray, kind: int = 0) -> np.ndarray:
    """[N,2,C]: each image's sums of g and of g·(y − centre).

    `factors` are a gain, a shift and that centre. g first goes back through the activation of
    y·gain + shift.
    """
    sums = np.empty((len(y), 2, y.shape[3]), "f")
    threads.run(loops.sums, len(y), y.size, g, y, factors, kind, sums)
    return sums

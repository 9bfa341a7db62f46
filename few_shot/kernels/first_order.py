"""Whole blocks with batch statistics, forward and backward, with the small algebra in NumPy.

Each returns its output, the moments that it normalised by, and a function from the output's
gradient to those of its array arguments.
"""

from collections.abc import Callable, Sequence

import numpy as np

from few_shot.kernels import channels, normalisation
from few_shot.kernels.convolution import convolve, convolve_backward
from few_shot.kernels.first_block import Patches

Backward = Callable[[np.ndarray], list[np.ndarray]]
Done = tuple[np.ndarray, list[np.ndarray], Backward]


def conv_blocks(images: np.ndarray, counted: int, epsilon: float, *weights: np.ndarray) -> Done:
    """Conv4's, each with a kernel, a bias, a scale and a shift: [N,C,H,W] -> [N,O,h,w]."""
    x, moments, backwards = images[None], [], []
    for start in range(0, len(weights), 4):
        block = _later_block if start else _first_block
        x, own, backward = block(x, counted, epsilon, weights[start : start + 4])
        moments += own
        backwards.append(backward)

    def backward_through_all(g: np.ndarray) -> list[np.ndarray]:
        gradients = [np.ascontiguousarray(g.transpose(0, 2, 3, 1))[None]]
        for backward in reversed(backwards):
            gradients[:1] = backward(gradients[0])
        return gradients

    return x[0].transpose(0, 3, 1, 2), moments, backward_through_all


def _first_block(
    images: np.ndarray, counted: int, epsilon: float, weights: Sequence[np.ndarray]
) -> Done:
    """As in `ops.fused`, with BatchNorm folded into the weights. The images get no gradient."""
    kernel, bias, scale, shift = weights
    taps = kernel.transpose(2, 3, 1, 0).reshape(-1, len(bias)).astype(np.float64)
    patches = Patches(images, images[:, 0].reshape(1, -1).mean(1))
    (mean,), (covariance,) = patches.moments(counted)
    spread, offset = covariance @ taps, -mean @ taps
    variance = (spread * taps).sum(0)
    r = (variance + epsilon) ** -0.5
    gain = scale * r
    folded = np.vstack([taps * gain, offset * gain + shift])[None].astype(np.float32, order="C")

    def backward(g: np.ndarray) -> list[np.ndarray]:
        (of_folded,) = patches.backward(g)
        of_taps, of_shift = of_folded[:-1], of_folded[-1]
        of_gain = (of_taps * taps).sum(0) + of_shift * offset
        of_taps = gain * (of_taps - np.outer(mean, of_shift) - spread * of_gain * r**2)
        of_kernel = of_taps.reshape(3, 3, -1, len(bias)).transpose(3, 2, 0, 1)
        return [of_kernel, np.zeros_like(bias), of_gain * r, of_shift]

    return patches.forward(folded), [(mean + patches.centre) @ taps + bias, variance], backward


def _later_block(
    x: np.ndarray, counted: int, epsilon: float, weights: Sequence[np.ndarray]
) -> Done:
    kernel, bias, scale, shift = (each[None] for each in weights)
    y = convolve(x, kernel)
    mean, variance = normalisation.moments(y, counted)
    pool = normalisation.NormalisedPool(mean, (variance + epsilon) ** -0.5, counted)

    def backward(g: np.ndarray) -> list[np.ndarray]:
        dy, of_scale, of_shift = pool.backward(y, scale, g)
        dx, of_kernel = convolve_backward(x, kernel, dy)
        return [dx, of_kernel[0], np.zeros_like(bias[0]), of_scale[0], of_shift[0]]

    return pool.forward(y, scale, shift), [(mean + bias)[0], variance[0]], backward


def unit(
    slope: float,
    epsilon: float,
    x: np.ndarray,
    kernel: np.ndarray,
    scale: np.ndarray,
    shift: np.ndarray,
    residual: np.ndarray | None = None,
) -> Done:
    """A ResNet's, on [N,H,W,C]: 3×3 convolution, BatchNorm, plus `residual`, and a leaky ReLU."""
    (y,) = convolve(x[None], kernel[None])
    (mean,), (variance,) = normalisation.moments(y[None], len(y))
    r = (variance + epsilon) ** -0.5
    gain, added = scale * r, np.full_like(mean, residual is not None)
    out = channels.blend(y, y if residual is None else residual, [mean, gain, added, shift], slope)

    def backward(g: np.ndarray) -> list[np.ndarray]:
        gated = channels.gate(g, out, slope)
        sums = normalisation.sum_products(gated[None], y[None], 0 * mean[None], mean[None], len(y))
        of_shift, of_scale, dense = sums[0, 0], sums[1, 0] * r, -gain / y[..., 0].size
        dy = channels.blend(y, gated, [mean, dense * of_scale * r, gain, dense * of_shift], 1)
        (dx,), (of_kernel,) = convolve_backward(x[None], kernel[None], dy[None])
        return [dx, of_kernel, of_scale, of_shift, *[gated] * (residual is not None)]

    return out, [mean, variance], backward

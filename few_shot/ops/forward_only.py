"""The kernels for passes that record no gradients, on Paddle's tensors."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import paddle
from paddle import Tensor

from few_shot.kernels import planes, transformer
from few_shot.kernels.planes import Planes, Window
from few_shot.ops.choice import runs_on_kernels
from few_shot.ops.stock import NORM_EPSILON, Moments
from few_shot.ops.tensors import as_array, as_tensor


def applies(images: Tensor, weights: Iterable[Tensor]) -> bool:
    if not runs_on_kernels(images) or images.size == 0:
        return False
    return not paddle.is_grad_enabled() or all(each.stop_gradient for each in (images, *weights))


def to_planes(maps: Tensor) -> Planes:
    return Planes.of(as_array(maps))


def from_planes(x: Planes) -> Tensor:
    return as_tensor(x.maps())


def convolve_and_normalise(
    x: Planes,
    kernel: Tensor,
    window: Window,
    affine: Sequence[Tensor],
    moments: Moments,
    slope: float,
    residual: Planes | None,
) -> Planes:
    """Convolution, BatchNorm by `moments` and its `affine` weights, `residual`, leaky ReLU."""
    scale, shift, mean, variance = map(as_array, (*affine, *moments))
    gain = scale / np.sqrt(variance + NORM_EPSILON)
    return planes.convolve(x, as_array(kernel), window, gain, shift - mean * gain, slope, residual)


def project_patches(images: Tensor, kernel: Tensor, bias: Tensor) -> Tensor:
    """[N,C,H,W] -> [N,O,h,w], by a convolution whose stride is its size."""
    window, shift = Window(kernel.shape[-1], kernel.shape[-1], 0), as_array(bias)
    x = planes.convolve(to_planes(images), as_array(kernel), window, np.ones_like(shift), shift)
    return from_planes(x)


def transform(
    tokens: Tensor,
    layers: Sequence[Sequence[Sequence[Tensor]]],
    heads: int,
    epsilon: float,
    wanted: int,
    tanh: bool,
) -> Tensor:
    """Tokens [N,L,D] -> [N,wanted,D]. Each layer lists the weights of `transformer.Layer`."""
    arrays = [transformer.Layer._make([*map(_as_arrays, layer), tanh]) for layer in layers]
    return as_tensor(transformer.transform(as_array(tokens), arrays, heads, epsilon, wanted))


def _as_arrays(part: Sequence[Tensor]) -> Any:
    return tuple(map(as_array, part)) if len(part) > 1 else as_array(part[0])

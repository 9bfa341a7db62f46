"""The kernels for passes that record no gradients, on Paddle's tensors."""

from collections.abc import Iterable, Sequence

import numpy as np
import paddle
from paddle import Tensor

from few_shot.kernels import buffers, planes, transformer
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
    tokens: Tensor, layers: Sequence[transformer.Layer], heads: int, epsilon: float, wanted: int
) -> Tensor:
    """Tokens [N,L,D] -> [N,wanted,D]"""
    return as_tensor(transformer.transform(as_array(tokens), layers, heads, epsilon, wanted))


# Paddle's broadcasts, transposes and sums would take a third of a transformer's time.


def as_tokens(patches: Tensor, positions: Tensor) -> Tensor:
    """[N,D,h,w] -> [N,h·w,D], plus `positions` [h·w,D]."""
    tokens = as_array(patches).reshape(*patches.shape[:2], -1).swapaxes(1, 2)
    return as_tensor(np.add(tokens, as_array(positions), order="C"))


def layer_norm(x: Tensor, scale: Tensor, shift: Tensor, epsilon: float) -> Tensor:
    standard = _standardised(x, epsilon)
    standard *= as_array(scale)
    standard += as_array(shift)
    return as_tensor(standard)


def token_moments(x: Tensor, epsilon: float) -> tuple[Tensor, Tensor]:
    """As `stock.token_moments`."""
    standard = _standardised(x, epsilon)
    mean = standard.mean(1)
    standard -= mean[:, None]
    return as_tensor(mean), as_tensor(np.einsum("nld,nld->nd", standard, standard) / x.shape[1])


def _standardised(x: Tensor, epsilon: float) -> np.ndarray:
    values = as_array(x)
    centred = np.subtract(values, values.mean(-1, keepdims=True), buffers.empty(values.shape))
    variance = np.einsum("...d,...d->...", centred, centred) / values.shape[-1]
    centred *= (variance[..., None] + epsilon) ** -0.5
    return centred


def thirds(x: Tensor) -> list[Tensor]:
    """Views, where `split` would copy."""
    return [as_tensor(part) for part in np.split(as_array(x), 3)]


def linear(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return as_tensor(as_array(x) @ as_array(weight).T + as_array(bias))

"""The kernels for passes that record no gradients, on Paddle's tensors."""

from collections.abc import Iterable, Sequence

import numpy as np
import paddle
from paddle import Tensor

from few_shot.kernels import buffers, channels, convolution, planes, transformer
from few_shot.kernels.planes import Planes, Window
from few_shot.kernels.simd import LANES
from few_shot.kernels.winograd import TILE
from few_shot.ops.choice import runs_on_kernels
from few_shot.ops.stock import NORM_EPSILON, Moments
from few_shot.ops.tensors import as_array, as_tensor

# Each convolution leaves its maps in its own layout: planes, or [N,H,W,C] for Winograd.
Maps = Planes | np.ndarray

_LEAST_PIXELS, _MOST_PAIRS = 256, 320 * 320


def applies(images: Tensor, weights: Iterable[Tensor]) -> bool:
    if not runs_on_kernels(images) or images.size == 0:
        return False
    return not paddle.is_grad_enabled() or all(each.stop_gradient for each in (images, *weights))


def enter(maps: Tensor) -> Maps:
    return as_array(maps).transpose(0, 2, 3, 1)


def leave(x: Maps) -> Tensor:
    return as_tensor(_channels_first(x))


def _channels_first(x: Maps) -> np.ndarray:
    return x.maps() if isinstance(x, Planes) else x.transpose(0, 3, 1, 2)


def _as_planes(x: Maps) -> Planes:
    return x if isinstance(x, Planes) else Planes.of(_channels_first(x))


def _channels_last(x: Maps) -> np.ndarray:
    if isinstance(x, np.ndarray) and x.flags.c_contiguous:
        return x
    view = _channels_first(x).transpose(0, 2, 3, 1)
    (out := buffers.empty(view.shape))[:] = view
    return out


def convolve_and_normalise(
    x: Maps,
    kernel: Tensor,
    window: Window,
    affine: Sequence[Tensor],
    moments: Moments,
    slope: float,
    residual: Maps | None,
) -> Maps:
    """Convolution, BatchNorm by `moments` and its `affine` weights, `residual`, leaky ReLU."""
    weight, scale, shift, mean, variance = map(as_array, (kernel, *affine, *moments))
    gain = scale / np.sqrt(variance + NORM_EPSILON)
    if _suits_winograd(_channels_first(x).shape, weight, window):
        (y,) = convolution.convolve(_channels_last(x)[None], weight[None])
        factors = [mean, gain, np.full_like(gain, residual is not None), shift]
        return channels.blend(
            y, y if residual is None else _channels_last(residual), factors, slope
        )
    added = None if residual is None else _as_planes(residual)
    return planes.convolve(_as_planes(x), weight, window, gain, shift - mean * gain, slope, added)


def _suits_winograd(shape: Sequence[int], weight: np.ndarray, window: Window) -> bool:
    """It transforms the kernel in every call. That pays for a small kernel and many pixels."""
    images, inputs, height, width = shape
    fits = window == (3, 1, 1) and inputs % LANES == len(weight) % LANES == 0
    is_large = min(height, width) >= TILE and images * height * width >= _LEAST_PIXELS
    return fits and is_large and inputs * len(weight) <= _MOST_PAIRS


def max_pool(x: Maps, window: Window) -> Maps:
    if isinstance(x, Planes) or x.shape[3] % LANES:
        return planes.max_pool(_as_planes(x), window)
    return channels.Pooling(x := _channels_last(x), window).pick(x)


def project_patches(images: Tensor, kernel: Tensor, bias: Tensor) -> Tensor:
    """[N,C,H,W] -> [N,O,h,w], by a convolution whose stride is its size."""
    window, shift = Window(kernel.shape[-1], kernel.shape[-1], 0), as_array(bias)
    x = Planes.of(as_array(images))
    return leave(planes.convolve(x, as_array(kernel), window, np.ones_like(shift), shift))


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

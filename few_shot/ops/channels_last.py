"""The deeper backbones' operations on the CPU kernels, for maps [N,H,W,C].

Each PyLayer's backward pass is made of these PyLayers again, which gives second derivatives. The
algebra of the statistics is small, and is left to Paddle.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
import paddle
from paddle import Tensor
from paddle.autograd import PyLayer

from few_shot.kernels import buffers, channels, first_order, normalisation
from few_shot.kernels.planes import Window
from few_shot.ops import shortcut, stock
from few_shot.ops.choice import _WIDTH_MULTIPLE, runs_on_kernels
from few_shot.ops.kernel_layers import Convolution, Gradients, NormalisePool, _save, _wanted
from few_shot.ops.stock import NORM_EPSILON, Moments
from few_shot.ops.tensors import as_array, as_tensor

Linear = Callable[[np.ndarray], np.ndarray]


def applies(images: Tensor, kernels: Iterable[Tensor]) -> bool:
    whole_vectors = all(kernel.shape[0] % _WIDTH_MULTIPLE == 0 for kernel in kernels)
    return runs_on_kernels(images) and images.size > 0 and whole_vectors


def enter(maps: Tensor) -> Tensor:
    """[N,C,H,W] -> [N,H,W,C]. Paddle's own transposition is several times slower."""
    return _Linear.apply(maps, _channels_last, _channels_first)


def leave(x: Tensor) -> Tensor:
    return _Linear.apply(x, _channels_first, _channels_last)


def _channels_last(maps: np.ndarray) -> np.ndarray:
    return maps.transpose(0, 2, 3, 1).copy()


def _channels_first(x: np.ndarray) -> np.ndarray:
    return x.transpose(0, 3, 1, 2).copy()


def convolve(x: Tensor, kernel: Tensor, window: Window) -> Tensor:
    """[N,H,W,I] and [O,I,k,k] -> [N,h,w,O]"""
    outputs, inputs = kernel.shape[:2]
    if window == (1, 1, 0):
        y = paddle.matmul(x.reshape([-1, inputs]), kernel.reshape([0, 0]), transpose_y=True)
        return y.reshape([*x.shape[:3], outputs])
    if window != (3, 1, 1):
        return stock.convolve(x.transpose([0, 3, 1, 2]), kernel, window).transpose([0, 2, 3, 1])
    if spare := -inputs % _WIDTH_MULTIPLE:  # An image's few channels: blank ones fill the vector.
        # A product, because Paddle's concat with a constant can fail in a second derivative.
        widen = paddle.eye(inputs, inputs + spare, x.dtype)
        x = paddle.matmul(x, widen)
        kernel = paddle.matmul(widen, kernel.reshape([0, 0, 9]), transpose_x=True)
        kernel = kernel.reshape([0, 0, 3, 3])
    y = Convolution.apply(x.reshape([1, *x.shape]), kernel.reshape([1, *kernel.shape]))
    return y.reshape(y.shape[1:])


def unit(
    x: Tensor,
    weights: Sequence[Tensor],
    window: Window,
    statistics: int | Moments | None,
    slope: float,
    residual: Tensor | None = None,
) -> tuple[Tensor, Moments]:
    """Convolution, BatchNorm, plus `residual`, and a leaky ReLU, by a kernel, scale and shift."""
    kernel, scale, shift = weights
    is_plain = statistics is None and window == (3, 1, 1) and x.shape[3] % _WIDTH_MULTIPLE == 0
    if is_plain and shortcut.allowed():
        inputs = x, *weights, *([] if residual is None else [residual])
        out, (moments,) = shortcut.shortcut(partial(first_order.unit, slope, NORM_EPSILON), *inputs)
        return out, moments
    y, moments = batch_norm(convolve(x, kernel, window), scale, shift, statistics)
    return leaky_relu(y, slope, residual), moments


def normalise_pool(
    y: Tensor, scale: Tensor, shift: Tensor, given: Moments | None
) -> tuple[Tensor, Moments]:
    """BatchNorm, by the batch unless moments are `given`; 2×2 max pooling; and ReLU."""
    counted = 0 if given else y.shape[0]
    moments = given or Moments(*map(as_tensor, normalisation.moments(as_array(y)[None], counted)))
    mean, variance = (as_array(each).reshape(1, -1) for each in moments)
    run = normalisation.NormalisedPool(mean, (variance + NORM_EPSILON) ** -0.5, counted)
    out = NormalisePool.apply(*(each.reshape([1, *each.shape]) for each in (y, scale, shift)), run)
    return out.reshape(out.shape[1:]), moments


def pair_sums(a: Tensor, b: Tensor) -> Tensor:
    """[T,A,...] and [T,B,...] -> [T,A,B,...]"""
    count = a.shape[1]

    def spread(both: np.ndarray) -> np.ndarray:
        out = buffers.empty((len(both), count, both.shape[1] - count, *both.shape[2:]))
        return np.add(both[:, :count, None], both[:, None, count:], out)

    def gather(pairs: np.ndarray) -> np.ndarray:
        return np.concatenate([pairs.sum(2), pairs.sum(1)], 1)

    return _Linear.apply(paddle.concat([a, b], 1), spread, gather)


def batch_norm(
    x: Tensor, scale: Tensor, shift: Tensor, statistics: int | Moments | None
) -> tuple[Tensor, Moments]:
    """By the whole batch, by that many of its first images, or by given moments [C]."""
    each_image = paddle.zeros([x.shape[0], x.shape[3]], x.dtype)
    if isinstance(statistics, Moments):
        centre, offset, variance = as_array(statistics.mean), 0 * shift, statistics.variance
        centres = centre + as_array(each_image)
    else:
        counted, centre = statistics or x.shape[0], _near_means(x)[0]
        centres = centre + as_array(each_image)
        shares = as_tensor((np.arange(x.shape[0]) < counted)[:, None] / counted)
        offset, square = ((each * shares).sum(0) for each in _image_moments(x, centres))
        variance = square - offset * offset
    gain = scale * (variance + NORM_EPSILON).rsqrt()
    y = _Scale.apply(x, gain + each_image, shift - offset * gain + each_image, centres)
    return y, Moments(as_tensor(centre + as_array(offset)), variance.detach())


def group_norm(x: Tensor, bias: Tensor, groups: int, scale: Tensor, shift: Tensor) -> Tensor:
    """Of x + bias [C], which is never formed."""

    def over_group(values: Tensor) -> Tensor:
        grouped = values.reshape([x.shape[0], groups, -1])
        return (grouped.mean(2, keepdim=True) + paddle.zeros_like(grouped)).reshape([0, -1])

    centres = _near_means(x)
    offset, square = _image_moments(x, centres)
    means = as_tensor(centres) + offset + bias
    gap = means - over_group(means)
    gain = scale * (over_group(square - offset * offset + gap * gap) + NORM_EPSILON).rsqrt()
    return _Scale.apply(x, gain, (gap - offset) * gain + shift, centres)


def leaky_relu(x: Tensor, slope: float, residual: Tensor | None = None) -> Tensor:
    """Of x + residual, for a slope that is not negative."""
    if residual is None:
        return x if slope == 1 else _Activate.apply(slope, x)
    return _Activate.apply(slope, x, residual)


def max_pool(x: Tensor, window: Window) -> Tensor:
    pooling = channels.Pooling(as_array(x), window)
    return _Linear.apply(x, pooling.pick, pooling.put_back)


def _near_means(x: Tensor) -> np.ndarray:
    """[N,C]. Sums taken around these do not cancel in float32."""
    return as_array(x)[:, x.shape[1] // 2].mean(1)


def _image_moments(x: Tensor, centres: np.ndarray) -> list[Tensor]:
    """The means [N,C] of x − centres, and of its square."""
    return [total * (1 / (x.shape[1] * x.shape[2])) for total in _Squares.apply(x, centres)]


class _Scale(PyLayer):
    """(x − centre)·gain + shift, for factors [N,C]."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, gain: Tensor, shift: Tensor, centre: np.ndarray) -> Tensor:
        ctx.centre = centre
        values, *factors = _save(ctx, x, gain, shift)
        return as_tensor(channels.scale(values, centre, *factors))

    @staticmethod
    def backward(ctx: Any, g: Tensor) -> Gradients:
        (x, gain, _), zero = ctx.saved_tensor(), np.zeros_like(ctx.centre)
        of_shift, of_gain = _Sums.apply(g, x, zero, ctx.centre)
        return _wanted(ctx, [_Scale.apply(g, gain, as_tensor(zero), zero), of_gain, of_shift])


class _Sums(PyLayer):
    """See `channels.sums`."""

    @staticmethod
    def forward(
        ctx: Any, u: Tensor, y: Tensor, u_centre: np.ndarray, y_centre: np.ndarray
    ) -> tuple[Tensor, ...]:
        ctx.centres = u_centre, y_centre
        return tuple(map(as_tensor, channels.sums(*_save(ctx, u, y), *ctx.centres).copy()))

    @staticmethod
    def backward(ctx: Any, of_plain: Tensor, of_products: Tensor) -> Gradients:
        (u, y), (u_centre, y_centre) = ctx.saved_tensor(), ctx.centres
        of_u = _Scale.apply(y, of_products, of_plain, y_centre)
        of_y = _Scale.apply(u, of_products, paddle.zeros_like(of_plain), u_centre)
        return _wanted(ctx, [of_u, of_y])


class _Squares(PyLayer):
    """`_Sums` of a map with itself, in half the passes."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, centre: np.ndarray) -> tuple[Tensor, ...]:
        ctx.centre, (values,) = centre, _save(ctx, x)
        return tuple(map(as_tensor, channels.sums(values, values, centre, centre).copy()))

    @staticmethod
    def backward(ctx: Any, of_plain: Tensor, of_squares: Tensor) -> Tensor:
        return _Scale.apply(*ctx.saved_tensor(), of_squares * 2, of_plain, ctx.centre)


class _Activate(PyLayer):
    """The leaky ReLU of one map, or of the sum of two."""

    @staticmethod
    def forward(ctx: Any, slope: float, *terms: Tensor) -> Tensor:
        residual = as_array(terms[1]) if len(terms) > 1 else None
        out = channels.activate(as_array(terms[0]), residual, slope)
        ctx.gate = lambda g: channels.gate(g, out, slope)
        ctx.wanted = [not term.stop_gradient for term in terms]
        return as_tensor(out)

    @staticmethod
    def backward(ctx: Any, g: Tensor) -> Gradients:
        # One array for each term, because Paddle adds into gradients in place.
        return _wanted(ctx, [_Linear.apply(g, ctx.gate, ctx.gate) for _ in ctx.wanted])


class _Linear(PyLayer):
    """A fixed linear map, given with its transpose."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, function: Linear, transpose: Linear) -> Tensor:
        ctx.reverse = transpose, function
        return as_tensor(function(as_array(x)))

    @staticmethod
    def backward(ctx: Any, g: Tensor) -> Tensor:
        return _Linear.apply(g, *ctx.reverse)

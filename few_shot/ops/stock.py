"""Conv4's blocks in Paddle's own operations, for any device and dtype, and for export."""

from collections.abc import Sequence

import paddle
import paddle.nn.functional as F
from paddle import Tensor

from few_shot.ops.types import NORM_EPSILON, Block, Moments


def conv_blocks(
    images: Tensor, blocks: Sequence[Block], statistics: int | Sequence[Moments] | None
) -> tuple[Tensor, list[Moments]]:
    """See `few_shot.ops.conv_blocks`. Tasks lie side by side, as groups of channels."""
    tasks = images.shape[0] if images.ndim == 5 else 1
    x = images.transpose([1, 0, 2, 3, 4]).flatten(1, 2) if images.ndim == 5 else images
    used = []
    for index, block in enumerate(blocks):
        kernel = block.kernel.reshape([-1, *block.kernel.shape[-3:]])
        bias, scale, shift = (vector.reshape([-1]) for vector in block[1:])
        x = _convolve(tie(x, kernel), kernel, bias, tasks)
        given = statistics[index] if isinstance(statistics, Sequence) else statistics
        x, moments = _normalise(x, scale, shift, given)
        x = F.relu(max_pool(x))  # The two commute, and this order has less to do.
        used.append(Moments(*(vector.reshape(block.bias.shape) for vector in moments)))
    if images.ndim == 5:
        x = x.reshape([x.shape[0], tasks, -1, *x.shape[2:]]).transpose([1, 0, 2, 3, 4])
    return x, used


def tie(x: Tensor, weight: Tensor) -> Tensor:
    """`x`, made to depend on `weight` if it depends on nothing.

    Paddle silently drops the second-order term of a convolution's weight unless the inner
    `paddle.grad` also passes through the convolution's input.
    """
    if _is_recording() and x.stop_gradient and not weight.stop_gradient:
        return x + 0 * weight.sum()
    return x


def max_pool(x: Tensor) -> Tensor:
    """2×2 pooling of [N,C,H,W] that, unlike Paddle's, can be differentiated twice."""
    if not _is_recording() or x.stop_gradient:
        return F.max_pool2d(x, 2)
    _, winners = F.max_pool2d(x.detach(), 2, return_mask=True)
    planes = [*x.shape[:2], -1]
    picked = paddle.take_along_axis(x.reshape(planes), winners.reshape(planes), 2, broadcast=False)
    return picked.reshape(winners.shape)


def _is_recording() -> bool:
    return paddle.in_dynamic_mode() and paddle.is_grad_enabled()


def _convolve(x: Tensor, kernel: Tensor, bias: Tensor, groups: int) -> Tensor:
    if groups > 1 and kernel.shape[1] == 1:
        # Paddle would take its depthwise kernel, which has no second derivative on a CPU.
        # A blank second channel in each group avoids that.
        planes = x.reshape([-1, 1, *x.shape[2:]])
        x = paddle.concat([planes, paddle.zeros_like(planes)], axis=1)
        x = x.reshape([-1, 2 * groups, *x.shape[2:]])
        kernel = paddle.concat([kernel, paddle.zeros_like(kernel)], axis=1)
    return F.conv2d(x, kernel, bias, padding=1, groups=groups)


def _normalise(
    x: Tensor, scale: Tensor, shift: Tensor, statistics: int | Moments | None
) -> tuple[Tensor, Moments]:
    if isinstance(statistics, Moments):
        # Copies, since a traced batch_norm works in place and refuses a view.
        mean, variance = (paddle.assign(vector.reshape([-1])) for vector in statistics)
        return F.batch_norm(x, mean, variance, scale, shift, epsilon=NORM_EPSILON), statistics
    if statistics is None:
        # With a momentum of zero, Paddle overwrites these two with the batch's statistics.
        moments = Moments(paddle.zeros_like(scale), paddle.ones_like(scale))
        return F.batch_norm(x, *moments, scale, shift, True, 0.0, NORM_EPSILON), moments
    mean = _channel_means(x[:statistics])
    centred = x - mean
    variance = _channel_means(centred[:statistics].square())
    gain = scale.reshape(variance.shape) * (variance + NORM_EPSILON).rsqrt()
    return centred * gain + shift.reshape(mean.shape), Moments(mean.detach(), variance.detach())


def _channel_means(x: Tensor) -> Tensor:
    """[N,C,H,W] -> [1,C,1,1]. Over all three axes at once, Paddle's float32 sum loses digits."""
    return x.mean(3, keepdim=True).mean(2, keepdim=True).mean(0, keepdim=True)

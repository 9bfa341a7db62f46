"""Gradient descent on many tasks at once, each with its own copy of the weights."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import paddle
from paddle import Tensor
from paddle.autograd import PyLayer

from few_shot.kernels import buffers
from few_shot.ops.choice import runs_on_kernels
from few_shot.ops.kernel_layers import Gradients
from few_shot.ops.tensors import as_array, as_tensor

_VALUES_WORTH_RECYCLING = 30_000


def inner_steps(
    loss_of: Callable[[list[Tensor]], Tensor],
    weights: Sequence[Tensor],
    tasks: int,
    rates: Sequence[Tensor | float],
    steps: int,
    order: int,
) -> Iterator[list[Tensor]]:
    """The tasks' weights [T,…] after each step down `loss_of`, a sum over the tasks.

    The results are differentiable in `weights` and `rates` if gradients are being recorded:
    through the steps' own gradients at `order` 2, and around them at 1.
    """
    recording = paddle.is_grad_enabled()
    exact = recording and order == 2
    current = [copy_for_tasks(weight, tasks) for weight in weights]
    for _ in range(steps):
        with paddle.enable_grad():
            inputs = [w if exact and not w.stop_gradient else _as_leaf(w) for w in current]
            gradients = paddle.grad(loss_of(inputs), inputs, create_graph=exact, allow_unused=True)
        current = [step(*each) for each in zip(current, gradients, rates, strict=True)]
        yield current


def copy_for_tasks(weight: Tensor, tasks: int) -> Tensor:
    """[…] -> [T,…]"""
    if _is_large_on_kernels(weight, tasks):
        return CopyForTasks.apply(weight, tasks)
    return weight.expand([tasks, *weight.shape])


def step(weight: Tensor, gradient: Tensor | None, rate: Tensor | float) -> Tensor:
    """weight − rate·gradient, for a rate that is a number or has the shape [1]."""
    if gradient is None:
        return weight
    if _is_large_on_kernels(weight):
        rate = rate if isinstance(rate, Tensor) else paddle.full([1], rate, weight.dtype)
        return Step.apply(weight, gradient, rate)
    return weight - rate * gradient


def _is_large_on_kernels(tensor: Tensor, copies: int = 1) -> bool:
    return runs_on_kernels(tensor) and tensor.size * copies >= _VALUES_WORTH_RECYCLING


def _as_leaf(tensor: Tensor) -> Tensor:
    leaf = tensor.detach()
    leaf.stop_gradient = False
    return leaf


class CopyForTasks(PyLayer):
    """weight […] -> [T,…]"""

    @staticmethod
    def forward(ctx: Any, weight: Tensor, tasks: int) -> Tensor:
        copies = buffers.empty((tasks, *weight.shape))
        copies[:] = as_array(weight)
        return as_tensor(copies)

    @staticmethod
    def backward(ctx: Any, incoming: Tensor) -> Tensor:
        return as_tensor(as_array(incoming).sum(0))


class Step(PyLayer):
    """weight − rate·gradient, for a rate with one element."""

    @staticmethod
    def forward(ctx: Any, weight: Tensor, gradient: Tensor, rate: Tensor) -> Tensor:
        ctx.wanted = [not tensor.stop_gradient for tensor in (weight, gradient, rate)]
        ctx.rate, array = rate.item(), as_array(gradient)
        ctx.gradient = None if rate.stop_gradient else array
        stepped = _scaled(array, -ctx.rate)
        stepped += as_array(weight)
        return as_tensor(stepped)

    @staticmethod
    def backward(ctx: Any, incoming: Tensor) -> Gradients:
        array = as_array(incoming)
        makers = (
            lambda: _scaled(array, 1),  # A copy, because Paddle adds into gradients in place.
            lambda: _scaled(array, -ctx.rate),
            lambda: -_scaled(array, ctx.gradient).reshape(1, -1).sum(1),
        )
        pairs = zip(makers, ctx.wanted, strict=True)
        return tuple(as_tensor(make()) if wanted else None for make, wanted in pairs)


def _scaled(array: np.ndarray, factor: float | np.ndarray) -> np.ndarray:
    return np.multiply(array, factor, out=buffers.empty(array.shape))

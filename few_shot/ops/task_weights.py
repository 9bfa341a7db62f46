"""Copying weights for each task and stepping them, in recycled memory.

Paddle would allocate several fresh megabytes for each operation, and fault in every page. Only the
outer backward pass goes through these, so they need no second derivative.
"""

from typing import Any

import numpy as np
from paddle import Tensor
from paddle.autograd import PyLayer

from few_shot.kernels import buffers
from few_shot.ops.kernel_layers import Gradients, as_array, as_tensor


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

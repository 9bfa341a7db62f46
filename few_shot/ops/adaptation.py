"""Gradient descent on many tasks at once, each with its own copy of the weights."""

from collections.abc import Callable, Iterator, Sequence

import paddle
from paddle import Tensor

from few_shot.ops.choice import copy_for_tasks, step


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
            gradients = paddle.grad(loss_of(inputs), inputs, create_graph=exact)
        current = [step(*each) for each in zip(current, gradients, rates, strict=True)]
        yield current


def _as_leaf(tensor: Tensor) -> Tensor:
    leaf = tensor.detach()
    leaf.stop_gradient = False
    return leaf

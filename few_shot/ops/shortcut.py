"""One step of autograd in place of dozens, each of which costs more than its arithmetic."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import paddle
from paddle import Tensor
from paddle.autograd import PyLayer

from few_shot.kernels.first_order import Done
from few_shot.ops.kernel_layers import Gradients, _save, _wanted
from few_shot.ops.stock import Moments
from few_shot.ops.tensors import as_array, as_tensor

_allowed = ContextVar("shortcuts", default=False)


@contextmanager
def first_order_only(promised: bool = True) -> Iterator[None]:
    """A promise that no second derivative will be taken of what a backbone computes inside."""
    token = _allowed.set(promised)
    try:
        yield
    finally:
        _allowed.reset(token)


def allowed() -> bool:
    return _allowed.get()


def shortcut(function: Callable[..., Done], *inputs: Tensor) -> tuple[Tensor, list[Moments]]:
    """One of `kernels.first_order`, on tensors: its output, and the moments that it used."""
    moments: list[Tensor] = []
    out = _Shortcut.apply(function, moments.extend, *inputs)
    return out, [*map(Moments, moments[::2], moments[1::2])]


class _Shortcut(PyLayer):
    @staticmethod
    def forward(ctx: Any, function: Any, keep: Any, *inputs: Tensor) -> Tensor:
        out, moments, ctx.gradients = function(*_save(ctx, *inputs))
        keep(map(as_tensor, moments))
        return as_tensor(out)

    @staticmethod
    def backward(ctx: Any, g: Tensor) -> Gradients:
        if paddle.is_grad_enabled():
            raise RuntimeError("Under `first_order_only`, there is no second derivative.")
        return _wanted(ctx, [as_tensor(each) for each in ctx.gradients(as_array(g))])

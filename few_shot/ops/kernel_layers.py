"""The kernels as PyLayers. Each backward pass is a PyLayer too, which gives second derivatives."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from paddle import Tensor
from paddle.autograd import PyLayer

from few_shot.kernels.convolution import convolve, convolve_backward
from few_shot.kernels.first_block import Patches
from few_shot.kernels.normalisation import NormalisedPool
from few_shot.ops.tensors import as_array, as_tensor

Gradients = tuple[Tensor | None, ...]


def _save(ctx: Any, *inputs: Tensor) -> list[np.ndarray]:
    ctx.save_for_backward(*inputs)
    ctx.wanted = [not tensor.stop_gradient for tensor in inputs]
    return [as_array(tensor) for tensor in inputs]


def _wanted(ctx: Any, gradients: Sequence[Tensor]) -> Gradients:
    # Paddle refuses a gradient for an input that takes none.
    return tuple(g if wanted else None for g, wanted in zip(gradients, ctx.wanted, strict=True))


class Convolution(PyLayer):
    """x [T,N,H,W,I] and w [T,O,I,3,3] -> [T,N,H,W,O]"""

    @staticmethod
    def forward(ctx: Any, x: Tensor, w: Tensor) -> Tensor:
        return as_tensor(convolve(*_save(ctx, x, w)))

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> Gradients:
        return _wanted(ctx, _ConvolutionBackward.apply(*ctx.saved_tensor(), dy))


class _ConvolutionBackward(PyLayer):
    @staticmethod
    def forward(ctx: Any, x: Tensor, w: Tensor, dy: Tensor) -> tuple[Tensor, ...]:
        return tuple(map(as_tensor, convolve_backward(*_save(ctx, x, w, dy))))

    @staticmethod
    def backward(ctx: Any, of_dx: Tensor, of_dw: Tensor) -> Gradients:
        # The convolution is bilinear, so its second derivatives are itself and its first.
        x, w, dy, ux, uw = map(as_array, (*ctx.saved_tensor(), of_dx, of_dw))
        gradients = *convolve_backward(ux, uw, dy), convolve(x, uw, onto=convolve(ux, w))
        return _wanted(ctx, [as_tensor(each) for each in gradients])


class NormalisePool(PyLayer):
    """y [T,N,H,W,C], scale and shift [T,C] -> [T,N,H/2,W/2,C]"""

    @staticmethod
    def forward(ctx: Any, y: Tensor, scale: Tensor, shift: Tensor, run: NormalisedPool) -> Tensor:
        ctx.run = run
        return as_tensor(run.forward(*_save(ctx, y, scale, shift)))

    @staticmethod
    def backward(ctx: Any, g: Tensor) -> Gradients:
        y, scale, _ = ctx.saved_tensor()
        return _wanted(ctx, _NormalisePoolBackward.apply(y, scale, g, ctx.run))


class _NormalisePoolBackward(PyLayer):
    @staticmethod
    def forward(
        ctx: Any, y: Tensor, scale: Tensor, g: Tensor, run: NormalisedPool
    ) -> tuple[Tensor, ...]:
        ctx.run = run
        return tuple(map(as_tensor, run.backward(*_save(ctx, y, scale, g))))

    @staticmethod
    def backward(ctx: Any, *incoming: Tensor) -> Gradients:
        gradients = ctx.run.backward_again(*map(as_array, (*ctx.saved_tensor(), *incoming)))
        return _wanted(ctx, [as_tensor(each) for each in gradients])


class FirstBlock(PyLayer):
    """Weights [T,9C+1,O] with BatchNorm folded in -> [T,N,H/2,W/2,O]"""

    @staticmethod
    def forward(ctx: Any, weights: Tensor, patches: Patches) -> Tensor:
        ctx.patches = patches
        return as_tensor(patches.forward(as_array(weights)))

    @staticmethod
    def backward(ctx: Any, g: Tensor) -> Tensor:
        return _FirstBlockBackward.apply(g, ctx.patches)


class _FirstBlockBackward(PyLayer):
    @staticmethod
    def forward(ctx: Any, g: Tensor, patches: Patches) -> Tensor:
        ctx.patches = patches
        return as_tensor(patches.backward(as_array(g)))

    @staticmethod
    def backward(ctx: Any, of_weights: Tensor) -> Tensor:
        return as_tensor(ctx.patches.repeat(as_array(of_weights)))

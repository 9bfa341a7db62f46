"""The layers of a pre-norm transformer, on tokens [N,L,D]."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import paddle
from paddle import Tensor, nn

from few_shot.backbones._passes import Chain, KernelPass, Pass
from few_shot.backbones._weights import Affine, Dense, Kernel, Scale
from few_shot.kernels import transformer
from few_shot.kernels.planes import Window
from few_shot.ops import forward_only, stock
from few_shot.ops.tensors import as_array

HEAD_WIDTH = 64
EPSILON = 1e-6


class Patches(Kernel):
    def __init__(self, channels: int, width: int, side: int) -> None:
        super().__init__(channels, width, Window(side, side, 0))
        self.bias = self.create_parameter([width], dtype=self.weight.dtype, is_bias=True)

    def forward(self, images: Tensor, run: Pass) -> Tensor:
        """[N,C,H,W] -> [N,D,h,w]"""
        kernel, bias = run.weights(self)
        if isinstance(run, KernelPass):
            return forward_only.project_patches(images, kernel, bias)
        return stock.convolve(images, kernel, self.window, bias)


class Norm(Affine):
    def forward(self, x: Tensor, run: Pass) -> Tensor:
        scale, shift = run.weights(self)
        return run.tokens.layer_norm(x, scale, shift, EPSILON)


class Linear(Dense):
    def forward(self, x: Tensor, run: Pass) -> Tensor:
        weight, bias = run.weights(self)
        return paddle.matmul(x, weight, transpose_y=True) + bias


class Attention(nn.Layer):
    """`scaled` gives each channel of the branch a learnt factor."""

    def __init__(self, width: int, scaled: bool = False) -> None:
        super().__init__()
        self.norm = Norm(width)
        self.query, self.key, self.value, self.output = (Linear(width, width) for _ in range(4))
        self.scale = Scale(width) if scaled else None

    def forward(self, x: Tensor, run: Pass) -> Tensor:
        normed, by_head = self.norm(x, run), [0, 0, x.shape[2] // HEAD_WIDTH, HEAD_WIDTH]
        query, key, value = (
            linear(normed, run).reshape(by_head).transpose([0, 2, 1, 3])
            for linear in (self.query, self.key, self.value)
        )
        attention = stock.softmax(paddle.matmul(query * HEAD_WIDTH**-0.5, key, transpose_y=True))
        mixed = paddle.matmul(attention, value).transpose([0, 2, 1, 3]).reshape([0, 0, x.shape[2]])
        return x + _scaled(self.output(mixed, run), self.scale, run)


class Mlp(nn.Layer):
    """`tanh` chooses the approximate GELU."""

    def __init__(self, width: int, scaled: bool = False, tanh: bool = False) -> None:
        super().__init__()
        self.norm, self.tanh = Norm(width), tanh
        self.expand, self.contract = Linear(width, 4 * width), Linear(4 * width, width)
        self.scale = Scale(width) if scaled else None

    def forward(self, x: Tensor, run: Pass) -> Tensor:
        hidden = (stock.tanh_gelu if self.tanh else stock.gelu)(self.expand(self.norm(x, run), run))
        return x + _scaled(self.contract(hidden, run), self.scale, run)


def _scaled(x: Tensor, scale: Scale | None, run: Pass) -> Tensor:
    return x if scale is None else x * run.weight(scale)


def transform(x: Tensor, blocks: Sequence[Chain], run: Pass, wanted: int | None = None) -> Tensor:
    """Through `blocks`, each an Attention and an Mlp -> the first `wanted` tokens, or all."""
    if not isinstance(run, KernelPass):
        for block in blocks:
            x = block(x, run)
        return x[:, :wanted] if wanted else x
    _, count, width = x.shape
    layers = [_for_kernels(block[0], block[1], run) for block in blocks]
    return forward_only.transform(x, layers, width // HEAD_WIDTH, EPSILON, wanted or count)


def _for_kernels(attention: Attention, mlp: Mlp, run: KernelPass) -> transformer.Layer:
    parts: list[Any] = []
    for branch in attention, mlp:
        scale, shift = map(as_array, run.weights(branch.norm))
        linears = (part for part in branch.children() if isinstance(part, Linear))
        parts += [(scale, shift), *(run.products.dense(id(x), *run.weights(x)) for x in linears)]
        parts += [
            np.ones_like(scale) if branch.scale is None else as_array(run.weight(branch.scale))
        ]
    return transformer.Layer._make([*parts, mlp.tanh])

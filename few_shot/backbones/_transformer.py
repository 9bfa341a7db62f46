"""The blocks of a pre-norm transformer, on tokens [N,L,D]."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import paddle
from paddle import Tensor, nn

from few_shot.backbones._passes import Chain, KernelPass, Pass
from few_shot.backbones._weights import Affine, Dense, Scale
from few_shot.kernels import transformer
from few_shot.kernels.functions import GELUS
from few_shot.ops import forward_only, stock
from few_shot.ops.tensors import as_array


class Blocks(NamedTuple):
    width: int
    depth: int
    heads: int
    hidden: int
    epsilon: float = 1e-6
    activation: str = "gelu"
    scaled: bool = False  # whether each channel of a branch has a learnt factor
    causal: bool = False

    def new(self) -> Chain:
        return Chain(Attention(self), Mlp(self))


class Norm(Affine):
    def __init__(self, form: Blocks) -> None:
        super().__init__(form.width)
        self.epsilon = form.epsilon

    def forward(self, x: Tensor, run: Pass) -> Tensor:
        return run.tokens.layer_norm(x, *run.weights(self), self.epsilon)


class Attention(nn.Layer):
    def __init__(self, form: Blocks) -> None:
        super().__init__()
        self.form, self.norm, width = form, Norm(form), form.width
        self.query, self.key, self.value, self.output = (Dense(width, width) for _ in range(4))
        self.scale = Scale(width) if form.scaled else None

    def forward(self, x: Tensor, run: Pass) -> Tensor:
        normed, heads, width = self.norm(x, run=run), self.form.heads, self.form.width
        query, key, value = (
            dense(normed, run=run).reshape([0, 0, heads, width // heads]).transpose([0, 2, 1, 3])
            for dense in (self.query, self.key, self.value)
        )
        scores = paddle.matmul(query * (width // heads) ** -0.5, key, transpose_y=True)
        if self.form.causal:
            scores = scores + paddle.full_like(scores, -1e30).triu(1)
        mixed = paddle.matmul(stock.softmax(scores), value).transpose([0, 2, 1, 3])
        return _added(x, self.output(mixed.reshape([0, 0, width]), run=run), self.scale, run)


class Mlp(nn.Layer):
    def __init__(self, form: Blocks) -> None:
        super().__init__()
        self.activation, self.norm = form.activation, Norm(form)
        self.expand, self.contract = Dense(form.width, form.hidden), Dense(form.hidden, form.width)
        self.scale = Scale(form.width) if form.scaled else None

    def forward(self, x: Tensor, run: Pass) -> Tensor:
        hidden = stock.GELUS[self.activation](self.expand(self.norm(x, run=run), run=run))
        return _added(x, self.contract(hidden, run=run), self.scale, run)


def _added(x: Tensor, branch: Tensor, scale: Scale | None, run: Pass) -> Tensor:
    return x + (branch if scale is None else scale(branch, run=run))


def transform(x: Tensor, blocks: Sequence[Chain], run: Pass, wanted: int | None = None) -> Tensor:
    """Through `blocks` -> the first `wanted` tokens, or all."""
    if not (blocks and isinstance(run, KernelPass)) or (form := blocks[0][0].form).causal:
        for block in blocks:
            x = block(x, run=run)
        return x[:, :wanted] if wanted else x
    layers = [_for_kernels(*block.children(), run) for block in blocks]  # type: ignore[call-arg]
    return forward_only.transform(x, layers, form.heads, form.epsilon, wanted or x.shape[1])


def _for_kernels(attention: Attention, mlp: Mlp, run: KernelPass) -> transformer.Layer:
    parts: list[Any] = []
    for branch in attention, mlp:
        scale, shift = map(as_array, run.weights(branch.norm))
        linears = (part for part in branch.children() if isinstance(part, Dense))
        parts += [(scale, shift), *(run.products.dense(id(x), *run.weights(x)) for x in linears)]
        parts += [
            np.ones_like(scale) if branch.scale is None else as_array(run.weight(branch.scale))
        ]
    return transformer.Layer._make([*parts, GELUS[mlp.activation]])

"""The one vision transformer: patches, the blocks, and a way to pool their tokens."""

import functools
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import paddle
from paddle import Tensor, nn

from few_shot.backbones._passes import Chain, KernelPass, LayeredBackbone, Pass
from few_shot.backbones._transformer import Blocks, Mlp, Norm, transform
from few_shot.backbones._weights import Dense, Kernel
from few_shot.core.weights import uniform
from few_shot.errors import FewShotError
from few_shot.kernels.planes import Window
from few_shot.ops import forward_only, stock
from few_shot.ops.precision import Products
from few_shot.ops.tensors import to_tensor

# The lengths of a block's means and deviations, beside a pooled output of length 1.
_MEAN_LENGTH, _DEVIATION_LENGTH = 0.5, 1.0


class TransformerForm(NamedTuple):
    blocks: Blocks
    patch: int
    grid: int  # patches along a side in pretraining
    pooling: str = "token"  # the class token; that through "tanh" or a "projection"; or "attention"
    projection: int = 0
    registers: int = 0
    antialias: bool = False  # in resizing the positions
    first_norm: bool = False
    taps: bool = False  # also give the moments of two inner blocks' patches, which tell surfaces
    text: tuple[float, bool] | None = None  # `text_offset` and `reads_any_script`

    def activations(self) -> float:
        width, depth, *_ = self.blocks
        return 12.5 * width * depth / self.patch**2

    def build(self, size: int) -> "VisionTransformer":
        return VisionTransformer(self._replace(blocks=Blocks(*self.blocks)), size)


class _Patches(Kernel):
    def __init__(self, width: int, side: int) -> None:
        super().__init__(3, width, Window(side, side, 0))
        self.bias = self.create_parameter([width], dtype=self.weight.dtype, is_bias=True)

    def forward(self, images: Tensor, run: Pass) -> Tensor:
        """[N,C,H,W] -> [N,D,h,w]"""
        kernel, bias = run.weights(self)
        if isinstance(run, KernelPass):
            return forward_only.project_patches(images, kernel, bias)
        return stock.convolve(images, kernel, self.window, bias)


class _Tokens(nn.Layer):
    def __init__(self, form: TransformerForm) -> None:
        super().__init__()
        self.form, width, count = form, form.blocks.width, form.grid**2
        shapes = {"class_token": [1, 1, width], "positions": [1, 1 + count, width]}
        shapes |= {"registers": [1, form.registers, width]} if form.registers else {}
        for name, shape in (
            {"weight": [count, width]} if form.pooling == "attention" else shapes
        ).items():
            setattr(
                self, name, self.create_parameter(shape, uniform(0.03), paddle.get_default_dtype())
            )

    def forward(self, patches: Tensor, run: Pass) -> Tensor:
        """[N,D,h,w] -> [N,L,D]: any class token, any registers, and the patches."""
        if self.form.pooling == "attention":
            return run.tokens.as_tokens(patches, self._resized(run.weight(self), patches, run))
        class_token, positions, *registers = run.weights(self)
        own, grid = positions.reshape([-1, positions.shape[2]]).split([1, -1])
        tokens = run.tokens.as_tokens(patches, self._resized(grid, patches, run))
        # The zeros give the others a batch axis, whose size a traced graph does not know.
        zeros = paddle.zeros_like(tokens[:, :1])
        return paddle.concat(
            [*(zeros + x for x in (class_token + own, *registers)), tokens], axis=1
        )

    def _resized(self, positions: Tensor, patches: Tensor, run: Pass) -> Tensor:
        """[grid²,D] -> [h·w,D]"""
        (_, width, rows, columns), side = patches.shape, self.form.grid
        if rows == columns == side:
            return positions
        down, across = (
            to_tensor(_bicubic(side, x, self.form.antialias), positions.dtype)
            for x in (rows, columns)
        )
        grid = paddle.matmul(down, positions.reshape([side, -1])).reshape([rows, side, width])
        return paddle.matmul(across, grid).reshape([-1, width])


@functools.cache
def _bicubic(old: int, new: int, antialias: bool) -> np.ndarray:
    """[new,old]: PyTorch's bicubic resizing as a matrix, which exports and differentiates."""
    centres, places = (np.arange(new) + 0.5) * old / new - 0.5, np.arange(-2, old + 2)
    a, spread = (-0.5, max(old / new, 1)) if antialias else (-0.75, 1)
    gap = abs(places - centres[:, None]) / spread
    near, far = ((a + 2) * gap - a - 3) * gap**2 + 1, a * (gap - 1) * (gap - 2) ** 2
    shares = np.where(gap <= 1, near, far * (gap < 2))
    if antialias:  # What lies outside is left out. Otherwise the edge is repeated.
        return shares[:, 2:-2] / shares[:, 2:-2].sum(1, keepdims=True)
    return shares @ np.eye(old)[places.clip(0, old - 1)]


class _AttentionPooling(nn.Layer):
    """A learnt probe attends to the patches: [N,L,D] -> [N,D]."""

    def __init__(self, form: Blocks) -> None:
        super().__init__()
        self.heads, width = form.heads, form.width
        self.probe = self.create_parameter([1, 1, width], uniform(1), paddle.get_default_dtype())
        self.norm, self.inputs = Norm(form), Dense(width, 3 * width)
        self.output, self.mlp = Dense(width, width), Mlp(form)

    def forward(self, x: Tensor, run: Pass) -> Tensor:
        x, width, depth = self.norm(x, run=run), x.shape[2], x.shape[2] // self.heads
        probe = self.inputs(run.weight(self), run=run)[..., :width] * depth**-0.5
        # With one query, the patches need no projecting, and the keys' bias cancels.
        (_, key, value), (*_, value_bias) = map(run.tokens.thirds, run.weights(self.inputs))
        key, value = (each.reshape([-1, depth, width]) for each in (key, value))
        sought = paddle.matmul(probe.reshape([-1, 1, depth]), key).reshape([-1, width])  # [heads,D]
        attention = stock.softmax(paddle.matmul(x, sought, transpose_y=True).transpose([0, 2, 1]))
        seen = paddle.matmul(attention, x).transpose([1, 0, 2])  # [heads,N,D]
        mixed = paddle.matmul(seen, value, transpose_y=True).transpose([1, 0, 2])
        return self.mlp(self.output(mixed.reshape([0, width]) + value_bias, run=run), run=run)


class VisionTransformer(LayeredBackbone):
    has_training_kernels, lightness = False, 2
    products = Products()

    def __init__(self, form: TransformerForm, size: int) -> None:
        blocks, width, side = form.blocks, form.blocks.width, size // form.patch
        if size % form.patch and side != form.grid:
            raise FewShotError(
                f"This transformer cuts images into patches of {form.patch}×{form.patch}, which do "
                f"not fill a side of {size}. Give a multiple as --image-size."
            )
        start = _Patches(width, form.patch), _Tokens(form), *[Norm(blocks)] * form.first_norm
        last = [Dense(width, form.projection)] if form.projection else []
        end = (
            _AttentionPooling(blocks) if form.pooling == "attention" else Chain(Norm(blocks), *last)
        )
        super().__init__(Chain(*start), *(blocks.new() for _ in range(blocks.depth)), end)
        self.form, self.least_size = form, form.patch
        self.taps = (2 * blocks.depth // 3, blocks.depth - 1) if form.taps else ()
        self.num_features = (form.projection or width) + 2 * width * len(self.taps)
        self.map_shape = width, side, side
        if form.text:
            self.text_features = form.projection or width
            self.text_offset, self.reads_any_script = form.text

    def _features(self, images: Tensor, run: Pass) -> Tensor:
        return self._encoded(images, run, None if self.form.pooling == "attention" else 1)[0]

    def _map(self, images: Tensor, run: Pass) -> Tensor:
        return self._both(images, run)[1]

    def _both(self, images: Tensor, run: Pass) -> tuple[Tensor, Tensor]:
        features, tokens = self._encoded(images, run, None)
        rows, columns = (side // self.form.patch for side in images.shape[2:])
        norm = next(layer for layer in self[-1].children() if isinstance(layer, Norm))
        patches = norm(tokens, run=run)[:, -rows * columns :].transpose([0, 2, 1])
        return features, patches.reshape([0, self.form.blocks.width, rows, columns])

    def _encoded(self, images: Tensor, run: Pass, wanted: int | None) -> tuple[Tensor, Tensor]:
        """The features, and the first `wanted` tokens after the last block."""
        embedding, *blocks, pooling = self.children()
        x, inner = embedding(images, run=run), []
        for start, stop in pairwise((0, *self.taps)):
            x = transform(x, blocks[start:stop], run)
            mean, variance = run.tokens.token_moments(x, self.form.blocks.epsilon)
            inner += [(mean, _MEAN_LENGTH), ((variance + 1e-12) ** 0.5, _DEVIATION_LENGTH)]
        x = transform(x, blocks[max(self.taps, default=0) :], run, wanted)
        is_whole = self.form.pooling == "attention"
        pooled = pooling(x if is_whole else x[:, :1].reshape([0, x.shape[2]]), run=run)
        pooled = pooled.tanh() if self.form.pooling == "tanh" else pooled
        scaled = [part * (_length(pooled) * _length(part) ** -1 * share) for part, share in inner]
        return paddle.concat([pooled, *scaled], axis=1) if inner else pooled, x

    def _outputs(self, images: Tensor, run: Pass) -> list[Tensor]:
        embedding, *blocks, pooling = self.children()
        outputs = [embedding(images, run=run)]
        for block in blocks:
            outputs.append(transform(outputs[-1], [block], run))
        return [*outputs, pooling(outputs[-1], run=run)]


def _length(x: Tensor) -> Tensor:
    return ((x * x).sum(1, keepdim=True) + 1e-12) ** 0.5

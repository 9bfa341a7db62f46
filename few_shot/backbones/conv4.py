"""Conv4 (Vinyals et al. 2016): four blocks of convolution, BatchNorm, ReLU and max pooling."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import paddle
from paddle import Tensor, nn

from few_shot import ops
from few_shot.backbones._passes import LayeredBackbone, Pass, is_hooked, start_pass
from few_shot.backbones._weights import Affine, BatchNormWeights, convolution
from few_shot.core.backbone import Backbone, Outcome, checked_images
from few_shot.core.registry import register_backbone
from few_shot.ops.stock import HALVING, Block, Moments, Statistics, group_norm
from few_shot.options import Options, option
from few_shot.settings import MAX_CHANNELS

_GROUPS = 8


@dataclass(frozen=True)
class Conv4Options(Options):
    width: int = option(64, "channels in each block", minimum=1, maximum=MAX_CHANNELS)
    norm: str = option("batch", "BatchNorm or GroupNorm", choices=("batch", "group"))


@register_backbone(
    "conv4", options=Conv4Options, title="Conv4", least_size=16, activations=lambda own: own.width
)
def conv4(channels: int, size: int, options: Conv4Options) -> Backbone:
    return (GroupNormConv4 if options.norm == "group" else Conv4)(channels, options.width, size)


class ConvBlock(nn.Sequential):
    """One block, with its weights under the reference's names: `0.weight`, `1.running_var`…"""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(convolution(inputs, outputs), BatchNormWeights(outputs))

    def forward(self, x: Tensor, run: Pass | None = None) -> Tensor:
        """[N,I,H,W] -> [N,O,H/2,W/2]. With a pass, layer by layer."""
        if run is None:
            return run_blocks([self], x)
        conv, norm = self.children()
        return nn.functional.relu(run.max_pool(norm(conv(x), run=run), HALVING))

    def block(self) -> Block:
        conv, norm = self.children()
        return Block(conv.weight, conv.bias, norm.weight, norm.bias)


class ConvBlocks(Backbone):
    """Any row of ConvBlocks. Tasks run side by side."""

    def forward(self, images: Tensor) -> Tensor:
        """[N,C,H,W] -> [N,F]"""
        return self.feature_map(images).flatten(1)

    def feature_map(self, images: Tensor) -> Tensor:
        """[N,C,H,W] -> [N, *map_shape]"""
        blocks, layers = [*self.children()], self.sublayers()
        if not (paddle.in_dynamic_mode() and is_hooked(layers)):
            return run_blocks(blocks, images, frozen=self.frozen)
        given = None if self.learning else [norm.running() for norm in self.norms()]
        run = start_pass(layers, None, given, lambda *_: Pass)
        maps = run.conv_blocks(_fit_images(images, [x.block() for x in blocks]), blocks)
        if self.learning:
            run.track(run.moments())
        return maps

    def block_outputs(self, images: Tensor) -> list[Tensor]:
        """Each block's map [N,O,h,w], as `forward` computes it, leaving the statistics alone."""
        blocks = list(self.children())
        return [run_blocks(blocks[:depth], images, False, self.frozen) for depth in range(1, 5)]

    def norms(self) -> list[nn.Layer]:
        return [block[1] for block in self.children()]

    def run_with(self, images: Tensor, weights: Sequence[Tensor], given: Statistics) -> Outcome:
        blocks = [Block(*weights[start : start + 4]) for start in range(0, len(weights), 4)]
        maps, moments = ops.conv_blocks(_fit_images(images, blocks), blocks, given)
        # Not flatten: reshape is known to be twice differentiable.
        features = maps.reshape([*[0] * (maps.ndim - 3), math.prod(maps.shape[-3:])])
        return Outcome(features, moments, partial(_track, list(self.children()), images.shape))


class Conv4(ConvBlocks):
    def __init__(self, channels: int = 1, width: int = 64, size: int = 28) -> None:
        """For images [channels, size, size]. Any size works; it only sets the two attributes."""
        super().__init__(*(ConvBlock(inputs, width) for inputs in (channels, width, width, width)))
        self.map_shape = (width, size // 16, size // 16)
        self.num_features = math.prod(self.map_shape)


def run_blocks(
    layers: Sequence[ConvBlock], images: Tensor, track: bool = True, frozen: bool = False
) -> Tensor:
    """[N,C,H,W] -> [N,O,h,w]. The blocks go to `ops` together, to stay in the kernels' layout."""
    blocks = [layer.block() for layer in layers]
    training = layers[0].training and not frozen
    running = None if training else [layer[1].running() for layer in layers]
    maps, moments = ops.conv_blocks(_fit_images(images, blocks), blocks, running)
    if training and track:
        _track(layers, images.shape, moments)
    return maps


def _fit_images(images: Tensor, blocks: Sequence[Block]) -> Tensor:
    """Images [..., C, H, W] in the blocks' dtype, if the blocks can take them."""
    return checked_images(images, blocks[0].kernel, 2 ** len(blocks))


def _track(layers: Sequence[ConvBlock], shape: Sequence[int], moments: Sequence[Moments]) -> None:
    """Update the running statistics after a pass over images of `shape` [..., N, C, H, W]."""
    for depth, (layer, batch) in enumerate(zip(layers, moments, strict=True)):
        layer[1].track(batch, shape[-4] * math.prod(side >> depth for side in shape[-2:]))


class _GroupNorm(Affine):
    def __init__(self, channels: int) -> None:
        super().__init__(channels)
        self.groups = math.gcd(channels, _GROUPS)

    def forward(self, x: Tensor, run: Pass) -> Tensor:
        return group_norm(x, self.groups, *run.weights(self))


class _Block(nn.Sequential):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(convolution(inputs, outputs), _GroupNorm(outputs))

    def forward(self, x: Tensor, run: Pass) -> Tensor:
        return run.group_block(x, *self.children())


class GroupNormConv4(LayeredBackbone):
    least_size, is_flat = 16, True
    has_inference_kernels = False

    def __init__(self, channels: int = 1, width: int = 64, size: int = 28) -> None:
        super().__init__(*(_Block(inputs, width) for inputs in (channels, width, width, width)))
        self.map_shape = (width, size // 16, size // 16)
        self.num_features = math.prod(self.map_shape)

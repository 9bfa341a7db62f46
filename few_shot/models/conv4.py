"""Conv4 (Vinyals et al. 2016): four blocks of convolution, BatchNorm, ReLU and max pooling."""

import math
from collections.abc import Sequence

from paddle import Tensor, nn

from few_shot import ops
from few_shot.models.backbone import Backbone, checked_images
from few_shot.models.layers import BatchNormWeights, convolution
from few_shot.ops.types import Block, Moments


class ConvBlock(nn.Sequential):
    """One block, with its weights under the reference's names: `0.weight`, `1.running_var`…"""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(convolution(inputs, outputs), BatchNormWeights(outputs))

    def forward(self, x: Tensor) -> Tensor:
        """[N,I,H,W] -> [N,O,H/2,W/2]"""
        return run_blocks([self], x)

    def block(self) -> Block:
        conv, norm = self.children()
        return Block(conv.weight, conv.bias, norm.weight, norm.bias)


class Conv4(Backbone):
    def __init__(self, channels: int = 1, width: int = 64, size: int = 28) -> None:
        """For images [channels, size, size]. Any size works; it only sets the two attributes."""
        super().__init__(*(ConvBlock(inputs, width) for inputs in (channels, width, width, width)))
        self.map_shape = (width, size // 16, size // 16)
        self.num_features = math.prod(self.map_shape)

    def forward(self, images: Tensor) -> Tensor:
        """[N,C,H,W] -> [N,F]"""
        return self.feature_map(images).flatten(1)

    def feature_map(self, images: Tensor) -> Tensor:
        """[N,C,H,W] -> [N, *map_shape]"""
        return run_blocks(list(self.children()), images, frozen=self.frozen)

    def block_outputs(self, images: Tensor) -> list[Tensor]:
        """Each block's map [N,O,h,w], as `forward` computes it, leaving the statistics alone."""
        blocks = list(self.children())
        return [run_blocks(blocks[:depth], images, False, self.frozen) for depth in range(1, 5)]


def get_few_shot_encoder(num_input_channels: int = 1) -> Conv4:
    """Conv4: 64 features at 28×28, and 1600 at 84×84."""
    return Conv4(num_input_channels)


def run_blocks(
    layers: Sequence[ConvBlock], images: Tensor, track: bool = True, frozen: bool = False
) -> Tensor:
    """[N,C,H,W] -> [N,O,h,w]. The blocks go to `ops` together, to stay in the kernels' layout."""
    blocks = [layer.block() for layer in layers]
    training = layers[0].training and not frozen
    running = None if training else [layer[1].running() for layer in layers]
    maps, moments = ops.conv_blocks(fit_images(images, blocks), blocks, running)
    if training and track:
        track_moments(layers, moments, images.shape)
    return maps


def fit_images(images: Tensor, blocks: Sequence[Block]) -> Tensor:
    """Images [..., C, H, W] in the blocks' dtype, if the blocks can take them."""
    return checked_images(images, blocks[0].kernel, 2 ** len(blocks))


def track_moments(
    layers: Sequence[ConvBlock], moments: Sequence[Moments], shape: Sequence[int]
) -> None:
    """Update the running statistics after a pass over images of `shape` [..., N, C, H, W]."""
    for depth, (layer, batch) in enumerate(zip(layers, moments, strict=True)):
        layer[1].track(batch, shape[-4] * math.prod(side >> depth for side in shape[-2:]))

"""ResNet-9, for drawings: two of Conv4's blocks, then residual blocks where the maps are small.

Its features are the whole last map, with no ReLU, since where a stroke lies matters.
"""

import math
from collections.abc import Sequence
from typing import Any

from paddle import Tensor, nn

from few_shot.backbones._passes import Chain, LayeredBackbone, Pass
from few_shot.backbones._residual import MaxPool, Residual, Unit
from few_shot.backbones.conv4 import ConvBlock
from few_shot.core.registry import register_backbone
from few_shot.ops.stock import HALVING


class _Stem(nn.Sequential):
    def forward(self, images: Tensor, run: Pass) -> Any:
        return run.conv_blocks(images, [*self.children()])


@register_backbone("resnet9", title="ResNet-9", least_size=16, activations=100)
class ResNet9(LayeredBackbone):
    least_size, is_flat = 16, True

    def __init__(
        self, channels: int = 1, size: int = 32, widths: Sequence[int] = (32, 64, 192, 128)
    ) -> None:
        first, second, third, last = widths
        super().__init__(
            _Stem(ConvBlock(channels, first), ConvBlock(first, second)),
            Residual.plain(second, second, 2, slope=0),
            Chain(
                Unit(second, third, 3, 1, slope=0),
                MaxPool(HALVING),
                Residual.plain(third, third, 2, slope=0),
            ),
            Chain(Unit(third, last, 3, 1, slope=1), MaxPool(HALVING)),
        )
        self.map_shape = (last, size // 16, size // 16)
        self.num_features = math.prod(self.map_shape)

    def _enter(self, images: Tensor, run: Pass) -> Any:
        return images  # The stem takes them as they are.

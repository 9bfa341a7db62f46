"""ResNet-12 (Oreshkin et al. 2018) in its wide form. Its features are the last map's average."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from few_shot.backbones._passes import Chain, LayeredBackbone
from few_shot.backbones._residual import MaxPool, Residual
from few_shot.core.registry import register_backbone
from few_shot.ops.stock import HALVING
from few_shot.options import Options, option


@dataclass(frozen=True)
class ResNet12Options(Options):
    width: int = option(64, "channels in the first block", choices=(32, 64))

    @property
    def widths(self) -> tuple[int, ...]:
        """The kernels take multiples of 32."""
        return (64, 160, 320, 640) if self.width == 64 else (32, 96, 160, 320)


@register_backbone(
    "resnet12",
    options=ResNet12Options,
    title="ResNet-12",
    least_size=16,
    activations=lambda own: 6.25 * own.width,
)
def resnet12(channels: int, size: int, options: ResNet12Options) -> "ResNet12":
    return ResNet12(channels, size, options.widths)


class ResNet12(LayeredBackbone):
    least_size = 16

    def __init__(self, channels: int, size: int, widths: Sequence[int]) -> None:
        blocks = (Residual.plain(*pair, 3, slope=0.1) for pair in pairwise([channels, *widths]))
        super().__init__(*(Chain(block, MaxPool(HALVING)) for block in blocks))
        self.num_features, self.map_shape = widths[-1], (widths[-1], size // 16, size // 16)

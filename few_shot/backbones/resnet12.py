"""ResNet-12 (Oreshkin et al. 2018) in its wide form. Its features are the last map's average."""

from collections.abc import Sequence
from itertools import pairwise

from few_shot.backbones._passes import Chain, LayeredBackbone
from few_shot.backbones._residual import MaxPool, Residual
from few_shot.core.registry import register_backbone
from few_shot.ops.stock import HALVING


@register_backbone("resnet12", title="ResNet-12", least_size=16, activations=400)
class ResNet12(LayeredBackbone):
    least_size = 16
    has_inference_kernels = False  # Nearly all its work suits Winograd, in the training kernels.

    def __init__(
        self, channels: int = 3, size: int = 84, widths: Sequence[int] = (64, 160, 320, 640)
    ) -> None:
        blocks = (Residual(*pair, 3, 1, slope=0.1) for pair in pairwise([channels, *widths]))
        super().__init__(*(Chain(block, MaxPool(HALVING)) for block in blocks))
        self.num_features, self.map_shape = widths[-1], (widths[-1], size // 16, size // 16)

"""Conv4 with GroupNorm (Wu and He 2018), in which no image's features depend on another's."""

import math

from paddle import Tensor, nn

from few_shot.models.layered import LayeredBackbone
from few_shot.models.layers import Affine, convolution
from few_shot.models.passes import Pass

_GROUPS = 8


class _Block(nn.Sequential):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(convolution(inputs, outputs), Affine(outputs))
        self.groups = math.gcd(outputs, _GROUPS)

    def forward(self, x: Tensor, run: Pass) -> Tensor:
        conv, norm = self.children()
        return run.group_block(x, conv, norm, self.groups)


class GroupNormConv4(LayeredBackbone):
    least_size = 16
    has_inference_kernels = False

    def __init__(self, channels: int = 1, width: int = 64, size: int = 28) -> None:
        super().__init__(*(_Block(inputs, width) for inputs in (channels, width, width, width)))
        self.map_shape = (width, size // 16, size // 16)
        self.num_features = math.prod(self.map_shape)

    def _features(self, images: Tensor, run: Pass) -> Tensor:
        maps = self._map(images, run)
        return maps.reshape([0, math.prod(maps.shape[1:])])  # flatten has no second derivative.

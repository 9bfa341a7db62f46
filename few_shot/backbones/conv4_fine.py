"""Conv4 as RelationNet has it: only the first two blocks pool, so the last map is finer."""

from paddle import Tensor

from few_shot.backbones._passes import Chain, LayeredBackbone, Pass
from few_shot.backbones._residual import MaxPool, Unit
from few_shot.core.registry import register_backbone
from few_shot.ops.stock import HALVING

_WIDTH = 64


@register_backbone("conv4-fine", title="Conv4 with a fine map", least_size=4, activations=128)
class FineConv4(LayeredBackbone):
    least_size = 4

    def __init__(self, channels: int, size: int) -> None:
        units = [Unit(inputs, _WIDTH, 3, 1, slope=0) for inputs in (channels, *[_WIDTH] * 3)]
        super().__init__(*(Chain(x, MaxPool(HALVING)) for x in units[:2]), *map(Chain, units[2:]))
        self.num_features, self.map_shape = _WIDTH, (_WIDTH, size // 4, size // 4)

    def _map(self, images: Tensor, run: Pass) -> Tensor:
        first, second, third, fourth = self.children()
        x = run.conv_blocks(images, [tuple(block[0].children()) for block in (first, second)])
        return run.leave(fourth(third(x, run), run))

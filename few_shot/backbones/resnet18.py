"""ResNet-18 (He et al. 2016), pretrained on ImageNet. Its features are the last map's average."""

import re
from collections.abc import Sequence
from itertools import pairwise

from few_shot.backbones._passes import Chain, LayeredBackbone
from few_shot.backbones._residual import MaxPool, Residual, Unit
from few_shot.core.registry import Published, register_backbone
from few_shot.images.preparing import ImageSettings
from few_shot.kernels.planes import Window


def _timm_name(ours: str) -> str:
    name = re.sub(r"^0\.0\.", "body.0.", ours)
    layers = "conv", "bn"
    name = re.sub(r"body\.(\d)\.(\d)", lambda m: f"{layers[int(m[2])]}{int(m[1]) + 1}", name)
    return re.sub(r"^(\d)", r"layer\1", name).replace("shortcut", "downsample")


_PUBLISHED = Published(
    "timm/resnet18.a1_in1k",
    "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    ImageSettings.imagenet(224, draft=True),
    heads={"baseline": {"temperature": 0.145}},  # As benchmarks/backbone_accuracy.py chooses it.
    key=_timm_name,
    telltale="layer1.0.conv1.weight",
    unused=r"^fc\.|num_batches_tracked$",
    megabytes=47,
    hashes={
        "model.safetensors": "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612"
    },
)


@register_backbone(
    "resnet18", title="ResNet-18", least_size=32, activations=48, published=_PUBLISHED
)
class ResNet18(LayeredBackbone):
    least_size = 32

    def __init__(
        self, channels: int = 3, size: int = 224, widths: Sequence[int] = (64, 128, 256, 512)
    ) -> None:
        blocks = [Chain(Unit(channels, widths[0], 7, 2, slope=0), MaxPool(Window(3, 2, 1)))]
        for inputs, outputs in pairwise([widths[0], *widths]):
            first = Residual(inputs, outputs, 2, 1 if inputs == outputs else 2, slope=0)
            blocks.append(Chain(first, Residual(outputs, outputs, 2, 1, slope=0)))
        super().__init__(*blocks)
        side = -(-size // 32)
        self.num_features, self.map_shape = widths[-1], (widths[-1], side, side)

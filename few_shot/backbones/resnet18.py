"""ResNet-18 (He et al. 2016), pretrained on ImageNet. Its features are the last map's average."""

from few_shot.backbones._residual import ResNetForm
from few_shot.core.registry import Published, register_published
from few_shot.images.preparing import ImageSettings


def form_of(*widths: int) -> ResNetForm:
    def block(width: int, stride: int) -> tuple:
        return [(width, 3, stride), (width, 3, 1)], (width, 1, 2) if stride == 2 else None

    stages = [[block(x, 2 if number else 1), block(x, 1)] for number, x in enumerate(widths)]
    return ResNetForm([(widths[0], 7, 2)], stages)


_PUBLISHED = Published(
    ImageSettings.imagenet(224, draft=True),
    "hf:timm/resnet18.a1_in1k@491b427b45c94c7fb0e78b5474cc919aff584bbf",
    {"model.safetensors": "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612"},
    {"architecture": "resnet18"},
    heads={"baseline": {"temperature": 0.145}},  # As the flowers' validation classes choose it.
    telltale="layer1.0.conv1.weight",
)

register_published("resnet18", "ResNet-18", form_of(64, 128, 256, 512), _PUBLISHED)

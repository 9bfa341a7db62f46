"""The table of backbones, and their options. It imports no Paddle, so that `--help` is quick."""

from dataclasses import dataclass
from typing import NamedTuple

from few_shot.errors import FewShotError
from few_shot.options import Options, flag_name, option
from few_shot.settings import MAX_CHANNELS


class Published(NamedTuple):
    """Where a pretrained backbone's weights are, on the Hugging Face Hub."""

    repository: str
    revision: str
    temperature: float  # of the baseline head, as benchmarks/backbone_accuracy.py chooses it


class Architecture(NamedTuple):
    title: str
    network: str  # "module:class". The class takes the images' channels and size.
    least_size: int
    size_step: int = 1
    published: Published | None = None


PRETRAINED_SIZE = 224

BACKBONES = {
    "conv4": Architecture("Conv4", "few_shot.models.conv4:Conv4", least_size=16),
    "resnet12": Architecture("ResNet-12", "few_shot.models.resnet:ResNet12", least_size=16),
    "resnet18": Architecture(
        "ResNet-18",
        "few_shot.models.resnet:ResNet18",
        least_size=32,
        published=Published(
            "timm/resnet18.a1_in1k", "491b427b45c94c7fb0e78b5474cc919aff584bbf", 0.145
        ),
    ),
    "dinov2-small": Architecture(
        "DINOv2",
        "few_shot.models.dinov2:Dinov2",
        least_size=14,
        size_step=14,
        published=Published(
            "facebook/dinov2-small", "ed25f3a31f01632728cabb09d1542f84ab7b0056", 0.113
        ),
    ),
}

PRETRAINED = {name: each.published for name, each in BACKBONES.items() if each.published}


@dataclass(frozen=True)
class BackboneOptions(Options):
    backbone: str = option(
        "conv4", "the network that turns images into features", choices=tuple(BACKBONES)
    )
    width: int = option(64, "channels in each block of Conv4", minimum=1, maximum=MAX_CHANNELS)
    norm: str = option("batch", "BatchNorm or GroupNorm in Conv4", choices=("batch", "group"))
    freeze: bool = option(False, "keep the backbone's weights and statistics as they are")

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("width", "norm"):
            if self.backbone != "conv4" and getattr(self, name) != getattr(BackboneOptions, name):
                raise FewShotError(
                    f"{flag_name(name)} belongs to --backbone conv4, not to {self.backbone}. "
                    "Leave it out, or change the backbone."
                )

    def usual_size(self, of_dataset: int) -> int:
        """The side of the images: a pretrained backbone's own, or else the data set's."""
        return PRETRAINED_SIZE if self.backbone in PRETRAINED else of_dataset

    def require_images(self, style: str, channels: int, size: int) -> None:
        """Raise FewShotError if this backbone cannot take such images."""
        title, _, least, step, published = BACKBONES[self.backbone]
        if published and (style, channels) != ("photo", 3):
            raise FewShotError(
                f"{title} was pretrained on colour photos, and cannot take {channels}-"
                f"channel images in the {style} style. Use --backbone conv4 or resnet12."
            )
        if size < least:
            raise FewShotError(
                f"{title} needs images of at least {least}×{least}, not {size}. "
                "Give a larger --image-size."
            )
        if size % step:
            raise FewShotError(
                f"{title} cuts images into patches of {step}×{step}, which do not fill a side of "
                f"{size}. Give a multiple as --image-size, such as {PRETRAINED_SIZE}."
            )

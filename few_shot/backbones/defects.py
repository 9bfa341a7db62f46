"""DINOv2's ViT-S/14 on a frame of its own shape, whose patches are compared one by one."""

from few_shot.backbones.dinov2_small import FORM, PUBLISHED
from few_shot.core.registry import register_published
from few_shot.images.preparing import ImageSettings

IMAGES = ImageSettings.imagenet(448, draft=True, patch=FORM.patch)

register_published(
    "defects",
    "DINOv2",
    FORM,
    PUBLISHED._replace(images=IMAGES, heads={"simpleshot": {}}, precision="int8", telltale=""),
)

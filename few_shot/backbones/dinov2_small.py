"""DINOv2's ViT-S/14 (Oquab et al. 2023). Its features are the class token after the last norm."""

from few_shot.backbones._transformer import Blocks
from few_shot.backbones._vision_transformer import TransformerForm
from few_shot.core.registry import Published, register_published
from few_shot.images.preparing import ImageSettings

FORM = TransformerForm(Blocks(384, 12, 6, 1536, scaled=True), patch=14, grid=37)
PUBLISHED = Published(
    ImageSettings.imagenet(224, draft=True),
    "hf:facebook/dinov2-small@ed25f3a31f01632728cabb09d1542f84ab7b0056",
    {"model.safetensors": "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1"},
    {"model_type": "dinov2"},
    heads={"baseline": {"temperature": 0.113}},  # As the flowers' validation classes choose it.
    telltale="embeddings.cls_token",
)

register_published("dinov2-small", "DINOv2", FORM, PUBLISHED)

"""SigLIP B/16 (Zhai et al. 2023), with the moments of two inner blocks beside its pooled output."""

from few_shot.backbones._transformer import Blocks
from few_shot.backbones._vision_transformer import TransformerForm
from few_shot.core.registry import Published, register_published
from few_shot.images.preparing import ImageSettings

FORM = TransformerForm(
    Blocks(768, 12, 12, 3072, activation="tanh_gelu"),
    16,
    14,
    "attention",
    taps=True,
    text=(0, False),
)
PUBLISHED = Published(
    ImageSettings("frame", 224, 3, draft=True),
    "hf:google/siglip-base-patch16-224@7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed",
    {
        "model.safetensors": "2c63cb7d1f2e95ba501893cbb8faeb4ea9a3af295498d35097126228659c2af8",
        "vision_model": "f40d5f6797a18a507e45d41a269bd35766a8aa48d179248320b38fb950f10c61",
        "text_model": "73c7878745cc0953aee85f76bd367ec472b22fa1ffcc4001aa70581a6b09a21a",
        "spiece.model": "1e5036bed065526c3c212dfbe288752391797c4bb1a284aa18c9a0b23fcaf8ec",
    },
    {"model_type": "siglip"},
    heads={"ridge": {}},
    precision="int8",
    telltale="vision_model.head.probe",
)

register_published("photos", "SigLIP", FORM, PUBLISHED)

"""SigLIP 2 B/16 (Tschannen et al. 2025), with the features of `photos`. It reads any script."""

from dataclasses import replace

from few_shot.backbones.photos import FORM, PUBLISHED
from few_shot.core.registry import Published, register_published

_PUBLISHED = Published(
    replace(PUBLISHED.images, filter="bilinear"),
    "hf:google/siglip2-base-patch16-224@75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2",
    {
        "model.safetensors": "612923381c76ec5a9bed335d1c48827e3f2e506ac31b044b63b2031fadee6a0b",
        "vision_model": "37afe73d4d85202d4cd48e0f73d5488ff25f176a0c14a0d61cf5c0cd58b1df9c",
        "text_model": "ca4408160ff120ed2babca7f782df191512c68649896c12966bc99044399e297",
        "tokenizer.model": "61a7b147390c64585d6c3543dd6fc636906c9af3865a5548f27f31aee1d4c8e2",
    },
    PUBLISHED.config,
    PUBLISHED.heads,
    precision="int8",
)

register_published("photos-v2", "SigLIP 2", FORM._replace(text=(0.039, True)), _PUBLISHED)

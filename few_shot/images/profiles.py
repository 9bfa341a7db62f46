"""Colour profiles. Networks learn from sRGB, and phones and print use wider spaces."""

import io
from functools import lru_cache

from PIL import Image, ImageCms

_PLAIN = "sRGB IEC61966"  # Most photos have it, and converting would only take time.
_MODES = {"RGB ": "RGB", "GRAY": "L", "CMYK": "CMYK"}


def in_srgb(image: Image.Image) -> Image.Image:
    """As a viewer shows it. Like a viewer, it passes over a profile that is damaged or unfit."""
    profile = image.info.get("icc_profile")
    transform = _transform(profile) if isinstance(profile, bytes) else None
    if not transform or (transform.input_mode == "CMYK") != (image.mode == "CMYK"):
        return image
    if transform.input_mode == "L" and Image.getmodebase(image.mode) != "L":
        return image
    converted = transform.apply(image.convert(transform.input_mode))
    converted.info.clear()
    if image.has_transparency_data:
        converted.putalpha(image.convert("RGBA").getchannel("A"))
    return converted


@lru_cache(maxsize=8)
def _transform(profile: bytes) -> ImageCms.ImageCmsTransform | None:
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if (source.profile.profile_description or "").startswith(_PLAIN):
            return None
        mode = _MODES[source.profile.xcolor_space]
        return ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
    except (OSError, KeyError, ImageCms.PyCMSError):
        return None

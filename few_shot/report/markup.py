"""HTML in which every string is text, unless this module made it."""

import base64
import html
import io
from collections.abc import Iterable

import numpy as np
from PIL import Image

_THUMBNAIL = 112


class Markup(str):
    """HTML that needs no more escaping."""


def tag(name: str, /, *children: str, **attributes: str) -> Markup:
    """An element. Write `class_` for `class`."""
    pairs = "".join(f' {key.rstrip("_")}="{html.escape(x)}"' for key, x in attributes.items())
    if name in ("img", "meta"):
        return Markup(f"<{name}{pairs}>")
    inner = "".join(x if isinstance(x, Markup) else html.escape(x) for x in children)
    return Markup(f"<{name}{pairs}>{inner}</{name}>")


def table(rows: Iterable[tuple[str, str]]) -> Markup:
    return tag("table", *(tag("tr", tag("th", name), tag("td", value)) for name, value in rows))


def embedded_image(content: bytes, kind: str, alt: str, class_: str) -> Markup:
    source = f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
    return tag("img", src=source, alt=alt, class_=class_)


def thumbnail(pixels: np.ndarray, alt: str) -> Markup:
    """From uint8 [C,H,W]."""
    image = Image.fromarray(pixels[0] if len(pixels) == 1 else pixels.transpose(1, 2, 0))
    image.thumbnail((_THUMBNAIL, _THUMBNAIL))
    file = io.BytesIO()
    image.save(file, "PNG")
    return embedded_image(file.getvalue(), "png", alt, "sample")

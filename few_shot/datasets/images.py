"""The one way in which images are prepared, for training, evaluation and prediction alike."""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from few_shot.datasets.decoding import FULL_DEPTH, FileSource, ImageSource, decode_image
from few_shot.datasets.tidying import tidy
from few_shot.errors import FewShotError
from few_shot.settings import MAX_IMAGE_SIZE

log = logging.getLogger(__name__)

_REFERENCE_CROP = 224
_MAX_ASPECT_RATIO = 32
_IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
# A draft keeps this many times the size, so that the style's own filter still shapes the result.
_DRAFT_MARGIN = 1.5
_MOST_CROPPED = 0.338  # A third, and room for a 3:2 frame whose sides were rounded.


class Style(NamedTuple):
    """fit: a decoded image and a size -> uint8 [size,size] or [size,size,3].

    `mean` and `deviation` are of red, green and blue. Grey images get their averages.
    kept: an image's width and height -> the share of its area that `fit` keeps.
    """

    fit: Callable[[Image.Image, int], np.ndarray]
    mean: tuple[float, ...] = (0.0, 0.0, 0.0)
    deviation: tuple[float, ...] = (1.0, 1.0, 1.0)
    kept: Callable[[int, int], float] = lambda width, height: 1.0


def _fit_glyph(image: Image.Image, size: int) -> np.ndarray:
    """Resize, and make the darkest pixel 0 and the lightest 255. A second time changes nothing."""
    pixels = np.asarray(image.resize((size, size), Image.Resampling.BILINEAR))
    darkest, lightest = int(pixels.min()), int(pixels.max())
    if darkest == lightest:
        return pixels
    return np.rint((pixels - darkest) * (255 / (lightest - darkest))).astype(np.uint8)


def _fit_photo(image: Image.Image, size: int) -> np.ndarray:
    """Resize the short side, and crop the centre."""
    short = min(image.size)
    # The ends of a long thin strip would be cropped away, but only after growing huge.
    width, height = (min(side, _MAX_ASPECT_RATIO * short) for side in image.size)
    if (width, height) != image.size:
        image = _crop_centre(image, width, height)
    image = image.resize((width * size // short, height * size // short), Image.Resampling.BICUBIC)
    return np.asarray(_crop_centre(image, size, size))


def _fit_reference_photo(image: Image.Image, size: int) -> np.ndarray:
    image = _crop_centre(image, _REFERENCE_CROP, _REFERENCE_CROP)
    return np.asarray(image.resize((size, size), Image.Resampling.BILINEAR))


def _fit_frame(image: Image.Image, size: int) -> np.ndarray:
    """Resize the whole frame, whatever its shape."""
    return np.asarray(image.resize((size, size), Image.Resampling.BICUBIC))


def _crop_centre(image: Image.Image, width: int, height: int) -> Image.Image:
    """An image that is too small is padded with black."""
    left, top = round((image.width - width) / 2), round((image.height - height) / 2)
    return image.crop((left, top, left + width, top + height))


# Cards store these names, so what one of them does must never change.
STYLES = {
    "glyph": Style(_fit_glyph),
    "photo": Style(_fit_photo, *_IMAGENET, kept=lambda *sides: min(sides) / max(sides)),
    "reference-photo": Style(
        _fit_reference_photo,
        kept=lambda *sides: math.prod(min(_REFERENCE_CROP / x, 1) for x in sides),
    ),
    "frame": Style(_fit_frame, (0.5, 0.5, 0.5), (0.5, 0.5, 0.5)),
}


@dataclass(frozen=True)
class ImageSettings:
    """How a model wants its images: `channels` × `size` × `size`, in one of the `STYLES`.

    bit_depth: how many bits of a 16-bit image are in use, such as 12 for many cameras.
    draft: decode a large JPEG file at a fraction of its size, which is several times quicker.
    tidy: find the drawing in a glyph, whatever its paper and polarity, and redraw it with one pen.
    """

    style: str = "glyph"
    size: int = 28
    channels: int = 1
    bit_depth: int = FULL_DEPTH
    draft: bool = False
    tidy: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.style, str) or self.style not in STYLES:
            raise FewShotError(
                f"The image style must be one of {', '.join(STYLES)}, not {self.style!r}."
            )
        if type(self.size) is not int or not 1 <= self.size <= MAX_IMAGE_SIZE:
            raise FewShotError(
                f"The image size must be a whole number from 1 to {MAX_IMAGE_SIZE}, "
                f"not {self.size!r}."
            )
        if type(self.channels) is not int or self.channels not in (1, 3):
            raise FewShotError(f"Images must have 1 or 3 channels, not {self.channels!r}.")
        if type(self.bit_depth) is not int or not 8 <= self.bit_depth <= FULL_DEPTH:
            raise FewShotError(f"--bit-depth must be from 8 to 16, not {self.bit_depth!r}.")
        if type(self.draft) is not bool or (self.draft and self.style == "reference-photo"):
            raise FewShotError("draft must be True or False, and False for reference-photo.")
        if type(self.tidy) is not bool:
            raise FewShotError(f"--tidy must be True or False, not {self.tidy!r}.")
        if self.tidy and self.style != "glyph":
            raise FewShotError(
                "--tidy is for models of drawings, and this one is for photos. Leave it out, or "
                "use the model `drawings`."
            )

    @property
    def shape(self) -> tuple[int, int, int]:
        """[C,H,W] of a prepared image."""
        return self.channels, self.size, self.size

    @property
    def scaling(self) -> tuple[list[float], list[float]]:
        """The mean [C] that is taken from values in [0, 1], and the deviation [C] to divide by."""
        _, mean, deviation, _ = STYLES[self.style]
        if self.channels == 1:
            return [round(sum(mean) / 3, 6)], [round(sum(deviation) / 3, 6)]
        return list(mean), list(deviation)

    def to_json(self) -> dict[str, Any]:
        """A later field is there only off its default, so that stored hashes still hold."""
        return {
            field.name: getattr(self, field.name)
            for field in fields(self)
            if field.name in ("style", "size", "channels")
            or getattr(self, field.name) != field.default
        }


class CropWatch:
    """Warns once of a crop that drops much of a frame, since the classes may differ just there."""

    def __init__(self) -> None:
        self._watching = True

    def see(self, source: ImageSource, dropped: float) -> None:
        if self._watching and dropped > _MOST_CROPPED:
            self._watching = False
            log.warning(
                "Warning: this model's centre crop drops %.0f%% of %s. If the edges matter, use "
                "the model `photos`, which sees the whole frame.",
                100 * dropped,
                source if isinstance(source, FileSource) else "an image",
            )


def prepare_image(source: ImageSource, settings: ImageSettings, invert: bool = False) -> np.ndarray:
    """A path, binary file, Pillow image or array as a model's input: float32 [C,H,W]."""
    return normalise(prepare_pixels(source, settings, invert), settings)


def prepare_pixels(
    source: ImageSource,
    settings: ImageSettings,
    invert: bool = False,
    watch: CropWatch | None = None,
) -> np.ndarray:
    """The slow half of `prepare_image`, whose result is small enough to keep: uint8 [C,H,W]."""
    if settings.tidy:  # With no draft, since the drawing may be small in its frame.
        pixels = tidy(decode_image(source, "RGBA", bit_depth=settings.bit_depth), settings.size)
        return np.stack([pixels] * settings.channels)
    mode = "L" if settings.channels == 1 else "RGB"
    least = round(_DRAFT_MARGIN * settings.size) if settings.draft else None
    image = decode_image(source, mode, invert, bit_depth=settings.bit_depth, least_side=least)
    style = STYLES[settings.style]
    if watch:
        watch.see(source, 1 - style.kept(*image.size))
    pixels = style.fit(image, settings.size)
    return np.atleast_3d(pixels).transpose(2, 0, 1).copy()


def normalise(pixels: np.ndarray, settings: ImageSettings) -> np.ndarray:
    """The quick half of `prepare_image`: uint8 [...,C,H,W] to float32 of the same shape."""
    return standardise(np.divide(pixels, np.float32(255), dtype=np.float32, order="C"), settings)


def standardise(images: np.ndarray, settings: ImageSettings) -> np.ndarray:
    """Bring float32 [...,C,H,W] from [0, 1] to the model's scale, in place."""
    mean, deviation = settings.scaling
    if any(mean) or set(deviation) != {1}:
        images -= np.array(mean, np.float32)[:, None, None]
        images /= np.array(deviation, np.float32)[:, None, None]
    return images

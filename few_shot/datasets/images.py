"""The one way in which images are prepared, for training, evaluation and prediction alike."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from few_shot.datasets.decoding import ImageSource, decode_image
from few_shot.errors import FewShotError
from few_shot.settings import MAX_IMAGE_SIZE

STYLES = ("glyph", "photo", "reference-photo")

# By number of channels. The grey figures are the averages of the colour ones.
IMAGENET_MEAN = {1: (0.449,), 3: (0.485, 0.456, 0.406)}
IMAGENET_DEVIATION = {1: (0.226,), 3: (0.229, 0.224, 0.225)}

_REFERENCE_CROP = 224


@dataclass(frozen=True)
class ImageSettings:
    """How a model wants its images: `channels` × `size` × `size`, in one of three styles.

    glyph: resized bilinearly, then stretched to span [0, 1].
    photo: short side resized bicubically, centre cropped, ImageNet's mean and deviation applied.
    reference-photo: the central 224×224 pixels, resized bilinearly, in [0, 1].
    """

    style: str = "glyph"
    size: int = 28
    channels: int = 1

    def __post_init__(self) -> None:
        if self.style not in STYLES:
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

    @property
    def shape(self) -> tuple[int, int, int]:
        """[C,H,W] of a prepared image."""
        return self.channels, self.size, self.size


def prepare_image(source: ImageSource, settings: ImageSettings, invert: bool = False) -> np.ndarray:
    """A path, binary file, Pillow image or array as a model's input: float32 [C,H,W]."""
    return normalise(prepare_pixels(source, settings, invert), settings)


def prepare_pixels(
    source: ImageSource, settings: ImageSettings, invert: bool = False
) -> np.ndarray:
    """The slow half of `prepare_image`, whose result is small enough to keep: uint8 [C,H,W]."""
    image = decode_image(source, "L" if settings.channels == 1 else "RGB", invert)
    square = (settings.size, settings.size)
    if settings.style == "glyph":
        pixels = _stretch(np.asarray(image.resize(square, Image.Resampling.BILINEAR)))
    elif settings.style == "photo":
        box = _central_square(image, settings.size)
        pixels = np.asarray(image.resize(square, Image.Resampling.BICUBIC, box))
    else:
        left, top = (round((side - _REFERENCE_CROP) / 2) for side in image.size)
        image = image.crop((left, top, left + _REFERENCE_CROP, top + _REFERENCE_CROP))
        pixels = np.asarray(image.resize(square, Image.Resampling.BILINEAR))
    return np.atleast_3d(pixels).transpose(2, 0, 1).copy()


def normalise(pixels: np.ndarray, settings: ImageSettings) -> np.ndarray:
    """The quick half of `prepare_image`: uint8 [...,C,H,W] to float32 of the same shape."""
    images = np.divide(pixels, np.float32(255), dtype=np.float32, order="C")
    if settings.style == "photo":
        images -= np.array(IMAGENET_MEAN[settings.channels], np.float32)[:, None, None]
        images /= np.array(IMAGENET_DEVIATION[settings.channels], np.float32)[:, None, None]
    return images


def _stretch(pixels: np.ndarray) -> np.ndarray:
    """Make the darkest pixel 0 and the lightest 255. Doing so again changes nothing."""
    darkest, lightest = int(pixels.min()), int(pixels.max())
    if darkest == lightest:
        return pixels
    return np.rint((pixels - darkest) * (255 / (lightest - darkest))).astype(np.uint8)


def _central_square(image: Image.Image, size: int) -> tuple[float, float, float, float]:
    """The part of `image` that is left after resizing its short side to `size` and cropping.

    Resizing only this part keeps a long thin image from growing huge on the way.
    """

    def span(side: int) -> tuple[float, float]:
        resized = side * size // min(image.size)
        start = round((resized - size) / 2)
        return start * side / resized, (start + size) * side / resized

    (left, right), (top, bottom) = span(image.width), span(image.height)
    return left, top, right, bottom

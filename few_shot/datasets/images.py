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
_MAX_ASPECT_RATIO = 32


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
        pixels = np.asarray(_crop_centre(_resize_short_side(image, settings.size), *square))
    else:
        image = _crop_centre(image, _REFERENCE_CROP, _REFERENCE_CROP)
        pixels = np.asarray(image.resize(square, Image.Resampling.BILINEAR))
    return np.atleast_3d(pixels).transpose(2, 0, 1).copy()


def normalise(pixels: np.ndarray, settings: ImageSettings) -> np.ndarray:
    """The quick half of `prepare_image`: uint8 [...,C,H,W] to float32 of the same shape."""
    return standardise(np.divide(pixels, np.float32(255), dtype=np.float32, order="C"), settings)


def standardise(images: np.ndarray, settings: ImageSettings) -> np.ndarray:
    """Bring float32 [...,C,H,W] from [0, 1] to the model's scale, in place."""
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


def _resize_short_side(image: Image.Image, size: int) -> Image.Image:
    short = min(image.size)
    # The ends of a long thin strip would be cropped away, but only after growing huge.
    width, height = (min(side, _MAX_ASPECT_RATIO * short) for side in image.size)
    if (width, height) != image.size:
        image = _crop_centre(image, width, height)
    return image.resize((width * size // short, height * size // short), Image.Resampling.BICUBIC)


def _crop_centre(image: Image.Image, width: int, height: int) -> Image.Image:
    """An image that is too small is padded with black."""
    left, top = round((image.width - width) / 2), round((image.height - height) / 2)
    return image.crop((left, top, left + width, top + height))

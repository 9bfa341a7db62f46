"""The one way in which images are prepared, for training, prediction and graphs alike."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass, fields, replace
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from few_shot.errors import FewShotError
from few_shot.images.decoding import bit_depth_of, decode_image
from few_shot.images.depth import FULL_DEPTH
from few_shot.images.pixel_limit import MAX_IMAGE_PIXELS
from few_shot.images.sources import ImageSource

MAX_IMAGE_SIZE, MAX_RESOLUTION = 1024, 2688
FILTERS = {name: Image.Resampling[name.upper()] for name in ("bicubic", "bilinear", "lanczos")}

_REFERENCE_CROP = 224
_MAX_ASPECT_RATIO = 32
_IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
# A draft keeps this many times the size, so that the style's own filter still shapes the result.
_DRAFT_MARGIN = 1.5
# A drawing that spans a twentieth of such a frame still has a hundred pixels.
_MOST_TIDIED_PIXELS, _MOST_DRAFT_PIXELS = 1 << 22, 1 << 25


@dataclass(frozen=True)
class ImageSettings:
    """How a model wants its images: `channels` × `size` × `size`, in one of the `STYLES`.

    bit_depth: how many bits of a 16-bit image are in use, such as 12 for many cameras. Without
        it, an image is refused if neither its header nor its values tell.
    draft: decode a large file at a fraction of its size, which is several times quicker.
    tidy: find the drawing in a glyph, whatever its paper and polarity, and redraw it with one pen.
    mean, deviation: of each channel, in place of the style's.
    filter: the one that resizes a frame.
    patch: for inspection. The frame keeps its shape, with about size × size pixels, and its sides
        are multiples of this.
    width: that of a frame that is no square. `size` is then its height.
    version: 1 is for files that were made when colour profiles were ignored, and a small
        reference-photo was padded.
    """

    style: str = "glyph"
    size: int = 28
    channels: int = 1
    bit_depth: int | None = None
    draft: bool = False
    tidy: bool = False
    mean: tuple[float, ...] = ()
    deviation: tuple[float, ...] = ()
    filter: str = "bicubic"
    version: int = 2
    patch: int | None = None
    width: int | None = None

    def __post_init__(self) -> None:
        for name, choices in ("style", STYLES), ("filter", FILTERS), ("version", (1, 2)):
            if (value := getattr(self, name)) not in list(choices):
                listed = ", ".join(map(str, choices))
                raise FewShotError(f"The image {name} must be one of {listed}, not {value!r}.")
        most = MAX_RESOLUTION if self.patch else MAX_IMAGE_SIZE if self.width is None else 1 << 15
        for side in self.size, *(x for x in (self.patch, self.width) if x is not None):
            if type(side) is not int or not 1 <= side <= most:
                raise FewShotError(
                    f"The image size must be a whole number from 1 to {most}, not {side!r}."
                )
        if type(self.channels) is not int or self.channels not in (1, 3):
            raise FewShotError(f"Images must have 1 or 3 channels, not {self.channels!r}.")
        depth = self.bit_depth
        if depth is not None and (type(depth) is not int or not 8 <= depth <= FULL_DEPTH):
            raise FewShotError(f"--bit-depth must be from 8 to 16, not {depth!r}.")
        if type(self.draft) is not bool or (self.draft and self.style == "reference-photo"):
            raise FewShotError("draft must be True or False, and False for reference-photo.")
        if type(self.tidy) is not bool:
            raise FewShotError(f"--tidy must be True or False, not {self.tidy!r}.")
        if self.tidy and self.style != "glyph":
            raise FewShotError(
                "--tidy is for models of drawings, and this one is for photos. Leave it out, or "
                "use the model `drawings`."
            )
        for name, least in ("mean", -math.inf), ("deviation", 0):
            vars(self)[name] = values = tuple(map(float, getattr(self, name)))
            if len(values) not in (0, 1, 3) or not all(least < x < math.inf for x in values):
                raise FewShotError(f"The images' {name} must have a number for each channel.")

    @classmethod
    def imagenet(cls, size: int, **settings: Any) -> "ImageSettings":
        """The whole frame of a colour photo, with ImageNet's mean and deviation."""
        return cls("frame", size, 3, mean=_IMAGENET[0], deviation=_IMAGENET[1], **settings)

    @classmethod
    def from_card(cls, images: Mapping[str, Any]) -> "ImageSettings":
        """From the entry `images` of a graph's card."""
        given = {field.name: images[field.name] for field in fields(cls) if field.name in images}
        return cls(**{"version": 1, **given})

    def to_card(self, invert: bool) -> dict[str, Any]:
        known = {name: value for name, value in asdict(self).items() if value is not None}
        mean, deviation = self.scaling
        return known | {"invert": bool(invert), "mean": mean, "deviation": deviation}

    @property
    def shape(self) -> tuple[int, int, int]:
        """[C,H,W] of a prepared image."""
        return self.channels, self.size, self.width or self.size

    def frame_for(self, width: int, height: int) -> tuple[int, int]:
        """The width and the height that an image of that size is resized to."""
        if not self.patch:
            return self.shape[:0:-1]
        ratio = min(max(width / height, 1 / _MAX_ASPECT_RATIO), _MAX_ASPECT_RATIO) ** 0.5
        across, down = (max(round(self.size / self.patch * x), 1) for x in (ratio, 1 / ratio))
        return across * self.patch, down * self.patch

    @property
    def scaling(self) -> tuple[list[float], list[float]]:
        """The mean [C] that is taken from values in [0, 1], and the deviation [C] to divide by."""
        style = STYLES[self.style]
        both = self.mean or style.mean, self.deviation or style.deviation
        mean, deviation = (
            list(x) if len(x) == self.channels else [round(sum(x) / len(x), 6)] * self.channels
            for x in both
        )
        return mean, deviation

    def with_depth_of(self, sources: Iterable[ImageSource]) -> "ImageSettings":
        """With the bit depth that a set of images has, unless one is known already."""
        return self if self.bit_depth else replace(self, bit_depth=bit_depth_of(sources))


class Style(NamedTuple):
    """fit: a decoded image -> uint8 [size,size] or [size,size,3].

    `mean` and `deviation` are of red, green and blue. Grey images get their averages.
    """

    fit: Callable[[Image.Image, ImageSettings], Any]
    mean: tuple[float, ...] = (0.0, 0.0, 0.0)
    deviation: tuple[float, ...] = (1.0, 1.0, 1.0)


def _fit_glyph(image: Image.Image, settings: ImageSettings) -> np.ndarray:
    """Resize, and make the darkest pixel 0 and the lightest 255. A second time changes nothing."""
    pixels = np.asarray(image.resize(settings.shape[1:], Image.Resampling.BILINEAR))
    darkest, lightest = int(pixels.min()), int(pixels.max())
    if darkest == lightest:
        return pixels
    return np.rint((pixels - darkest) * (255 / (lightest - darkest))).astype(np.uint8)


def _fit_photo(image: Image.Image, settings: ImageSettings) -> Image.Image:
    """Resize the short side, and crop the centre."""
    short, size = min(image.size), settings.size
    # The ends of a long thin strip would be cropped away, but only after growing huge.
    width, height = (min(side, _MAX_ASPECT_RATIO * short) for side in image.size)
    if (width, height) != image.size:
        image = _crop_centre(image, width, height)
    image = image.resize((width * size // short, height * size // short), Image.Resampling.BICUBIC)
    return _crop_centre(image, size, size)


def _fit_reference_photo(image: Image.Image, settings: ImageSettings) -> Image.Image:
    side = _REFERENCE_CROP if settings.version == 1 else min(_REFERENCE_CROP, *image.size)
    return _crop_centre(image, side, side).resize(settings.shape[1:], Image.Resampling.BILINEAR)


def _fit_frame(image: Image.Image, settings: ImageSettings) -> Image.Image:
    """Resize the whole frame, whatever its shape."""
    return image.resize(settings.frame_for(*image.size), FILTERS[settings.filter])


def _crop_centre(image: Image.Image, width: int, height: int) -> Image.Image:
    left, top = round((image.width - width) / 2), round((image.height - height) / 2)
    return image.crop((left, top, left + width, top + height))


# Cards store these names, so a change to one needs a new `version`.
STYLES = {
    "glyph": Style(_fit_glyph),
    "photo": Style(_fit_photo, *_IMAGENET),
    "reference-photo": Style(_fit_reference_photo),
    "frame": Style(_fit_frame, (0.5, 0.5, 0.5), (0.5, 0.5, 0.5)),
}


def prepare_image(source: ImageSource, settings: ImageSettings, invert: bool = False) -> np.ndarray:
    """A path, binary file, Pillow image or RGB array as a model's input: float32 [C,H,W]."""
    return normalise(prepare_pixels(source, settings, invert), settings)


def prepare_pixels(
    source: ImageSource, settings: ImageSettings, invert: bool = False
) -> np.ndarray:
    """The slow half of `prepare_image`, whose result is small enough to keep: uint8 [C,H,W]."""
    return fit_pixels(decode_for(source, settings, invert), settings)


def decode_for(source: ImageSource, settings: ImageSettings, invert: bool = False) -> Image.Image:
    """In the mode that `fit_pixels` takes, and no larger than it needs."""
    mode, least, most = "L" if settings.channels == 1 else "RGB", None, MAX_IMAGE_PIXELS
    if settings.tidy:  # The drawing may be small in its frame.
        mode, most = "RGBA", _MOST_TIDIED_PIXELS
    elif settings.draft:
        least, most = round(_DRAFT_MARGIN * settings.size), _MOST_DRAFT_PIXELS
    return decode_image(
        source,
        mode,
        invert,
        bit_depth=settings.bit_depth,
        least_side=least,
        most_pixels=most,
        srgb=settings.version > 1,
    )


def fit_pixels(image: Image.Image, settings: ImageSettings) -> np.ndarray:
    """What `decode_for` gave -> uint8 [C,H,W]."""
    if settings.tidy:
        from few_shot.images.tidying import tidy  # Only this needs SciPy.

        return np.stack([tidy(image, settings.size)] * settings.channels)
    pixels = np.asarray(STYLES[settings.style].fit(image, settings))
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

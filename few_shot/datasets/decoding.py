"""From an image as people have it to an upright, opaque Pillow image of 8 bits a channel."""

import os
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from few_shot import settings
from few_shot.errors import FewShotError

ImageSource = str | os.PathLike[str] | IO[bytes] | Image.Image | np.ndarray

# Named, since some of Pillow's other readers hand the file to an outside program.
_FORMATS = ("PNG", "JPEG", "BMP", "TIFF", "WEBP", "GIF", "PPM")
_REMEDY = "Remove it, or save it again as PNG, JPEG, BMP, TIFF, WebP or GIF."
_pillow_limit_lock = threading.Lock()


def decode_image(source: ImageSource, mode: str, invert: bool = False) -> Image.Image:
    """`source` in `mode`, "L" or "RGB". Transparent parts come out white, also with `invert`."""
    try:
        if isinstance(source, np.ndarray):
            return _flatten(_from_array(source), mode, invert)
        if isinstance(source, Image.Image):
            return _flatten(_upright(source), mode, invert)
        if not isinstance(source, str | os.PathLike) and not hasattr(source, "read"):
            raise FewShotError("Give a path, a binary file, a Pillow image or a NumPy array.")
        with _our_pixel_limit(), Image.open(source, formats=_FORMATS) as image:
            return _flatten(_upright(image), mode, invert)
    except FewShotError as error:
        raise FewShotError(f"Cannot read {_name(source)}. {error}") from error
    except UnidentifiedImageError as error:
        raise FewShotError(
            f"Cannot read {_name(source)}: it is damaged, or not an image. {_REMEDY}"
        ) from error
    except Exception as error:  # On damaged files, Pillow's readers raise a dozen types.
        if isinstance(error, FileNotFoundError | PermissionError | IsADirectoryError):
            cause = f"{error.strerror}. Check the path and its permissions."
        else:
            cause = f"{str(error).rstrip('.') or type(error).__name__}. {_REMEDY}"
        raise FewShotError(f"Cannot read {_name(source)}: {cause}") from error


def _name(source: object) -> str:
    if isinstance(source, str | os.PathLike):
        return str(source)
    if isinstance(source, np.ndarray):
        return f"the {source.dtype} array of shape {source.shape}"
    name = getattr(source, "filename", None) or getattr(source, "name", None)
    return str(name or f"the {type(source).__name__} given as an image")


@contextmanager
def _our_pixel_limit() -> Iterator[None]:
    """Pillow's own limit is below some cameras'. It is global, so the host program gets it back."""
    with _pillow_limit_lock, warnings.catch_warnings():
        warnings.simplefilter("error", Image.DecompressionBombWarning)
        theirs, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, settings.MAX_IMAGE_PIXELS
        try:
            yield
        except (Image.DecompressionBombWarning, Image.DecompressionBombError) as error:
            raise _too_large() from error
        finally:
            Image.MAX_IMAGE_PIXELS = theirs


def _too_large() -> FewShotError:
    return FewShotError(f"It has more than {settings.MAX_IMAGE_PIXELS:,} pixels. Resize it first.")


def _upright(image: Image.Image) -> Image.Image:
    """Decode `image`, of which only the header may have been read so far."""
    if image.width * image.height > settings.MAX_IMAGE_PIXELS:
        raise _too_large()
    if 0 in image.size:
        raise FewShotError("It has no pixels. Check the crop that made it.")
    return ImageOps.exif_transpose(image)


def _flatten(image: Image.Image, mode: str, invert: bool) -> Image.Image:
    if image.mode == "F" or image.mode.startswith("I"):
        image = _from_deep_grey(image)
    if image.has_transparency_data:
        layer = image.convert("RGBA")
        image = Image.new("RGB", image.size, "black" if invert else "white")
        image.paste(layer, mask=layer)
    elif image.mode == "LAB":  # Pillow converts it to RGB only.
        image = image.convert("RGB")
    if image.mode != mode:
        image = image.convert(mode)
    return ImageOps.invert(image) if invert else image


def _from_deep_grey(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips at 255, which turns nearly every 16-bit grey white."""
    values = np.asarray(image)
    if image.mode == "I" and 255 < values.max() <= 65535:  # 16-bit values in 32 bits, as of a PGM.
        values = values.clip(0).astype(np.uint16)
    grey = Image.fromarray(_to_bytes(values))
    if "transparency" in image.info:
        grey.putalpha(Image.fromarray(values != image.info["transparency"]))
    return grey


def _from_array(values: np.ndarray) -> Image.Image:
    """`values` is [H,W], [H,W,C] with up to four channels, or [C,H,W] with one or three."""
    if values.ndim == 3 and values.shape[0] in (1, 3) and values.shape[2] > 4:
        values = values.transpose(1, 2, 0)
    if values.ndim == 3 and values.shape[2] == 1:
        values = values[:, :, 0]
    if not values.size or not (values.ndim == 2 or (values.ndim == 3 and values.shape[2] <= 4)):
        raise FewShotError("Give one image, of shape [H,W], [H,W,C] or [C,H,W].")
    return _upright(Image.fromarray(_to_bytes(values)))


def _to_bytes(values: np.ndarray) -> np.ndarray:
    if values.dtype == np.uint8:
        return values
    if values.dtype.kind == "u" and values.itemsize == 2:
        return (values >> 8).astype(np.uint8)
    if values.dtype.kind not in "biuf" or not (values.min() >= 0 and values.max() <= 255):
        raise FewShotError("Scale its values to lie from 0 to 1, or from 0 to 255.")
    is_fraction = values.dtype.kind in "bf" and values.max() <= 1
    return np.rint(values * 255.0 if is_fraction else values).astype(np.uint8)

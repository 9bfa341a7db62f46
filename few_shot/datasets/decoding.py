"""From an image as people have it to an upright Pillow image of 8 bits a channel.

Nothing here takes a lock or changes Pillow's settings, so threads and forks need no care.
"""

import io
import logging
import os
import re
import struct
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import IO, Any, TypeVar

import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps, UnidentifiedImageError

from few_shot import settings
from few_shot.datasets.files import DataFile
from few_shot.errors import FewShotError, first_of, import_extra

log = logging.getLogger(__name__)

FileSource = str | os.PathLike | DataFile
# A Paddle tensor counts as an array.
ImageSource = FileSource | IO[bytes] | Image.Image | np.ndarray
Item = TypeVar("Item")
Result = TypeVar("Result")

FULL_DEPTH = 16

# Named, since some of Pillow's other readers hand the file to an outside program.
# TGA has no signature, and so comes last.
_FORMATS = ("PNG", "JPEG", "BMP", "TIFF", "WEBP", "GIF", "PPM", "AVIF", "JPEG2000", "TGA")
_HEIC = re.compile(rb"....ftyp(hei[cmsx]|hev[cmsx]|mif1|msf1)", re.DOTALL)
_ZIP = b"PK\x03\x04"
_DEEP_COLOUR = re.compile(r"(RGB[AX]?;16)([BLN])")
_REMEDY = "Remove it, or save it again as PNG or JPEG."
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
# Industrial cameras write 10, 12 or 14 bits.
_MOST_CAMERA_BITS = 14
# Rounding or a resize lifts white a little above 1. On the scale to 255, all of that is black.
_FRACTIONS_BELOW = 2
_MOST_ERRORS_LISTED = 200

# Now, since a process that is forked during another thread's import would wait for it for ever.
Image.init()


class UnreadableError(FewShotError):
    """Its arguments say why, for each image that could not be read."""

    def __str__(self) -> str:
        if len(self.args) == 1:
            return self.args[0]
        listed = first_of(self.args, _MOST_ERRORS_LISTED, "\n  ")
        return f"{len(self.args)} images cannot be read:\n  {listed}"


def read_each(items: Iterable[Item], read: Callable[[Item], Result]) -> Iterator[Result]:
    """`read` of each item. It goes on past a failure, so that its error can name them all."""
    causes = []
    for item in items:
        try:
            result = read(item)
        except FewShotError as error:
            causes.append(str(error))
            continue
        if not causes:
            yield result
    if causes:
        raise UnreadableError(*causes)


def decode_image(
    source: ImageSource,
    mode: str,
    invert: bool = False,
    *,
    bit_depth: int = FULL_DEPTH,
    least_side: int | None = None,
) -> Image.Image:
    """`source` in `mode`, "L" or "RGB". Transparent parts come out white, also with `invert`.

    The mode "RGBA" keeps them, for strokes that are only in the alpha channel, and never inverts.

    bit_depth: how many bits of a 16-bit image are in use. Other images ignore it.
    least_side: lets a JPEG file be decoded at a half, a quarter or an eighth of its size, which is
        much quicker, as long as both sides keep this many pixels.
    """
    with _opened(source) as given:
        try:
            given, depth = from_tensor(given), _Depth(bit_depth, source)
            if isinstance(given, np.ndarray):
                image = _from_array(given, depth)
            elif isinstance(given, Image.Image):
                depth.is_negative = _has_white_at_zero(given)
                image = _upright(given).copy()
            elif hasattr(given, "read"):
                image = _from_file(given, depth, least_side)
            else:
                raise FewShotError("Give a path, a binary file, a Pillow image or an array.")
            return _flatten(image, mode, invert, depth)
        except FewShotError as error:
            raise FewShotError(f"Cannot read {_name(source)}. {error}") from error
        except Exception as error:  # On damaged files, Pillow's readers raise a dozen types.
            cause = str(error).rstrip(".") or type(error).__name__
            raise FewShotError(f"Cannot read {_name(source)}: {cause}. {_REMEDY}") from error


def count_pixels(file: IO[bytes]) -> int:
    """From the header alone. 0 for a file that `decode_image` will refuse at its header."""
    try:
        image = _header(file)
    except Exception:  # As there, a dozen types.
        return 0
    return image.width * image.height


def from_tensor(value: Any) -> Any:
    """A tensor as a NumPy array, and anything else as it is."""
    if not hasattr(value, "numpy"):
        return value
    # Paddle would hand over bfloat16's bits, as uint16.
    return (value.astype("float32") if "bfloat16" in str(value.dtype) else value).numpy()


@contextmanager
def _opened(source: ImageSource) -> Iterator[Any]:
    """Given a path, Pillow would map the file, which scrambles a turned TIFF."""
    if isinstance(source, DataFile):
        with source.open() as file:
            yield file
    elif isinstance(source, str | os.PathLike):
        try:
            file = Path(source).open("rb")  # noqa: SIM115
        except (OSError, ValueError) as error:
            raise FewShotError(
                f"Cannot read {source}: {getattr(error, 'strerror', error)}. "
                "Check the path and its permissions."
            ) from error
        with file:
            yield file
    else:
        yield source


def _name(source: object) -> str:
    if isinstance(source, FileSource):
        return str(source)
    if hasattr(source, "dtype") and hasattr(source, "shape"):
        return f"the {source.dtype} array of shape {source.shape}"
    name = getattr(source, "filename", None) or getattr(source, "name", None)
    return str(name or f"the {type(source).__name__} given as an image")


class _Depth:
    """Brings the 16-bit values of one image to 8 bits."""

    def __init__(self, bits: int, source: ImageSource) -> None:
        self.bits, self._source = bits, source
        self.is_negative = False

    def to_bytes(self, values: np.ndarray) -> np.ndarray:
        self.check(int(values.max()))
        return (values >> (self.bits - 8)).astype(np.uint8)

    def check(self, brightest: int) -> None:
        if brightest >> self.bits:
            raise FewShotError(
                f"It has the value {brightest}, which takes more than {self.bits} bits. "
                f"Give --bit-depth {brightest.bit_length()} or more."
            )
        if self.bits == FULL_DEPTH and 0 < brightest.bit_length() <= _MOST_CAMERA_BITS:
            is_file = isinstance(self._source, FileSource)
            _warn_of_depth(Path(str(self._source)).absolute().parent.parent if is_file else None)


@lru_cache
def _warn_of_depth(place: Path | None) -> None:
    """Once for each data set, and not for each of its images or classes."""
    log.warning(
        "Warning: 16-bit images%s use under a quarter of their range, and so lose most of their "
        "grey levels. If the camera has 10, 12 or 14 bits, give that number as --bit-depth "
        "(in Python, as bit_depth to load_model or train).",
        f" below {place}" if place else "",
    )


def _from_file(file: IO[bytes], depth: _Depth, least_side: int | None) -> Image.Image:
    try:
        file.seek(0)
    except (AttributeError, OSError):
        file = io.BytesIO(file.read())
    image = _identify(file)
    depth.is_negative = _has_white_at_zero(image)
    if least_side and image.format in ("JPEG", "MPO"):
        image.draft(None, (least_side, least_side))
    if image.format == "PPM" and image.tile[0].codec_name == "ppm":
        return _from_netpbm(image, file, depth)
    if not any(_DEEP_COLOUR.search(str(tile.args)) for tile in image.tile):
        return _upright(image)
    # Of 16-bit colour, Pillow keeps the high bytes. In the other byte order it keeps the low ones.
    high = _upright(image)
    if depth.bits == FULL_DEPTH:
        depth.check(int(np.asarray(high)[..., :3].max()) << 8)
        return high
    low = _identify(file)
    low.tile = [tile._replace(args=_in_other_byte_order(tile.args)) for tile in low.tile]
    values = np.asarray(high).astype(np.uint16) << 8 | np.asarray(_upright(low))
    colour = depth.to_bytes(values[..., :3])
    # An alpha channel may have the camera's depth, or all 16 bits.
    alpha = values[..., 3:].clip(max=2**depth.bits - 1) >> (depth.bits - 8)
    return Image.fromarray(np.dstack([colour, alpha.astype(np.uint8)]))


def _has_white_at_zero(image: Image.Image) -> bool:
    """As a TIFF of an X-ray or a gel may. Pillow heeds that only up to 8 bits."""
    return getattr(image, "tag_v2", {}).get(ExifTags.Base.PhotometricInterpretation) == 0


def _from_netpbm(image: ImageFile.ImageFile, file: IO[bytes], depth: _Depth) -> Image.Image:
    """Pillow stretches these from the maximum in their header, and brings colour to 8 bits."""
    _, _, offset, arguments = image.tile[0]
    if arguments != ("RGB", 2**FULL_DEPTH - 1):
        depth.bits = FULL_DEPTH
        return _upright(image)
    file.seek(offset)
    values = np.frombuffer(file.read(6 * image.width * image.height), ">u2")
    if depth.bits < FULL_DEPTH:
        return Image.fromarray(depth.to_bytes(values.reshape(image.height, image.width, 3)))
    depth.check(int(values.max()))
    return _upright(image)


def _in_other_byte_order(arguments: Any) -> Any:
    """A decoder's arguments: a raw mode such as "RGB;16B", alone or first."""
    if not isinstance(arguments, str):
        return (_in_other_byte_order(arguments[0]), *arguments[1:])
    is_little = arguments[-1] == "L" or (arguments[-1] == "N" and sys.byteorder == "little")
    return arguments[:-1] + ("B" if is_little else "L")


def _identify(file: IO[bytes]) -> ImageFile.ImageFile:
    """As `Image.open`, but under our limit on pixels.

    Pillow's is below some cameras', and is a global that belongs to the host program.
    """
    return _within_limit(_header(file))


def _header(file: IO[bytes]) -> ImageFile.ImageFile:
    file.seek(0)
    start = file.read(16)
    for name in _FORMATS:
        reader, accepts = Image.OPEN[name]
        if not accepts or accepts(start) is True:
            with suppress(SyntaxError, IndexError, TypeError, struct.error):
                file.seek(0)
                return reader(file, "")
    if _HEIC.match(start):
        file.seek(0)
        return import_extra("pillow_heif", "heic", "HEIC").HeifImageFile(file)
    if start.startswith(_ZIP):
        raise FewShotError("It is a zip, and not an image. Unpack it, and give the images.")
    raise UnidentifiedImageError("it is damaged, or not an image")


def _within_limit(image: ImageFile.ImageFile) -> ImageFile.ImageFile:
    _check_size(image)
    if image.format == "TIFF" and image.width * image.height > (Image.MAX_IMAGE_PIXELS or np.inf):
        # This reader applies Pillow's limit when it makes room, so make the room for it.
        tags = image.getexif()
        stored = tags[ExifTags.Base.ImageWidth], tags[ExifTags.Base.ImageLength]
        image.im = Image.new(image.mode, stored).im
    return image


def _check_size(image: Image.Image) -> None:
    if image.width * image.height > settings.MAX_IMAGE_PIXELS:
        raise FewShotError(
            f"It has more than {settings.MAX_IMAGE_PIXELS:,} pixels. Resize it first."
        )
    if 0 in image.size:
        raise FewShotError("It has no pixels. Check the crop that made it.")


def _upright(image: Image.Image) -> Image.Image:
    """Decode `image`, of which only the header may have been read so far.

    `ImageOps.exif_transpose` would also write the EXIF data again, and fail on any odd tag.
    """
    _check_size(image)
    if getattr(image, "tile", None) and image.format == "TIFF" and getattr(image, "filename", ""):
        with _opened(image.filename) as file:  # type: ignore[attr-defined]
            again = _identify(file)
            again.seek(image.tell())
            return _upright(again)
    image.load()
    try:
        turn = _TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except (SyntaxError, ValueError, struct.error):  # Viewers show such an image as it is stored.
        turn = None
    if turn is None:
        return image
    turned = image.transpose(turn)
    turned.info = {key: value for key, value in image.info.items() if key == "transparency"}
    return turned


def _flatten(image: Image.Image, mode: str, invert: bool, depth: _Depth) -> Image.Image:
    if image.mode == "F" or image.mode.startswith("I"):
        image = _from_deep_grey(image, depth)
    if image.has_transparency_data and mode != "RGBA":
        layer = image.convert("RGBA")
        image = Image.new("RGB", image.size, "black" if invert else "white")
        image.paste(layer, mask=layer)
    elif image.mode == "LAB":  # Pillow converts it to RGB only.
        image = image.convert("RGB")
    if image.mode != mode:
        image = image.convert(mode)
    return ImageOps.invert(image) if invert and mode != "RGBA" else image


def _from_deep_grey(image: Image.Image, depth: _Depth) -> Image.Image:
    """Pillow's own conversion clips at 255, which turns nearly every 16-bit grey white."""
    values = np.asarray(image)
    if image.mode == "I" and 255 < values.max() <= 65535:  # 16-bit values in 32 bits, as of a PGM.
        values = values.clip(0).astype(np.uint16)
    grey = Image.fromarray(_to_bytes(values, depth))
    if depth.is_negative:
        grey = ImageOps.invert(grey)
    if "transparency" in image.info:
        grey.putalpha(Image.fromarray(values != image.info["transparency"]))
    return grey


def _from_array(values: np.ndarray, depth: _Depth) -> Image.Image:
    """`values` is [H,W], [H,W,C] with up to four channels, or [C,H,W] with one or three."""
    if values.ndim == 3 and values.shape[0] in (1, 3) and values.shape[2] > 4:
        values = values.transpose(1, 2, 0)
    if values.ndim == 3 and values.shape[2] == 1:
        values = values[:, :, 0]
    if not values.size or not (values.ndim == 2 or (values.ndim == 3 and values.shape[2] <= 4)):
        raise FewShotError("Give one image, of shape [H,W], [H,W,C] or [C,H,W].")
    return _upright(Image.fromarray(_to_bytes(values, depth)))


def _to_bytes(values: np.ndarray, depth: _Depth) -> np.ndarray:
    if values.dtype == np.uint8:
        return values
    is_wide = values.dtype.kind in "iu" and values.itemsize > 1
    if values.dtype.str[1:] == "u2" or (is_wide and depth.bits < FULL_DEPTH):
        return depth.to_bytes(values.clip(0))
    if values.dtype.kind not in "biuf" or not (values.min() >= 0 and values.max() <= 255):
        raise FewShotError("Scale its values to lie from 0 to 1, or from 0 to 255.")
    is_fraction = values.dtype.kind in "bf" and values.max() < _FRACTIONS_BELOW
    return np.rint(values.clip(max=1) * 255.0 if is_fraction else values).astype(np.uint8)

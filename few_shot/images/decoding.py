"""From an image as people have it to an upright Pillow image of 8 bits a channel.

Nothing here takes a lock or changes Pillow's settings, so threads and forks need no care.
"""

import io
import math
import re
import struct
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any, TypeVar

import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps, UnidentifiedImageError

from few_shot.errors import FewShotError, first_of, import_extra
from few_shot.images.depth import FULL_DEPTH, Depth, bits_in_header
from few_shot.images.pixel_limit import (
    MAX_IMAGE_PIXELS,
    TooLargeError,
    check_pixels,
    lift_avif_limit,
    our_pixel_limit,
)
from few_shot.images.profiles import in_srgb
from few_shot.images.sources import ImageSource, described, from_tensor, opened

Item = TypeVar("Item")
Result = TypeVar("Result")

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
# Rounding or a resize lifts white a little above 1. On the scale to 255, all of that is black.
_FRACTIONS_BELOW = 2
_MOST_ERRORS_LISTED = 200
_PIXELS_A_BAND = 1 << 22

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
    bit_depth: int | None = None,
    least_side: int | None = None,
    most_pixels: int = MAX_IMAGE_PIXELS,
    srgb: bool = True,
) -> Image.Image:
    """`source` in `mode`, "L" or "RGB". Transparent parts come out white, also with `invert`.

    The mode "RGBA" keeps them, for strokes that are only in the alpha channel, and never inverts.
    The result's `info` has only its `full_size`, the upright width and height before any reducing.

    bit_depth: how many bits of a 16-bit image are in use, where its header does not say.
    least_side: lets a JPEG file be decoded at a half, a quarter or an eighth of its size, which is
        much quicker, as long as both sides keep this many pixels.
    most_pixels: a larger image is reduced by a whole factor, and never converted at its full size.
    srgb: convert from the image's colour profile, if it has one.
    """
    with opened(source) as given, _explained(source):
        depth = Depth(bit_depth)
        image, drafted = _read(given, depth, least_side, most_pixels)
        if image.mode == "F" or image.mode.startswith("I"):
            image = _from_deep_grey(image, depth)

        def flat(part: Image.Image) -> Image.Image:
            return _flatten(in_srgb(part) if srgb else part, mode, invert)

        factor = math.ceil(math.sqrt(image.width * image.height / most_pixels))
        result = flat(image) if factor == 1 else _reduced(image, factor, flat)
        result.info = {"full_size": drafted or image.size}
        return result


def bit_depth_of(sources: Iterable[ImageSource]) -> int | None:
    """The depth that holds all the 16-bit images among `sources` whose headers give none.

    None if there are no such images. One that cannot be read is left for its decoding to report.
    """
    found = 0
    for source in sources:
        depth = Depth(FULL_DEPTH)
        with suppress(FewShotError), opened(source) as given, _explained(source):
            if _may_be_deep(given) and (image := _read(given, depth)[0]).mode.startswith("I"):
                _from_deep_grey(image, depth)
        if (found := max(found, depth.needed)) == FULL_DEPTH:
            break
    return found or None


def _may_be_deep(given: Any) -> bool:
    if not isinstance(given, Image.Image) and hasattr(given, "read"):
        image = _identify(given)
        is_deep_colour = any(_DEEP_COLOUR.search(str(tile.args)) for tile in image.tile)
        return is_deep_colour or image.mode.startswith("I") or image.format == "PPM"
    return str(getattr(given, "dtype", getattr(given, "mode", ""))).startswith(("uint16", "I"))


@contextmanager
def _explained(source: ImageSource) -> Iterator[None]:
    try:
        with our_pixel_limit():
            yield
    except FewShotError as error:
        raise FewShotError(f"Cannot read {described(source)}. {error}") from error
    except Exception as error:  # On damaged files, Pillow's readers raise a dozen types.
        cause = str(error).rstrip(".") or type(error).__name__
        raise FewShotError(f"Cannot read {described(source)}: {cause}. {_REMEDY}") from error


def _read(
    given: Any, depth: Depth, least_side: int | None = None, most_pixels: int = MAX_IMAGE_PIXELS
) -> tuple[Image.Image, tuple[int, int] | None]:
    """The upright image, and its full size if it is only a draft."""
    given = from_tensor(given)
    if isinstance(given, np.ndarray):
        return _from_array(given, depth), None
    if isinstance(given, Image.Image):
        depth.is_negative, depth.declared = _has_white_at_zero(given), bits_in_header(given)
        return _upright(given).copy(), None
    if not hasattr(given, "read"):
        raise FewShotError("Give a path, a binary file, a Pillow image or an array.")
    try:
        given.seek(0)
    except (AttributeError, OSError):
        given = io.BytesIO(given.read())
    image = _identify(given)
    depth.is_negative, depth.declared = _has_white_at_zero(image), bits_in_header(image, given)
    if image.format not in ("JPEG", "MPO"):
        return _from_file(image, given, depth), None
    full = image.size
    factor = math.ceil(math.sqrt(math.prod(full) / most_pixels))
    image.draft(None, (least_side or max(min(full) // factor, 1),) * 2)
    upright = _upright(image)
    return upright, full if upright.size == image.size else (full[1], full[0])


def _reduced(
    image: Image.Image, factor: int, flat: Callable[[Image.Image], Image.Image]
) -> Image.Image:
    """Band by band, since a bitmap takes up to four times the memory once it is converted."""
    (width, height), rows = image.size, max(_PIXELS_A_BAND // image.width // factor, 1) * factor
    bands = [
        flat(image.crop((0, top, width, min(top + rows, height)))).reduce(factor)
        for top in range(0, height, rows)
    ]
    return Image.fromarray(np.concatenate([*map(np.asarray, bands)]))


def count_pixels(file: IO[bytes]) -> int:
    """From the header alone. Any number past our limit for a larger file; 0 for a damaged one."""
    try:
        with our_pixel_limit():
            return math.prod(_identify(file).size)
    except TooLargeError:
        return MAX_IMAGE_PIXELS + 1
    except Exception:  # As in `_explained`, a dozen types.
        return 0


def _from_file(image: ImageFile.ImageFile, file: IO[bytes], depth: Depth) -> Image.Image:
    if image.format == "PPM" and image.tile[0].codec_name == "ppm":
        return _from_netpbm(image, file, depth)
    if not any(_DEEP_COLOUR.search(str(tile.args)) for tile in image.tile):
        return _upright(image)
    # Of 16-bit colour, Pillow keeps the high bytes. In the other byte order it keeps the low ones.
    high = _upright(image)
    if depth.bits_for(int(np.asarray(high)[..., :3].max()) << 8) == FULL_DEPTH:
        return high
    low = _identify(file)
    low.tile = [tile._replace(args=_in_other_byte_order(tile.args)) for tile in low.tile]
    values = np.asarray(high).astype(np.uint16) << 8 | np.asarray(_upright(low))
    colour = depth.to_bytes(values[..., :3])
    # An alpha channel may have the camera's depth, or all 16 bits.
    bits = depth.bits_for(int(values[..., :3].max()))
    alpha = values[..., 3:].clip(max=2**bits - 1) >> (bits - 8)
    return Image.fromarray(np.dstack([colour, alpha.astype(np.uint8)]))


def _has_white_at_zero(image: Image.Image) -> bool:
    """As a TIFF of an X-ray or a gel may. Pillow heeds that only up to 8 bits."""
    return getattr(image, "tag_v2", {}).get(ExifTags.Base.PhotometricInterpretation) == 0


def _from_netpbm(image: ImageFile.ImageFile, file: IO[bytes], depth: Depth) -> Image.Image:
    """Pillow stretches these from the maximum in their header, and brings colour to 8 bits."""
    _, _, offset, arguments = image.tile[0]
    if arguments != ("RGB", 2**FULL_DEPTH - 1):
        depth.declared = FULL_DEPTH
        return _upright(image)
    file.seek(offset)
    values = np.frombuffer(file.read(6 * image.width * image.height), ">u2")
    if depth.bits_for(int(values.max())) < FULL_DEPTH:
        return Image.fromarray(depth.to_bytes(values.reshape(image.height, image.width, 3)))
    return _upright(image)


def _in_other_byte_order(arguments: Any) -> Any:
    """A decoder's arguments: a raw mode such as "RGB;16B", alone or first."""
    if not isinstance(arguments, str):
        return (_in_other_byte_order(arguments[0]), *arguments[1:])
    is_little = arguments[-1] == "L" or (arguments[-1] == "N" and sys.byteorder == "little")
    return arguments[:-1] + ("B" if is_little else "L")


def _identify(file: IO[bytes]) -> ImageFile.ImageFile:
    """The image, of which only the header is read."""
    with suppress(UnidentifiedImageError):
        if (image := Image.open(file, formats=_FORMATS)).format == "AVIF":
            lift_avif_limit(image)
        return image
    file.seek(0)
    if _HEIC.match(start := file.read(16)):
        file.seek(0)
        return import_extra("pillow_heif", "heic", "HEIC").HeifImageFile(file)
    if start.startswith(_ZIP):
        raise FewShotError("It is a zip, and not an image. Unpack it, and give the images.")
    raise UnidentifiedImageError("it is damaged, or not an image")


def _upright(image: Image.Image) -> Image.Image:
    """Decode `image`, of which only the header may have been read so far.

    `ImageOps.exif_transpose` would also write the EXIF data again, and fail on any odd tag.
    """
    check_pixels(image.size)
    if 0 in image.size:
        raise FewShotError("It has no pixels. Check the crop that made it.")
    if getattr(image, "tile", None) and image.format == "TIFF" and getattr(image, "filename", ""):
        with opened(image.filename) as file:  # type: ignore[attr-defined]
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
    turned, kept = image.transpose(turn), ("transparency", "icc_profile")
    turned.info = {key: value for key, value in image.info.items() if key in kept}
    return turned


def _flatten(image: Image.Image, mode: str, invert: bool) -> Image.Image:
    if image.has_transparency_data and mode != "RGBA":
        layer = image.convert("RGBA")
        image = Image.new("RGB", image.size, "black" if invert else "white")
        image.paste(layer, mask=layer)
    elif image.mode == "LAB":  # Pillow converts it to RGB only.
        image = image.convert("RGB")
    if image.mode != mode:
        image = image.convert(mode)
    return ImageOps.invert(image) if invert and mode != "RGBA" else image


def _from_deep_grey(image: Image.Image, depth: Depth) -> Image.Image:
    """Pillow's own conversion clips at 255, which turns nearly every 16-bit grey white."""
    values = np.asarray(image)
    if image.mode == "I" and 255 < values.max() <= 65535:  # 16-bit values in 32 bits, as of a PGM.
        values = _unsigned(values).astype(np.uint16)
    grey = Image.fromarray(_to_bytes(values, depth))
    if depth.is_negative:
        grey = ImageOps.invert(grey)
    if "transparency" in image.info:
        grey.putalpha(Image.fromarray(values != image.info["transparency"]))
    return grey


def _from_array(values: np.ndarray, depth: Depth) -> Image.Image:
    """`values` is [H,W], [H,W,C] with up to four channels, or [C,H,W] with one or three."""
    if values.ndim == 3 and values.shape[0] in (1, 3) and values.shape[2] > 4:
        values = values.transpose(1, 2, 0)
    if values.ndim == 3 and values.shape[2] == 1:
        values = values[:, :, 0]
    if not values.size or not (values.ndim == 2 or (values.ndim == 3 and values.shape[2] <= 4)):
        raise FewShotError("Give one image, of shape [H,W], [H,W,C] or [C,H,W].")
    return _upright(Image.fromarray(_to_bytes(values, depth)))


def _to_bytes(values: np.ndarray, depth: Depth) -> np.ndarray:
    if values.dtype == np.uint8:
        return values
    is_wide = values.dtype.kind in "iu" and values.itemsize > 1
    if values.dtype.str[1:] == "u2" or (is_wide and depth.given not in (None, FULL_DEPTH)):
        return depth.to_bytes(_unsigned(values))
    if values.dtype.kind not in "biuf" or not (values.min() >= 0 and values.max() <= 255):
        raise FewShotError("Scale its values to lie from 0 to 1, or from 0 to 255.")
    is_fraction = values.dtype.kind in "bf" and values.max() < _FRACTIONS_BELOW
    return np.rint(values.clip(max=1) * 255.0 if is_fraction else values).astype(np.uint8)


def _unsigned(values: np.ndarray) -> np.ndarray:
    if values.min() < 0:
        raise FewShotError("It has negative values. Shift them all to lie from 0 up.")
    return values

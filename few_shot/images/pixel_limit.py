"""Our limit on pixels, in place of Pillow's while we read an image.

Pillow's is below some cameras' pictures, and is a global that belongs to the host program. Its
readers apply it as they open, decode and crop, and take no other. So their check is wrapped.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import SimpleNamespace
from typing import Any

from PIL import Image

from few_shot.errors import FewShotError

# The largest camera sensors, with pixel shift, give about 400 million pixels.
MAX_IMAGE_PIXELS = 500_000_000

_is_ours = ContextVar("our_pixel_limit", default=False)
_pillows_check = Image._decompression_bomb_check


class TooLargeError(FewShotError):
    pass


def check_pixels(size: tuple[int, int]) -> None:
    if size[0] * size[1] > MAX_IMAGE_PIXELS:
        raise TooLargeError(f"It has more than {MAX_IMAGE_PIXELS:,} pixels. Resize it first.")


@contextmanager
def our_pixel_limit() -> Iterator[None]:
    """For this thread alone."""
    token = _is_ours.set(True)
    try:
        yield
    finally:
        _is_ours.reset(token)


def lift_avif_limit(image: Any) -> None:
    """From Pillow 13.1, this reader hands its decoder half of Pillow's limit: 45 million pixels."""
    decode = image._decoder.get_frame
    image._decoder = SimpleNamespace(
        get_frame=lambda frame, *limits: decode(frame, *(MAX_IMAGE_PIXELS for _ in limits))
    )


def _check(size: tuple[int, int], **options: Any) -> None:
    if _is_ours.get():
        check_pixels(size)
    else:
        _pillows_check(size, **options)


Image._decompression_bomb_check = _check

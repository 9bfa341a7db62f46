"""How many bits of a 16-bit image are in use. Industrial cameras write 10, 12 or 14."""

import re
from dataclasses import dataclass
from typing import IO

import numpy as np
from PIL import ExifTags, Image

from few_shot.errors import FewShotError

FULL_DEPTH = 16

_PNG_HEAD_BYTES = 1 << 16
_SIGNIFICANT_BITS = re.compile(rb"\0\0\0[\1-\4]sBIT(.)", re.DOTALL)


@dataclass
class Depth:
    """Brings the 16-bit values of one image to 8 bits."""

    given: int | None
    declared: int | None = None  # by the file's header, which comes first
    is_negative: bool = False
    needed: int = 0  # the even depth that would hold the values, if the header gave none

    def to_bytes(self, values: np.ndarray) -> np.ndarray:
        return (values >> (self.bits_for(int(values.max())) - 8)).astype(np.uint8)

    def bits_for(self, brightest: int) -> int:
        used = brightest.bit_length()
        if self.declared:  # Some writers stretch the values to 16 bits, and others do not.
            return self.declared if used <= self.declared else FULL_DEPTH
        self.needed = max(used + used % 2, 8)
        if self.given and used > self.given:
            raise FewShotError(
                f"It has the value {brightest}, which takes more than {self.given} bits. "
                f"Give --bit-depth {self.needed} or more."
            )
        if not self.given and used and self.needed < FULL_DEPTH:
            raise FewShotError(
                f"Its 16-bit values reach only {brightest}, so it may be a dark image or one of "
                f"{self.needed} bits. Give the camera's depth as --bit-depth (bit_depth in Python)."
            )
        return self.given or FULL_DEPTH


def bits_in_header(image: Image.Image, file: IO[bytes] | None = None) -> int | None:
    """The depth that a TIFF's tags or a PNG's sBIT chunk give, if it is under 16."""
    tags, bits = getattr(image, "tag_v2", {}), FULL_DEPTH
    if image.format == "TIFF":
        highest = int(np.max(tags.get(ExifTags.Base.MaxSampleValue, 0xFFFF)))
        bits = min(int(np.max(tags.get(ExifTags.Base.BitsPerSample, 1))), highest.bit_length())
    elif image.format == "PNG" and file and ";16" in str(getattr(image, "tile", "")):
        file.seek(0)
        found = _SIGNIFICANT_BITS.search(file.read(_PNG_HEAD_BYTES).partition(b"IDAT")[0])
        bits = found[1][0] if found else bits
    return bits if 8 < bits < FULL_DEPTH else None

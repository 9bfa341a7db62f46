"""Small stand-ins for the data sets, and image files made in memory."""

import io
import struct
import zipfile
import zlib

import numpy as np
from PIL import Image

from few_shot.datasets import draw_glyph

CHARACTERS = {
    "background": ["Armenian/character01", "Bengali/character01", "Greek/character01"],
    "evaluation": ["Gurmukhi/character41", "Gurmukhi/character42"],
}
DRAWINGS = 3
# Orientation 6, and an XResolution that is stored as text.
ODD_EXIF = b"Exif\0\0II*\0" + struct.pack(
    "<IH HHII HHI4s I", 8, 2, 0x0112, 3, 1, 6, 0x011A, 2, 3, b"72", 0
)


def encode(image, format="PNG", **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def deep_colour_png(values):
    """uint16 [H,W,3], which Pillow cannot write."""
    header = struct.pack(">IIBBBBB", values.shape[1], len(values), 16, 2, 0, 0, 0)
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in (b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND")
    )


def noise(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def drawing(name, drawer):
    return draw_glyph(sum(name.encode()), drawer).convert("1")


def write_omniglot(data):
    """Archives with members in reverse order, among the clutter that macOS adds."""
    (data / "Omniglot_Raw").mkdir(parents=True)
    for subset, names in CHARACTERS.items():
        with zipfile.ZipFile(data / "Omniglot_Raw" / f"images_{subset}.zip", "w") as archive:
            for name in reversed(names):
                folder = f"images_{subset}/{name}"
                archive.writestr(f"{folder}/", b"")
                archive.writestr(f"__MACOSX/{folder}/._0001_01.png", b"resource fork")
                for drawer in reversed(range(DRAWINGS)):
                    content = encode(drawing(name, drawer))
                    archive.writestr(f"{folder}/0001_{drawer + 1:02}.png", content)
    return data


def write_mini_imagenet(data):
    """10 background and 3 evaluation classes; class number i has 2 + i % 2 photos."""
    for number in range(13):
        subset = "background" if number < 10 else "evaluation"
        folder = data / "miniImageNet" / f"images_{subset}" / f"n{number:02}"
        folder.mkdir(parents=True)
        for photo in range(2 + number % 2):
            image = Image.fromarray(noise(30, 40, 3, seed=[number, photo]))
            image.save(folder / f"{photo}.jpg")
    return data

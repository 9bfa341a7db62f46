"""Users' data sets, in small."""

import zipfile
import zlib

import numpy as np
from PIL import Image

from few_shot.datasets import ImageSettings, load_splits
from few_shot.datasets.splits import PARTS
from tests.datasets.miniature import noise

SMALL = ImageSettings("photo", 8, 3)


def write_classes(root, counts, theme=""):
    """`counts` maps a folder below `root` to its number of images, all different."""
    for folder, count in counts.items():
        (root / folder).mkdir(parents=True, exist_ok=True)
        rng = np.random.default_rng(zlib.crc32((theme + folder).encode()))
        for number in range(count):
            pixels = rng.integers(256, size=(8, 8, 3), dtype=np.uint8)
            Image.fromarray(pixels).save(root / folder / f"{number}.png")
    return root


def write_files(root, images, texts=None):
    """Different images at these paths, as a list or as words, and files with these texts."""
    images, texts = images.split() if isinstance(images, str) else images, texts or {}
    for name in [*images, *texts]:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        if name in texts:
            (root / name).write_text(texts[name], "utf-8")
        else:
            Image.fromarray(noise(8, 8, 3, seed=zlib.crc32(name.encode()))).save(root / name)
    return root


def numbered(classes, prefix="", images=3):
    return {f"{prefix}c{number:02}": images for number in classes}


def zipped(root, target, rename=lambda name: name):
    with zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED) as archive:
        for path in sorted(root.rglob("*"), reverse=True):
            archive.write(path, rename(path.relative_to(root.parent).as_posix()))
    return target


def load(path, split="standard", **choices):
    return load_splits(path, split, SMALL, **choices)


def parts_of(splits):
    return {part: splits.part(part) for part in PARTS}


def names_of(splits):
    return {part: list(splits.part(part).names) for part in PARTS}


def fingerprints_of(splits):
    return [splits.part(part).fingerprint() for part in PARTS]

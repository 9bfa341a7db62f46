"""Writing the reference's tree: ALPHABET.ANGLE/characterNN/*.png."""

import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image
from tqdm import tqdm

from few_shot.datasets.class_set import ANGLES, ClassSet
from few_shot.errors import FewShotError


def write_tree(root: Path, characters: ClassSet, file_names: Sequence[str]) -> int:
    """Write each image at four angles, and return how many files were missing or different.

    The images are turned after resizing, as in training: Pillow rounds between its two passes,
    so the other order gives slightly different pixels.
    """
    written = 0
    try:
        with tqdm(file_names, f"Writing {root.name}", leave=False, disable=None) as progress:
            for index, file_name in enumerate(progress):
                alphabet, _, character = characters.names[characters.labels[index]].partition("/")
                for angle in ANGLES:
                    file = root / f"{alphabet}.{angle}" / character / file_name
                    written += _update(file, np.rot90(characters.pixels[index, 0], angle // 90))
    except OSError as error:
        raise FewShotError(
            f"Cannot write {root}: {error.strerror or error}. Choose a writable folder on a disk "
            "with free space, with --data DIR or FEW_SHOT_DATA. Or pass --no-tree: training "
            "reads the archives, and does not need this tree."
        ) from error
    return written


def _update(file: Path, pixels: np.ndarray) -> bool:
    """Not atomic, since syncing 130,000 files takes minutes, and the next run mends a torn one."""
    encoded = io.BytesIO()
    Image.fromarray(pixels).save(encoded, "PNG")
    if not file.exists():
        file.parent.mkdir(parents=True, exist_ok=True)
    elif file.read_bytes() == encoded.getvalue():
        return False
    file.write_bytes(encoded.getvalue())
    return True

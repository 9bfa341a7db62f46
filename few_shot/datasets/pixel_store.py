"""Room for prepared images: in memory while they are few, and on disk beyond that."""

import math
import shutil
import tempfile

import numpy as np

from few_shot import settings
from few_shot.errors import FewShotError


def fits_in_memory(shape: tuple[int, ...]) -> bool:
    return math.prod(shape) <= settings.MAX_PIXEL_BYTES_IN_MEMORY


def new_pixels(shape: tuple[int, ...]) -> np.ndarray:
    """An unfilled uint8 array. A large one lies in a file that vanishes with it."""
    if fits_in_memory(shape):
        return np.empty(shape, np.uint8)
    # Not the system's temporary folder, which is often memory itself.
    folder, size = settings.cache_path(), math.prod(shape)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        # Writing through a map to a full disk kills the process without a word.
        if shutil.disk_usage(folder).free < size:
            raise OSError("too little space is free")
        with tempfile.TemporaryFile(dir=folder) as file:
            return np.memmap(file, np.uint8, "w+", shape=shape)
    except OSError as error:
        raise FewShotError(
            f"{shape[0]:,} prepared images need {size / 1e9:.1f} GB in {folder}: "
            f"{error.strerror or error}. Set FEW_SHOT_CACHE to a writable folder with room."
        ) from error

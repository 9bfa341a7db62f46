"""Making CIFAR-100 ready, for CIFAR-FS and FC100."""

import os
from pathlib import Path

from few_shot.datasets.cifar import ARCHIVE, find_cifar, read_cifar
from few_shot.prepare.download import download_archive
from few_shot.settings import data_path


def prepare_cifar(data: str | os.PathLike[str] | None = None, *, mirror: str | None = None) -> Path:
    """Fetch the archive if `data` (default: DATA_PATH) has no copy, check it, and return `data`."""
    folder = data_path(data)
    read_cifar(find_cifar(folder) or download_archive(folder / ARCHIVE, mirror))
    return folder

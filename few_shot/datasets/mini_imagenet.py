"""miniImageNet, from the reference's tree of one folder a class."""

import hashlib
from pathlib import Path

from few_shot.datasets.class_set import ClassSet
from few_shot.datasets.files import list_folders, list_images
from few_shot.datasets.images import ImageSettings
from few_shot.datasets.reading import read_class_files
from few_shot.datasets.splits import Splits
from few_shot.errors import FewShotError

# 16 of the 80 background classes, as many as the usual split validates on.
_VALIDATION_SHARE = 0.2
_VALIDATION_SEED = 0


def mini_imagenet_splits(split: str, settings: ImageSettings, data: Path) -> Splits:
    background, evaluation = class_files(data, "background"), class_files(data, "evaluation")
    if shared := sorted(background.keys() & evaluation.keys()):
        raise FewShotError(
            f"The class {shared[0]} is in both images_background and images_evaluation under "
            f"{data / 'miniImageNet'}, so it would be trained and tested on. Remove it from one."
        )
    # A hash shuffles alike under every version of NumPy and Python.
    shuffled = sorted(
        background, key=lambda name: hashlib.sha256(f"{_VALIDATION_SEED}{name}".encode()).digest()
    )
    held_out = shuffled[: max(1, round(len(shuffled) * _VALIDATION_SHARE))]
    parts = {
        "train": {name: files for name, files in background.items() if name not in held_out},
        "val": {name: files for name, files in background.items() if name in held_out},
        "test": evaluation,
    }

    def read_part(part: str) -> ClassSet:
        return read_class_files(f"miniImageNet-{part}", parts[part], settings)

    return Splits("miniImageNet", split, settings, read_part)


def class_files(data: Path, subset: str) -> dict[str, list[Path]]:
    """The images of each class in "background" or "evaluation"."""
    root = data / "miniImageNet" / f"images_{subset}"
    folders = list_folders(root) if root.is_dir() else []
    if not folders:
        raise FewShotError(
            f"miniImageNet is missing: there are no class folders in {root}. ImageNet's terms rule "
            "out a download, so lay your copy out as "
            "DATA_PATH/miniImageNet/images_{background,evaluation}/CLASS/*.jpg, and set DATA_PATH "
            "with --data DIR or the environment variable FEW_SHOT_DATA."
        )
    files = {folder.name: list_images(folder) for folder in folders}
    if empty := [name for name, images in files.items() if not images]:
        raise FewShotError(f"{root / empty[0]} holds no images. Add some, or remove the folder.")
    return files

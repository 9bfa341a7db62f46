"""miniImageNet, from one folder of images with three CSV files, or from the reference's tree."""

from pathlib import Path

from few_shot.datasets.cache import read_class_files
from few_shot.datasets.class_set import ClassSet
from few_shot.datasets.files import DataFile, list_folders, list_images
from few_shot.datasets.images import ImageSettings
from few_shot.datasets.splits import PARTS, Splits, shuffled
from few_shot.datasets.tables import read_table
from few_shot.errors import FewShotError

Classes = dict[str, list[Path]]

# 16 of the 80 background classes, as many as the usual split validates on.
_VALIDATION_SHARE = 0.2
_VALIDATION_SEED = 0


def mini_imagenet_splits(split: str, settings: ImageSettings, data: Path) -> Splits:
    root = data / "miniImageNet"
    parts = _parts_from_tables(root) if _has_tables(root) else _parts_from_tree(root)

    def read_part(part: str) -> ClassSet:
        return read_class_files(f"miniImageNet-{part}", parts[part], settings)

    files = {
        name: [file.name for file in images]
        for classes in parts.values()
        for name, images in classes.items()
    }
    return Splits("miniImageNet", split, settings, read_part, files=files)


def class_files(data: Path, subset: str) -> Classes:
    """The images of each class in "background" or "evaluation"."""
    root = data / "miniImageNet"
    if not _has_tables(root):
        return _tree_classes(root, subset)
    parts = _parts_from_tables(root)
    classes = parts["test"] if subset == "evaluation" else parts["train"] | parts["val"]
    return dict(sorted(classes.items()))


def _has_tables(root: Path) -> bool:
    """They come before a tree, since only they hold the papers' validation classes."""
    return (root / "images").is_dir() and any((root / f"{part}.csv").exists() for part in PARTS)


def _parts_from_tables(root: Path) -> dict[str, Classes]:
    images = {file.name: file for file in list_images(root / "images")}
    label_of: dict[str, str] = {}
    part_of: dict[str, str] = {}
    for part in PARTS:
        table = root / f"{part}.csv"
        for line, file, label, _ in read_table(DataFile((table.name,), table)).rows:
            if not label:
                fault = "has no label. Fill it"
            elif file not in images:
                fault = f"lists {file!r}, which is not in {root / 'images'}. Restore the image"
            elif part_of.setdefault(label, part) != part:
                fault = f"has the class {label!r}, as {part_of[label]}.csv does. Correct the label"
            elif label_of.setdefault(file, label) != label:
                fault = f"lists {file!r}, which is in {label_of[file]!r} already. Correct the name"
            else:
                continue
            raise FewShotError(f"Line {line} of {table} {fault}, or remove the row.")
    # Sorted, so that a table gives the same data set however a spreadsheet has ordered its rows.
    parts: dict[str, Classes] = {part: {} for part in PARTS}
    for label, file in sorted((label, file) for file, label in label_of.items()):
        parts[part_of[label]].setdefault(label, []).append(images[file])
    return parts


def _parts_from_tree(root: Path) -> dict[str, Classes]:
    background, evaluation = _tree_classes(root, "background"), _tree_classes(root, "evaluation")
    if shared := sorted(background.keys() & evaluation.keys()):
        raise FewShotError(
            f"The class {shared[0]} is in both images_background and images_evaluation under "
            f"{root}, so it would be trained and tested on. Remove it from one."
        )
    count = max(1, round(len(background) * _VALIDATION_SHARE))
    held_out = shuffled(background, _VALIDATION_SEED)[:count]
    return {
        "train": {name: files for name, files in background.items() if name not in held_out},
        "val": {name: files for name, files in background.items() if name in held_out},
        "test": evaluation,
    }


def _tree_classes(root: Path, subset: str) -> Classes:
    home = root / f"images_{subset}"
    folders = list_folders(home) if home.is_dir() else []
    if not folders:
        raise FewShotError(
            f"miniImageNet is missing: there are no class folders in {home}. ImageNet's terms rule "
            "out a download, so put your copy in DATA_PATH/miniImageNet, either as images/ with "
            "train.csv, val.csv and test.csv, or as images_{background,evaluation}/CLASS/*.jpg. "
            "Set DATA_PATH with --data DIR or the environment variable FEW_SHOT_DATA."
        )
    files = {folder.name: list_images(folder) for folder in folders}
    if empty := [name for name, images in files.items() if not images]:
        raise FewShotError(f"{home / empty[0]} holds no images. Add some, or remove the folder.")
    return files

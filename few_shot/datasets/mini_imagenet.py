"""miniImageNet: a folder for each part, images with three CSV files, or the reference's tree."""

import hashlib
from pathlib import Path

from few_shot.datasets.cache import read_class_files
from few_shot.datasets.class_set import ClassSet
from few_shot.datasets.files import list_folders, list_images
from few_shot.datasets.readers.tables import read_table
from few_shot.datasets.splits import PARTS, Splits, shuffled
from few_shot.errors import FewShotError
from few_shot.images.preparing import ImageSettings
from few_shot.images.sources import DataFile

Classes = dict[str, list[Path]]

# 16 of the 80 background classes, as many as the usual split validates on.
_VALIDATION_SHARE = 0.2
_VALIDATION_SEED = 0


def mini_imagenet_splits(split: str, settings: ImageSettings, data: Path) -> Splits:
    root = data / "miniImageNet"
    parts = _papers_parts(root) or _parts_from_tree(root)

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
    if not (parts := _papers_parts(root)):
        return _classes_in(root / f"images_{subset}")
    classes = parts["test"] if subset == "evaluation" else parts["train"] | parts["val"]
    return dict(sorted(classes.items()))


def _papers_parts(root: Path) -> dict[str, Classes] | None:
    """These forms come before the tree, which lacks the papers' validation classes."""
    if _has_tables(root):
        return _parts_from_tables(root)
    if not any((root / part).is_dir() for part in PARTS):
        return None
    parts = _apart({part: root / part for part in PARTS})
    return parts | {"train": _without_held_out(parts)}


def _has_tables(root: Path) -> bool:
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


def _without_held_out(parts: dict[str, Classes]) -> Classes:
    """The training classes. ImageNet has a few photos twice, so that some are tested on too."""

    def digest(file: Path) -> bytes:
        return hashlib.sha256(file.read_bytes()).digest()

    held_out = {digest(x) for part in PARTS[1:] for files in parts[part].values() for x in files}
    return {
        name: [file for file in files if digest(file) not in held_out]
        for name, files in parts["train"].items()
    }


def _apart(homes: dict[str, Path]) -> dict[str, Classes]:
    parts = {part: _classes_in(home) for part, home in homes.items()}
    seen: dict[str, Path] = {}
    for part, classes in parts.items():
        for name in classes:
            if (first := seen.setdefault(name, homes[part])) != homes[part]:
                raise FewShotError(
                    f"The class {name} is in both {first.name} and {homes[part].name} under "
                    f"{first.parent}, so it would be trained and tested on. Remove it from one."
                )
    return parts


def _parts_from_tree(root: Path) -> dict[str, Classes]:
    homes = {name: root / f"images_{name}" for name in ("background", "evaluation")}
    background, evaluation = _apart(homes).values()
    count = max(1, round(len(background) * _VALIDATION_SHARE))
    held_out = shuffled(background, _VALIDATION_SEED)[:count]
    return {
        "train": {name: files for name, files in background.items() if name not in held_out},
        "val": {name: files for name, files in background.items() if name in held_out},
        "test": evaluation,
    }


def _classes_in(home: Path) -> Classes:
    folders = list_folders(home) if home.is_dir() else []
    if not folders:
        raise FewShotError(
            f"miniImageNet is missing: there are no class folders in {home}. ImageNet's terms rule "
            "out a download, so put your copy in DATA_PATH/miniImageNet, as "
            "{train,val,test}/CLASS/, as images/ with train.csv, val.csv and test.csv, or as "
            "images_{background,evaluation}/CLASS/. "
            "Set DATA_PATH with --data DIR or the environment variable FEW_SHOT_DATA."
        )
    files = {folder.name: list_images(folder) for folder in folders}
    if empty := [name for name, images in files.items() if not images]:
        raise FewShotError(f"{home / empty[0]} holds no images. Add some, or remove the folder.")
    return files

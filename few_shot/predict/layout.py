"""The support folder: one folder of images for each class."""

import os
from pathlib import Path

from few_shot.datasets.class_folders import PART_OF_FOLDER
from few_shot.datasets.files import list_folders, list_images
from few_shot.errors import FewShotError
from few_shot.predict.names import as_text


def read_layout(support: str | os.PathLike[str]) -> tuple[list[Path], list[str]]:
    """The image files, and the name of each one's class."""
    root = Path(support)
    if not root.is_dir():
        raise _wrong(root, f"{root} {'is not a folder' if root.exists() else 'does not exist'}")
    files = list_images(root)
    if loose := [file for file in files if file.parent == root]:
        raise _wrong(root, f"{loose[0]} lies directly in the support folder, so it has no class")
    homes = [file.relative_to(root).parts[0] for file in files]
    classes = [folder.name for folder in list_folders(root)]
    if empty := sorted(set(classes) - set(homes)):
        raise _wrong(root, f"The class folder {root / empty[0]} has no images")
    if len(classes) < 2:
        found = f"only one class, {classes[0]}" if classes else "no class folders"
        raise _wrong(root, f"{root} has {found}")
    if all(name.lower() in PART_OF_FOLDER and list_folders(root / name) for name in classes):
        raise _wrong(root, f"{root} holds parts, not classes, so give one: {root / classes[-1]}")
    return files, [as_text(home) for home in homes]


def _wrong(root: Path, cause: str) -> FewShotError:
    top = "examples" if root.is_file() else root.name or "examples"
    return FewShotError(
        f"{cause}. The support folder needs one folder for each of two or more classes, with at "
        "least one image in each:\n\n"
        f"  {top}/\n"
        "    cat/\n"
        "      1.png\n"
        "      2.jpg\n"
        "    dog/\n"
        "      1.png"
    )

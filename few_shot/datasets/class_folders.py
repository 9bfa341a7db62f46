"""Finding the classes in a user's folder or zip, with or without parts above them."""

import logging
from collections import defaultdict

from few_shot.datasets.containers import Container, Member
from few_shot.datasets.summary import some_of
from few_shot.errors import FewShotError

log = logging.getLogger(__name__)

Classes = dict[str, list[Member]]

UNSPLIT = "all"
PART_OF_FOLDER = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


def find_classes(container: Container) -> dict[str, Classes]:
    """The classes of each part that has a folder, or else all classes under the key UNSPLIT."""
    images, top = container.images(), Member()
    folders = _by_folder(images, top)
    # A zip usually wraps everything in a folder of its own name.
    while len(folders) == 1 and _holds_classes(next(iter(folders.values())), len(top) + 1):
        top = (*top, *folders)
        folders = _by_folder(images, top)
    if len(folders) < 2:
        found = f"only one class, {next(iter(folders))!r}" if folders else "no class folders"
        raise FewShotError(
            f"{container.path} has {found if images else 'no images'}. A data set has one folder "
            "of images for each class, as PATH/CLASS/IMAGE or PATH/{train,val,test}/CLASS/IMAGE."
        )

    homes = _part_folders(container, folders, top) or {UNSPLIT: top}
    parts = {part: _by_folder(images, home) for part, home in homes.items()}
    for part, home in homes.items():
        if empty := sorted(container.folders(home) - parts[part].keys()):
            log.warning("Left out, as they hold no images: the folder(s) %s.", some_of(empty))
    kept = {image for classes in parts.values() for each in classes.values() for image in each}
    if strays := ["/".join(image) for image in images if image not in kept]:
        log.warning(
            "Left out, as they are in no class folder: %d image(s), %s.",
            len(strays),
            some_of(strays, 3),
        )
    return parts


def _part_folders(container: Container, folders: Classes, top: Member) -> dict[str, Member]:
    homes: dict[str, Member] = {}
    for name, images in folders.items():
        # A folder of photos of trains is a class.
        if (part := PART_OF_FOLDER.get(name.lower())) and _holds_classes(images, len(top) + 1):
            if part in homes:
                raise FewShotError(
                    f"{container.path} has both {homes[part][-1]} and {name}. Merge the two."
                )
            homes[part] = (*top, name)
    return homes


def _by_folder(images: list[Member], parent: Member) -> Classes:
    """The images below each folder that lies directly in `parent`."""
    depth, folders = len(parent), defaultdict(list)
    for image in images:
        if image[:depth] == parent and len(image) > depth + 1:
            folders[image[depth]].append(image)
    return dict(folders)


def _holds_classes(images: list[Member], depth: int) -> bool:
    """Whether most `images` of a folder at this depth lie in folders below it."""
    return 2 * sum(len(image) > depth + 1 for image in images) > len(images)

"""Class folders, perhaps inside a folder for each part."""

import logging
from collections.abc import Iterable, Sequence
from pathlib import Path

from few_shot.datasets.files import Listing
from few_shot.datasets.readers.table import Classes
from few_shot.datasets.splits import PARTS, UNSPLIT, part_within, parts_among
from few_shot.errors import FewShotError, some_of
from few_shot.images.sources import DataFile, Steps

log = logging.getLogger(__name__)


def pooled(parts: Iterable[Classes]) -> Classes:
    pool: Classes = {}
    for classes in parts:
        for name, images in classes.items():
            pool[name] = pool.get(name, []) + images
    return dict(sorted(pool.items()))


def top_of(listing: Listing) -> Steps:
    """A zip usually wraps everything in a folder of its own name."""
    top: Steps = ()
    while len(filled := filled_folders(listing, top)) == 1 and _holds_classes(
        listing, (*top, *filled)
    ):
        top = (*top, *filled)
    return top


def filled_folders(listing: Listing, folder: Steps) -> list[str]:
    return [name for name in listing.children(folder) if listing.images((*folder, name))]


def _holds_classes(listing: Listing, folder: Steps) -> bool:
    """Whether most of its images lie in folders below it."""
    images = listing.images(folder)
    return 2 * sum(len(image.steps) > len(folder) + 1 for image in images) > len(images)


def part_folders(path: Path, listing: Listing, top: Steps) -> dict[str, Steps]:
    homes: dict[str, Steps] = {}
    # A folder of photos of trains is a class.
    nesting = [name for name in listing.children(top) if _holds_classes(listing, (*top, name))]
    for name, part in parts_among(nesting).items():
        home = (*top, name)
        # Unpacking a part's own zip into a folder gives seg_train/seg_train/.
        while (inner := filled_folders(listing, home)) in ([name], ["images"]):
            home = (*home, *inner)
        if not _holds_classes(listing, home):
            continue
        if part in homes:
            raise FewShotError(f"{path} has both {homes[part][len(top)]} and {name}. Merge them.")
        homes[part] = home
    return homes


def class_folders(listing: Listing, home: Steps) -> Classes:
    folders = [(*home, name) for name in listing.children(home)]
    if _holds_alphabets(listing, home):
        folders = [(*outer, name) for outer in folders for name in listing.children(outer)]
    return pooled(
        {"/".join(step.strip() for step in folder[len(home) :]): listing.images(folder)}
        for folder in folders
    )


def _holds_alphabets(listing: Listing, home: Steps) -> bool:
    """Omniglot's layout, which people copy for drawings of their own."""
    is_named = home[-1:] in (("images_background",), ("images_evaluation",))
    return is_named and bool(_only_folders(listing, home))


def _only_folders(listing: Listing, home: Steps) -> list[Steps]:
    """The folders in `home`, if none has an image of its own and they branch further."""
    folders = [(*home, name) for name in filled_folders(listing, home)]
    if any(len(image.steps) == len(home) + 2 for image in listing.images(home)):
        return []
    return folders if any(len(filled_folders(listing, folder)) > 1 for folder in folders) else []


def require_clear(path: Path, listing: Listing, homes: dict[str, Steps]) -> None:
    """Parts that are taken for classes would give confident answers to the wrong question."""
    for part, home in homes.items():
        place, names = path.joinpath(*home), filled_folders(listing, home)
        named = {name: part_within(name) for name in names if part_within(name)}
        if part == UNSPLIT and len({*named.values()}) > 1:
            doubt = (
                f"The folders {some_of([*named])} of {place} look like parts, and are not laid "
                "out as such. If they are parts, call them train, val and test, and give each its "
                "class folders, or add a labels.csv with the columns filename and label."
            )
            if len(named) == len(names) or ({*named.values()} > {"train"} and len(named) > 2):
                raise FewShotError(f"{doubt} If they are classes, rename one.")
        if _holds_alphabets(listing, home) or not (folders := _only_folders(listing, home)):
            continue
        inner = [
            "/".join((each[-1], name)) for each in folders for name in filled_folders(listing, each)
        ]
        readings = (
            f"The folders in {place} hold only folders, so the classes may be the outer ones "
            f"({some_of(names, 3)}) or the inner ones ({some_of(inner, 3)})."
        )
        if part == UNSPLIT and len(folders) <= len(PARTS):
            raise FewShotError(
                f"{readings} For the outer, move an image directly into one of them. For the "
                "inner, give one outer folder alone, or rename them to train, val and test."
            )
        log.warning(
            "%s Taking the outer. For the inner, move them up, or list them in a table.", readings
        )


def places_of(paths: Sequence[str]) -> list[tuple[str | None, str | None]]:
    """The class and the part of each image, from its path alone. Either may be None."""
    files = [DataFile((*path.split("/"),), Path(path)) for path in paths]
    folders = {x.steps[:end] for x in files for end in range(1, len(x.steps))}
    listing = Listing(sorted(files), [DataFile(x, Path(*x)) for x in sorted(folders)])
    homes = part_folders(Path(), listing, top := top_of(listing)) or {UNSPLIT: top}
    places = {
        image.name: (name, part if len(homes) > 1 else None)
        for part, home in homes.items()
        for name, images in class_folders(listing, home).items()
        for image in images
    }
    return [places.get(path, (None, None)) for path in paths]

"""The one reader of labelled images: a folder, a zip or a table, however it is laid out."""

import logging
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from few_shot.datasets.files import Listing, list_contents, warn_passed_over
from few_shot.datasets.readers.boxes import refuse_boxes
from few_shot.datasets.readers.claims import Claims, as_parts, claims_of, reconciled
from few_shot.datasets.readers.folders import (
    class_folders,
    part_folders,
    pooled,
    require_clear,
    top_of,
)
from few_shot.datasets.readers.table import Classes, NoLabelsError, Parts
from few_shot.datasets.readers.tables import TABLE_SUFFIXES, read_table, tables_in
from few_shot.datasets.readers.teachable_machine import read_project
from few_shot.datasets.splits import UNSPLIT, part_named, part_within
from few_shot.errors import FewShotError, some_of
from few_shot.images.sources import DataFile

log = logging.getLogger(__name__)

MASKS = "ground_truth"  # beside train and test, as MVTec AD has them


@dataclass(frozen=True)
class LabelledImages:
    """What `read_labelled` found. Whether that is enough is for its caller to say.

    parts: the classes of "train", "val" and "test", or all under "all". Classes and their images
        are sorted. An empty folder is a class with no images.
    strays: the images of a folder or zip that are in no class.
    tables: those that gave the classes. Without any, the folders did.
    by_folder: the parts that the folders give, whatever the tables say.
    """

    path: Path
    parts: Parts
    strays: Sequence[DataFile] = ()
    tables: Sequence[DataFile] = ()
    by_folder: Parts = field(default_factory=dict, repr=False)

    @property
    def has_parts(self) -> bool:
        return UNSPLIT not in self.parts

    def part(self, name: str) -> Classes:
        """The classes of this part, which is logged, or all classes where there are no parts."""
        if not self.has_parts:
            return self.parts[UNSPLIT]
        if name not in self.parts:
            raise FewShotError(
                f"{self.path} has no {name} part, only {' and '.join(self.parts)}. "
                "Give the folder or the table of the part that you mean."
            )
        classes = self.parts[name]
        log.info(
            "%s has parts, so its %s part is used: %d classes, %d images.",
            self.path,
            "training" if name == "train" else name,
            len(classes),
            sum(map(len, classes.values())),
        )
        return classes

    def warn_of_strays(self) -> None:
        if self.strays:
            log.warning(
                "Left out, as they are in no class: %d image(s), %s.",
                len(self.strays),
                some_of([image.name for image in self.strays], 3),
            )


def read_labelled(path: str | os.PathLike[str], encoding: str | None = None) -> LabelledImages:
    """Find the classes of a folder, a zip or a table. No image is opened.

    `encoding` is that of tables, and of the names in a zip, where it is not UTF-8.
    """
    path = Path(path)
    _check_input(path, encoding)
    if path.suffix.lower() in TABLE_SUFFIXES and not path.is_dir():
        found = _from_lone_table(path, encoding)
    else:
        found = _from_listing(path, list_contents(path, encoding), encoding)
    _refuse_lookalikes(pooled(found.parts.values()))
    return found


def _check_input(path: Path, encoding: str | None) -> None:
    try:
        b"a".decode(encoding or "utf-8", "ignore")
    except LookupError as error:
        raise FewShotError(
            f"There is no encoding {encoding!r}. Give --encoding one such as gbk, big5, "
            "shift_jis or cp1252."
        ) from error
    if not os.path.exists(path):  # noqa: PTH110  It never raises.
        raise FewShotError(f"{path} does not exist. Give a folder, a zip or a table of labels.")


def _refuse_lookalikes(names: Iterable[str]) -> None:
    alike = defaultdict(list)
    for name in names:
        words = unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split()
        plain = "".join(filter(str.isprintable, " ".join(words))).rstrip(".,;。")
        alike[re.sub(r"^0*(\d+)(\.0)?$", r"\1", plain)].append(name)
    for group in alike.values():
        # In Latin and Greek alphabets, "A" and "a" are two classes on purpose.
        if len(group) > 1 and max(len(name.rpartition("/")[2]) for name in group) > 1:
            raise FewShotError(
                f"The classes {some_of(group)} look like one. Spell them alike if they are, and "
                "rename one if they are not."
            )


def _from_lone_table(path: Path, encoding: str | None) -> LabelledImages:
    file = DataFile((path.name,), path)
    beside = [DataFile((each.name,), each) for each in sorted(path.parent.glob("*.txt"))]
    try:
        table = read_table(file, encoding, beside)
    except NoLabelsError:
        refuse_boxes([file])
        raise
    claims = claims_of([(table, part_named(path.stem))], None, encoding)
    return LabelledImages(path, _folded(as_parts(claims)), tables=[file])


def _from_listing(path: Path, listing: Listing, encoding: str | None) -> LabelledImages:
    if project := read_project(listing):
        return LabelledImages(path, {UNSPLIT: project})
    top = top_of(listing)
    homes = part_folders(path, listing, top) or {UNSPLIT: top}
    parts = by_folder = {part: class_folders(listing, home) for part, home in homes.items()}
    folders = {name: images for name, images in pooled(by_folder.values()).items() if images}
    folders = folders if _are_classes(folders) else {}
    tables = list(tables_in(listing, top, bool(folders), encoding))
    claims = reconciled(claims_of(tables, listing, encoding), folders, by_folder)
    followed = sorted({claim.table for claim in claims.values()})
    if claims:
        log.info("Reading the classes from %s.", some_of([file.name for file in followed]))
        parts = _folded(_unlisted(by_folder, claims) | as_parts(claims))
    else:
        refuse_boxes([] if tables else listing.files, folders)
        require_clear(path, listing, homes)
    kept = {image.path for images in pooled(parts.values()).values() for image in images}
    warn_passed_over(file.path for file in listing.files if file.path not in kept)
    kept |= {mask.path for mask in listing.images((*top, MASKS))}
    strays = [image for image in listing.images() if image.path not in kept]
    return LabelledImages(path, parts, strays, followed, by_folder)


def _folded(parts: Parts) -> Parts:
    """One part alone is no split."""
    return parts if len(parts) > 1 else {UNSPLIT: pooled(parts.values())}


def _unlisted(by_folder: Parts, claims: Claims) -> Parts:
    """The parts that only class folders give, such as train/ beside a table of test images."""
    listed, parts = {image for image, _ in claims}, {}
    for part, classes in by_folder.items():
        rest = {name: [each for each in classes[name] if each not in listed] for name in classes}
        if _are_classes(rest := {name: images for name, images in rest.items() if images}):
            parts["train" if part == UNSPLIT else part] = rest
    return parts


def _are_classes(folders: Collection[str]) -> bool:
    return len(folders) > 1 and not all(map(part_within, folders))

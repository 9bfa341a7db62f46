"""The one reader of labelled images: a folder, a zip or a table, however it is laid out."""

import logging
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from few_shot.datasets.files import (
    DataFile,
    Listing,
    Steps,
    as_steps,
    list_contents,
    warn_passed_over,
)
from few_shot.datasets.splits import PARTS, UNSPLIT, part_named, part_within, parts_among
from few_shot.datasets.table_paths import find_images
from few_shot.datasets.tables import TABLE_SUFFIXES, NoTableError, Table, read_table
from few_shot.errors import FewShotError, some_of

log = logging.getLogger(__name__)

Classes = dict[str, list[DataFile]]
Parts = dict[str, Classes]

_SPREADSHEET_SUFFIXES = (".xlsx", ".xls", ".ods", ".numbers")
_ABOUT_LABELS = re.compile("label|class", re.IGNORECASE)
_LABEL_LIST = re.compile(r"(.*label_list|labels?|classes|class_?names)\.txt", re.IGNORECASE)
# What people write for "no label", and a spreadsheet's errors, such as #REF!.
_NO_ANSWER = re.compile(r"unknown|#?n/?a|nan|null|\?|-|#[a-z/0]+[!?]", re.IGNORECASE)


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
    _warn_of_lookalikes(pooled(found.parts.values()))
    return found


def pooled(parts: Iterable[Classes]) -> Classes:
    pool: Classes = {}
    for classes in parts:
        for name, images in classes.items():
            pool[name] = pool.get(name, []) + images
    return dict(sorted(pool.items()))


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
    if path.suffix.lower() in _SPREADSHEET_SUFFIXES:
        raise FewShotError(f'{path} is a workbook. Save its sheet as "CSV UTF-8", and give that.')


def _warn_of_lookalikes(names: Iterable[str]) -> None:
    alike = defaultdict(list)
    for name in names:
        words = unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split()
        plain = "".join(filter(str.isprintable, " ".join(words))).rstrip(".,;。")
        alike[re.sub(r"^0*(\d+)(\.0)?$", r"\1", plain)].append(name)
    for group in alike.values():
        # In Latin and Greek alphabets, "A" and "a" are two classes on purpose.
        if len(group) > 1 and max(map(len, group)) > 1:
            log.warning(
                "Warning: %s are read as different classes. If they are one, spell them alike.",
                some_of(group),
            )


def _from_listing(path: Path, listing: Listing, encoding: str | None) -> LabelledImages:
    top = _top(listing)
    homes = _part_folders(path, listing, top) or {UNSPLIT: top}
    parts = by_folder = {part: _class_folders(listing, home) for part, home in homes.items()}
    tables = _tables_to_follow(listing, top, by_folder, encoding)
    if tables:
        parts = _from_tables(tables, listing, encoding)
        parts = _folded(_unlisted(by_folder, parts) | parts)
        if _are_only_numbered(parts, by_folder):
            parts, tables = by_folder, {}
    if tables:
        log.info("Reading the classes from %s.", some_of([file.name for file in tables]))
    else:
        _warn_of_workbooks(listing, top)
        _require_clear(path, listing, homes)
    kept = {image.path for images in pooled(parts.values()).values() for image in images}
    warn_passed_over(file.path for file in listing.files if file.path not in kept)
    strays = [image for image in listing.images() if image.path not in kept]
    return LabelledImages(path, parts, strays, list(tables), by_folder)


def _warn_of_workbooks(listing: Listing, top: Steps) -> None:
    for file in _table_files(listing, top, _SPREADSHEET_SUFFIXES):
        if not file.path.name.startswith("~$"):  # Excel's lock on an open workbook
            log.warning(
                'Not read: %s is a workbook. If it has the labels, save its sheet as "CSV UTF-8".',
                file,
            )


def _top(listing: Listing) -> Steps:
    """A zip usually wraps everything in a folder of its own name."""
    top: Steps = ()
    while len(filled := _filled(listing, top)) == 1 and _holds_classes(listing, (*top, *filled)):
        top = (*top, *filled)
    return top


def _filled(listing: Listing, folder: Steps) -> list[str]:
    return [name for name in listing.children(folder) if listing.images((*folder, name))]


def _holds_classes(listing: Listing, folder: Steps) -> bool:
    """Whether most of its images lie in folders below it."""
    images = listing.images(folder)
    return 2 * sum(len(image.steps) > len(folder) + 1 for image in images) > len(images)


def _part_folders(path: Path, listing: Listing, top: Steps) -> dict[str, Steps]:
    homes: dict[str, Steps] = {}
    # A folder of photos of trains is a class.
    nesting = [name for name in listing.children(top) if _holds_classes(listing, (*top, name))]
    for name, part in parts_among(nesting).items():
        home = (*top, name)
        # Unpacking a part's own zip into a folder gives seg_train/seg_train/.
        while (inner := _filled(listing, home)) in ([name], ["images"]):
            home = (*home, *inner)
        if not _holds_classes(listing, home):
            continue
        if part in homes:
            raise FewShotError(f"{path} has both {homes[part][len(top)]} and {name}. Merge them.")
        homes[part] = home
    return homes


def _class_folders(listing: Listing, home: Steps) -> Classes:
    folders = [(*home, name) for name in listing.children(home)]
    if _holds_alphabets(listing, home):
        folders = [(*outer, name) for outer in folders for name in listing.children(outer)]
    return {"/".join(folder[len(home) :]): listing.images(folder) for folder in folders}


def _holds_alphabets(listing: Listing, home: Steps) -> bool:
    """Omniglot's layout, which people copy for drawings of their own."""
    is_named = home[-1:] in (("images_background",), ("images_evaluation",))
    return is_named and bool(_only_folders(listing, home))


def _only_folders(listing: Listing, home: Steps) -> list[Steps]:
    """The folders in `home`, if none has an image of its own and they branch further."""
    folders = [(*home, name) for name in _filled(listing, home)]
    if any(len(image.steps) == len(home) + 2 for image in listing.images(home)):
        return []
    return folders if any(len(_filled(listing, folder)) > 1 for folder in folders) else []


def _require_clear(path: Path, listing: Listing, homes: dict[str, Steps]) -> None:
    """Parts that are taken for classes would give confident answers to the wrong question."""
    for part, home in homes.items():
        place, names = path.joinpath(*home), _filled(listing, home)
        named = {name: part_within(name) for name in names if part_within(name)}
        if part == UNSPLIT and len({*named.values()}) > 1:
            doubt = (
                f"The folders {some_of([*named])} of {place} look like parts, and are not laid "
                "out as such. If they are parts, call them train, val and test, and give each its "
                "class folders, or add a labels.csv with the columns filename and label."
            )
            if len(named) == len(names):
                raise FewShotError(f"{doubt} If they are classes, rename one.")
            if len(named) >= len(names) / 2:
                log.warning("%s Taking them as classes.", doubt)
        if _holds_alphabets(listing, home) or not (folders := _only_folders(listing, home)):
            continue
        inner = ["/".join((each[-1], name)) for each in folders for name in _filled(listing, each)]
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


def _tables_to_follow(
    listing: Listing, top: Steps, by_folder: Parts, encoding: str | None
) -> dict[DataFile, tuple[Table, str | None]]:
    """The tables that say more than the folders do, each with its part if it has one."""
    files = _table_files(listing, top, TABLE_SUFFIXES)
    named = parts_among([file.path.stem for file in files])
    homes = parts_among(listing.children(top))
    folders = {name for classes in by_folder.values() for name in classes if classes[name]}
    tables, passed = {}, {}
    for file in files:
        part = named.get(file.path.stem) or homes.get(file.path.parent.name)
        is_expected = bool(part or _ABOUT_LABELS.search(file.path.stem))
        if not is_expected and file.path.suffix.lower() not in (".csv", ".tsv"):
            continue
        try:
            table = read_table(file, encoding, _label_list(file, files))
        except FewShotError as error:
            if is_expected and not isinstance(error, NoTableError):
                raise
            if is_expected or not isinstance(error, NoTableError):
                passed[file] = f"Not read: {error}"
            continue
        if table.rows[0].label is None and not _is_about_folders(table, listing):
            continue  # A list of class names, or of images that have no labels.
        tables[file] = table._replace(is_plain=table.is_plain or is_expected), part

    splitting = {file: each for file, each in tables.items() if _parts_of(*each)}
    chosen = splitting if any("train" in _parts_of(*each) for each in tables.values()) else tables
    given = {part for each in chosen.values() for part in _parts_of(*each)}
    labels = {row.label for table, _ in chosen.values() for row in table.rows}
    is_plain = any(table.is_plain for table, _ in chosen.values())
    adds_part = given - by_folder.keys() or not by_folder.keys() & {"train", UNSPLIT}
    if _are_classes(folders) and not adds_part and (labels & {None, *folders} or not is_plain):
        chosen = {}
    for file in tables.keys() - chosen.keys():
        passed[file] = (
            f"Not read: {file}, as the {'other tables' if chosen else 'folders'} give the classes. "
            "To follow it, give it in place of the folder."
        )
    for file in sorted(passed):
        log.warning("%s", passed[file])
    return chosen


def _table_files(listing: Listing, top: Steps, suffixes: Collection[str]) -> list[DataFile]:
    """Those at the top, in a part's folder, or in a folder of their own. Not a class's notes."""
    names = listing.children(top)
    filled = _filled(listing, top)
    classes = set(filled) - parts_among(names).keys() if len(filled) > 1 else set()
    return [
        file
        for file in listing.files
        if file.path.suffix.lower() in suffixes
        and "submission" not in file.path.stem.lower()  # Kaggle's holds made-up labels.
        and len(file.steps) <= len(top) + 2
        and not (file.steps[: len(top)] == top and classes & {*file.steps[len(top) : -1]})
    ]


def _label_list(table: DataFile, files: Iterable[DataFile]) -> DataFile | None:
    """The nearest one, in the table's folder or above it."""
    lists = [
        file
        for file in files
        if _LABEL_LIST.fullmatch(file.path.name)
        and file.path != table.path
        and file.path.parent in table.path.parents
    ]
    return max(lists, key=lambda file: len(file.steps), default=None)


def _is_about_folders(table: Table, listing: Listing) -> bool:
    """Whether a part's bare list names class folders, or images by way of them."""
    folders = {folder.steps[-1] for folder in listing.folders}
    named = {step for row in table.rows for step in as_steps(re.split(r"[/\\]", row.file)[-2:])}
    return not _LABEL_LIST.fullmatch(table.file.path.name) and len(named & folders) > 1


def _parts_of(table: Table, part: str | None) -> set[str]:
    """The parts that a table's name or its column of parts gives."""
    cells = {row.part for row in table.rows}
    return {part} if part else {name for cell in cells if (name := part_named(cell))}


def _from_lone_table(path: Path, encoding: str | None) -> LabelledImages:
    file = DataFile((path.name,), path)
    beside = [DataFile((each.name,), each) for each in sorted(path.parent.glob("*.txt"))]
    table = read_table(file, encoding, _label_list(file, beside))
    parts = _from_tables({file: (table, part_named(path.stem))}, None, encoding)
    return LabelledImages(path, _folded(parts), tables=[file])


def _from_tables(
    tables: dict[DataFile, tuple[Table, str | None]], listing: Listing | None, encoding: str | None
) -> Parts:
    parts: Parts = {}
    sources: dict[str, DataFile] = {}
    for file, (table, part) in tables.items():
        for name, classes in _from_table(table, part, listing, encoding).items():
            first = sources.setdefault(name, file)
            if parts.setdefault(name, classes) != classes:
                raise FewShotError(
                    f"{first} and {file} both label the {name} images, and differ. "
                    "Give the one that you mean in place of the folder, or move the other away."
                )
    if names := [name for name in pooled(parts.values()) if _NO_ANSWER.fullmatch(name)]:
        log.warning(
            "Warning: the label %s is read as a class. To leave an image out, clear its label.",
            some_of(names),
        )
    return parts


def _folded(parts: Parts) -> Parts:
    """One part alone is no split."""
    return parts if len(parts) > 1 else {UNSPLIT: pooled(parts.values())}


def _unlisted(by_folder: Parts, by_table: Parts) -> Parts:
    """The parts that only class folders give, such as train/ beside a table of test images."""
    listed = {image for images in pooled(by_table.values()).values() for image in images}
    parts = {}
    for part, classes in by_folder.items():
        rest = {name: [each for each in classes[name] if each not in listed] for name in classes}
        if _are_classes(rest := {name: images for name, images in rest.items() if images}):
            parts["train" if part == UNSPLIT else part] = rest
    return parts


def _are_classes(folders: Collection[str]) -> bool:
    return len(folders) > 1 and not all(map(part_within, folders))


def _from_table(
    table: Table, part: str | None, listing: Listing | None, encoding: str | None
) -> Parts:
    if blank := [row for row in table.rows if row.label == ""]:
        log.warning(
            "Left out, as they have no label: %d row(s) of %s, from line %d on: %s.",
            len(blank),
            table.file,
            blank[0].line,
            some_of([row.file for row in blank], 3),
        )
    if table.rivals:
        log.warning(
            "Not read: the column %s of %s, which seems to give other labels. If they are "
            "corrections, copy them into the column of labels.",
            some_of(table.rivals),
            table.file,
        )
    table = table._replace(rows=[row for row in table.rows if row.label != ""])
    has_column = bool(_parts_of(table, None))
    found: dict[str, dict[str, set[DataFile]]] = defaultdict(lambda: defaultdict(set))
    for row, image in find_images(table, listing, part, encoding):
        if has_column and not part_named(row.part):
            raise FewShotError(
                f"Line {row.line} of {table.file} has the part {row.part!r}. "
                "Write train, val or test."
            )
        # A table that is given alone means all its rows, wherever their images lie.
        lies_in = _part_around(image, row.label) if listing else None
        name = part_named(row.part) or part or lies_in or "train"
        found[name][as_steps([row.label or ""])[0]].add(image)
    return {
        name: {label: sorted(classes[label]) for label in sorted(classes)}
        for name, classes in found.items()
    }


def _part_around(image: DataFile, label: str | None) -> str | None:
    parts = (part_named(step) for step in reversed(image.steps[:-1]) if step != label)
    return next(filter(None, parts), None)


def _are_only_numbered(parts: Parts, by_folder: Parts) -> bool:
    """Whether the tables give just what the folders do, with numbers in place of their names."""

    def groups(found: Parts) -> dict[str, list[list[DataFile]]]:
        return {part: sorted(filter(None, classes.values())) for part, classes in found.items()}

    return all(map(str.isdecimal, pooled(parts.values()))) and groups(parts) == groups(by_folder)

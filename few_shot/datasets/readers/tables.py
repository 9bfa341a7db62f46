"""Which files of a data set are tables of labels, and the reader of each."""

import os
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from few_shot.datasets.files import Listing, as_steps
from few_shot.datasets.readers.boxes import refuse_boxes
from few_shot.datasets.readers.folders import filled_folders
from few_shot.datasets.readers.lists import LABEL_LIST, read_pairs, read_paths, with_names
from few_shot.datasets.readers.paths import names_any
from few_shot.datasets.readers.records import read_json
from few_shot.datasets.readers.sheets import read_csv, read_workbook
from few_shot.datasets.readers.table import NoLabelsError, Table, text_of
from few_shot.datasets.splits import parts_among
from few_shot.errors import FewShotError
from few_shot.images.sources import DataFile, Steps

TABLE_SUFFIXES = frozenset({".csv", ".tsv", ".txt", ".json", ".jsonl", ".xlsx", ".xls", ".ods"})

_READERS: dict[str, Any] = {
    ".txt": (read_pairs, read_csv, read_paths),
    ".json": (read_json,),
    ".jsonl": (read_json,),
}
_OTHER_WORKBOOKS = (".xls", ".ods")
_ABOUT_LABELS = re.compile("label|class", re.IGNORECASE)
_NO_READER = (
    "Head a column of files `filename`, and a column of labels `label`; or move the file away."
)


def read_table(
    file: DataFile, encoding: str | None = None, beside: Iterable[DataFile] = ()
) -> Table:
    """By the reader of its kind. A list of numbers gets its names from a file `beside` it."""
    suffix = file.path.suffix.lower()
    if suffix in _OTHER_WORKBOOKS:
        raise FewShotError(f"{file} is a workbook that cannot be read. Save it as .xlsx or CSV.")
    if suffix == ".xlsx":
        table = read_workbook(file)
    else:
        text = text_of(file, encoding)
        readers = _READERS.get(suffix, (read_csv, read_paths))
        table = next(filter(None, (read(file, text) for read in readers)), None)
    if not (table and table.rows):
        raise NoLabelsError(f"{file} has no header that names files and labels. {_NO_READER}")
    lists = [
        each
        for each in beside
        if LABEL_LIST.fullmatch(each.path.name) and each.path.parent in file.path.parents
    ]
    if lists and suffix == ".txt" and all((row.label or "").isdecimal() for row in table.rows):
        return with_names(table, max(lists, key=lambda each: len(each.steps)), encoding)
    return table


def tables_in(
    listing: Listing, top: Steps, has_classes: bool, encoding: str | None
) -> Iterator[tuple[Table, str | None]]:
    """Those that label these images, each with its part if it has one."""
    files = _table_files(listing, top)
    named, homes = parts_among([x.path.stem for x in files]), parts_among(listing.children(top))
    for file in files:
        part = named.get(file.path.stem) or homes.get(file.path.parent.name)
        is_expected = bool(part or _ABOUT_LABELS.search(file.path.stem))
        is_sheet = file.path.suffix.lower() not in (".txt", ".json", ".jsonl")
        mentions = file.path.suffix.lower() in _OTHER_WORKBOOKS or _mentions(file, listing)
        if not (is_expected or is_sheet or mentions):
            continue
        try:
            table = read_table(file, encoding, files)
        except NoLabelsError:
            if mentions and not part and (is_expected or not has_classes):
                refuse_boxes([file])
                raise
            continue
        if table.rows[0].label is None:  # Bare paths say nothing, unless they make a part.
            if not (part and _is_about_folders(table, listing)):
                continue
        elif not is_expected and not names_any(table, listing):
            continue
        elif has_classes and not (table.is_headed or is_expected):
            if all(re.fullmatch(r"[\d.,-]*", row.label or "") for row in table.rows):
                continue  # Measurements.
            raise FewShotError(f"Both the folders and {file} may give the classes. {_NO_READER}")
        yield table, part


def _table_files(listing: Listing, top: Steps) -> list[DataFile]:
    """Those at the top, in a part's folder, or in a folder of their own. Not a class's notes."""
    filled = filled_folders(listing, top)
    classes = set(filled) - parts_among(listing.children(top)).keys() if len(filled) > 1 else set()
    return [
        file
        for file in listing.files
        if file.path.suffix.lower() in TABLE_SUFFIXES
        and "submission" not in file.path.stem.lower()  # Kaggle's holds made-up labels.
        and not file.path.name.startswith("~$")  # Excel's lock on an open workbook
        and len(file.steps) <= len(top) + 2
        and not (file.steps[: len(top)] == top and classes & {*file.steps[len(top) : -1]})
    ]


def _mentions(file: DataFile, listing: Listing) -> bool:
    """Whether its start names two of the images."""
    with file.open() as stream:
        words = {*re.findall(rb"[^\s,;|\"'/\\]+\.\w+", stream.read(1 << 16).replace(b"\0", b""))}
    words |= {word.partition(b"-")[2] for word in words}  # Label Studio marks its uploads.
    found = (x for x in listing.images() if os.fsencode(x.path.name.split()[-1]) in words)
    return len([*islice(found, 2)] if words else ()) == 2


def _is_about_folders(table: Table, listing: Listing) -> bool:
    """Whether a part's bare list names class folders, or images by way of them."""
    folders = {folder.steps[-1] for folder in listing.folders}
    named = {step for row in table.rows for step in as_steps(re.split(r"[/\\]", row.file)[-2:])}
    return len(named & folders) > 1

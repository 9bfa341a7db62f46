"""Finding the images that a table's rows name, wherever its writer stood when naming them."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import takewhile
from pathlib import Path, PurePath, PurePosixPath

from few_shot.datasets.files import (
    Listing,
    as_steps,
    below,
    has_image_suffix,
    list_contents,
    list_images,
)
from few_shot.datasets.readers.table import Row, Table
from few_shot.datasets.splits import part_named
from few_shot.errors import FewShotError, some_of
from few_shot.images.sources import DataFile, Steps
from few_shot.text import from_text

_UPLOAD_MARK = re.compile(r"^/data/upload/\d+/[\da-f]{8}-")  # Label Studio puts it before a name.

# The files or folders that a row may mean.
Finder = Callable[[Row], Sequence[DataFile]]


def find_images(
    table: Table, listing: Listing | None, part: str | None, encoding: str | None
) -> list[tuple[Row, DataFile]]:
    """Each image with its row, whose label is then text.

    `listing` is the data set that the table lies in, or None for a table that was given alone.
    All rows are read in one way, so that a missing file cannot be mistaken for its namesake.
    """
    attempts = []
    for find in _finders(table, listing, part, encoding):
        attempts.append(found := [find(row) for row in table.rows])
        if all(found):
            break
    best = max(attempts, key=lambda found: sum(map(bool, found)))
    if missing := [row for row, files in zip(table.rows, best, strict=True) if not files]:
        where = "entry" if table.file.path.suffix.lower() == ".json" else "line"
        raise FewShotError(
            f"{table.file} names {len(missing)} file(s) that cannot be found, from {where} "
            f"{missing[0].line} on: {some_of([row.file for row in missing], 10)}. Restore them or "
            "remove their rows. A path may start from the table's folder, or from this one."
        )
    pairs = []
    for row, (entry, *namesakes) in zip(table.rows, best, strict=True):
        if namesakes:
            raise FewShotError(
                f"{row.file!r}, on line {row.line} of {table.file}, may be {entry} or "
                f"{namesakes[0]}. Write more of its path, or its extension."
            )
        is_folder = table.names_folders and not has_image_suffix(entry.path)
        if row.label is None:
            row = row._replace(label=entry.path.name if is_folder else entry.path.parent.name)
        pairs += [(row, image) for image in (_inside(entry, listing) if is_folder else [entry])]
    return pairs


def names_any(table: Table, listing: Listing) -> bool:
    finders = _Index(table, listing, table.file.steps[:-1], None).finders(table)
    return any(find(row) for find in finders for row in table.rows[:100])


def _finders(
    table: Table, listing: Listing | None, part: str | None, encoding: str | None
) -> Iterator[Finder]:
    """The likeliest first."""
    home = table.file.path.parent
    if listing:
        yield from _Index(table, listing, table.file.steps[:-1], part).finders(table)
        if not table.file.member:
            yield partial(_on_disk, table, home)
        return
    beside, here = partial(_on_disk, table, home), partial(_on_disk, table, Path())
    if all(beside(row) and here(row) for row in table.rows):
        yield lambda row: _distinct(*beside(row), *here(row))
    yield beside
    yield here  # `predict --csv` writes paths from where it ran,
    with suppress(FewShotError):
        yield from _Index(table, list_contents(home, encoding), (), part).finders(table)
    for folder in home.absolute().parents:  # which may have been above the table.
        yield partial(_on_disk, table, folder)


def _on_disk(table: Table, start: Path, row: Row) -> list[DataFile]:
    exists = os.path.exists if table.names_folders else os.path.isfile
    for written in row.file, row.file.replace("\\", "/"), from_text(row.file):
        if exists(start / written):
            return [DataFile(as_steps(PurePath(written).parts), start / written)]
    return []


def _distinct(first: DataFile, second: DataFile) -> list[DataFile]:
    return [first] if first.path.samefile(second.path) else [first, second]


def _inside(folder: DataFile, listing: Listing | None) -> list[DataFile]:
    if listing and not folder.path.is_dir():  # It is in a zip.
        return listing.images(folder.steps)
    return sorted(
        DataFile(folder.steps + as_steps(file.relative_to(folder.path).parts), file)
        for file in list_images(folder.path)
    )


class _Index:
    """Finds a path by its end, in any case, and with or without its extension."""

    def __init__(self, table: Table, listing: Listing, home: Steps, part: str | None) -> None:
        self._part = part or "train"  # In a competition, only those images have labels.
        self._whole: dict[Steps, list[DataFile]] = defaultdict(list)
        self._ends: dict[Steps, list[DataFile]] = defaultdict(list)
        while home and not listing.images(home):  # As from splits/, beside images/.
            home = home[:-1]
        for entry in below(listing.files, home):
            steps = entry.steps[len(home) :]
            self._add(steps, entry)
            if has_image_suffix(entry.path):
                self._add((*steps[:-1], PurePosixPath(steps[-1]).stem), entry)
        for entry in below(listing.folders, home) if table.names_folders else ():
            self._add(entry.steps[len(home) :], entry)

    def finders(self, table: Table) -> Iterator[Finder]:
        """A path from above the table has steps to spare, but only those that all rows share."""
        paths = [_steps(row.file) for row in table.rows]
        shared = len([*takewhile(lambda steps: len({*steps}) == 1, zip(*paths, strict=False))])
        # Of a relative path, the name alone would say too little.
        is_absolute = all(re.match(r"[/\\]|\w:", row.file) for row in table.rows)
        spare = min([shared, *(len(steps) - 2 + is_absolute for steps in paths)])
        return (partial(self._find, start) for start in range(max(spare, 0) + 1))

    def _find(self, start: int, row: Row) -> Sequence[DataFile]:
        steps = _steps(row.file)[start:]
        key = _key(steps)
        found = (
            self._whole.get(key)
            or self._ends.get(_key([row.label or ""]) + key)
            or self._ends.get(key)
            or self._whole.get(_key(_steps(from_text(row.file))[start:]))
            or self._ends.get(_key([_UPLOAD_MARK.sub("", row.file)]), [])
        )
        if len(found) > 1:
            found = [each for each in found if _is_spelt(each.path, steps)] or found
            part = part_named(row.part) or self._part
            found = [each for each in found if part in map(part_named, each.steps[:-1])] or found
        return found

    def _add(self, steps: Steps, entry: DataFile) -> None:
        key = _key(steps)
        self._whole[key].append(entry)
        for start in range(len(key)):
            self._ends[key[start:]].append(entry)


def _steps(path: str) -> Steps:
    return tuple(step for step in re.split(r"[/\\]", path) if step not in ("", ".", ".."))


def _is_spelt(file: Path, steps: Steps) -> bool:
    return steps in (file.parts[-len(steps) :], file.with_suffix("").parts[-len(steps) :])


def _key(steps: Sequence[str]) -> Steps:
    """Without the zeros that lead a number, which a spreadsheet drops."""
    return tuple(
        step.lstrip("0") if step.isdecimal() else step.casefold() for step in as_steps(steps)
    )

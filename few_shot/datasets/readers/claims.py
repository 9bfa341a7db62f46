"""What the tables say of each image, checked against each other and against the folders."""

import logging
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from few_shot.datasets.files import Listing, as_steps
from few_shot.datasets.readers.paths import find_images
from few_shot.datasets.readers.table import Classes, Parts, Table
from few_shot.datasets.splits import part_named
from few_shot.errors import FewShotError, some_of
from few_shot.images.sources import DataFile

log = logging.getLogger(__name__)


class Claim(NamedTuple):
    """What one row says of one image."""

    label: str
    part: str | None
    table: DataFile


Claims = dict[tuple[DataFile, str], Claim]  # by image and part


def claims_of(
    tables: Sequence[tuple[Table, str | None]], listing: Listing | None, encoding: str | None
) -> Claims:
    """If some tables make parts, the others need only agree with them."""
    claims: Claims = {}
    labels: dict[Path, Claim] = {}
    for table, part in tables:
        if blank := [row.file for row in table.rows if row.label == ""]:
            log.info(
                "%s gives %d image(s) no label: %s.", table.file, len(blank), some_of(blank, 3)
            )
        table = table._replace(rows=[row for row in table.rows if row.label != ""])
        has_column = any(part_named(row.part) for row in table.rows)
        for row, image in find_images(table, listing, part, encoding):
            if has_column and not part_named(row.part):
                raise FewShotError(
                    f"Line {row.line} of {table.file} has the part {row.part!r}. "
                    "Write train, val or test."
                )
            label = as_steps([(row.label or "").strip()])[0]
            claim = Claim(label, part_named(row.part) or part, table.file)
            if (first := labels.setdefault(image.path, claim)).label != label:
                raise _disagreement(image, first.label, first.table, claim)
            # A table that is given alone means all its rows, wherever their images lie.
            lies_in = _part_around(image, label) if listing else None
            claims[image, claim.part or lies_in or "train"] = claim
    splitting = {key: claim for key, claim in claims.items() if claim.part}
    return splitting if any(part == "train" for _, part in splitting) else claims


def reconciled(claims: Claims, folders: Classes, by_folder: Parts) -> Claims:
    """Folders that are the same classes must agree. No claim is left if they say as much."""
    home = {image: name for name, images in folders.items() for image in images}
    pairs = Counter((home[x], claim.label) for (x, _), claim in claims.items() if x in home)
    names = {folder: label for (folder, label), _ in reversed(pairs.most_common())}
    labels = {label for _, label in pairs}
    if labels & folders.keys() and not all(map(str.isdecimal, labels)):
        names = {name: name for name in folders}
    elif not (
        len(labels) == len({*names.values()}) == len(names) > 1
        and 4 * sum(pairs[each] for each in names.items()) > 3 * pairs.total()
    ):
        return claims  # The folders hold batches, and not classes.
    for (image, _), claim in claims.items():
        if image in home and names[home[image]] != claim.label:
            raise _disagreement(image, home[image], "its folder", claim)
    if all(map(str.isdecimal, labels)):  # The folders have the names.
        own = {label: folder for folder, label in names.items()}
        claims = {key: x._replace(label=own.get(x.label, x.label)) for key, x in claims.items()}
    adds = any(
        home.get(image) != x.label or (x.part and x.part not in by_folder)
        for (image, _), x in claims.items()
    )
    return claims if adds else {}


def _disagreement(image: DataFile, label: str, source: object, other: Claim) -> FewShotError:
    return FewShotError(
        f"{image} is {label!r} by {source}, and {other.label!r} by {other.table}. Correct one of "
        "them. To follow one table, give it in place of the folder."
    )


def as_parts(claims: Claims) -> Parts:
    parts: Parts = {}
    for (image, part), claim in sorted(claims.items(), key=lambda x: (x[1].label, x[0][0])):
        parts.setdefault(part, {}).setdefault(claim.label, []).append(image)
    return parts


def _part_around(image: DataFile, label: str | None) -> str | None:
    parts = (part_named(step) for step in reversed(image.steps[:-1]) if step != label)
    return next(filter(None, parts), None)

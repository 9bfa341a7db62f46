"""The photo sets that the pretrained models are compared on, each cut to a few images a class."""

import csv
import io
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image


class PhotoSet(NamedTuple):
    archive: str
    caps: dict[str, int]  # images a class from each folder. With two, the second gives the queries
    choosing: bool  # whether the settings of `photos` were chosen on it


class Photo(NamedTuple):
    key: str  # its place in the archive
    name: str  # of its class
    part: int  # which of the set's folders it is in
    content: bytes


SETS = {
    "hand_signs": PhotoSet("hand_signs.zip", {"hand_signs": 15}, True),
    "textures": PhotoSet("textures.zip", {"textures": 15}, True),
    "flowers-val": PhotoSet("flowers.zip", {"flowers/val": 8}, True),
    "cifar-fs-val": PhotoSet("cifar100_sheets.zip", {"val": 10}, True),
    "steel_defects": PhotoSet("steel_defects.zip", {"steel_defects": 20}, False),
    "flowers-test": PhotoSet("flowers.zip", {"flowers/test": 7}, False),
    "groceries": PhotoSet("groceries.zip", {"groceries/train": 5, "groceries/test": 2}, False),
    "objects": PhotoSet("objects.zip", {"objects": 6}, False),
}


def photos_of(chosen: PhotoSet, data: Path) -> list[Photo]:
    """A seeded sample of each class."""
    read = _from_sheets if "sheets" in chosen.archive else _from_folders
    with zipfile.ZipFile(data / chosen.archive) as archive:
        return [
            Photo(key, name, part, content)
            for part, (folder, cap) in enumerate(chosen.caps.items())
            for key, name, content in read(archive, folder, cap)
        ]


def _from_folders(archive: zipfile.ZipFile, folder: str, cap: int) -> Iterator[tuple]:
    classes, random = defaultdict(list), np.random.default_rng(0)
    for member in sorted(archive.namelist()):
        if member.startswith(f"{folder}/") and not member.endswith("/"):
            classes[member.split("/")[-2]].append(member)
    for name, members in classes.items():
        for index in random.permutation(len(members))[:cap]:
            yield members[index], name, archive.read(members[index])


def _from_sheets(archive: zipfile.ZipFile, split: str, cap: int) -> Iterator[tuple]:
    """CIFAR-100, as a sheet of 20×30 images for each class."""
    table = Path(archive.filename).parent / "splits" / "cifar100.csv"
    rows, random = csv.DictReader(table.read_text().splitlines()), np.random.default_rng(0)
    for name in (row["class"] for row in rows if row["cifar_fs"] == split):
        sheet = Image.open(archive.open(f"{name}.webp")).convert("RGB")
        for index in random.permutation(600)[:cap]:
            top, left = (32 * each for each in divmod(int(index), 30))
            sheet.crop((left, top, left + 32, top + 32)).save(file := io.BytesIO(), "PNG")
            yield f"{name}/{index}", name, file.getvalue()

"""The sets of photos that the pretrained models are compared on.

The data folder holds one zip for each, with the images as FOLDER/CLASS/IMAGE.
"""

import argparse
import csv
import zipfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from few_shot.checkpoints import load_model
from few_shot.embed.embedding import Embedding
from few_shot.embed.encoder import Encoder
from few_shot.gallery import Example, Gallery
from few_shot.images.sources import DataFile
from few_shot.options import Unparsed
from few_shot.settings import cache_path


class PhotoSet(NamedTuple):
    archive: str
    caps: dict[str, int]  # images a class from each folder. With two, the second gives the queries
    choosing: bool  # whether settings were chosen on it


SETS = {
    "hand_signs": PhotoSet("hand_signs.zip", {"hand_signs": 15}, True),
    "textures": PhotoSet("textures.zip", {"textures": 15}, True),
    "leaves": PhotoSet("leaves.zip", {"leaves": 15}, True),
    "flowers-val": PhotoSet("flowers.zip", {"flowers/val": 8}, True),
    "cifar-fs-val": PhotoSet("cifar100_sheets.zip", {"val": 10}, True),
    "steel_defects": PhotoSet("steel_defects.zip", {"steel_defects": 20}, False),
    "birds": PhotoSet("birds.zip", {"birds": 10}, False),
    "flowers-test": PhotoSet("flowers.zip", {"flowers/test": 7}, False),
    "groceries": PhotoSet("groceries.zip", {"groceries/train": 5, "groceries/test": 2}, False),
    "objects": PhotoSet("objects.zip", {"objects": 6}, False),
}
USUAL = (*SETS,)
SETS["digits"] = PhotoSet("digits.zip", {"digits": 20}, False)


class Photos(NamedTuple):
    files: list[DataFile]
    classes: list[str]
    labels: np.ndarray  # [N], places in `classes`
    is_test: np.ndarray  # [N], whether the set keeps it for queries

    def draw(self, random: np.random.Generator, shots: int) -> tuple[np.ndarray, np.ndarray]:
        """The places of that many examples of each class, and those of the queries."""
        pools = (np.flatnonzero((self.labels == k) & ~self.is_test) for k in np.unique(self.labels))
        drawn = np.concatenate([random.permutation(pool)[:shots] for pool in pools])
        rest = self.is_test if self.is_test.any() else ~np.isin(range(len(self.files)), drawn)
        return drawn, np.flatnonzero(rest)


def add_sets_flag(parser: argparse.ArgumentParser, default: Sequence[str] = USUAL) -> None:
    parser.add_argument("--sets", nargs="+", choices=SETS, default=default, metavar="SET")


def title_of(name: str) -> str:
    return name + " †" * SETS[name].choosing


def photos_of(name: str, data: Path, most: int | None = None) -> Photos:
    """A seeded sample of each class: the set's usual one, or `most` images."""
    chosen = SETS[name]
    read = _from_sheets if "sheets" in chosen.archive else _from_folders
    archive = zipfile.ZipFile(data / chosen.archive)
    found = [
        (file, label, part > 0)
        for part, (folder, cap) in enumerate(chosen.caps.items())
        for file, label in read(archive, folder, most or cap)
    ]
    files, labels, is_test = zip(*found, strict=True)
    classes, places = np.unique(labels, return_inverse=True)
    return Photos([*files], classes.tolist(), places, np.array(is_test))


def _from_folders(archive: zipfile.ZipFile, folder: str, cap: int) -> Iterator[tuple]:
    classes, random = defaultdict(list), np.random.default_rng(0)
    for member in sorted(archive.namelist()):
        if member.startswith(f"{folder}/") and not member.endswith("/"):
            classes[member.split("/")[-2]].append(member)
    for name, members in classes.items():
        for index in random.permutation(len(members))[:cap]:
            path = Path(archive.filename, member := members[index])
            yield DataFile((*member.split("/"),), path, (archive, archive.getinfo(member))), name


def _from_sheets(archive: zipfile.ZipFile, split: str, cap: int) -> Iterator[tuple]:
    """CIFAR-100, as a sheet of 20×30 images for each class. As files, their features are cached."""
    table = Path(archive.filename).parent / "splits" / "cifar100.csv"
    rows, random = csv.DictReader(table.read_text().splitlines()), np.random.default_rng(0)
    (folder := cache_path() / "benchmarks").mkdir(parents=True, exist_ok=True)
    for name in (row["class"] for row in rows if row["cifar_fs"] == split):
        sheet = Image.open(archive.open(f"{name}.webp")).convert("RGB")
        for index in random.permutation(600)[: min(cap, 40)]:
            top, left = (32 * each for each in divmod(int(index), 30))
            sheet.crop((left, top, left + 32, top + 32)).save(file := folder / f"{name}{index}.png")
            yield DataFile((file.name,), file), name


def encoder_of(text: str) -> Encoder:
    """From a MODEL, perhaps with options, as in photos,precision=float32,names=False."""
    model, *pairs = text.split(",")
    options = {name: Unparsed(value) for name, _, value in (x.partition("=") for x in pairs)}
    return Encoder(load_model(model, **options))


def gallery_of(encoder: Encoder, images: Sequence[Embedding], labels: Sequence[Any]) -> Gallery:
    """What `Classifier.fit` makes of those images, but for the thumbnails."""
    return Gallery(encoder).add(
        Example("", label, None, b"", image.features, image.pixel_hash)
        for image, label in zip(images, np.asarray(labels).tolist(), strict=True)
    )


def picked(items: Sequence[Any], places: np.ndarray) -> list[Any]:
    return [items[place] for place in places]

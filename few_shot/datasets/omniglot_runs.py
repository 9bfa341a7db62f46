"""Lake's fixed runs: 20 episodes of 20-way 1-shot, each inside one evaluation alphabet."""

import io
import os
import zipfile
import zlib
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from few_shot.datasets.cache import read_classes
from few_shot.datasets.class_set import ClassSet
from few_shot.errors import FewShotError
from few_shot.images.preparing import ImageSettings, prepare_pixels

NAME = "all_runs"
RUNS = WAYS = 20

# The archive does not say which characters it holds, so all of their alphabets must be unseen.
_ALPHABETS = {
    *("Angelic", "Atemayar_Qelisayer", "Atlantean", "Aurek-Besh", "Avesta", "Ge_ez", "Glagolitic"),
    *("Gurmukhi", "Kannada", "Keble", "Malayalam", "Manipuri", "Mongolian", "Oriya", "Sylheti"),
    *("Old_Church_Slavonic_(Cyrillic)", "Syriac_(Serto)", "Tengwar", "Tibetan", "ULOG"),
}


def runs_path(data: Path) -> Path:
    return data / "Omniglot_Raw" / f"{NAME}.zip"


def names_runs(dataset: object) -> bool:
    """Whether `dataset` is their name, or the path of their archive or its folder."""
    return isinstance(dataset, str | os.PathLike) and Path(dataset).name in (NAME, f"{NAME}.zip")


def seen_in_runs(characters: Iterable[str]) -> list[str]:
    """Those of `characters`, each ALPHABET/CHARACTER, that the runs may hold."""
    return [name for name in characters if name.partition("/")[0] in _ALPHABETS]


def read_runs(dataset: str, settings: ImageSettings, data: Path) -> tuple[ClassSet, np.ndarray]:
    """400 classes of an example and a query each, and the episodes [20,40] of their indices."""
    source = runs_path(data) if dataset == NAME else Path(dataset).expanduser()
    if not source.exists():
        raise FewShotError(
            f"Lake's runs are missing: there is no {source}. Run `few-shot prepare --runs` to "
            f"download them, and give --dataset {NAME}."
        )
    try:
        if source.is_dir():
            classes = _read(source, settings)
        else:
            with zipfile.ZipFile(source) as archive:
                classes = _read(zipfile.Path(archive), settings)
    except (ValueError, KeyError, OSError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise FewShotError(
            f"{source} is damaged or incomplete. Delete it and run `few-shot prepare --runs` to "
            f"get it again. The cause: {error}"
        ) from error
    indices = np.arange(2 * RUNS * WAYS).reshape(RUNS, WAYS, 2)
    return classes, indices.transpose(0, 2, 1).reshape(RUNS, -1)


def _read(root: Path | zipfile.Path, settings: ImageSettings) -> ClassSet:
    pairs = {}
    for run in range(1, RUNS + 1):
        names = (root / f"run{run:02}" / "class_labels.txt").read_text("utf-8").split()
        for example, query in sorted(zip(names[1::2], names[::2], strict=True)):
            pairs[f"run{run:02}/{Path(example).stem}"] = [example, query]
        if len(pairs) != run * WAYS:
            raise ValueError(f"run {run} does not have {WAYS} classes")

    def pixels_of(name: str) -> np.ndarray:
        return prepare_pixels(io.BytesIO((root / name).read_bytes()), settings)

    return read_classes("Reading the runs", pairs, settings, pixels_of)

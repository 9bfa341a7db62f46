"""Where labelled images go in a data set: in class folders, or in PaddleX's lists."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import count
from pathlib import PurePath
from typing import NamedTuple

import numpy as np

from few_shot.datasets.labels import Label
from few_shot.text import as_text

LAYOUTS = {"folders": 0.0, "paddlex": 0.2}  # with each one's usual validation share

_UNFIT = re.compile(
    r'[\x00-\x1f<>:"/\\|?*]|^[. ]|[. ]$|^(?=(con|prn|aux|nul|com\d|lpt\d)(\.|$))', re.I
)
_MOST_BYTES = 200


class Plan(NamedTuple):
    paths: list[str]  # one for each image
    lists: dict[str, str]  # the text of each other file


def plan(
    names: Sequence[str], labels: Sequence[Label], is_val: Sequence[bool], layout: str
) -> Plan:
    """Every path is relative, distinct, and fit for any system, whatever the names hold."""
    classes, namer = sorted({*labels}), _Namer()
    files = [PurePath(as_text(name).replace("\\", "/")) for name in names]
    if layout == "folders":
        folders = {label: namer.free("", str(label)) for label in classes}
        parts = [("val/" if x else "train/") * any(is_val) for x in is_val]
        rows = zip(parts, labels, files, strict=True)
        return Plan([namer.free(f"{x}{folders[y]}/", z.stem, z.suffix) for x, y, z in rows], {})
    paths = [namer.free("images/", re.sub(r"\s", "_", x.stem), x.suffix) for x in files]
    numbers = dict(zip(classes, count(), strict=False))
    lines = {"label.txt": [f"{y} {' '.join(str(x).split())}" for x, y in numbers.items()]}
    for name, wanted in ("train.txt", False), ("val.txt", True):
        triples = zip(paths, labels, is_val, strict=True)
        lines[name] = [f"{path} {numbers[label]}" for path, label, x in triples if x == wanted]
    return Plan(paths, {name: "".join(f"{x}\n" for x in each) for name, each in lines.items()})


def held_out(labels: Sequence[Label], groups: Sequence[int], share: float) -> list[bool]:
    """About that share of each class, by whole groups. Each class keeps one for training."""
    members: dict[int, Counter[Label]] = defaultdict(Counter)
    for label, group in zip(labels, groups, strict=True):
        members[group][label] += 1
    sizes, taken, chosen = Counter(labels), Counter[Label](), set()
    for group in np.random.default_rng(0).permutation(sorted(members)).tolist() if share else ():
        if all(
            taken[x] + more <= min(max(round(share * sizes[x]), 1), sizes[x] - 1)
            for x, more in members[group].items()
        ):
            taken += members[group]
            chosen.add(group)
    return [group in chosen for group in groups]


class _Namer:
    def __init__(self) -> None:
        self._taken: set[str] = set()
        self._numbers: dict[str, count] = defaultdict(lambda: count(2))

    def free(self, folder: str, stem: str, suffix: str = "") -> str:
        stem = _UNFIT.sub("_", stem.encode()[:_MOST_BYTES].decode(errors="ignore")) or "_"
        suffix = re.sub(r"[^\w.]", "_", suffix[:8])
        path = wanted = folder + stem + suffix
        # Some systems tell neither capitals nor the forms of an accent apart.
        while (key := unicodedata.normalize("NFC", path).casefold()) in self._taken:
            path = f"{folder}{stem}-{next(self._numbers[wanted])}{suffix}"
        self._taken.add(key)
        return path

"""Runs that take a moment."""

import csv

from few_shot.checkpoints.model import read_model_file
from few_shot.options import flag_name

TINY = {
    "dataset": "glyphs",
    "width": 4,
    "epochs": 3,
    "episodes_per_epoch": 2,
    "k_train": 3,
    "q_train": 2,
    "k_val": 3,
    "q_val": 2,
    "val_episodes": 4,
    "test_episodes": 3,
    "report": False,
}

VARIANTS = {
    "proto": {"method": "proto"},
    "matching": {"method": "matching", "fce": True, "learn_scale": True},
    "maml": {"method": "maml", "order": 2, "meta_batch_size": 2, "inner_val_steps": 1},
}


def flags(out, **changes):
    settings = {**TINY, "out": out, **changes}
    return [str(word) for name, value in settings.items() for word in (flag_name(name), value)]


def read_log(folder):
    rows = csv.DictReader((folder / "log.csv").read_text().splitlines())
    return [{name: float(value) for name, value in row.items()} for row in rows]


def bits(folder):
    """The log, and every tensor of both model files."""
    found = {"log": (folder / "log.csv").read_bytes()}
    for file in "best", "last":
        _, weights, extras = read_model_file(folder / f"{file}.safetensors")
        found |= {f"{file}/{name}": x.tobytes() for name, x in (weights | extras).items()}
    return found


def files(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}

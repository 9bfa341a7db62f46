"""Write pretrained/familiarity.json: what the answer "unknown" needs of each published model.

A trained model is measured on the validation classes of its data set, and a pretrained backbone on
the sets of photos that are for choosing. Those also give a model of drawings its background.
"""

import argparse
import json
from pathlib import Path

import numpy as np

from benchmarks.sets import SETS, add_sets_flag, photos_of
from few_shot.checkpoints.packing import backbone_hash
from few_shot.datasets import load_splits
from few_shot.embed.encoder import Encoder
from few_shot.gallery.similarity import (
    measured_scale,
    of_one_view,
    published_scales,
    sample_vectors,
    scales_file,
)
from few_shot.storage import write_atomically


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("models", metavar="NAME", nargs="+")
    add_sets_flag(parser, [name for name, each in SETS.items() if each.choosing])
    parser.add_argument("--out", type=Path, default=scales_file())


def run(given: argparse.Namespace) -> None:
    entries = published_scales()
    for name in given.models:
        entries[name] = _entry_of(Encoder(name), given)
        print(name, entries[name]["levels"], flush=True)
    lines = [f'"{each}": {json.dumps(entries[each])}' for each in sorted(entries)]
    write_atomically(given.out, ("{\n" + ",\n".join(lines) + "\n}\n").encode())


def _entry_of(encoder: Encoder, given: argparse.Namespace) -> dict:
    card, size = encoder.model.card, encoder.learner.encoder.num_features
    sets, is_glyph = {}, card.images.style == "glyph"
    for name in given.sets if is_glyph or not card.dataset else ():
        photos = photos_of(name, given.data)
        sets[name] = encoder.embed(photos.files).features, photos.labels
    others = [vectors for vectors, _ in sets.values()]
    if card.dataset:
        splits = load_splits(card.dataset, card.split, card.images, given.data, for_scoring=True)
        sample = sample_vectors(encoder.learner, splits.part("val", rotate=False), most=800)
        sets = {f"{card.dataset}, {card.split} split, validation classes": sample}
    scale = measured_scale([*sets.values()], size)
    if is_glyph:
        mean = scale.directions(np.concatenate(others)).mean(0)
        scale = scale._replace(background=of_one_view(mean / np.linalg.norm(mean), size))
    own = {name: values for name, values in scale._asdict().items() if values}
    return {"sha256": backbone_hash(encoder.model), "measured_on": [*sets], **own}

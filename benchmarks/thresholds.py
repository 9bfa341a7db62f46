"""Write pretrained/familiarity.json: what --unknown needs of each published model.

    python benchmarks/thresholds.py             # those that are new, or whose weights have changed
    python benchmarks/thresholds.py drawings    # that one

A trained model is measured on the validation classes of its data set, and a pretrained backbone on
the photo sets that photo_sets.py marks for choosing.
"""

import argparse
import json
from pathlib import Path

import numpy as np
from photo_sets import SETS
from unknown import features_of_set

from few_shot.checkpoints import Model, load_model
from few_shot.checkpoints.packing import backbone_hash
from few_shot.checkpoints.published import pretrained_backbones, published_models
from few_shot.core.features import unit
from few_shot.datasets import load_splits
from few_shot.predict.familiarity import (
    Yardstick,
    one_example_levels,
    published_yardsticks,
    sample_vectors,
    yardsticks_file,
)
from few_shot.settings import data_path
from few_shot.storage import write_atomically


def measured_on(model: Model, given: argparse.Namespace) -> dict[str, tuple[np.ndarray, ...]]:
    """Vectors [N,F] and labels [N], by the name of their set."""
    card = model.card
    if not card.dataset:
        choosing = [name for name, each in SETS.items() if each.choosing]
        return {name: features_of_set(model, name, given)[:2] for name in choosing}
    splits = load_splits(card.dataset, card.split, card.images, given.data, for_scoring=True)
    sample = sample_vectors(model.learner, splits.part("val", rotate=False), most=800)
    return {f"{card.dataset}, {card.split} split, validation classes": sample}


def entry_of(model: Model, given: argparse.Namespace) -> dict:
    sets, size = measured_on(model, given), model.learner.encoder.num_features
    mean = np.mean([unit(vectors).mean(0) for vectors, _ in sets.values()], 0).reshape(-1, size)
    centre = (mean.sum(0) / len(mean) ** 0.5).astype(float).round(5).tolist()  # Of one view.
    levels = [one_example_levels(Yardstick(centre).directions(x), y) for x, y in sets.values()]
    return {
        "sha256": backbone_hash(model),
        "measured_on": list(sets),
        "levels": np.min(levels, 0).tolist(),  # So that no set loses more than the rate.
        "centre": centre,
    }


def main() -> None:
    names = [*published_models(), *pretrained_backbones()]
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("models", metavar="NAME", nargs="*", help=", ".join(names))
    parser.add_argument("--data", type=Path, default=data_path(), help="default: FEW_SHOT_DATA")
    parser.add_argument("--features", type=Path, help="a folder to keep the photos' features in")
    given = parser.parse_args()
    entries = {name: entry for name, entry in published_yardsticks().items() if name in names}
    for name in given.models or names:
        if not given.models and name in entries and name in pretrained_backbones():
            continue  # Its revision is pinned.
        model = load_model(name)
        if given.models or entries.get(name, {}).get("sha256") != backbone_hash(model):
            entries[name] = entry_of(model, given)
            print(name, entries[name]["levels"], flush=True)
            lines = [f'"{each}": {json.dumps(entries[each])}' for each in sorted(entries)]
            write_atomically(yardsticks_file(), ("{\n" + ",\n".join(lines) + "\n}\n").encode())


if __name__ == "__main__":
    main()

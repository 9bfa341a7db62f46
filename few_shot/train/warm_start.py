"""Starting a run from the backbone of another model."""

from dataclasses import replace

import numpy as np

from few_shot.checkpoints.card import Card
from few_shot.checkpoints.loading import load_model
from few_shot.errors import FewShotError


def borrow_backbone(model: str, card: Card) -> tuple[Card, dict[str, np.ndarray]]:
    """`card`, with the classes that `model` has seen among its own, and `model`'s backbone."""
    source = load_model(model, dtype=None)
    theirs, ours = source.card, card
    if (theirs.backbone, theirs.images.channels) != (ours.backbone, ours.images.channels):
        raise FewShotError(
            f"--init {model} has {theirs.backbone} for {theirs.images.channels}-channel images, and "
            f"this run has {ours.backbone} for {ours.images.channels}. "
            "Give the same --backbone and --width, or start from another model."
        )
    seen = tuple(sorted({*ours.trained_on, *theirs.trained_on}))
    weights = source.learner.weights()
    backbone = {name: array for name, array in weights.items() if name.startswith("encoder.")}
    return replace(card, trained_on=seen), backbone

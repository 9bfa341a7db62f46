"""Starting a run from the backbone of another model."""

import logging
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from few_shot.checkpoints.card import Card
from few_shot.checkpoints.model import Model
from few_shot.datasets.class_set import ClassSet
from few_shot.errors import FewShotError

_log = logging.getLogger(__name__)


def require_same_backbone(model: str, theirs: Card, ours: Card) -> None:
    alike = replace(theirs.backbone, freeze=ours.backbone.freeze)
    if (alike, theirs.images.channels) != (ours.backbone, ours.images.channels):
        raise FewShotError(
            f"--init {model} has {theirs.backbone} for {theirs.images.channels}-channel images, "
            f"and this run has {ours.backbone} for {ours.images.channels}. "
            "Give the same --backbone and --width, or start from another model."
        )


def borrow_backbone(
    model: str, source: Model, card: Card, parts: Mapping[str, ClassSet]
) -> tuple[Card, dict[str, np.ndarray]]:
    """`card`, with the classes that `source` has seen among its own, and `source`'s backbone."""
    _require_unseen(model, source.card, parts)
    seen = tuple(sorted({*card.trained_on, *source.card.trained_on}))
    weights = source.learner.weights()
    backbone = {name: array for name, array in weights.items() if name.startswith("encoder.")}
    return replace(card, trained_on=seen), backbone


def _require_unseen(model: str, card: Card, parts: Mapping[str, ClassSet]) -> None:
    if not card.trained_on:
        _log.warning(
            f"{model} does not list the classes that it was trained on. If they include this "
            "run's validation or test classes, the scores will be too high."
        )
    for part, title in ("val", "validation"), ("test", "test"):
        if seen := sorted(set(card.trained_on).intersection(parts[part].origins)):
            raise FewShotError(
                f"--init {model} was trained on {len(seen)} of this run's {title} classes, such "
                f"as {seen[0]}, so the scores would be too high. Start from another model, or "
                f"use that model's own classes: --dataset {card.dataset} --split {card.split}."
            )

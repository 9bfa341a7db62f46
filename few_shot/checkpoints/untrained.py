"""A pretrained backbone as a model of its own, under a head that needs no training."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import paddle

from few_shot.backbones import PRETRAINED, PRETRAINED_SIZE, BackboneOptions
from few_shot.checkpoints.card import Card
from few_shot.checkpoints.model import Model, new_model
from few_shot.checkpoints.pretrained import load_published
from few_shot.datasets.images import ImageSettings
from few_shot.errors import FewShotError
from few_shot.methods import method_options


def untrained_card(name: str, method: str | None, options: Mapping[str, Any]) -> Card:
    method = method or "baseline"
    calibrated = {"temperature": PRETRAINED[name].temperature} if method == "baseline" else {}
    chosen = method_options(method, {**calibrated, **options})
    if method == "maml" or options.get("fce"):
        flags = f"--method {method}" + (" --fce" if options.get("fce") else "")
        raise FewShotError(
            f"{flags} has weights of its own that only training can give, and {name} is a "
            f"backbone alone. Run `few-shot train --backbone {name} {flags}` first, or leave "
            "--method out."
        )
    return Card(method, chosen, BackboneOptions(name), ImageSettings("photo", PRETRAINED_SIZE, 3))


def untrained_model(card: Card, weights: Path, dtype: str) -> Model:
    model = new_model(card, None, dtype)
    load_published(model.learner.encoder, card.backbone.backbone, weights)
    # A layer of the head, such as FEDSNet's gate, is neutral at zero, and alike on every run.
    for layer in model.learner.children():
        for weight in layer.parameters() if layer is not model.learner.encoder else ():
            weight.set_value(paddle.zeros_like(weight))
    model.learner.eval()
    return model

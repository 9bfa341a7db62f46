"""A Learner with its card, and the model file that holds both."""

import os
import pkgutil
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import paddle

from few_shot.backbones import BACKBONES, PRETRAINED
from few_shot.checkpoints.card import Card
from few_shot.checkpoints.foreign import foreign_format, write_foreign
from few_shot.checkpoints.pretrained import load_published, pretrained_file
from few_shot.core.learner import Learner
from few_shot.errors import FewShotError
from few_shot.methods import METHODS
from few_shot.models.backbone import Backbone
from few_shot.models.conv4 import Conv4
from few_shot.models.group_conv4 import GroupNormConv4
from few_shot.storage import read_tensors, write_tensors

_EXTRA = "extra/"


class Model(NamedTuple):
    learner: Learner
    card: Card


class ModelFile(NamedTuple):
    card: Card
    weights: dict[str, np.ndarray]
    extra_tensors: dict[str, np.ndarray]


def new_model(card: Card, seed: int | None = 0, dtype: str = "float32") -> Model:
    """An untrained model. A `seed` reseeds Paddle's generator first.

    A pretrained backbone starts from its published weights. Without a seed, the model is only a
    frame for weights that the caller has, and nothing is fetched.
    """
    card.backbone.require_images(card.images.style, card.images.channels, card.images.size)
    if seed is not None:
        paddle.seed(seed)
    default = paddle.get_default_dtype()
    paddle.set_default_dtype(dtype)
    try:
        encoder = _new_backbone(card)
        learner = pkgutil.resolve_name(METHODS[card.method].learner)(encoder, card.options)
    finally:
        paddle.set_default_dtype(default)
    if seed is not None and (name := card.backbone.backbone) in PRETRAINED:
        load_published(encoder, name, pretrained_file(name))
        learner.mark_pretrained()
    return Model(learner, card)


def _new_backbone(card: Card) -> Backbone:
    options, (channels, size, _) = card.backbone, card.images.shape
    network = pkgutil.resolve_name(BACKBONES[options.backbone].network)
    if network is Conv4:
        network = partial(GroupNormConv4 if options.norm == "group" else Conv4, width=options.width)
    backbone = network(channels, size=size)
    if options.freeze:
        backbone.freeze()
    return backbone


def save_model(
    model: Model,
    path: str | os.PathLike[str],
    extra_tensors: Mapping[str, np.ndarray] | None = None,
) -> None:
    """Write a model file atomically. `extra_tensors`, such as an optimiser's, ride along.

    A path that ends in `.pdparams` or `.pth` gets a state dict in the reference's layout.
    """
    if form := foreign_format(Path(path)):
        if extra_tensors:
            raise FewShotError(f"{path} can hold only weights. Use a .safetensors path.")
        write_foreign(Path(path), form, model.learner.weights(), model.card)
        return
    extras = {_EXTRA + name: array for name, array in (extra_tensors or {}).items()}
    write_tensors(path, {**model.learner.weights(), **extras}, model.card.to_json())


def read_model_file(path: str | os.PathLike[str]) -> ModelFile:
    tensors, header = read_tensors(path)
    return ModelFile(Card.from_json(header, path), *split_extras(tensors))


def split_extras(
    tensors: Mapping[str, np.ndarray],
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """A model file's tensors -> the weights, and those that ride along."""
    weights = {name: array for name, array in tensors.items() if not name.startswith(_EXTRA)}
    extras = {name.removeprefix(_EXTRA): tensors[name] for name in tensors if name not in weights}
    return weights, extras

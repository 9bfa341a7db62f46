"""Opening whatever MODEL names."""

import dataclasses
import logging
import os
from pathlib import Path
from typing import Any

import numpy as np

from few_shot.backbones import PRETRAINED
from few_shot.checkpoints.card import Card
from few_shot.checkpoints.fitting import fitted_weights
from few_shot.checkpoints.foreign import COUNTER, format_to_read, without_bookkeeping
from few_shot.checkpoints.inference import infer_card
from few_shot.checkpoints.layouts import Layout
from few_shot.checkpoints.model import Model, new_model, split_extras
from few_shot.checkpoints.pretrained import FILE, backbone_in, pretrained_file
from few_shot.checkpoints.published import published_models
from few_shot.checkpoints.untrained import untrained_card, untrained_model
from few_shot.errors import FewShotError
from few_shot.methods import METHODS, OPTION_CLASSES, method_options
from few_shot.storage import read_tensors

log = logging.getLogger(__name__)


def load_model(
    model: str | os.PathLike[str],
    method: str | None = None,
    dtype: str | None = "float32",
    **options: Any,
) -> Model:
    """Open a model file, a run folder, a `.pdparams` or `.pth` file or a published name.

    The learner is in evaluation mode. `method` is for a file that does not say, or for a pretrained
    backbone, whose default is the baseline. `options` override those of the method, as in
    `inductive=True`. A `dtype` of None keeps the file's.
    """
    known = {name for each in OPTION_CLASSES for name in each.names()}
    if unknown := sorted(set(options) - known):
        raise FewShotError(f"No method has the option {unknown[0]}. They have: {sorted(known)}.")
    if dtype not in (None, "float32", "float64"):
        raise FewShotError(f"--dtype must be float32 or float64, not {dtype!r}.")
    if str(model) in PRETRAINED and not _file_at(Path(model)):
        card = untrained_card(str(model), method, options)  # It refuses before any download.
        return untrained_model(card, pretrained_file(str(model)), dtype or "float32")
    path = find_model(model)
    if name := backbone_in(path):
        return untrained_model(untrained_card(name, method, options), path, dtype or "float32")
    card, weights = _read(path, method, options)
    if dtype is None:
        dtype = "float64" if any(w.itemsize == 8 for w in weights.values()) else "float32"
    loaded = new_model(card, None, dtype)
    loaded.learner.load_weights(weights)
    loaded.learner.eval()
    return loaded


def find_model(model: str | os.PathLike[str]) -> Path:
    path, published = Path(model), published_models()
    if found := _file_at(path):
        return found
    if str(model) in published:
        return published[str(model)]
    cause = "has no best.safetensors" if path.is_dir() else "does not exist"
    names = ", ".join([*published, *PRETRAINED])
    raise FewShotError(f"{model} {cause}. Give a model file or a run folder, or one of: {names}.")


def _file_at(path: Path) -> Path | None:
    """The file itself, a run's best model, or the weights in a copy of a backbone's repository."""
    return next((at for at in (path, path / "best.safetensors", path / FILE) if at.is_file()), None)


def _read(
    path: Path, method: str | None, options: dict[str, Any]
) -> tuple[Card, dict[str, np.ndarray]]:
    """The card, with the user's changes, and weights that fit it."""
    if form := format_to_read(path):
        tensors, card = form.read(path)
    else:
        tensors, header = read_tensors(path)
        tensors = split_extras(tensors)[0]
        card = None if header is None else Card.from_json(header, path)
    tensors, batches = without_bookkeeping(tensors)
    layout = Layout.detect(tensors, torch=form.torch if form else batches is not None)
    try:
        if card:
            card = _overridden(card, method, options)
            return card, fitted_weights(card, tensors, layout)
        card, assumed = infer_card(tensors, layout, method, options)
        weights = fitted_weights(card, tensors, layout)
    except FewShotError as error:
        raise FewShotError(f"Cannot load {path}. {error}") from error
    _tell_assumptions(path, card, assumed)
    return dataclasses.replace(card, notes={COUNTER: batches} if batches else {}), weights


def _tell_assumptions(path: Path, card: Card, flags: list[str]) -> None:
    images = card.images
    log.info(
        f"{path.name} has no card: reading it as {METHODS[card.method].title} for {card.dataset}, "
        f"with {images.size}×{images.size} {images.style} images."
    )
    if flags:
        log.warning("Assumed %s. Give other values if it was trained with them.", " ".join(flags))


def _overridden(card: Card, method: str | None, options: dict[str, Any]) -> Card:
    if method not in (None, card.method):
        raise FewShotError(f"This is a {card.method} model, not {method}. Leave --method out.")
    values = {**dataclasses.asdict(card.options), **options}
    return dataclasses.replace(card, options=method_options(card.method, values))

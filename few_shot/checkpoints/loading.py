"""Opening whatever MODEL names."""

import dataclasses
import os
from pathlib import Path
from typing import Any

from few_shot.checkpoints.card import Card
from few_shot.checkpoints.model import Model, new_model, read_model_file
from few_shot.checkpoints.published import published_models
from few_shot.errors import FewShotError
from few_shot.methods import OPTION_CLASSES, method_options


def load_model(
    model: str | os.PathLike[str],
    method: str | None = None,
    dtype: str | None = "float32",
    **options: Any,
) -> Model:
    """Open a model file, a run folder or a published name, in evaluation mode.

    `options` override those of the method, as in `inductive=True`. A `dtype` of None keeps the
    file's.
    """
    known = {name for each in OPTION_CLASSES for name in each.names()}
    if unknown := sorted(set(options) - known):
        raise FewShotError(f"No method has the option {unknown[0]}. They have: {sorted(known)}.")
    path = find_model(model)
    card, weights, _ = read_model_file(path)
    card = _overridden(card, method, options)
    if dtype is None:
        dtype = "float64" if any(w.dtype == "float64" for w in weights.values()) else "float32"
    loaded = new_model(card, None, dtype)
    try:
        loaded.learner.load_weights(weights)
    except FewShotError as error:
        raise FewShotError(f"Cannot load {path}. {error}") from error
    loaded.learner.eval()
    return loaded


def find_model(model: str | os.PathLike[str]) -> Path:
    path, published = Path(model), published_models()
    if path.is_file():
        return path
    if (path / "best.safetensors").is_file():
        return path / "best.safetensors"
    if str(model) in published:
        return published[str(model)]
    cause = "has no best.safetensors" if path.is_dir() else "does not exist"
    names = f", or one of: {', '.join(published)}" if published else ""
    raise FewShotError(f"{model} {cause}. Give a model file or a run folder{names}.")


def _overridden(card: Card, method: str | None, options: dict[str, Any]) -> Card:
    if method not in (None, card.method):
        raise FewShotError(f"This is a {card.method} model, not {method}. Leave --method out.")
    values = {**dataclasses.asdict(card.options), **options}
    return dataclasses.replace(card, options=method_options(card.method, values))

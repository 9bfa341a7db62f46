"""A model inside another file. A published backbone is named there by its hash, and not copied."""

import hashlib
import secrets
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import safetensors

from few_shot.cache import file_hash, remembered
from few_shot.checkpoints.card import Card
from few_shot.checkpoints.model import Model, new_model, require_true_card
from few_shot.checkpoints.pretrained import hash_key, load_published
from few_shot.checkpoints.published import (
    FILE,
    file_at_hand,
    own_copy,
    pretrained_file,
    published_models,
)
from few_shot.core.backbone import hash_of
from few_shot.core.weights import load_weights, stored_tensors
from few_shot.errors import FewShotError
from few_shot.storage import read_tensors

_BACKBONE = "encoder."
WEIGHTS = "model/"


def backbone_hash(model: Model) -> str:
    return hash_of(model.learner.encoder)


def code_hash(model: Model) -> list[str]:
    """Of the files that define its parts from outside, which may change while the names stay."""
    parts = type(model.learner), model.card.backbone.part.build
    modules = (sys.modules.get(getattr(part, "__module__", "")) for part in parts)
    outside = [x for x in modules if not getattr(x, "__name__", "").startswith("few_shot.")]
    files = [Path(getattr(module, "__file__", None) or "") for module in outside]
    # A notebook's cell has no file, so nothing of its model is found again.
    return [file_hash(file) if file.is_file() else secrets.token_hex(8) for file in files]


def dtype_of(model: Model) -> str:
    dtypes = {weight.dtype.name.lower() for weight in model.learner.parameters()}
    return "float64" if "float64" in dtypes else "float32"


def published_name(model: Model, fetch: bool = False) -> str | None:
    """The published model that has this very backbone, among those that need no download.

    A checkpoint's own folder may go away, so it counts only with `fetch`.
    """
    card, ours = model.card, stored_tensors(model.learner.encoder)
    if (part := card.backbone.part).published:
        if not (file := pretrained_file(part) if fetch else file_at_hand(part)):
            return None

        def theirs() -> str:
            load_published(encoder := new_model(card, None).learner.encoder, part, file)
            return hash_of(encoder)

        with suppress(FewShotError):
            return (
                part.name
                if remembered(hash_key(part, file), theirs) == backbone_hash(model)
                else None
            )
        return None
    for name, path in published_models().items() if ours else ():
        with suppress(safetensors.SafetensorError), safetensors.safe_open(path, "numpy") as file:
            if all(np.array_equal(x, file.get_tensor(_BACKBONE + n)) for n, x in ours.items()):
                return name
    return None


def describe_model(model: Model) -> dict[str, Any]:
    """As another file names it."""
    require_true_card(model)
    head = (
        x for name, x in stored_tensors(model.learner).items() if not name.startswith(_BACKBONE)
    )
    return {
        "card": model.card.to_json(),
        "dtype": dtype_of(model),
        "backbone": {"published": published_name(model), "sha256": backbone_hash(model)},
        "head": hashlib.sha256(b"".join(each.numpy().tobytes() for each in head)).hexdigest(),
    }


def own_weights(model: Model, entry: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """Those that must go with the model's `entry`."""
    return {
        WEIGHTS + name: tensor.numpy()
        for name, tensor in stored_tensors(model.learner).items()
        if not (entry["backbone"]["published"] and name.startswith(_BACKBONE))
    }


def unpack_model(entry: Mapping[str, Any], tensors: Mapping[str, np.ndarray], path: Path) -> Model:
    model = new_model(Card.from_json(entry["card"], path), None, entry["dtype"])
    name, wanted = entry["backbone"]["published"], entry["backbone"]["sha256"]
    if name:
        source = _fetch_backbone(model, name, path)
        if (found := backbone_hash(model)) != wanted:
            raise FewShotError(
                f"{path} was fitted on other weights of {name} than those in {source} (hash "
                f"{wanted[:12]}, not {found[:12]}), so its answers would be wrong. Put the "
                "earlier weights back, or run `few-shot fit` again."
            )
    for key, weight in stored_tensors(model.learner).items():
        if not (name and key.startswith(_BACKBONE)):
            weight.set_value(tensors[WEIGHTS + key])
    return model


def _fetch_backbone(model: Model, name: str, path: Path) -> object:
    part, encoder = model.card.backbone.part, model.learner.encoder
    try:
        if part.published:
            # The caller checks the weights, so a copy that was saved again will do.
            source = own if (own := own_copy(part, FILE)).is_file() else None
            load_published(encoder, part, source)
        elif name in published_models():
            tensors = read_tensors(source := published_models()[name], f"^(?!{_BACKBONE})")[0]
            load_weights(encoder, tensors, name, "Install it again.", _BACKBONE.__add__)
        else:
            raise FewShotError("This release does not have it. Upgrade few-shot-paddle.")
    except FewShotError as error:
        raise FewShotError(f"{path} needs the backbone of {name}. {error}") from error
    return source or name

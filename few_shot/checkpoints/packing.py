"""A model inside another file. A published backbone is named there by its hash, and not copied."""

import hashlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors

from few_shot.checkpoints.card import Card
from few_shot.checkpoints.model import Model, new_model, require_true_card
from few_shot.checkpoints.published import (
    load_published,
    local_pretrained_file,
    pretrained_file,
    published_models,
)
from few_shot.core.weights import load_weights, stored_tensors
from few_shot.errors import FewShotError
from few_shot.storage import read_tensors

_BACKBONE = "encoder."
WEIGHTS = "model/"


def backbone_hash(model: Model) -> str:
    """The SHA-256 of the backbone's weights, by sorted name and in float32."""
    digest = hashlib.sha256()
    for name, tensor in sorted(stored_tensors(model.learner.encoder).items()):
        digest.update(name.encode())
        digest.update(np.ascontiguousarray(tensor.numpy(), "<f4").data)
    return digest.hexdigest()


def published_name(model: Model) -> str | None:
    """The published model that has this very backbone, among those on this machine."""
    ours = stored_tensors(model.learner.encoder)
    for name, file, key in _published_files(model.card):
        try:
            with safetensors.safe_open(file, "numpy", backend="pread") as theirs:
                if all(
                    np.array_equal(x.numpy(), theirs.get_tensor(key(n))) for n, x in ours.items()
                ):
                    return name if ours else None
        except (OSError, safetensors.SafetensorError):  # It lacks one of our weights.
            continue
    return None


def _published_files(card: Card) -> Iterator[tuple[str, Path, Callable[[str], str]]]:
    part = card.backbone.part
    if not part.published:
        for name, path in published_models().items():
            yield name, path, _BACKBONE.__add__
    elif file := local_pretrained_file(part.name):
        yield part.name, file, part.published.key


def describe_model(model: Model, sha256: str) -> dict[str, Any]:
    """The header's entry for a model whose `backbone_hash` is `sha256`."""
    require_true_card(model)
    dtypes = {weight.dtype.name.lower() for weight in model.learner.parameters()}
    return {
        "card": model.card.to_json(),
        "dtype": "float64" if "float64" in dtypes else "float32",
        "backbone": {"published": published_name(model), "sha256": sha256},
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


def _fetch_backbone(model: Model, name: str, path: Path) -> Path:
    part, encoder = model.card.backbone.part, model.learner.encoder
    try:
        if part.published:
            load_published(encoder, part, source := pretrained_file(part.name))
        elif name in published_models():
            tensors = read_tensors(source := published_models()[name], f"^(?!{_BACKBONE})")[0]
            load_weights(encoder, tensors, name, "Install it again.", _BACKBONE.__add__)
        else:
            raise FewShotError("This release does not have it. Upgrade few-shot-paddle.")
    except FewShotError as error:
        raise FewShotError(f"{path} needs the backbone of {name}. {error}") from error
    return source

"""What a classifier file holds. docs/model-files.md describes it."""

import os
from collections.abc import Mapping
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
import paddle

from few_shot.checkpoints import packing
from few_shot.checkpoints.container import opened_classifier_file, write_classifier_file
from few_shot.ops.tensors import to_tensor
from few_shot.predict.familiarity import Yardstick
from few_shot.predict.fitted import Embedder, Fit, NameVectors
from few_shot.predict.support import Example
from few_shot.utils import set_training

_LISTED = ("name", "label", "path", "number", "file_hash", "pixel_hash", "blank")
_STATE = "head/"


class Stored(NamedTuple):
    """What another fit can use again."""

    examples: tuple[Example, ...] = ()
    name_vectors: NameVectors = MappingProxyType({})


def write_fit(
    path: str | os.PathLike[str], fit: Fit, settings: Mapping[str, Any], threshold: float | None
) -> None:
    embedder, examples = fit.embedder, fit.examples
    # A plugin's state may hold other things. It is then learnt again when the file is opened.
    has_head = all(isinstance(value, paddle.Tensor) for value in fit.state.values())
    tensors = {
        "features": fit.features(),
        "thumbnails": np.frombuffer(b"".join(each.thumbnail for each in examples), np.uint8),
        "thumbnail_sizes": np.array([len(each.thumbnail) for each in examples], np.int64),
        **{name: np.array(x, np.float64) for name, x in embedder.yardstick._asdict().items()},
        **({} if (names := fit.names) is None else {"names": names}),
        **{_STATE + name: value.numpy() for name, value in fit.state.items() if has_head},
        **packing.own_weights(embedder.model, embedder.entry),
    }
    content = {
        "model": embedder.entry,
        "signature": embedder.signature,
        "settings": settings,
        "threshold": threshold,
        "classes": fit.classes,
        "reads_names": fit.learner.reads_names,
        "head": list(fit.state) if has_head else None,
        "examples": [{name: getattr(each, name) for name in _LISTED} for each in examples],
    }
    write_classifier_file(path, tensors, content)


def read_fit(path: str | os.PathLike[str]) -> tuple[Fit, dict[str, Any]]:
    """And the settings."""
    with opened_classifier_file(path) as (tensors, header):
        settings, entry = header["settings"], header["model"]
        embedder = Embedder(packing.unpack_model(entry, tensors, Path(path)), settings["invert"])
        set_training(embedder.learner, False)
        embedder.entry, embedder.backbone_hash = entry, entry["backbone"]["sha256"]
        embedder.yardstick = Yardstick(*(tensors[name].tolist() for name in Yardstick._fields))
        examples, names = _stored(tensors, header)
        if header["head"] is None:
            return Fit.learn(embedder, examples, names, names), settings
        state = {name: to_tensor(tensors[_STATE + name]) for name in header["head"]}
        fit = Fit(embedder, examples, names, state)
        if header["threshold"] is not None:
            fit.thresholds[settings["unknown_rate"]] = float(header["threshold"])
        return fit, settings


def read_reusable(path: str | os.PathLike[str], embedder: Embedder) -> Stored:
    """Nothing, unless the file's features are those that `embedder` would give."""
    with opened_classifier_file(path) as (tensors, header):
        if header["signature"] != embedder.signature:
            return Stored()
        examples, names = _stored(tensors, header)
        method = header["model"]["card"]["method"], header["reads_names"]
        same_head = method == (embedder.model.card.method, embedder.learner.reads_names)
        return Stored(examples, names if same_head else {})


def _stored(tensors: Mapping[str, np.ndarray], header: Mapping[str, Any]) -> Stored:
    sizes, pictures = tensors["thumbnail_sizes"], tensors["thumbnails"]
    rows = zip(header["examples"], tensors["features"], sizes.cumsum(), sizes, strict=True)
    examples = tuple(
        Example(**entry, features=found, thumbnail=pictures[end - size : end].tobytes())
        for entry, found, end, size in rows
    )
    names = dict.fromkeys(header["classes"])
    if "names" in tensors:
        names |= {x: row for x, row in zip(names, tensors["names"], strict=True) if row.any()}
    return Stored(examples, names)

"""Opening whatever MODEL names."""

import logging
import os
from collections.abc import Container
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from few_shot.backbones.families import is_known
from few_shot.cache import file_hash
from few_shot.checkpoints.card import Card
from few_shot.checkpoints.container import is_classifier_file, reading
from few_shot.checkpoints.foreign import COUNTER, format_to_read, without_bookkeeping
from few_shot.checkpoints.guessing import infer_card
from few_shot.checkpoints.layouts import Layout
from few_shot.checkpoints.model import Model, new_model, not_a_model, split_extras
from few_shot.checkpoints.packing import unpack_model
from few_shot.checkpoints.pretrained import load_published
from few_shot.checkpoints.published import FILE, pretrained_backbones, published_models
from few_shot.checkpoints.sources import backbone_of, is_checkpoint
from few_shot.core.registry import BACKBONES, METHODS, BackboneOptions
from few_shot.core.weights import load_weights, stored_tensors
from few_shot.errors import FewShotError
from few_shot.images.preparing import MAX_RESOLUTION
from few_shot.options import flag_name
from few_shot.storage import read_tensors
from few_shot.utils import set_training

log = logging.getLogger(__name__)

ModelSource = Model | str | os.PathLike[str]

_LEAST_RESOLUTION = 112


def load_model(
    model: str | os.PathLike[str],
    method: str | None = None,
    dtype: str | None = "float32",
    *,
    bit_depth: int | None = None,
    tidy: bool | None = None,
    precision: str | None = None,
    resolution: int | None = None,
    **options: Any,
) -> Model:
    """Open a model file, a run folder, a `.pdparams` or `.pth` file or a published name.

    The learner is in evaluation mode. `method` puts another head, which must need no training, on
    the model's backbone; for a file with no card, it says whose weights those are. `options`
    override those of the method, as in `inductive=True`. A `dtype` of None keeps the file's.
    `bit_depth` and `tidy` replace those of the card's `ImageSettings`, and `precision` its own.
    `resolution` is for `defects`: it sees about resolution × resolution pixels.
    """
    if not isinstance(model, str | os.PathLike):
        raise FewShotError(not_a_model(model))
    if dtype not in (None, "float32", "float64"):
        raise FewShotError(f"--dtype must be float32 or float64, not {dtype!r}.")
    if dtype == "float64" and precision not in (None, "float32"):
        raise FewShotError(f"--dtype float64 rules out --precision {precision}. Give one of them.")
    method = None if method is None else METHODS.name_of(method)
    if path := find_model(model):
        loaded = _open(path, method, options, dtype)
    else:
        loaded = _pretrained(backbone_of(str(model)), None, method, options, dtype)
    set_training(loaded.learner, False)
    if loaded.inspects and (method or options):
        flag = flag_name("method" if method else next(iter(options)))
        raise FewShotError(f"`defects` has no head, and so no use for {flag}. Leave it out.")
    if resolution is not None and not loaded.inspects:
        raise FewShotError("--resolution is for the model `defects`. Leave it out.")
    if resolution is not None and resolution not in range(_LEAST_RESOLUTION, MAX_RESOLUTION + 1):
        raise FewShotError(
            f"--resolution must be from {_LEAST_RESOLUTION} to {MAX_RESOLUTION}, not {resolution}."
        )
    patch = loaded.card.images.patch or 1
    size = resolution and round(resolution / patch) * patch
    given = {"bit_depth": bit_depth, "tidy": tidy, "size": size}
    changes: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    card = replace(loaded.card, images=replace(loaded.card.images, **changes))
    if precision is not None:
        card = replace(card, precision=precision)
        loaded.learner.encoder.use_precision(precision)
    return Model(loaded.learner, card)


def as_model(model: ModelSource, **options: Any) -> Model:
    if not isinstance(model, Model):
        return load_model(model, **options)
    if options:
        raise FewShotError(
            f"This model is loaded already. Give {next(iter(options))} to `load_model`."
        )
    return model


def find_model(model: str | os.PathLike[str]) -> Path | None:
    """Its file, or None for a pretrained backbone's name or a checkpoint with a config."""
    path, name, published = Path(model), str(model), published_models()
    if is_checkpoint(name) and name not in published and name not in [*BACKBONES]:
        return None
    # The file itself, a run's best model, or the weights in a copy of a backbone's repository.
    files = (at for at in (path, path / "best.safetensors", path / FILE) if at.is_file())
    if (found := next(files, published.get(name))) or (
        name in [*BACKBONES] and BACKBONES[name].published
    ):
        return found
    cause = "has no best.safetensors" if path.is_dir() else "does not exist"
    names = ", ".join([*published, *pretrained_backbones()])
    raise FewShotError(
        f"{model} {cause}. Give a model file, a run folder, hf:OWNER/NAME, or one of: {names}."
    )


def _pretrained(
    backbone: BackboneOptions,
    source: Path | None,
    method: str | None,
    options: dict[str, Any],
    dtype: str | None,
) -> Model:
    published: Any = backbone.part.published
    card = Card("proto", None, backbone, published.images, precision=published.precision)
    method = method or next(iter(published.heads))
    model = _with_new_head(card, method, options, dtype or "float32")  # Refuses before a download.
    load_published(model.learner.encoder, backbone.part, source)
    return model


def _backbone_in(file: Path, keys: Container[str]) -> str | None:
    """The pretrained backbone of which that is a copy, or one whose weights have such names."""
    known = pretrained_backbones().items()
    if not (alike := [name for name, each in known if each.telltale and each.telltale in keys]):
        return None
    same = (name for name, each in known if file_hash(file) in each.hashes.values())
    return next(same, alike[0])


def _with_new_head(card: Card, method: str, options: dict[str, Any], dtype: str) -> Model:
    backbone = card.backbone.part
    suited = backbone.published.heads.get(method, {}) if backbone.published else {}
    chosen = METHODS.options_for(method, {**suited, **options})
    model = new_model(replace(card, method=method, options=chosen), None, dtype)
    if untrained := model.learner.skip_training():
        flags = " ".join(
            [f"--method {method}", *(f"{flag_name(n)} {x}" for n, x in options.items())]
        )
        start = "" if backbone.published and not card.command else " --init MODEL"
        raise FewShotError(
            f"{flags} has weights of its own, such as {untrained[0]}, that only training can give. "
            f"Run `few-shot train --backbone {backbone.name} {flags}{start}` first, or leave "
            "--method out."
        )
    return model


def _open(path: Path, method: str | None, options: dict[str, Any], dtype: str | None) -> Model:
    if is_classifier_file(path):
        return _of_classifier(path, bool(method or options))
    if form := format_to_read(path):
        tensors, card, version = form.read(path)
        if not (card or form.torch) and is_known({}, tensors):
            return _pretrained(backbone_of(path.absolute()), None, method, options, dtype)
    else:
        tensors, header = read_tensors(path, "^text_model")  # A text tower is large.
        tensors = split_extras(tensors)[0]
        card = None if header is None else Card.from_json(header, path)
        if not card and (name := _backbone_in(path, tensors)):
            return _pretrained(BackboneOptions(name), path, method, options, dtype)
    tensors, batches = without_bookkeeping(tensors)
    is_torch = form.torch if form else batches is not None
    dtype = dtype or (
        "float64" if any(x.dtype == np.float64 for x in tensors.values()) else "float32"
    )
    try:
        if card:
            layout = Layout.of_reference(card.method, is_torch) if form else Layout()
            if form and version >= 3:  # Before, a plug-in's layers were left as Paddle has them.
                layout = layout.of_layers(new_model(card, None).learner)
            return _carded(card, tensors, layout, method, options, dtype)
        layout = Layout.detect(tensors, is_torch)
        card, assumed = infer_card(tensors, layout, method, options)
        card = replace(card, notes={COUNTER: batches} if batches else {})
        model = _filled(card, tensors, layout, dtype)
    except FewShotError as error:
        raise FewShotError(f"Cannot load {path}. {error}") from error
    log.info(
        f"{path.name} has no card: reading it as {model.method.title} for {card.dataset}, "
        f"with {card.images.size}×{card.images.size} {card.images.style} images."
    )
    if assumed:
        log.warning("Assumed %s. Give other values if it was trained with them.", " ".join(assumed))
    return model


def _of_classifier(path: Path, changed: bool) -> Model:
    if changed:
        raise FewShotError(f"{path} is a classifier file, whose method is fixed. Give its model.")
    with reading(path) as store:
        return unpack_model(
            store.entries("facts", ["model"])["model"], store.arrays("weights"), path
        )


def _carded(
    card: Card,
    tensors: dict[str, np.ndarray],
    layout: Layout,
    method: str | None,
    options: dict[str, Any],
    dtype: str,
) -> Model:
    if method in (None, card.method):
        chosen = METHODS.options_for(card.method, asdict(card.options) | options)
        return _filled(replace(card, options=chosen), tensors, layout, dtype, options)
    model = _with_new_head(card, str(method), options, dtype)
    trained = stored_tensors(_filled(card, tensors, layout, dtype).learner.encoder)
    for name, weight in stored_tensors(model.learner.encoder).items():
        weight.set_value(trained[name])
    return model


def _filled(
    card: Card,
    tensors: dict[str, np.ndarray],
    layout: Layout,
    dtype: str,
    given: Container[str] = (),
) -> Model:
    """The options in `given` come before what the model had learnt in their place."""
    model = new_model(card, None, dtype)
    weights, learnt = stored_tensors(model.learner), model.learner.learnt_options.items()
    starts = {x: weights[x].numpy() for option, x in learnt if option in given and x in weights}
    remedy = (
        "Check --method and its options, which cannot resize trained weights. If they are right, "
        "copy the file again from its source."
    )
    load_weights(model.learner, tensors, model.method.title, remedy, layout.name, layout.transposed)
    for name, start in starts.items():
        weights[name].set_value(start)
    return model

"""The state and the classes of a run, before its first step."""

import logging
import os
import shlex
from collections.abc import Container, Mapping
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from few_shot.checkpoints.card import Card
from few_shot.checkpoints.loading import load_model
from few_shot.checkpoints.model import Model, new_model
from few_shot.core.registry import METHODS
from few_shot.datasets.catalogue import DATASETS, find_source, load_splits
from few_shot.datasets.class_set import ClassSet
from few_shot.datasets.episode_fit import fit_episodes
from few_shot.datasets.splits import PARTS, Splits
from few_shot.datasets.summary import report_parts
from few_shot.errors import FewShotError
from few_shot.images.preparing import ImageSettings
from few_shot.options import flag_name
from few_shot.train.flags import TrainOptions
from few_shot.train.folder import RunState
from few_shot.train.plan import Plan, fixed_settings, new_plan, require_room, resumed_plan

_log = logging.getLogger(__name__)

Parts = dict[str, ClassSet]
Folder = str | os.PathLike[str] | None


def new_run(given: Mapping[str, Any], data: Folder) -> tuple[RunState, Parts]:
    asked = TrainOptions.pick(given)
    usual = find_source(asked.dataset).default_settings
    if asked.tidy:  # Whatever the files are, the network sees drawings.
        usual = ImageSettings(tidy=True)
    plan = new_plan(given, photos=usual.style != "glyph")
    options = plan.training
    if (published := plan.backbone.part.published) and usual.style != "glyph":
        usual = published.images
    images = replace(
        usual,
        size=options.image_size or usual.size,
        bit_depth=options.bit_depth or None,
        draft=options.dataset not in DATASETS,  # A benchmark's pixels stay as others have them.
    )
    sized_for = METHODS[options.method].build.sized_for
    require_room(plan, images.size)
    card = Card(options.method, sized_for(plan.method, 1), plan.backbone, images)
    _require_trainable(card)
    source = load_model(options.init, dtype=None) if options.init else None
    if source:
        require_same_backbone(options.init, source.card, card)
        _warn_of_changes(options.init, source.card, card, given)

    splits = load_splits(
        options.dataset,
        options.split,
        images,
        data,
        seed=options.seed if options.split_seed < 0 else options.split_seed,
        stored=source.card.class_split if source else None,
        min_images=max(options.n_train, options.n_val, options.n_test) + 1,
        encoding=options.encoding or None,
    )
    parts = {name: splits.part(name) for name in PARTS}
    report_parts(splits, parts)
    plan, parts = _fitted(plan, splits, parts, fixed_settings(plan, given))
    typed = [pair for pair in given.items() if pair[0] != "checkpoint"]  # --backbone brings that.
    flags = [str(word) for name, value in typed for word in (flag_name(name), value)]
    card = replace(
        card,
        options=sized_for(plan.method, len(parts["train"]) * options.forms_of_a_class),
        images=splits.settings,
        dataset=splits.dataset,
        split=options.split,
        trained_on=tuple(sorted(set(parts["train"].origins))),
        command=shlex.join(["few-shot", "train", *flags]),
        class_split=splits.class_split,
        encoding=options.encoding or None,
    )
    card, weights = borrow_backbone(options.init, source, card, parts) if source else (card, {})
    fingerprints = {name: parts[name].fingerprint() for name in PARTS}
    return RunState(card, plan, fingerprints, weights=weights), parts


def resumed_run(state: RunState, given: Mapping[str, Any], data: Folder) -> tuple[RunState, Parts]:
    card, stored = state.card, state.plan
    if card.class_split and given.get("dataset", "omniglot") not in DATASETS:
        # A user's data may have moved, or be named from elsewhere. The fingerprints judge it.
        stored = replace(stored, training=replace(stored.training, dataset=given["dataset"]))
    plan = resumed_plan(stored, given)
    options = plan.training
    command = card.command
    if len(state.history) < options.epochs != stored.training.epochs:
        command += f" --epochs {options.epochs}"  # Of two such flags, the last counts.
    splits = load_splits(
        options.dataset,
        options.split,
        card.images,
        data,
        stored=card.class_split,
        encoding=card.encoding,
    )
    parts = {name: splits.part(name) for name in PARTS}
    plan, parts = _fitted(plan, splits, parts, fixed=plan.values())
    found = {name: parts[name].fingerprint() for name in PARTS}
    changed = [name for name in PARTS if found[name] != state.fingerprints.get(name, found[name])]
    if changed:
        raise FewShotError(
            f"Cannot resume with changed data: the images or names of the {' and '.join(changed)} "
            f"classes of {options.dataset} differ from those that the run began with. "
            f"Point {'--dataset' if card.class_split else '--data'} at the original data, or "
            "start a new run with another --out."
        )
    card = replace(card, command=command, dataset=splits.dataset)
    return replace(state, plan=plan, card=card, fingerprints=found), parts


def _fitted(plan: Plan, splits: Splits, parts: Parts, fixed: Container[str]) -> tuple[Plan, Parts]:
    """The plan with episodes that the data can fill, and the classes that can fill them."""
    values, kept = asdict(plan.training) | {"dataset": splits.dataset}, {}
    for name, classes in parts.items():
        kept[name], lowered = fit_episodes(classes, name, values, fixed)
        values |= lowered
    return replace(plan, training=TrainOptions.pick(values)), kept


def _require_trainable(card: Card) -> None:
    """Refuse a pair of method and backbone before any image is read, or any weight fetched."""
    learner = new_model(card, seed=None).learner
    if all(weight.stop_gradient for weight in learner.parameters()):
        raise FewShotError(
            f"With --freeze, {METHODS[card.method].title} has no weights left to learn. Leave "
            "--freeze out, or skip training: `few-shot eval` and `few-shot predict` take a "
            f"pretrained backbone's name as MODEL, with --method {card.method}."
        )


def _backbone_words(card: Card) -> str:
    values = {"backbone": card.backbone.backbone} | card.backbone.own
    flags = " ".join(f"{flag_name(name)} {value}" for name, value in values.items())
    return f"`{flags}` for {card.images.channels}-channel images"


def require_same_backbone(model: str, theirs: Card, ours: Card) -> None:
    alike = replace(theirs.backbone, freeze=ours.backbone.freeze)
    if (alike, theirs.images.channels) != (ours.backbone, ours.images.channels):
        raise FewShotError(
            f"--init {model} has {_backbone_words(theirs)}, and this run has "
            f"{_backbone_words(ours)}. Give the same flags, or start from another model."
        )


def _warn_of_changes(model: str, theirs: Card, ours: Card, given: Container[str]) -> None:
    """A backbone starts far worse under other settings than it was trained with."""

    def settings(card: Card) -> dict[str, Any]:
        distance = getattr(card.options, "distance", None)
        return {"tidy": card.images.tidy, "image_size": card.images.size, "distance": distance}

    now = settings(ours)
    if flags := [
        f"{flag_name(name)} {value}"
        for name, value in settings(theirs).items()
        if value and name not in given and now[name] not in (value, None)
    ]:
        _log.warning("%s was trained with `%s`. Add that to go on so.", model, " ".join(flags))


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

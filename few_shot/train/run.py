"""A whole run: check everything, train, and score the best epoch on the test classes."""

import logging
import os
import shlex
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from few_shot.callbacks import Callback
from few_shot.checkpoints.card import Card
from few_shot.checkpoints.model import new_model
from few_shot.core.runtime import Runtime
from few_shot.datasets.catalogue import load_splits
from few_shot.datasets.class_set import ClassSet
from few_shot.datasets.splits import PARTS
from few_shot.errors import FewShotError
from few_shot.eval.trial import Trial
from few_shot.methods import METHODS
from few_shot.metrics import categorical_accuracy
from few_shot.options import flag_name
from few_shot.train.episodes import TrainingEpisodes, episode_step, with_labels
from few_shot.train.folder import RunFolder
from few_shot.train.keeper import RunKeeper
from few_shot.train.loop import fit
from few_shot.train.optimiser import new_optimiser
from few_shot.train.options import TrainOptions
from few_shot.train.plan import new_plan, resumed_plan, unknown_settings, within_classes
from few_shot.train.schedules import steering_callbacks
from few_shot.train.state import RunState
from few_shot.train.validation import Validation

_log = logging.getLogger(__name__)

PathLike = str | os.PathLike[str]
Parts = dict[str, ClassSet]


def train(
    *,
    out: PathLike | None = None,
    resume: bool = False,
    data: PathLike | None = None,
    callbacks: Iterable[Callback] = (),
    verbose: bool = True,
    **settings: Any,
) -> dict[str, Any]:
    """Do what `few-shot train` does, and return the contents of `results.json`.

    `settings` are the command's flags, as in `train(method="maml", order=2, epochs=5)`.
    `callbacks` run after validation and before the checkpoint; the numbers they log are kept.
    """
    given = {name: value for name, value in settings.items() if name not in Runtime.names()}
    if unknown := unknown_settings(given):
        raise FewShotError(f"There is no setting {unknown[0]}. See `few-shot train --help`.")
    folder = RunFolder(out or TrainOptions.pick(given).default_folder)
    with Runtime.pick(settings).applied(), folder.locked():
        stored = folder.stored_state(resume)
        state, parts = _resume(stored, given, data) if stored else _start(given, data)
        return _complete(state, parts, folder, callbacks, verbose)


def _start(given: Mapping[str, Any], data: PathLike | None) -> tuple[RunState, Parts]:
    plan = new_plan(given)
    options = plan.training
    splits = load_splits(options.dataset, options.split, data=data)
    parts = {name: splits.part(name) for name in PARTS}
    plan = within_classes(plan, given, {name: len(parts[name]) for name in PARTS})
    flags = [str(word) for name, value in given.items() for word in (flag_name(name), value)]
    card = Card(
        options.method,
        plan.method,
        plan.backbone,
        splits.settings,
        options.dataset,
        options.split,
        trained_on=tuple(sorted(set(parts["train"].origins))),
        command=shlex.join(["few-shot", "train", *flags]),
    )
    return RunState(card, plan, {name: parts[name].fingerprint() for name in PARTS}), parts


def _resume(
    state: RunState, given: Mapping[str, Any], data: PathLike | None
) -> tuple[RunState, Parts]:
    plan = resumed_plan(state.plan, given)
    options = plan.training
    command = state.card.command
    if len(state.history) < options.epochs != state.plan.training.epochs:
        command += f" --epochs {options.epochs}"  # Of two such flags, the last counts.
    state = replace(state, plan=plan, card=replace(state.card, command=command))
    splits = load_splits(options.dataset, options.split, state.card.images, data)
    parts = {name: splits.part(name) for name in PARTS}
    changed = [name for name in PARTS if parts[name].fingerprint() != state.fingerprints.get(name)]
    if changed:
        raise FewShotError(
            f"Cannot resume with changed data: the images or names of {options.dataset}'s "
            f"{' and '.join(changed)} classes differ from those that the run began with. "
            "Point --data at the original data, or start a new run with another --out."
        )
    return state, parts


def _complete(
    state: RunState, parts: Parts, folder: RunFolder, callbacks: Iterable[Callback], verbose: bool
) -> dict[str, Any]:
    options = state.plan.training
    model = new_model(state.card, options.seed, options.dtype)
    model.learner.require_ways(max(options.k_train, options.k_val))
    # Each of these three refuses episodes that its classes cannot give.
    episodes = TrainingEpisodes(parts["train"], options)
    validation = Validation(parts["val"], options)
    test = Trial(model, parts["test"], state.plan.test)

    _announce(state, folder)
    steering = steering_callbacks(options)
    fit(
        model.learner,
        new_optimiser(model.learner, options),
        loss_fn=None,
        epochs=options.epochs,
        dataloader=episodes,
        prepare_batch=with_labels,
        metrics=[accuracy],
        callbacks=[episodes, validation, *steering, *callbacks, RunKeeper(state, folder, steering)],
        verbose=verbose,
        fit_function=episode_step,
        first_epoch=len(state.history) + 1,
    )

    if results := folder.stored_results(state):
        return results
    model.learner.load_weights(state.best_weights)
    results = test.run(verbose) | {
        "best_epoch": state.best["epoch"],
        "val_accuracy": state.best["val_accuracy"],
        "epochs": len(state.history),
        "seconds": round(state.seconds, 1),
        "settings": state.plan.values(),
    }
    folder.write_results(results)
    return results


def accuracy(y: Any, y_pred: Any) -> float:
    """`categorical_accuracy`, under the name of its column in the log."""
    return categorical_accuracy(y, y_pred)


def _announce(state: RunState, folder: RunFolder) -> None:
    options = state.plan.training
    if state.history:
        _log.info(
            "Resuming %s after epoch %d of %d.", folder.path, len(state.history), options.epochs
        )
    else:
        _log.info(
            f"Training {METHODS[options.method].title} on {options.dataset} in {folder.path}: "
            f"{options.epochs} × {options.episodes_per_epoch} steps of {options.train_shape}, "
            f"validated at {options.val_shape}."
        )

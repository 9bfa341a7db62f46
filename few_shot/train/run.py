"""A whole run: check everything, train, and score the best epoch on the test classes."""

import logging
import os
import shlex
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from few_shot.callbacks import Callback
from few_shot.checkpoints.card import Card
from few_shot.checkpoints.model import new_model
from few_shot.core.learner import MetricLearner
from few_shot.core.runtime import Runtime
from few_shot.datasets.catalogue import find_source, load_splits
from few_shot.datasets.class_set import ClassSet
from few_shot.datasets.splits import PARTS
from few_shot.errors import FewShotError
from few_shot.eval.trial import Trial
from few_shot.methods import METHODS
from few_shot.options import flag_name
from few_shot.train.episodes import TrainingEpisodes
from few_shot.train.folder import RunFolder
from few_shot.train.keeper import RunKeeper
from few_shot.train.loop import fit
from few_shot.train.optimiser import new_optimiser
from few_shot.train.options import TrainOptions
from few_shot.train.plan import new_plan, resumed_plan, unknown_settings, within_classes
from few_shot.train.schedules import steering_callbacks
from few_shot.train.state import RunState
from few_shot.train.steps import accuracy, episode_step, with_labels
from few_shot.train.validation import Validation
from few_shot.train.warm_start import borrow_backbone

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
    with Runtime.pick(settings).applied(), ExitStack() as held:
        stored = None
        # A folder is only made once the checks have passed, so that bad input leaves nothing.
        if existed := os.path.lexists(folder.path):
            held.enter_context(folder.locked())
            stored = folder.stored_state(resume)
        run = _Run(*(_resume(stored, given, data) if stored else _start(given, data)), folder)
        if not existed:
            held.enter_context(folder.locked())
            folder.stored_state(resume=False)  # Another run may have come and gone meanwhile.
        run.train(callbacks, verbose)
        return folder.stored_results(run.state) or run.test(verbose)


class _Run:
    """The model and its episodes. Making one refuses what the data or the model cannot do."""

    def __init__(self, state: RunState, parts: Parts, folder: RunFolder) -> None:
        self.state, self._folder, options = state, folder, state.plan.training
        model = new_model(state.card, options.seed, options.dtype)
        model.learner.require_ways(max(options.k_train, options.k_val))
        if options.take_turns and not isinstance(model.learner, MetricLearner):
            raise FewShotError(
                f"--take-turns is for methods that compare features, not for {options.method}. "
                "Leave it out."
            )
        self._learner = model.learner
        if not state.history:
            self._learner.load_weights(self._learner.weights() | state.weights)
        self._episodes = TrainingEpisodes(parts["train"], options)
        self._validation = Validation(parts["val"], options)
        self._trial = Trial(model, parts["test"], state.plan.test)

    def train(self, callbacks: Iterable[Callback], verbose: bool) -> None:
        options, done = self.state.plan.training, len(self.state.history)
        if done:
            _log.info(f"Resuming {self._folder.path} after epoch {done} of {options.epochs}.")
        else:
            _log.info(
                f"Training {METHODS[options.method].title} on {options.dataset} in "
                f"{self._folder.path}: {options.epochs} x {options.episodes_per_epoch} steps of "
                f"{options.train_shape}, validated at {options.val_shape}."
            )
        steering = steering_callbacks(options)
        keeper = RunKeeper(self.state, self._folder, steering)
        fit(
            self._learner,
            new_optimiser(self._learner, options),
            loss_fn=None,
            epochs=options.epochs,
            dataloader=self._episodes,
            prepare_batch=with_labels,
            metrics=[accuracy],
            callbacks=[self._episodes, self._validation, *steering, *callbacks, keeper],
            verbose=verbose,
            fit_function=episode_step,
            fit_function_kwargs={"take_turns": options.take_turns},
            first_epoch=done + 1,
        )

    def test(self, verbose: bool) -> dict[str, Any]:
        state = self.state
        self._learner.load_weights(state.best_weights)
        results = self._trial.run(verbose) | {
            "best_epoch": state.best["epoch"],
            "val_accuracy": state.best["val_accuracy"],
            "epochs": len(state.history),
            "seconds": round(state.seconds, 1),
            "settings": state.plan.values(),
        }
        self._folder.write_results(results)
        return results


def _start(given: Mapping[str, Any], data: PathLike | None) -> tuple[RunState, Parts]:
    plan = new_plan(given)
    options = plan.training
    usual = find_source(options.dataset).default_settings
    images = replace(usual, size=options.image_size or usual.size)
    splits = load_splits(options.dataset, options.split, images, data)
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
    card, weights = borrow_backbone(options.init, card) if options.init else (card, {})
    fingerprints = {name: parts[name].fingerprint() for name in PARTS}
    return RunState(card, plan, fingerprints, weights=weights), parts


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
            f"Cannot resume with changed data: the images or names of the {' and '.join(changed)} "
            f"classes of {options.dataset} differ from those that the run began with. "
            "Point --data at the original data, or start a new run with another --out."
        )
    return state, parts

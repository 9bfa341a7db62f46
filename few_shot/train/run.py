"""A whole run: check everything, train, and score the best epoch on the test classes."""

import logging
import os
import shlex
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, NamedTuple

from few_shot.callbacks import Callback, VisualDLLogger
from few_shot.checkpoints.card import Card
from few_shot.checkpoints.model import new_model
from few_shot.core.learner import MetricLearner
from few_shot.datasets.catalogue import find_source, load_splits
from few_shot.datasets.class_set import ClassSet
from few_shot.datasets.splits import PARTS
from few_shot.errors import FewShotError
from few_shot.eval.trial import Trial
from few_shot.methods import METHODS
from few_shot.options import flag_name
from few_shot.storage import write_atomically
from few_shot.train.episodes import TrainingEpisodes
from few_shot.train.folder import RunFolder
from few_shot.train.keeper import RunKeeper
from few_shot.train.loop import fit
from few_shot.train.optimiser import new_optimiser
from few_shot.train.options import Outputs
from few_shot.train.plan import new_plan, resumed_plan, within_classes
from few_shot.train.schedules import steering_callbacks
from few_shot.train.state import RunState
from few_shot.train.steps import accuracy, episode_step, with_labels
from few_shot.train.validation import Validation
from few_shot.train.warm_start import borrow_backbone

_log = logging.getLogger(__name__)

PathLike = str | os.PathLike[str]
Parts = dict[str, ClassSet]


class Context(NamedTuple):
    """How a run is carried out, as against the settings that decide its result."""

    resume: bool
    data: PathLike | None
    callbacks: list[Callback]
    verbose: bool
    outputs: Outputs


def train_in(folder: RunFolder, given: Mapping[str, Any], context: Context) -> dict[str, Any]:
    """Start or finish the run in `folder`, and return its results."""
    with ExitStack() as held:
        stored, data = None, context.data
        # A folder is only made once the checks have passed, so that bad input leaves nothing.
        if existed := os.path.lexists(folder.path):
            held.enter_context(folder.locked())
            stored = folder.stored_state(context.resume)
        state, parts = _resume(stored, given, data) if stored else _start(given, data)
        run = _Run(state, parts, folder, context)
        if not existed:
            held.enter_context(folder.locked())
            folder.stored_state(resume=False)  # Another run may have come and gone meanwhile.
        run.train()
        lacks_report = context.outputs.report and not folder.report.exists()
        return (None if lacks_report else folder.stored_results(state)) or run.test()


class _Run:
    """The model and its episodes. Making one refuses what the data or the model cannot do."""

    def __init__(self, state: RunState, parts: Parts, folder: RunFolder, context: Context) -> None:
        self.state, self._folder, options = state, folder, state.plan.training
        self._context, self._callbacks = context, list(context.callbacks)
        if context.outputs.visualdl:
            self._callbacks.append(VisualDLLogger(folder.visualdl, state.history))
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

    def train(self) -> None:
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
            callbacks=[self._episodes, self._validation, *steering, *self._callbacks, keeper],
            verbose=self._context.verbose,
            fit_function=episode_step,
            fit_function_kwargs={"take_turns": options.take_turns},
            first_epoch=done + 1,
        )

    def test(self) -> dict[str, Any]:
        state = self.state
        self._learner.load_weights(state.best_weights)
        scores = self._trial.run(self._context.verbose)
        results = self._trial.summary(scores) | {
            "best_epoch": state.best["epoch"],
            "val_accuracy": state.best["val_accuracy"],
            "epochs": len(state.history),
            "seconds": round(state.seconds, 1),
            "settings": state.plan.values(),
        }
        self._folder.write_results(results)
        if self._context.outputs.report:
            page = self._trial.page(scores, state.history, state.best["epoch"])
            write_atomically(self._folder.report, page)
            _log.info(f"Wrote {self._folder.report}.")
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
    card, weights = borrow_backbone(options.init, card, parts) if options.init else (card, {})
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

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
from few_shot.core.runtime import on_gpu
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
from few_shot.train.keeper import RunKeeper, RunRestorer
from few_shot.train.loop import fit
from few_shot.train.optimiser import new_optimiser
from few_shot.train.options import Outputs
from few_shot.train.plan import new_plan, require_room, resumed_plan, within_classes
from few_shot.train.ranks import AverageLogs, Ranks
from few_shot.train.schedules import steering_callbacks
from few_shot.train.state import RunState
from few_shot.train.steps import accuracy, episode_step, with_labels
from few_shot.train.validation import Validation
from few_shot.train.warm_start import borrow_backbone

_log = logging.getLogger(__name__)

PathLike = str | os.PathLike[str]
Parts = dict[str, ClassSet]

_GPU_STEPS_UNREAD = 50


class Context(NamedTuple):
    """How a run is carried out, as against the settings that decide its result."""

    resume: bool
    data: PathLike | None
    callbacks: list[Callback]
    verbose: bool
    outputs: Outputs
    ranks: Ranks


def train_in(folder: RunFolder, given: Mapping[str, Any], context: Context) -> dict[str, Any]:
    """Start or finish the run in `folder`, and return its results."""
    with ExitStack() as held:
        stored, data, ranks = None, context.data, context.ranks
        # A folder is only made once the checks have passed, so that bad input leaves nothing.
        if existed := os.path.lexists(folder.path):
            held.enter_context(folder.locked())
            stored = folder.stored_state(context.resume)
        if ranks.size > 1 and not stored:
            given = {"shards": ranks.size, **given}
        state, parts = _resume(stored, given, data) if stored else _start(given, data)
        run = _Run(state, parts, context)
        writers: list[Callback] = [RunKeeper(state, folder)]
        if context.outputs.visualdl:
            writers.insert(0, VisualDLLogger(folder.visualdl, state.history))
        if not existed:
            held.enter_context(folder.locked())
            folder.stored_state(resume=False)  # Another run may have come and gone meanwhile.
        ranks.share(state)
        _announce(state, folder)
        run.train(writers)
        lacks_report = context.outputs.report and not folder.report.exists()
        return (None if lacks_report else folder.stored_results(state)) or run.test(folder)


def follow(context: Context) -> dict[str, Any]:
    """On a rank other than 0: take part in each of rank 0's runs, and return its results."""
    while isinstance(message := context.ranks.share(None), RunState):
        _Run(*_resume(message, {}, context.data), context._replace(verbose=False)).train([])
    return message


class _Run:
    """The model and its episodes. Making one refuses what the data or the model cannot do."""

    def __init__(self, state: RunState, parts: Parts, context: Context) -> None:
        self.state, self._context, options = state, context, state.plan.training
        if options.shards % context.ranks.size:
            raise FewShotError(
                f"This run has --shards {options.shards}, which {context.ranks.size} processes "
                "cannot share equally. Launch a number of processes that divides it."
            )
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
        self._episodes = TrainingEpisodes(parts["train"], options, context.ranks)
        self._validation = Validation(parts["val"], options)
        self._trial = Trial(model, parts["test"], state.plan.test)

    def train(self, writers: list[Callback]) -> None:
        options, context = self.state.plan.training, self._context
        steering = steering_callbacks(options)
        measuring = [self._episodes, self._validation, AverageLogs(context.ranks)]
        restorer = RunRestorer(self.state, steering)
        fit(
            self._learner,
            new_optimiser(self._learner, options),
            loss_fn=None,
            epochs=options.epochs,
            dataloader=self._episodes,
            prepare_batch=with_labels,
            metrics=[accuracy],
            callbacks=[*measuring, *steering, *context.callbacks, restorer, *writers],
            verbose=context.verbose,
            fit_function=episode_step,
            fit_function_kwargs={"options": options, "ranks": context.ranks},
            first_epoch=len(self.state.history) + 1,
            read_every=_GPU_STEPS_UNREAD if on_gpu() else 1,
        )

    def test(self, folder: RunFolder) -> dict[str, Any]:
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
        folder.write_results(results)
        if self._context.outputs.report:
            page = self._trial.page(scores, state.history, state.best["epoch"])
            write_atomically(folder.report, page)
            _log.info(f"Wrote {folder.report}.")
        return results


def _announce(state: RunState, folder: RunFolder) -> None:
    options = state.plan.training
    if done := len(state.history):
        _log.info(f"Resuming {folder.path} after epoch {done} of {options.epochs}.")
    else:
        _log.info(
            f"Training {METHODS[options.method].title} on {options.dataset} in "
            f"{folder.path}: {options.epochs} x {options.episodes_per_epoch} steps of "
            f"{options.train_shape}, validated at {options.val_shape}."
        )


def _start(given: Mapping[str, Any], data: PathLike | None) -> tuple[RunState, Parts]:
    plan = new_plan(given)
    options = plan.training
    usual = find_source(options.dataset).default_settings
    images = replace(usual, size=options.image_size or plan.backbone.usual_size(usual.size))
    require_room(plan, images.size)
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

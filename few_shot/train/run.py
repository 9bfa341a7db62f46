"""A whole run: check everything, train, and score the best epoch on the test classes."""

import logging
import os
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import asdict, replace
from typing import Any, NamedTuple

from few_shot.callbacks import Callback, VisualDLLogger
from few_shot.callbacks.named import callback_named
from few_shot.checkpoints.model import new_model
from few_shot.core.registry import METHODS
from few_shot.core.runtime import on_gpu
from few_shot.errors import FewShotError
from few_shot.eval.trial import Trial
from few_shot.gallery.similarity import measured_scale, sample_vectors
from few_shot.storage import write_atomically
from few_shot.train.callbacks import RunKeeper, RunRestorer, Validation, steering_callbacks
from few_shot.train.episodes import TrainingEpisodes
from few_shot.train.flags import Outputs
from few_shot.train.folder import RunFolder, RunState
from few_shot.train.loop import fit
from few_shot.train.optimiser import new_optimiser
from few_shot.train.ranks import AverageLogs, Ranks
from few_shot.train.start import Parts, new_run, resumed_run
from few_shot.train.steps import LossParts, accuracy, episode_step, with_labels

_log = logging.getLogger(__name__)

PathLike = str | os.PathLike[str]

_GPU_STEPS_UNREAD = 50
_THRESHOLD_IMAGES = 200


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
        state, parts = resumed_run(stored, given, data) if stored else new_run(given, data)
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
        run.complete_best(folder)
        lacks_report = context.outputs.report and not folder.report.exists()
        return (None if lacks_report else folder.stored_results(state)) or run.test(folder)


def follow(context: Context) -> dict[str, Any]:
    """On a rank other than 0: take part in each of rank 0's runs, and return its results."""
    while isinstance(message := context.ranks.share(None), RunState):
        _Run(*resumed_run(message, {}, context.data), context._replace(verbose=False)).train([])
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
        named = map(callback_named, filter(None, options.callback.split(",")))
        self._callbacks = [*context.callbacks, *named]
        # A run with a history has all of its weights, and fetches none.
        model = new_model(state.card, None if state.history else options.seed, options.dtype)
        if options.init or state.card.backbone.part.published:
            model.learner.mark_pretrained()
        model.learner.require_ways(max(options.k_train, options.k_val))
        if options.take_turns and not model.learner.takes_turns:
            raise FewShotError(
                f"--take-turns is for methods that compare features and have no `loss` of their "
                f"own, and not for {options.method}. Leave it out."
            )
        self._learner = model.learner
        if not state.history:
            self._learner.load_weights(self._learner.weights() | state.weights)
        self._episodes = TrainingEpisodes(parts["train"], options, context.ranks, model.learner)
        self._validating = parts["val"]
        self._validation = Validation(parts["val"], options, model.learner)
        self._trial = Trial(model, parts["test"], state.plan.test)

    def train(self, writers: list[Callback]) -> None:
        options, context = self.state.plan.training, self._context
        steering = steering_callbacks(options)
        measuring = [
            self._episodes,
            parts := LossParts(),
            self._validation,
            AverageLogs(context.ranks),
        ]
        restorer = RunRestorer(self.state, steering)
        fit(
            self._learner,
            new_optimiser(self._learner, options),
            loss_fn=None,
            epochs=options.epochs,
            dataloader=self._episodes,
            prepare_batch=with_labels,
            metrics=[accuracy],
            callbacks=[*measuring, *steering, *self._callbacks, restorer, *writers],
            verbose=context.verbose,
            fit_function=episode_step,
            fit_function_kwargs={"options": options, "ranks": context.ranks, "parts": parts},
            first_epoch=len(self.state.history) + 1,
            read_every=_GPU_STEPS_UNREAD if on_gpu() else 1,
        )

    def complete_best(self, folder: RunFolder) -> None:
        """Take up the best weights, and give their card the threshold for one example a class."""
        state = self.state
        self._learner.load_weights(state.best_weights)
        if not (state.card.backbone.freeze and state.card.backbone.part.published):  # It has one.
            sample = sample_vectors(self._learner, self._validating, _THRESHOLD_IMAGES)
            scale = measured_scale([sample], self._learner.encoder.num_features)
            card = replace(state.card, familiarity=tuple(scale.levels), centre=tuple(scale.centre))
            folder.write_best(replace(state, card=card))

    def test(self, folder: RunFolder) -> dict[str, Any]:
        state = self.state
        scores = self._trial.run(self._context.verbose)
        results = self._trial.summary(scores) | {
            "best_epoch": state.best["epoch"],
            "val_accuracy": state.best["val_accuracy"],
            "epochs": len(state.history),
            "seconds": round(state.seconds, 1),
            "settings": state.plan.values() | asdict(state.card.options),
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

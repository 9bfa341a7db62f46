"""What a run does between its steps: validate, steer, store and restore, and stop on a signal."""

import math
import signal
import threading
import time
from numbers import Real
from types import FrameType

import numpy as np

from few_shot.callbacks import Callback, EarlyStopping, LearningRateScheduler, ReduceLROnPlateau
from few_shot.callbacks.base import Logs
from few_shot.core.drawing import EpisodeDrawer
from few_shot.core.features import Features
from few_shot.core.learner import Learner
from few_shot.core.scoring import score_episodes
from few_shot.datasets.class_set import ClassSet
from few_shot.errors import FewShotError
from few_shot.train.flags import TrainOptions
from few_shot.train.folder import RunFolder, RunState, save_state
from few_shot.train.optimiser import load_optimiser_state, optimiser_state


class Validation(Callback):
    """Logs `val_loss` and `val_accuracy`, always on the same episodes so that epochs compare."""

    def __init__(self, classes: ClassSet, options: TrainOptions, learner: Learner) -> None:
        self._classes, self._shape = classes, options.val_shape
        drawer = EpisodeDrawer(classes.counts, self._shape, names=classes.names, flag_suffix="-val")
        # Not the run's seed, so that runs compare too.
        self._episodes = drawer.draw(np.random.default_rng(0), options.val_episodes)
        self._lasting = Features.lasting(learner, classes)

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        features = self._lasting or Features(self.model, self._classes)
        scores = score_episodes(features, self._episodes, self._shape, calibrate=True)
        logs["val_loss"] = float(scores.losses.mean())
        logs["val_accuracy"] = float(scores.accuracies.mean())


_PLATEAU_MONITORS = {"loss-plateau": "val_loss", "accuracy-plateau": "val_accuracy"}


def steering_callbacks(options: TrainOptions) -> list[Callback]:
    stopping = [EarlyStopping("val_accuracy", options.patience)] if options.patience else []
    return [_schedule(options), *stopping]


def _schedule(options: TrainOptions) -> Callback:
    if monitor := _PLATEAU_MONITORS.get(options.schedule):
        return ReduceLROnPlateau(monitor, factor=0.5, patience=options.halve_after)
    share = {
        "constant": lambda done: 1.0,
        "step": lambda done: 0.5 ** (done // options.halve_after),
        "cosine": lambda done: (1 + math.cos(math.pi * done / options.epochs)) / 2,
    }[options.schedule]
    return LearningRateScheduler(lambda epoch, _: options.lr * share(epoch - 1))


class RunRestorer(Callback):
    """Brings training back to `state`. List it after the callbacks in `steering`."""

    def __init__(self, state: RunState, steering: list[Callback]) -> None:
        self._state, self._steering = state, steering

    def on_train_begin(self, logs: Logs) -> None:
        state = self._state
        if not state.history:
            return
        self.model.load_weights(state.weights)
        load_optimiser_state(self.params["optimiser"], self.model, state.optimiser)
        # Seeing the same logs again brings the schedule and early stopping to where they were.
        for past in state.history:
            for callback in self._steering:
                callback.on_epoch_end(past["epoch"], dict(past))


class RunKeeper(Callback):
    """Keeps `state` and `folder` up to date. List it last."""

    def __init__(self, state: RunState, folder: RunFolder) -> None:
        self._state, self._folder = state, folder

    def on_train_begin(self, logs: Logs) -> None:
        if self._state.history:
            self._folder.write_best(self._state)
            self._folder.write_log(self._state)

    def on_epoch_begin(self, epoch: int, logs: Logs) -> None:
        self._began = time.monotonic()

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        state, weights = self._state, self.model.weights()
        # The loss alone would not tell: Paddle's ReLU and max pooling turn NaN into a number.
        if broken := [name for name, array in weights.items() if not np.isfinite(array).all()]:
            raise FewShotError(
                f"Training has diverged: {broken[0]} is not finite after epoch {epoch}, which is "
                "not saved. Start a new run with a lower --lr, or with --clip-norm."
            )
        numbers = {name: float(value) for name, value in logs.items() if isinstance(value, Real)}
        state.history.append({"epoch": epoch, **numbers})
        state.seconds += time.monotonic() - self._began
        state.weights = weights
        state.optimiser = optimiser_state(self.params["optimiser"], self.model)
        if is_best := state.best["epoch"] == epoch:
            state.best_weights = state.weights

        save_state(state, self._folder.last)
        self._folder.discard_results()
        if is_best:
            self._folder.write_best(state)
        self._folder.write_log(state)


class StopSignals(Callback):
    """Inside the `with` block, either signal ends in KeyboardInterrupt, and sets `received`.

    The exception is raised at once. Native code on the way up may swallow it or turn it into
    another, so it is raised again after the step, as a callback, and on leaving the block.
    Enter the block after importing Paddle, which installs a SIGTERM handler of its own.
    """

    received: int | None = None

    def __enter__(self) -> "StopSignals":
        on_main_thread = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGINT, signal.SIGTERM) if on_main_thread else ()
        self._previous = {number: signal.signal(number, self._stop) for number in numbers}
        return self

    def __exit__(self, kind: type | None, *details: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler or signal.SIG_DFL)
        if kind and self.received:
            raise KeyboardInterrupt

    def on_batch_end(self, batch: int, logs: Logs) -> None:
        if self.received:
            raise KeyboardInterrupt

    def _stop(self, number: int, frame: FrameType | None) -> None:
        self.received = number
        raise KeyboardInterrupt

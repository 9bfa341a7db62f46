"""Storing a run after each epoch, and restoring it before the next."""

import time
from numbers import Real

import numpy as np

from few_shot.callbacks.base import Callback, Logs
from few_shot.errors import FewShotError
from few_shot.train.folder import RunFolder
from few_shot.train.optimiser import load_optimiser_state, optimiser_state
from few_shot.train.state import RunState, save_state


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

        save_state(state, self.model, self._folder.last)
        self._folder.discard_results()
        if is_best:
            self._folder.write_best(state)
        self._folder.write_log(state)

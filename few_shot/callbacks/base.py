"""The hooks that `fit` calls, a list that passes each call on, and the callback that it adds."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from few_shot.metrics import as_number, metric_functions

Logs = dict[str, Any]


class Callback:
    """Override any of the hooks. Epochs count from 1, and batches from 0.

    `model` is the network in training. `params` is one dict, shared by all callbacks, that holds
    `fit`'s arguments; setting `params["stop_training"]` ends training after the current epoch.
    All callbacks get the same `logs`, so each sees what those before it have added.
    """

    model: Any = None
    params: dict[str, Any]

    def set_model(self, model: Any) -> None:
        self.model = model

    def set_params(self, params: dict[str, Any]) -> None:
        self.params = params

    def on_train_begin(self, logs: Logs) -> None: ...

    def on_epoch_begin(self, epoch: int, logs: Logs) -> None: ...

    def on_batch_begin(self, batch: int, logs: Logs) -> None: ...

    def on_batch_end(self, batch: int, logs: Logs) -> None: ...

    def on_epoch_end(self, epoch: int, logs: Logs) -> None: ...

    def on_train_end(self, logs: Logs) -> None:
        """Also called when training ends in an exception, so that resources can be released."""


class CallbackList(Callback):
    """Calls each of `callbacks` in order."""

    def __init__(self, callbacks: Iterable[Callback] | None = None) -> None:
        self.callbacks = list(callbacks or ())

    def set_model(self, model: Any) -> None:
        super().set_model(model)
        for callback in self.callbacks:
            callback.set_model(model)

    def set_params(self, params: dict[str, Any]) -> None:
        super().set_params(params)
        for callback in self.callbacks:
            callback.set_params(params)

    def on_train_begin(self, logs: Logs | None = None) -> None:
        self._call("on_train_begin", logs)

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        self._call("on_epoch_begin", logs, epoch)

    def on_batch_begin(self, batch: int, logs: Logs | None = None) -> None:
        self._call("on_batch_begin", logs, batch)

    def on_batch_end(self, batch: int, logs: Logs | None = None) -> None:
        self._call("on_batch_end", logs, batch)

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        self._call("on_epoch_end", logs, epoch)

    def on_train_end(self, logs: Logs | None = None) -> None:
        self._call("on_train_end", logs)

    def _call(self, hook: str, logs: Logs | None, *position: int) -> None:
        logs = {} if logs is None else logs
        for callback in self.callbacks:
            getattr(callback, hook)(*position, logs)


class WeightedMeans:
    """Running means of named figures, each batch weighted by its size."""

    def __init__(self) -> None:
        self._totals: dict[str, float] = defaultdict(float)
        self._seen = 0

    def add(self, figures: Mapping[str, float], size: int) -> None:
        self._seen += size
        for name, value in figures.items():
            self._totals[name] += as_number(value) * size

    def means(self) -> dict[str, float]:
        return {name: total / self._seen for name, total in self._totals.items()}


class DefaultCallback(Callback):
    """Adds the epoch's mean loss and metrics to its logs. `fit` always runs it first."""

    def on_epoch_begin(self, epoch: int, logs: Logs) -> None:
        self._names = ["loss", *metric_functions(self.params.get("metrics"))]
        self._figures = WeightedMeans()

    def on_batch_end(self, batch: int, logs: Logs) -> None:
        figures = {name: logs[name] for name in self._names if name in logs}
        self._figures.add(figures, logs.get("size", 1))

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        logs.update(self._figures.means())

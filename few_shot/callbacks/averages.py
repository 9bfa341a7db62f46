"""From the figures of batches to those of an epoch."""

from collections import defaultdict
from collections.abc import Mapping

from few_shot.callbacks.base import Callback, Logs
from few_shot.metrics import as_number, metric_functions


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

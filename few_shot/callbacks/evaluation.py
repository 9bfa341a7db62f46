"""Scoring an ordinary classifier on a loader's batches."""

from collections.abc import Callable, Iterable
from typing import Any

from paddle import Tensor, nn

from few_shot.callbacks.base import Callback, Logs, WeightedMeans
from few_shot.errors import FewShotError
from few_shot.metrics import Metric, metric_functions
from few_shot.utils import evaluating

PrepareBatch = Callable[[Any], tuple[Any, Tensor]]


def evaluate(
    model: nn.Layer,
    dataloader: Iterable[Any],
    prepare_batch: PrepareBatch,
    metrics: Iterable[str | Metric] | None,
    loss_fn: Callable[[Tensor, Tensor], Tensor] | None = None,
    prefix: str = "val_",
    suffix: str = "",
) -> dict[str, float]:
    """The mean of each metric, and of the loss if there is one, over all samples."""
    functions, figures, batches = metric_functions(metrics), WeightedMeans(), 0
    with evaluating(model):
        for batch in dataloader:
            x, y = prepare_batch(batch)
            y_pred = model(x)
            loss = {} if loss_fn is None else {"loss": loss_fn(y_pred, y)}
            scores = {name: function(y, y_pred) for name, function in functions.items()}
            figures.add(loss | scores, y_pred.shape[0])
            batches += 1
    if not batches:
        raise FewShotError("The loader to evaluate on gave no batches. Check its dataset.")
    return {prefix + name + suffix: value for name, value in figures.means().items()}


class EvaluateMetrics(Callback):
    """After each epoch, logs `fit`'s loss and metrics on `dataloader`."""

    def __init__(self, dataloader: Iterable[Any], prefix: str = "val_", suffix: str = "") -> None:
        self.dataloader, self.prefix, self.suffix = dataloader, prefix, suffix

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        from_fit = (self.params[name] for name in ("prepare_batch", "metrics", "loss_fn"))
        prepare_batch, metrics, loss_fn = from_fit
        logs |= evaluate(
            self.model, self.dataloader, prepare_batch, metrics, loss_fn, self.prefix, self.suffix
        )

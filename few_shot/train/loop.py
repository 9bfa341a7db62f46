"""The training loop. Whatever is not a step is a callback."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from paddle import Tensor, nn
from paddle.optimizer import Optimizer

from few_shot.callbacks import Callback, CallbackList, DefaultCallback, ProgressBarLogger
from few_shot.callbacks.base import Logs
from few_shot.callbacks.evaluation import PrepareBatch
from few_shot.callbacks.steering import RequireFiniteLoss
from few_shot.errors import FewShotError
from few_shot.metrics import Metric, as_number, metric_functions


def gradient_step(
    model: nn.Layer,
    optimiser: Optimizer,
    loss_fn: Callable[[Tensor, Tensor], Tensor],
    x: Tensor,
    y: Tensor,
    **unused: Any,
) -> tuple[Tensor, Tensor]:
    """One step of ordinary supervised learning. Returns the loss and `model(x)`."""
    model.train()
    optimiser.clear_grad()
    y_pred = model(x)
    loss = loss_fn(y_pred, y)
    loss.backward()
    optimiser.step()
    return loss, y_pred


def batch_metrics(
    model: nn.Layer,
    y_pred: Tensor,
    y: Tensor,
    metrics: Iterable[str | Metric] | None,
    batch_logs: Logs,
) -> Logs:
    """Add each metric of a batch to `batch_logs`, and return them. `model` is left alone."""
    for name, function in metric_functions(metrics).items():
        batch_logs[name] = as_number(function(y, y_pred))
    return batch_logs


def fit(
    model: nn.Layer,
    optimiser: Optimizer,
    loss_fn: Callable[..., Tensor] | None,
    epochs: int,
    dataloader: Iterable[Any],
    prepare_batch: PrepareBatch,
    metrics: Iterable[str | Metric] | None = None,
    callbacks: Iterable[Callback] | None = None,
    verbose: bool = True,
    fit_function: Callable[..., tuple[Tensor, Tensor]] = gradient_step,
    fit_function_kwargs: Mapping[str, Any] | None = None,
    *,
    first_epoch: int = 1,
    read_every: int = 1,
) -> list[Logs]:
    """Train from `first_epoch` to `epochs`, and return each epoch's logs.

    A step is `fit_function(model, optimiser, loss_fn, *prepare_batch(batch), **kwargs)`, which
    returns the loss and the predictions that the metrics judge. Reading those makes the host wait
    for a GPU, so they are read, and `on_batch_end` is called, for `read_every` steps at a time.
    """
    metrics = list(metrics or ())
    metric_functions(metrics)  # Refuses an unknown name before the first step.
    params = {
        "epochs": epochs,
        "num_batches": _length(dataloader),
        "batch_size": getattr(dataloader, "batch_size", None),
        "verbose": verbose,
        "metrics": metrics,
        "prepare_batch": prepare_batch,
        "loss_fn": loss_fn,
        "optimiser": optimiser,
        "stop_training": False,
    }
    hooks = CallbackList(
        [DefaultCallback(), RequireFiniteLoss(), *(callbacks or ()), ProgressBarLogger()]
    )
    hooks.set_model(model)
    hooks.set_params(params)

    history = []
    unread: list[tuple[Logs, Tensor, Tensor, Tensor]] = []

    def read_steps() -> None:
        while unread:
            logs, loss, y_pred, y = unread.pop(0)
            logs.update(loss=as_number(loss), size=y_pred.shape[0])
            hooks.on_batch_end(logs["batch"], batch_metrics(model, y_pred, y, metrics, logs))

    hooks.on_train_begin()
    try:
        for epoch in range(first_epoch, epochs + 1):
            if params["stop_training"]:
                break
            hooks.on_epoch_begin(epoch)
            index = None
            for index, batch in enumerate(dataloader):
                logs: Logs = {"batch": index, "size": params["batch_size"] or 1}
                hooks.on_batch_begin(index, logs)
                x, y = prepare_batch(batch)
                loss, y_pred = fit_function(
                    model, optimiser, loss_fn, x, y, **(fit_function_kwargs or {})
                )
                unread.append((logs, loss, y_pred, y))
                if len(unread) >= read_every:
                    read_steps()
            read_steps()
            if index is None:
                raise FewShotError(
                    f"The loader gave no batches in epoch {epoch}. "
                    "Pass one that is not empty and can be iterated once for each epoch."
                )
            logs = {}
            hooks.on_epoch_end(epoch, logs)
            history.append({"epoch": epoch, **logs})
    finally:
        hooks.on_train_end()
    return history


def _length(dataloader: Any) -> int | None:
    try:
        return len(dataloader)
    except (TypeError, ValueError):  # Paddle raises the second for an IterableDataset.
        return None

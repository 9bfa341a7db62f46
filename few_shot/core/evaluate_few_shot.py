"""Validation through one of the reference's step functions."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from paddle import Tensor

from few_shot.callbacks.averages import WeightedMeans
from few_shot.callbacks.base import Callback, Logs
from few_shot.callbacks.evaluation import PrepareBatch
from few_shot.errors import FewShotError
from few_shot.metrics import categorical_accuracy


class EvaluateFewShot(Callback):
    """After each epoch, logs `val_loss` and, for example, `val_1-shot_5-way_acc`.

    It calls `eval_fn` with `train=False` and `kwargs` on `num_tasks` batches of `taskloader`,
    which starts again if it is shorter than that.
    """

    def __init__(
        self,
        eval_fn: Callable[..., tuple[Tensor, Tensor]],
        num_tasks: int,
        n_shot: int,
        k_way: int,
        q_queries: int,
        taskloader: Iterable[Any],
        prepare_batch: PrepareBatch,
        prefix: str = "val_",
        **kwargs: Any,
    ) -> None:
        if num_tasks < 1:
            raise FewShotError(f"num_tasks must be at least 1, not {num_tasks}.")
        self.eval_fn, self.num_tasks = eval_fn, num_tasks
        self.taskloader, self.prepare_batch, self.prefix = taskloader, prepare_batch, prefix
        self.kwargs = {"n_shot": n_shot, "k_way": k_way, "q_queries": q_queries, **kwargs}
        self.metric_name = f"{prefix}{n_shot}-shot_{k_way}-way_acc"

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        optimiser, loss_fn = self.params["optimiser"], self.params["loss_fn"]
        figures = WeightedMeans()
        for batch in itertools.islice(self._endless_batches(), self.num_tasks):
            x, y = self.prepare_batch(batch)
            loss, y_pred = self.eval_fn(
                self.model, optimiser, loss_fn, x, y, train=False, **self.kwargs
            )
            accuracy = categorical_accuracy(y, y_pred)
            figures.add({f"{self.prefix}loss": loss, self.metric_name: accuracy}, y_pred.shape[0])
        logs.update(figures.means())

    def _endless_batches(self) -> Iterator[Any]:
        while True:
            batch = None
            for batch in self.taskloader:
                yield batch
            if batch is None:
                raise FewShotError(
                    "The taskloader ran out of batches. Pass one that can be iterated again."
                )

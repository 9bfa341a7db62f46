"""Episodes through `paddle.io.DataLoader`, and validation on them, as the reference has them."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import paddle
from paddle import Tensor

from few_shot.callbacks.base import Callback, Logs, WeightedMeans
from few_shot.callbacks.evaluation import PrepareBatch
from few_shot.core.drawing import EpisodeDrawer, EpisodeShape
from few_shot.errors import FewShotError
from few_shot.metrics import categorical_accuracy
from few_shot.ops.tensors import to_tensor


class NShotTaskSampler(paddle.io.BatchSampler):
    """Batches of `num_tasks` episodes, each k*n support images and then k*q queries, by class.

    `dataset` gives each item's class in a `labels` array, or in a table `df` with the columns
    `id` and `class_id`. `fixed_tasks` lists the k classes of each task, and is gone through in a
    cycle. Without a `seed`, the episodes follow `numpy.random.seed`.
    """

    def __init__(
        self,
        dataset: Any,
        episodes_per_epoch: int,
        n: int,
        k: int,
        q: int,
        num_tasks: int = 1,
        fixed_tasks: Iterable[Iterable[Any]] | None = None,
        *,
        seed: int | None = None,
    ) -> None:
        if min(episodes_per_epoch, num_tasks) < 1:
            raise FewShotError(
                "episodes_per_epoch and num_tasks must be at least 1, "
                f"not {episodes_per_epoch} and {num_tasks}."
            )
        self.dataset, self.episodes_per_epoch = dataset, episodes_per_epoch
        self.n, self.k, self.q, self.num_tasks = n, k, q, num_tasks
        self._rng = None if seed is None else np.random.default_rng(seed)

        ids, labels = _ids_and_labels(dataset)
        tasks = None
        if fixed_tasks is not None:
            tasks = _checked_tasks(fixed_tasks, k, set(labels.tolist()))
            used = np.isin(labels, tasks)  # The other classes may be of any size.
            ids, labels = ids[used], labels[used]
        classes, counts = np.unique(labels, return_counts=True)
        self._ids_by_class = ids[np.argsort(labels, kind="stable")]
        self._drawer = EpisodeDrawer(counts, EpisodeShape(n, k, q), names=classes)
        self._fixed_classes = None if tasks is None else np.searchsorted(classes, tasks)
        self._tasks_served = 0

    def __len__(self) -> int:
        return self.episodes_per_epoch

    def __iter__(self) -> Iterator[list[int]]:
        # Not a generator: the loader would advance it on a thread of its own, at no set time.
        rng = self._rng or np.random.default_rng(np.random.randint(2**31 - 1))
        tasks = self.episodes_per_epoch * self.num_tasks
        if self._fixed_classes is None:
            positions = self._drawer.draw(rng, tasks)
        else:
            turns = (self._tasks_served + np.arange(tasks)) % len(self._fixed_classes)
            positions = self._drawer.draw_images(rng, self._fixed_classes[turns])
        self._tasks_served += tasks
        return iter(self._ids_by_class[positions].reshape(self.episodes_per_epoch, -1).tolist())


def create_nshot_task_label(k: int, q: int) -> Tensor:
    """The labels [k*q] of an episode's queries: q zeros, q ones, and so on."""
    return to_tensor(np.repeat(np.arange(k, dtype=np.int64), q))


def prepare_nshot_task(n: int, k: int, q: int) -> Callable[[Any], tuple[Tensor, Tensor]]:
    """A `prepare_batch` that keeps an episode's images, and labels its queries from 0 to k-1."""

    def prepare_batch(batch: Any) -> tuple[Tensor, Tensor]:
        x = batch[0] if isinstance(batch[0], Tensor) else to_tensor(batch[0])
        if x.shape[0] != k * (n + q):
            raise FewShotError(
                f"A {k}-way {n}-shot episode with {q} queries a class has {k * (n + q)} images, "
                f"but the batch has {x.shape[0]}. Give the sampler the same n, k and q."
            )
        return x, create_nshot_task_label(k, q)

    return prepare_batch


def _ids_and_labels(dataset: Any) -> tuple[np.ndarray, np.ndarray]:
    # `df` comes first, since a user's subclass may have filtered it.
    if (table := getattr(dataset, "df", None)) is not None:
        return np.asarray(table["id"]), np.asarray(table["class_id"])
    if (labels := getattr(dataset, "labels", None)) is not None:
        return np.arange(len(labels)), np.asarray(labels)
    raise FewShotError(
        f"Cannot tell the classes of a {type(dataset).__name__}. Give it `labels`, with the class "
        "of each item, or a table `df` with the columns `id` and `class_id`."
    )


def _checked_tasks(fixed_tasks: Iterable[Iterable[Any]], k: int, known: set[Any]) -> np.ndarray:
    tasks = [list(task) for task in fixed_tasks]
    for task in tasks or [[]]:
        if not len(task) == len(known.intersection(task)) == k:
            raise FewShotError(
                f"Each of fixed_tasks must list {k} different classes of the dataset, not {task}."
            )
    return np.asarray(tasks)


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

from types import SimpleNamespace

import numpy as np
import paddle
import pytest

from few_shot import FewShotError
from few_shot.core import (
    EvaluateFewShot,
    NShotTaskSampler,
    create_nshot_task_label,
    prepare_nshot_task,
)
from few_shot.datasets import DummyDataset


def loader(*arguments, **more):
    dataset = DummyDataset(samples_per_class=6, n_classes=8)
    sampler = NShotTaskSampler(dataset, *arguments, **more)
    return paddle.io.DataLoader(dataset, batch_sampler=sampler)


def test_a_batch_is_support_then_queries_class_by_class_for_each_task():
    batches = list(loader(4, n=2, k=3, q=1, num_tasks=2, seed=0))
    assert len(batches) == 4
    for x, y in batches:
        tasks = zip(x.numpy()[:, 0].reshape(2, 9), y.numpy().reshape(2, 9), strict=True)
        for items, classes in tasks:
            assert list(classes[:6]) == list(classes[6:].repeat(2))
            assert len(set(classes)) == 3 and len(set(items)) == 9


def test_fixed_tasks_cycle_across_epochs():
    episodes = loader(2, 1, 2, 1, fixed_tasks=[[5, 1], [2, 3], [7, 0]])
    seen = [y.numpy()[:2].tolist() for _ in range(2) for _, y in episodes]
    assert seen == [[5, 1], [2, 3], [7, 0], [5, 1]]


def test_a_table_with_any_ids_and_class_names_will_do():
    dataset = SimpleNamespace(df={"id": [10, 20, 30, 40, 50], "class_id": list("xyxyz")})
    (batch,) = NShotTaskSampler(dataset, 1, 1, 2, 1, fixed_tasks=[["y", "x"]])
    assert set(batch[::2]) == {20, 40} and set(batch[1::2]) == {10, 30}


def test_episodes_follow_the_seed_and_change_between_epochs():
    def two_epochs(numpy_seed, seed=None):
        np.random.seed(numpy_seed)
        sampler = NShotTaskSampler(DummyDataset(), 3, 1, 5, 1, seed=seed)
        return list(sampler), list(sampler)

    assert two_epochs(0) == two_epochs(0) != two_epochs(1)
    assert two_epochs(0, seed=5) == two_epochs(1, seed=5)
    assert two_epochs(0)[0] != two_epochs(0)[1]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: loader(1, 1, 9, 1), "only 8 classes"),
        (lambda: loader(1, 4, 2, 3), "only 6 images"),
        (lambda: loader(0, 1, 2, 1), "episodes_per_epoch"),
        (lambda: loader(1, 1, 2, 1, fixed_tasks=[[1, 99]]), "fixed_tasks"),
        (lambda: loader(1, 1, 2, 1, fixed_tasks=[[1, 1]]), "fixed_tasks"),
        (lambda: NShotTaskSampler([], 1, 1, 2, 1), "labels"),
        (lambda: prepare_nshot_task(1, 2, 2)(next(iter(loader(1, 1, 2, 1)))), "same n, k and q"),
    ],
)
def test_bad_input_is_named(make, message):
    with pytest.raises(FewShotError, match=message):
        make()


def test_labels_are_exact_at_sixty_ways():
    labels = create_nshot_task_label(60, 5)
    assert labels.dtype == paddle.int64
    assert labels.tolist() == [index // 5 for index in range(300)]


def test_validation_runs_as_many_tasks_as_asked_for():
    calls = []

    def step(model, optimiser, loss_fn, x, y, **settings):
        calls.append(settings)
        return paddle.to_tensor(float(len(calls))), paddle.to_tensor([[1.0, 0.0], [1.0, 0.0]])

    callback = EvaluateFewShot(
        step, 5, 1, 2, 1, loader(2, 1, 2, 1), prepare_nshot_task(1, 2, 1), distance="l2"
    )
    callback.set_params({"optimiser": None, "loss_fn": None})
    callback.on_epoch_end(1, logs := {})
    assert logs == {"val_loss": 3.0, "val_1-shot_2-way_acc": 0.5}
    assert calls[0] == {"n_shot": 1, "k_way": 2, "q_queries": 1, "distance": "l2", "train": False}

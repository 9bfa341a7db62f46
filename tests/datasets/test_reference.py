import numpy as np
import paddle
import pytest

from few_shot import FewShotError
from few_shot.datasets import DummyDataset, MiniImageNet, OmniglotDataset


def load_all(dataset, dtype=paddle.float32):
    loader = paddle.io.DataLoader(dataset, batch_sampler=[list(range(len(dataset)))])
    ((images, labels),) = loader
    assert (images.dtype, labels.dtype) == (dtype, paddle.int64)
    np.testing.assert_array_equal(labels.numpy(), dataset.labels)
    assert sorted(set(dataset.labels)) == list(range(dataset.num_classes()))
    return images.numpy()


def test_omniglot(small_omniglot, monkeypatch):
    monkeypatch.setenv("FEW_SHOT_DATA", str(small_omniglot))
    assert OmniglotDataset("background").num_classes() == 12
    images = load_all(OmniglotDataset("evaluation"))
    assert (images.shape, images.min(), images.max()) == ((24, 1, 28, 28), 0, 1)


def test_mini_imagenet(small_mini_imagenet):
    dataset = MiniImageNet("evaluation", small_mini_imagenet)
    assert load_all(dataset).shape == (7, 3, 84, 84)
    assert dataset.labels.tolist() == [0, 0, 1, 1, 1, 2, 2]


def test_dummy():
    dataset = DummyDataset(samples_per_class=2, n_classes=3, n_features=2)
    assert load_all(dataset, paddle.float64).tolist() == [
        [item, item % 3, item % 3] for item in range(6)
    ]
    assert len(list(dataset)) == 6


@pytest.mark.parametrize("kind", [OmniglotDataset, MiniImageNet])
def test_an_unknown_subset_is_refused(kind):
    with pytest.raises(FewShotError, match="background"):
        kind("train")

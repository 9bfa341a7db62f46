"""The reference's data set classes, for `paddle.io.DataLoader`.

Each has `labels`, int64 [N], so that a sampler need not read the items to learn their classes.
"""

import os

import numpy as np
from paddle.io import Dataset

from few_shot.datasets.mini_imagenet import class_files
from few_shot.datasets.omniglot_files import SUBSETS, find_subset, read_subset
from few_shot.errors import FewShotError
from few_shot.images.preparing import ImageSettings, prepare_image
from few_shot.settings import data_path


class OmniglotDataset(Dataset):
    """Items are (float32 [1,28,28], class id). Each of the four rotations is a class."""

    def __init__(self, subset: str, data: str | os.PathLike[str] | None = None) -> None:
        self.subset = _checked(subset)
        settings = ImageSettings()
        source = find_subset(data_path(data), subset, settings)
        self._classes = read_subset(source, subset, settings).with_rotations()
        self.labels = self._classes.labels

    def __getitem__(self, item: int) -> tuple[np.ndarray, int]:
        return self._classes.images(item), int(self.labels[item])

    def __len__(self) -> int:
        return len(self.labels)

    def num_classes(self) -> int:
        return len(self._classes)


class MiniImageNet(Dataset):
    """Items are (float32 [3,84,84], class id), decoded on demand and cropped as the reference's."""

    def __init__(self, subset: str, data: str | os.PathLike[str] | None = None) -> None:
        self.subset = _checked(subset)
        classes = class_files(data_path(data), subset).values()
        self._files = [file for files in classes for file in files]
        counts = [len(files) for files in classes]
        self.labels = np.repeat(np.arange(len(counts), dtype=np.int64), counts)

    def __getitem__(self, item: int) -> tuple[np.ndarray, int]:
        image = prepare_image(self._files[item], ImageSettings("reference-photo", 84, 3))
        return image, int(self.labels[item])

    def __len__(self) -> int:
        return len(self.labels)

    def num_classes(self) -> int:
        return int(self.labels[-1]) + 1


class DummyDataset(Dataset):
    """For testing samplers. Item i is (float64 [i, class, class, …], class = i mod `n_classes`)."""

    def __init__(
        self, samples_per_class: int = 10, n_classes: int = 10, n_features: int = 1
    ) -> None:
        self.samples_per_class = samples_per_class
        self.n_classes = n_classes
        self.n_features = n_features
        self.labels = np.tile(np.arange(n_classes, dtype=np.int64), samples_per_class)

    def __getitem__(self, item: int) -> tuple[np.ndarray, int]:
        label = int(self.labels[item])
        return np.array([item] + [label] * self.n_features, np.float64), label

    def __len__(self) -> int:
        return len(self.labels)

    def num_classes(self) -> int:
        return self.n_classes


def _checked(subset: str) -> str:
    if subset not in SUBSETS:
        raise FewShotError(f'The subset must be "background" or "evaluation", not {subset!r}.')
    return subset

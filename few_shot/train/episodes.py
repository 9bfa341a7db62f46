"""What a run trains on: the episodes of each step."""

from collections.abc import Iterator

import numpy as np
import paddle

from few_shot.callbacks.base import Callback, Logs
from few_shot.core.drawing import EpisodeDrawer
from few_shot.core.episode import Episode
from few_shot.datasets.augment import distort, random_distortions
from few_shot.datasets.class_set import ClassSet
from few_shot.errors import FewShotError
from few_shot.options import flag_name
from few_shot.train.alphabets import AlphabetDrawer
from few_shot.train.options import TrainOptions

FOR_DRAWINGS = ("distortion", "mirrors", "alphabet_ways")


class TrainingEpisodes(Callback):
    """`fit`'s loader. It is a callback too, since all chance in an epoch comes from its number."""

    def __init__(self, classes: ClassSet, options: TrainOptions) -> None:
        for name in FOR_DRAWINGS:
            if getattr(options, name) and classes.settings.style != "glyph":
                raise FewShotError(
                    f"{flag_name(name)} is for drawings, and {options.dataset} holds photos. "
                    "Leave it out."
                )
        classes = classes.with_mirrors() if options.mirrors else classes
        self._classes, self._options = classes, options
        self._drawer = EpisodeDrawer(
            classes.counts, options.train_shape, names=classes.names, flag_suffix="-train"
        )
        self._drawer.require_room_for(len(self) * options.meta_batch_size)
        ways_each = options.alphabet_ways
        self._alphabets = AlphabetDrawer(classes, ways_each) if ways_each else None
        if self._alphabets and self._alphabets.most_ways < options.k_train:
            raise FewShotError(
                f"With {ways_each} classes from each alphabet, an episode has at most "
                f"{self._alphabets.most_ways} ways. Lower --k-train, or raise --alphabet-ways."
            )

    def on_epoch_begin(self, epoch: int, logs: Logs) -> None:
        self._rng = np.random.default_rng([self._options.seed, epoch])
        paddle.seed(int(self._rng.integers(2**31)))

    def __len__(self) -> int:
        return self._options.episodes_per_epoch

    def __iter__(self) -> Iterator[Episode]:
        shape, tasks = self._drawer.shape, self._options.meta_batch_size
        for indices in self._draw(len(self) * tasks).reshape(len(self), tasks, -1):
            yield Episode.from_batch(self._images(indices), shape.n, shape.k, shape.q)

    def _draw(self, episodes: int) -> np.ndarray:
        """Image indices [episodes, k*(n+q)]."""
        if not self._alphabets:
            return self._drawer.draw(self._rng, episodes)
        classes = [self._alphabets.draw(self._rng, self._options.k_train) for _ in range(episodes)]
        return self._drawer.draw_images(self._rng, np.stack(classes))

    def _images(self, indices: np.ndarray) -> np.ndarray:
        """One step's images [T, k*(n+q), C, H, W], from their `indices` [T, k*(n+q)]."""
        images, strength = self._classes.images(indices), self._options.distortion
        if not strength:
            return images
        return distort(images, random_distortions(self._rng, indices.shape, strength))

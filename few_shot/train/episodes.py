"""What a run trains on: the episodes of each step."""

from collections.abc import Iterator

import numpy as np
import paddle

from few_shot.callbacks.base import Callback, Logs
from few_shot.core.drawing import EpisodeDrawer, places_by_way
from few_shot.core.episode import Episode
from few_shot.core.features import Features
from few_shot.core.learner import Learner
from few_shot.core.runtime import on_gpu
from few_shot.datasets.augment import distort, random_distortions
from few_shot.datasets.class_set import ClassSet
from few_shot.datasets.dots import MOST_DOTS, with_dots
from few_shot.datasets.photo_augment import augmented_photos
from few_shot.errors import FewShotError
from few_shot.ops.tensors import to_tensor
from few_shot.options import flag_name
from few_shot.settings import MAX_PIXEL_BYTES_ON_GPU
from few_shot.train.device_images import DeviceImages
from few_shot.train.flags import TrainOptions
from few_shot.train.ranks import Ranks

FOR_DRAWINGS = ("distortion", "mirrors", "alphabet_ways", "dotted")

_STEPS_A_COPY = 100


class TrainingEpisodes(Callback):
    """`fit`'s loader. It is a callback too, since all chance in an epoch comes from its number.

    Every rank draws all the episodes of a step, and keeps its own share of them.
    Without a `learner`, the episodes hold images and their ways' labels alone.
    """

    def __init__(
        self, classes: ClassSet, options: TrainOptions, ranks: Ranks, learner: Learner | None = None
    ) -> None:
        for name in FOR_DRAWINGS:
            if getattr(options, name) and classes.settings.style != "glyph":
                raise FewShotError(
                    f"{flag_name(name)} is for drawings, and {options.dataset} holds photos. "
                    "Leave it out."
                )
        if options.rotations and classes.settings.style == "glyph":
            raise FewShotError("--rotations is for photos. Drawings are turned already.")
        classes = classes.with_mirrors() if options.mirrors else classes
        classes = classes.with_rotations() if options.rotations else classes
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
        if (1 + MOST_DOTS) * options.dotted > options.k_train:
            raise FewShotError(
                f"Each of --dotted {options.dotted} takes {1 + MOST_DOTS} of an episode's "
                f"{options.k_train} ways. Lower it, or raise --k-train."
            )
        each = options.meta_batch_size // ranks.size
        self._own = slice(ranks.rank * each, (ranks.rank + 1) * each)
        self._names_classes = learner is not None and learner.needs_classes
        fixed = learner is not None and learner.encoder.frozen and not options.changes_drawings
        self._features = Features.lasting(learner, classes) if learner and fixed else None
        self._augments = options.augment and classes.settings.style != "glyph" and not fixed
        needs_host = fixed or self._augments or self._names_classes or options.dotted
        stays = on_gpu() and not needs_host and classes.pixels.nbytes <= MAX_PIXEL_BYTES_ON_GPU
        self._on_device = DeviceImages(classes) if stays else None

    def on_epoch_begin(self, epoch: int, logs: Logs) -> None:
        self._rng = np.random.default_rng([self._options.seed, epoch])
        paddle.seed(int(self._rng.integers(2**31)))

    def __len__(self) -> int:
        return self._options.episodes_per_epoch

    def __iter__(self) -> Iterator[Episode]:
        tasks = self._options.meta_batch_size
        steps = self._draw(len(self) * tasks).reshape(len(self), tasks, -1)
        if self._on_device:
            yield from self._from_device(self._on_device, steps)
        else:
            yield from map(self._from_host, steps)

    def _draw(self, episodes: int) -> np.ndarray:
        """Image indices [episodes, k*(n+q)]."""
        ways, dotted = self._options.k_train, self._options.dotted
        if self._alphabets:
            classes = np.stack([self._alphabets.draw(self._rng, ways) for _ in range(episodes)])
        else:
            classes = self._drawer.draw_classes(self._rng, episodes)
        classes[:, ways - MOST_DOTS * dotted :] = classes[:, :dotted].repeat(MOST_DOTS, 1)
        return self._drawer.draw_images(self._rng, classes)

    def _distortions(self, step: np.ndarray) -> np.ndarray:
        """[t, k*(n+q), 5, 5, 2], for this rank's t tasks among a `step`'s indices [T, k*(n+q)]."""
        return random_distortions(self._rng, step.shape, self._options.distortion)[self._own]

    def _from_host(self, step: np.ndarray) -> Episode:
        shape = self._drawer.shape
        labels = self._classes.labels[step[self._own]] if self._names_classes else None
        if self._features:
            return self._features.episode(step[self._own], shape, labels)
        return Episode.from_batch(self._inputs(step), shape.n, shape.k, shape.q, labels)

    def _inputs(self, step: np.ndarray) -> np.ndarray:
        """[t, k*(n+q), C, H, W], for this rank's t tasks."""
        own = step[self._own]
        if self._augments:
            tasks = zip(own, self._generators(step), strict=True)
            return np.stack([self._augmented(*task) for task in tasks])
        images = self._classes.images(own)
        if self._options.dotted:
            for task, rng in zip(images, self._generators(step), strict=True):
                self._add_dots(task, rng)
        return distort(images, self._distortions(step)) if self._options.distortion else images

    def _generators(self, step: np.ndarray) -> Iterator[np.random.Generator]:
        """One for each of this rank's tasks, so that none depends on the number of ranks."""
        return map(np.random.default_rng, self._rng.integers(2**63, size=len(step))[self._own])

    def _add_dots(self, images: np.ndarray, rng: np.random.Generator) -> None:
        """To the last ways of one task's images [k*(n+q),C,H,W], which repeat its first ones."""
        shape, dotted = self._drawer.shape, self._options.dotted
        by_way = places_by_way(shape.k, shape.n, shape.n + shape.q)
        places = by_way[-MOST_DOTS * dotted :].reshape(dotted, MOST_DOTS, -1)
        images[places] = with_dots(images[places], rng)

    def _augmented(self, indices: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A photo is turned last: mirrored after a quarter turn, it would be in another class."""
        upright = len(self._classes.pixels) // self._options.forms_of_a_class
        images = augmented_photos(self._classes, indices % upright, rng)
        for turns in range(1, self._options.forms_of_a_class):
            chosen = indices // upright == turns
            images[chosen] = np.rot90(images[chosen], turns, (2, 3))
        return images

    def _from_device(self, store: DeviceImages, steps: np.ndarray) -> Iterator[Episode]:
        """The same episodes. A copy to a GPU waits for it, so many steps' numbers go at once."""
        shape, distorts, labelled = self._drawer.shape, self._options.distortion, None
        for block in np.split(steps, range(_STEPS_A_COPY, len(steps), _STEPS_A_COPY)):
            indices = to_tensor(np.ascontiguousarray(block[:, self._own])).unbind()
            if distorts:
                grids = np.array([self._distortions(step) for step in block], np.float32)
                distortions = to_tensor(grids).unbind()
            for step, own in enumerate(indices):
                images = store.take(own)
                if distorts:
                    images = store.distort(images, distortions[step])
                labelled = labelled or Episode.from_batch(images, shape.n, shape.k, shape.q)
                support, query = images.split([shape.k * shape.n, -1], axis=1)
                yield labelled._replace(support=support, query=query)


class AlphabetDrawer:
    """An alphabet that is turned or mirrored counts as another one."""

    def __init__(self, classes: ClassSet, ways_each: int) -> None:
        labels = zip(classes.groups, classes.names, classes.origins, strict=True)
        alphabets = [group + name.removeprefix(origin) for group, name, origin in labels]
        _, numbers, sizes = np.unique(alphabets, return_inverse=True, return_counts=True)
        self._members = [np.flatnonzero(numbers == number) for number in range(len(sizes))]
        self._shares, self._ways_each = sizes / sizes.sum(), ways_each

    @property
    def most_ways(self) -> int:
        return sum(min(len(members), self._ways_each) for members in self._members)

    def draw(self, rng: np.random.Generator, ways: int) -> np.ndarray:
        """One episode's classes [ways]. Large alphabets come up more often."""
        chosen: list[int] = []
        for alphabet in np.argsort(rng.exponential(1 / self._shares)):
            chosen.extend(rng.permutation(self._members[alphabet])[: self._ways_each])
            if len(chosen) >= ways:
                break
        return rng.permutation(chosen[:ways])

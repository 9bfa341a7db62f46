"""The protocols whose tasks have no one shape: varying ways and shots, and all classes at once."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from few_shot.core import features
from few_shot.core.features import Features
from few_shot.core.scoring import Scores
from few_shot.datasets.cache import read_class_files
from few_shot.datasets.class_set import ClassSet
from few_shot.datasets.labelled import read_labelled
from few_shot.datasets.own_data import origin_of
from few_shot.errors import FewShotError, some_of
from few_shot.images.preparing import ImageSettings

# Meta-Dataset's bounds (Triantafillou et al. 2020).
_WAYS, _MOST_QUERIES, _MOST_SHOTS, _MOST_SUPPORT = (5, 50), 10, 100, 500
_QUERIES_AT_ONCE = 4096


class Task(NamedTuple):
    """Indices into a ClassSet: K classes in rising order, and S and Q images."""

    classes: np.ndarray
    support: np.ndarray
    queries: np.ndarray


def varying_tasks(classes: ClassSet, count: int, random: np.random.Generator) -> Iterator[Task]:
    if len(classes) < _WAYS[0]:
        raise FewShotError(
            f"Varying episodes have {_WAYS[0]} or more ways, and there are {len(classes)} classes. "
            "Leave --protocol out."
        )
    for _ in range(count):
        ways = random.integers(_WAYS[0], min(_WAYS[1], len(classes)), endpoint=True)
        sizes = classes.counts[chosen := np.sort(random.choice(len(classes), ways, False))]
        queries = min(_MOST_QUERIES, sizes.min() // 2)
        offered = np.ceil((1 - random.random()) * np.minimum(_MOST_SHOTS, sizes - queries))
        odds = sizes * np.exp(random.uniform(np.log(0.5), np.log(2), ways))
        spare = min(_MOST_SUPPORT, offered.sum()) - ways
        shots = np.minimum(np.floor(odds / odds.sum() * spare).astype(int) + 1, sizes - queries)
        drawn = [
            classes.starts[each] + random.choice(size, queries + own, False)
            for each, size, own in zip(chosen, sizes, shots, strict=True)
        ]
        yield Task(
            chosen,
            *(
                np.concatenate([x[part] for x in drawn])
                for part in (np.s_[queries:], np.s_[:queries])
            ),
        )


def both_parts(
    path: str, settings: ImageSettings, encoding: str | None
) -> tuple[ClassSet, np.ndarray]:
    """Each class's training images and then its test images, and how many [K] the first are."""
    parts = read_labelled(path, encoding).parts if Path(path).exists() else {}
    train, test = (
        {x: y for x, y in parts.get(name, {}).items() if y} for name in ("train", "test")
    )
    if not (train and test):
        raise FewShotError(
            f"all-classes needs a --dataset with the same classes in a train and a test part, and "
            f"{path} has none such. "
            "Lay it out as DIR/train/CLASS/IMAGE and DIR/test/CLASS/IMAGE."
        )
    if strange := [name for name in test if name not in train]:
        raise FewShotError(
            f"The test classes {some_of(strange, 3)} of {path} are not in its train part, and "
            "all-classes draws their examples from there. Leave --protocol out."
        )
    files = {name: [*images, *test.get(name, ())] for name, images in train.items()}
    settings = settings.with_depth_of(x for images in files.values() for x in images)
    classes = read_class_files("own-both", files, settings)
    origins = tuple(origin_of(*each) for each in train.items())
    return replace(classes, origins=origins), np.array([*map(len, train.values())])


def all_class_tasks(
    classes: ClassSet, offered: np.ndarray, shots: int, count: int, random: np.random.Generator
) -> Iterator[Task]:
    if offered.min() < shots:
        raise FewShotError(
            f"The class {classes.names[offered.argmin()]!r} has {offered.min()} training image(s), "
            f"too few for {shots} shots. Ask for fewer."
        )
    places = np.arange(len(classes.labels)) - classes.starts[classes.labels]
    queries = np.flatnonzero(places >= offered[classes.labels])
    for _ in range(count):
        drawn = np.array([random.permutation(size)[:shots] for size in offered])
        yield Task(np.arange(len(classes)), (classes.starts[:, None] + drawn).ravel(), queries)


def score_tasks(found: Features, tasks: list[Task], progress: bool, alone: bool) -> Scores:
    """Only the accuracies and the losses."""
    learner, labels, rows = found.learner, found.classes.labels, []
    found.prepare(np.unique(np.concatenate([np.r_[x.support, x.queries] for x in tasks])), progress)
    names = learner.embed_names(found.classes.names)
    for task in tasks:
        one_hot = (labels[task.support, None] == task.classes).astype(np.float32)
        known = found.of(task.support), one_hot
        if learner.sees_other_queries and not alone:
            shares = features.joint_answers(learner, *known, found.of(task.queries))
        else:
            state = features.adapt(learner, *known, None if names is None else names[task.classes])
            parts = np.array_split(task.queries, len(task.queries) // _QUERIES_AT_ONCE + 1)
            shares = np.vstack([features.answers(learner, state, found.of(x)) for x in parts])
        truth = np.searchsorted(task.classes, labels[task.queries])
        right = shares[np.arange(len(truth)), truth].clip(1e-30)
        rows.append((np.mean(shares.argmax(1) == truth), -np.log(right).mean()))
    (accuracies, losses), none = np.array(rows, float).T, np.zeros(0)
    return Scores(none, none, none, accuracies, losses)

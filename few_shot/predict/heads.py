"""The model's head on a gallery: fitted on all the examples, or on a shortlist for each query."""

import threading
import time
import zlib
from collections.abc import Sequence
from contextlib import closing
from itertools import islice
from typing import Any

import numpy as np
import paddle
import safetensors.numpy

from few_shot import __version__
from few_shot.cache import Cache, key_of, most_bytes
from few_shot.checkpoints.packing import code_hash, describe_model
from few_shot.core import features
from few_shot.core.learner import State, require_logits
from few_shot.gallery.example import Example
from few_shot.gallery.gallery import Gallery
from few_shot.ops.tensors import to_tensor

# Past these, nearest neighbours shortlist the classes. The last is for a head with no running fit.
MOST_CLASSES, _MOST_LABEL_VALUES, _MOST_FEATURE_VALUES = 2_000, 1 << 26, 1 << 28
SHORTLISTED_CLASSES, _SHORTLISTED_EXAMPLES = 128, 256
_SECONDS_WORTH_KEEPING = 2


def is_shortlisted(gallery: Gallery) -> bool:
    rows, ways = gallery.rows, len(gallery.labels)
    if not rows or gallery.without_examples:
        return False
    is_running = gallery.encoder.learner.running_from
    is_large = len(rows) * rows[0].features.size > _MOST_FEATURE_VALUES and not is_running
    return ways > MOST_CLASSES or len(rows) * ways > _MOST_LABEL_VALUES or is_large


def probabilities(
    gallery: Gallery, found: np.ndarray, similarities: np.ndarray | None = None
) -> np.ndarray:
    """Features [Q, ...], and their `Gallery.similarities` if at hand -> [Q,K]."""
    if len(gallery.labels) == 1:
        return np.ones((len(found), 1), np.float32)
    if is_shortlisted(gallery):
        rows = (
            gallery.similarities(gallery.directions(found))
            if similarities is None
            else similarities
        )
        return np.stack([by_shortlist(gallery, *each) for each in zip(found, rows, strict=True)])
    answers = features.answers(gallery.encoder.learner, state_of(gallery), found)
    require_logits(gallery.encoder.learner, answers.shape, len(found), len(gallery.labels))
    return answers


def by_shortlist(gallery: Gallery, found: np.ndarray, similarities: np.ndarray) -> np.ndarray:
    """[K], from a fit on the nearest examples. The classes that have none among those get 0."""
    most = min(16 * _SHORTLISTED_EXAMPLES, len(similarities))
    near = np.argpartition(-similarities, most - 1)[:most]
    near = near[np.argsort(-similarities[near])]
    # Each class's nearest example first, so that a large class cannot crowd the others out.
    firsts = np.sort(np.unique(gallery.columns[near], return_index=True)[1])[:SHORTLISTED_CLASSES]
    columns = np.sort(gallery.columns[near[firsts]])
    rest = np.delete(near, firsts)
    rest = rest[np.isin(gallery.columns[rest], columns)][: _SHORTLISTED_EXAMPLES - len(firsts)]
    shares, labels = np.zeros(len(gallery.labels), np.float32), [gallery.labels[x] for x in columns]
    shares[columns] = 1
    if len(columns) > 1:
        examples = sorted((gallery.rows[x] for x in (*near[firsts], *rest)), key=lambda x: x.order)
        state = features.adapt(gallery.encoder.learner, *task_of(gallery, examples, labels))
        shares[columns] = features.answers(gallery.encoder.learner, state, found[None])[0]
    return shares


def task_of(
    gallery: Gallery, examples: Sequence[Example] | None = None, labels: Sequence[Any] | None = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """Features [S, ...], one-hot labels [S,K] and name vectors [K,D], by default of all."""
    examples, labels = examples or gallery.examples, labels or gallery.labels
    places = {label: place for place, label in enumerate(labels)}
    columns = np.array([places[example.label] for example in examples], np.intp)
    none = np.empty((0, gallery.encoder.learner.encoder.num_features), np.float32)
    found = np.stack([example.features for example in examples]) if examples else none
    one_hot = (columns[:, None] == np.arange(len(labels))).astype(np.float32)
    return found, one_hot, gallery.name_vectors(labels)


def state_of(gallery: Gallery) -> State:
    """What the head has learnt from all the examples. Empty with fewer than two classes."""
    return gallery.remember(
        "state", lambda: _kept_state(gallery) if len(gallery.labels) > 1 else {}
    )


def _kept_state(gallery: Gallery) -> State:
    """A long fit is cached, so that the next command on the same file starts at once."""
    is_small = len(gallery.rows) < 500 or "running fit" in gallery.inherited
    if is_small or not gallery.encoder.cache:
        return _fitted_state(gallery)
    model, vectors = gallery.encoder.model, gallery.name_vectors(gallery.labels)
    key = key_of(
        [gallery.encoder.signature, describe_model(model), code_hash(model), __version__],
        [[example.id for example in gallery.rows], gallery.columns.tolist(), len(gallery.labels)],
        None if vectors is None else zlib.crc32(vectors.tobytes()),
    )
    with closing(Cache("embeddings", most_bytes())) as cache:
        if stored := cache.get(key):
            return {name: to_tensor(x) for name, x in safetensors.numpy.load(stored).items()}
        began, state = time.monotonic(), _fitted_state(gallery)
        if time.monotonic() - began > _SECONDS_WORTH_KEEPING and all(
            map(paddle.is_tensor, state.values())
        ):
            cache.put({key: safetensors.numpy.save({name: x.numpy() for name, x in state.items()})})
    return state


def _fitted_state(gallery: Gallery) -> State:
    if 0 < gallery.encoder.learner.running_from < len(gallery.rows):
        return gallery.inherited.setdefault("running fit", _Follower()).state(gallery)
    return features.adapt(gallery.encoder.learner, *task_of(gallery))


class _Follower:
    """Brings the head's running fit from the gallery that it last saw to another."""

    def __init__(self) -> None:
        self._lock, self._fit = threading.Lock(), None
        self._seen: dict[tuple[str, str], Example] = {}  # by its id and its class's

    def __reduce__(self) -> tuple:
        return _Follower, ()

    def state(self, gallery: Gallery) -> State:
        ids = {label: each.id for label, each in gallery.classes.items()}
        now = {(example.id, ids[example.label]): example for example in gallery.rows}
        with self._lock:
            fit, seen, self._fit = self._fit, self._seen, None  # Until it is whole again.
            if not fit or 2 * len(seen.keys() - now.keys()) > len(now):
                fit, seen = gallery.encoder.learner.running_fit(gallery.blocks[0].features), {}
            for sign, has, lacks in (-1, seen, now), (1, now, seen):
                keys = (key for key in has if key not in lacks)
                while batch := [*islice(keys, 1024)]:
                    found = np.stack([has[key].features for key in batch])
                    fit.add(found, [class_id for _, class_id in batch], sign)
            self._fit, self._seen = fit, now
            shown = np.array([label in gallery.counts for label in gallery.labels])
            return fit.state(
                [ids[x] for x in gallery.labels], shown, gallery.name_vectors(gallery.labels)
            )

"""From a pile of images to those that are most worth labelling."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from few_shot.checkpoints.loading import ModelSource
from few_shot.datasets.queries import Images, path_of, rereadable
from few_shot.embed.embedding import Embedding
from few_shot.embed.encoder import progress
from few_shot.errors import FewShotError
from few_shot.gallery.copies import CopyFinder, sketched
from few_shot.gallery.example import Example
from few_shot.predict.classifier import Classifier, as_classifier
from few_shot.predict.pile import pile_space
from few_shot.predict.predictor import Predictor
from few_shot.suggest.choosing import AXES, centres_of, doubts
from few_shot.suggest.limits import check_count
from few_shot.text import as_text


class Choice(NamedTuple):
    """By their places in the pile: an image, and its near copies."""

    place: int
    copies: list[int]
    stands_for: int  # how many images are nearer to it than to any other choice or example


def suggest(
    model: Classifier | ModelSource,
    pile: Images,
    count: int,
    errors: list[dict[str, Any]] | None = None,
) -> list[dict[str, Any]]:
    """What `few-shot suggest --json` prints. `model` may be a fitted Classifier, or its file.

    An image that cannot be read is an error, unless `errors` is a list to note it in.
    """
    check_count(count)
    classifier = as_classifier(model).copy().edit(lambda gallery: gallery)
    encoder = classifier.encoder
    sources = [*map(rereadable, encoder.sources(pile))]
    encoder = encoder.with_bit_depth(encoder.settings.with_depth_of(sources).bit_depth)
    images, places = [], []
    for place, found in enumerate(progress(encoder.each(sources), "Embedding", len(sources))):
        if isinstance(found, Embedding):
            images.append(found._replace(surface=None))
            places.append(place)
        elif errors is None:
            raise found
        else:
            errors.append({"path": path_of(sources[place]), "error": as_text(str(found))})
    return [
        {
            "path": path_of(sources[places[each.place]]),
            "index": places[each.place],
            "stands_for": each.stands_for,
            "copies": [path_of(sources[places[x]]) or places[x] for x in each.copies],
        }
        for each in choose(classifier, images, count, lambda x: encoder.picture(sources[places[x]]))
    ]


def choose(
    classifier: Classifier,
    images: Sequence[Embedding | Example],
    count: int,
    picture: Callable[[int], bytes],
) -> list[Choice]:
    """The most useful first. There are fewer than `count` only if the rest are copies."""
    gallery, size = classifier.gallery_, len(images)
    if not size:
        return []
    everything = [*images, *gallery.rows]
    vectors = gallery.encoder.each_vector(everything)
    points, fixed = np.split(pile_space(vectors, AXES), [size])
    finder = CopyFinder(
        sketched(vectors, gallery.scale),
        lambda at: picture(at) if at < size else gallery.rows[at - size].thumbnail,
    )
    _, firsts, twins = np.unique([x.pixel_hash for x in everything], True, True)
    is_free = ~np.isin(twins[:size], twins[size:]) & (firsts[twins[:size]] == np.arange(size))
    if not (count := min(count, int(is_free.sum()))):
        return []
    weights = _weights(classifier, images)
    centres = centres_of(points[is_free], count, fixed, weights[is_free])
    chosen: dict[int, list[int]] = {}
    for centre in centres:
        for place in np.argsort(-(points @ centre)):
            if is_free[place]:
                copies = {*finder.copies_of(place), *np.flatnonzero(twins == twins[place]).tolist()}
                is_free[[x for x in copies if x < size]] = False
                if max(copies) < size:  # Otherwise it is a copy of an example.
                    chosen[int(place)] = sorted(copies - {place})
                    break
    owners = _nearest(points, np.vstack([points[[*chosen]], fixed]))
    sizes, worth = (np.bincount(owners, x, len(chosen)) for x in (None, weights))
    choices = [Choice(*pair, int(sizes[at])) for at, pair in enumerate(chosen.items())]
    return [choices[at] for at in np.argsort(-worth[: len(choices)], kind="stable")]


def _weights(classifier: Classifier, images: Sequence[Embedding | Example]) -> np.ndarray:
    with suppress(FewShotError):  # It has too few classes to answer.
        if isinstance(predictor := classifier.predictor(), Predictor):
            return doubts(predictor._replace(transductive=False).answers(images))
    return np.ones(len(images), np.float32)


def _nearest(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    parts = np.array_split(points, len(points) * len(centres) // (1 << 23) + 1)
    return np.concatenate([(each @ centres.T).argmax(1) for each in parts])

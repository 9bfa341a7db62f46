"""A model and its examples, behind scikit-learn's names."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from few_shot.checkpoints.loading import ModelSource, as_model
from few_shot.core import features
from few_shot.core.learner import State
from few_shot.datasets.decoding import ImageSource
from few_shot.datasets.labelled import LabelledImages
from few_shot.errors import FewShotError
from few_shot.predict.rows import UNKNOWN, check_threshold, is_rejected, warn_if_idle
from few_shot.predict.sources import Images, each_image
from few_shot.predict.support import Example, ImageReader, Label, Support, read_examples

_MOST_JOINT_VALUES = 1 << 24


class Fit(NamedTuple):
    support: Support
    features: np.ndarray  # [S, ...]
    state: State
    reader: ImageReader


class NotFittedError(FewShotError, AttributeError):
    """Also an AttributeError, so that `hasattr(classifier, "classes_")` works."""


class Classifier:
    """Labels images, given a few examples of each class.

        classifier = Classifier("runs/proto").fit("examples/")
        labels = classifier.predict(["a.png", "b.jpg"])

    An image is a path, a binary file, a Pillow image, an array or a tensor. Wherever images are
    asked for, give one, an iterable, a folder, or an array [N,H,W], [N,H,W,C] or [N,C,H,W].
    """

    def __init__(
        self,
        model: ModelSource,
        *,
        invert: bool = False,
        reject: float | None = None,
        transductive: bool = False,
    ) -> None:
        """`model` is what `load_model` takes or returns. `invert` is for white on black.

        `predict` answers "unknown" where the likeliest class has a probability below `reject`.
        With `transductive`, the images of one call inform each other's answers.
        """
        check_threshold(reject)
        self.model = as_model(model)
        if transductive and not self.model.learner.sees_other_queries:
            raise FewShotError(
                f"This {self.model.method.title} model answers each image on its own. "
                "Leave --transductive out, or choose a transductive --method."
            )
        self.invert, self.reject, self.transductive = invert, reject, transductive
        self._fit: Fit | None = None

    @property
    def classes_(self) -> np.ndarray:
        """The labels [K], sorted: the columns of `predict_proba`."""
        return np.array(self._fitted().support.classes)

    def fit(
        self, images: Images | LabelledImages, labels: Iterable[Label] | None = None
    ) -> "Classifier":
        """Learn from a labelled folder, zip or table, or from images and one label for each.

        It replaces any earlier examples, and leaves the model's weights as they are.
        """
        reader = ImageReader(self.model.card.images, self.invert)
        return self._learn(read_examples(images, labels, reader), reader)

    def add_class(self, label: Label, images: Images) -> "Classifier":
        """Learn one more class, or more examples of a known one, as if `fit` had seen them."""
        support, *_, reader = self._fitted()
        sources = list(each_image(images))
        if not sources:
            raise FewShotError(f"The class {label!r} has no images. Give at least one.")
        examples = read_examples(sources, [label] * len(sources), reader)
        return self._learn([*support.examples, *examples], reader)

    def predict(self, images: Images) -> np.ndarray:
        """The likeliest label of each image, or with `reject` perhaps "unknown": [N]."""
        check_threshold(self.reject)
        labels = self.classes_
        if self.reject is not None:
            # In an array of text, numbers would turn into text too.
            labels = np.append(labels.astype(str if labels.dtype.kind == "U" else object), UNKNOWN)
        best = [
            -1 if is_rejected(answer, self.reject) else answer.argmax()
            for answer in self._answers(images)
        ]
        return labels[np.array(best, dtype=np.intp)]

    def predict_proba(self, images: Images) -> np.ndarray:
        """Probabilities [N,K], in the order of `classes_`."""
        answers = list(self._answers(images))
        return np.stack(answers) if answers else np.empty((0, len(self.classes_)), np.float32)

    def predict_each(self, images: Images) -> Iterator[np.ndarray | FewShotError]:
        """For each image in turn, its probabilities [K], or the error that reading it raised.

        Unless transductive, it holds one batch at a time, so `images` may be endless.
        """
        fit, learner, batches = self._fitted(), self.model.learner, self._batches(images)
        if self.transductive:
            batches = iter([_joined(batches)])
        for batch in batches:
            good, answers = [each for each in batch if isinstance(each, np.ndarray)], np.empty(0)
            if good and self.transductive:
                labels = fit.support.one_hot()
                answers = features.joint_answers(learner, fit.features, labels, np.stack(good))
            elif good:
                answers = features.answers(learner, fit.state, np.stack(good))
            yield from _in_place_of_arrays(batch, answers)

    def _batches(self, images: Images) -> Iterator[list[np.ndarray | FewShotError]]:
        """Each image's features, or its error."""
        reader, sources = self._fitted().reader, iter(each_image(images))
        size = features.batch_size(self.model.card.images.size)
        # Each image is read as it arrives: a camera may hand over the same buffer every time.
        while batch := [_read(reader, source) for source in islice(sources, size)]:
            good = [image for image in batch if isinstance(image, np.ndarray)]
            yield _in_place_of_arrays(
                batch, features.extract(self.model.learner, good) if good else ()
            )

    def _answers(self, images: Images) -> Iterator[np.ndarray]:
        for answer in self.predict_each(images):
            if isinstance(answer, FewShotError):
                raise answer
            yield answer

    def _learn(self, examples: list[Example], reader: ImageReader) -> "Classifier":
        support = Support(examples)
        self.model.learner.require_ways(len(support.classes))
        found = features.extract(self.model.learner, support.images())
        names = self.model.learner.embed_names(support.classes)
        state = features.adapt(self.model.learner, found, support.one_hot(), names)
        self._fit = Fit(
            support, found, state, reader
        )  # In one step, so that a failure changes nothing.
        warn_if_idle(self.reject, len(support.classes))
        return self

    def _fitted(self) -> Fit:
        if self._fit is None:
            raise NotFittedError("This Classifier has no examples yet. Call fit() first.")
        return self._fit


def _in_place_of_arrays(batch: list[Any], new: Iterable[np.ndarray]) -> list[Any]:
    rest = iter(new)
    return [next(rest) if isinstance(each, np.ndarray) else each for each in batch]


def _joined(batches: Iterator[list[Any]]) -> list[Any]:
    joined, values = [], 0
    for batch in batches:
        joined += batch
        if (values := values + sum(getattr(x, "size", 0) for x in batch)) > _MOST_JOINT_VALUES:
            raise FewShotError(
                f"--transductive holds all the images at once, and {len(joined):,} of these are "
                "too many. Give fewer at a time, or leave it out."
            )
    return joined


def _read(reader: ImageReader, source: ImageSource) -> np.ndarray | FewShotError:
    try:
        return reader.read(source)
    except FewShotError as error:
        return FewShotError(str(error))  # Without the traceback, which holds the decoded image.

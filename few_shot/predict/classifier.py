"""A model and its examples, behind scikit-learn's names."""

import copy
import logging
import os
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from few_shot.checkpoints.container import is_classifier_file
from few_shot.checkpoints.loading import ModelSource, as_model
from few_shot.checkpoints.model import Model
from few_shot.datasets.summary import warn_of_copies
from few_shot.errors import FewShotError, some_of
from few_shot.predict.answers import Answer, Judge
from few_shot.predict.classifier_file import Stored, read_fit, read_reusable, write_fit
from few_shot.predict.fitted import Embedder, Fit, sorted_classes
from few_shot.predict.rows import (
    UNKNOWN,
    UNKNOWN_RATE,
    check_rate,
    check_threshold,
    warn_if_idle,
)
from few_shot.predict.sources import (
    Images,
    Label,
    Labelled,
    LabelledSource,
    as_label,
    each_image,
    pair_up,
    wrong_layout,
)
from few_shot.predict.support import Example, after, make_examples

log = logging.getLogger(__name__)

Which = str | os.PathLike[str] | Example
Change = Callable[[Fit], tuple[Collection[Example], Collection[Label]]]

_SETTINGS = ("invert", "reject", "transductive", "unknown", "unknown_rate")


class NotFittedError(FewShotError, AttributeError):
    """Also an AttributeError, so that `hasattr(classifier, "classes_")` works."""


class Classifier:
    """Labels images, given a few examples of each class.

        classifier = Classifier("runs/proto").fit("examples/")
        labels = classifier.predict(["a.png", "b.jpg"])

    An image is a path, a binary file, a Pillow image, an array or a tensor. Wherever images are
    asked for, give one, an iterable, a folder, or an array [N,H,W], [N,H,W,C] or [N,C,H,W].

    A fit or an edit takes effect whole or not at all, and a prediction that has begun does not see
    it, so threads may share a classifier.
    """

    _estimator_type = "classifier"  # For scikit-learn before 1.6.

    def __init__(
        self,
        model: ModelSource,
        *,
        invert: bool = False,
        reject: float | None = None,
        transductive: bool = False,
        unknown: bool = False,
        unknown_rate: float = UNKNOWN_RATE,
    ) -> None:
        """`model` is what `load_model` takes or returns. `invert` is for white on black.

        `predict` answers "unknown" where the likeliest class has a probability below `reject`; and
        with `unknown`, for an image that is further from the examples than all but `unknown_rate`
        of known images are. With `transductive`, the images of one call inform each other.
        """
        check_threshold(reject)
        self.model = model
        self.invert, self.reject, self.transductive = invert, reject, transductive
        self.unknown, self.unknown_rate = unknown, unknown_rate
        self._fit: Fit | None = None
        self._editing = threading.RLock()
        self._check_settings()

    @property
    def model(self) -> Model:
        """The loaded model. `get_params` has it as it was given."""
        return self._model

    @model.setter
    def model(self, source: ModelSource) -> None:
        self._model, self._source = as_model(source), source

    @property
    def classes_(self) -> np.ndarray:
        """The labels [K], sorted: the columns of `predict_proba`."""
        return np.array(self._fitted().classes)

    @property
    def examples_(self) -> tuple[Example, ...]:
        """Sorted by class and then by file name."""
        return self._fitted().examples

    @property
    def threshold_(self) -> float | None:
        """The familiarity below which the answer is "unknown", or None without `unknown`."""
        return self._judge().threshold

    def fit(self, images: LabelledSource, labels: Iterable[Label] | None = None) -> "Classifier":
        """Learn from a labelled folder, zip or table, or from images and one label for each.

        It replaces any earlier examples, and leaves the model's weights as they are.
        """
        return self._learn(images, labels, lambda embedder: Stored())

    def refit(
        self,
        images: LabelledSource,
        labels: Iterable[Label] | None = None,
        *,
        earlier: str | os.PathLike[str] | None = None,
    ) -> "Classifier":
        """As `fit`, but embed only the images that are new: to this classifier, or to the
        classifier file `earlier`. If that has another backbone, all of them are.
        """

        def reusable(embedder: Embedder) -> Stored:
            if earlier is not None:
                return read_reusable(earlier, embedder)
            fit = self._fit
            return Stored(fit.examples, fit.name_vectors) if fit and self._suits(fit) else Stored()

        return self._learn(images, labels, reusable)

    def add(
        self,
        images: LabelledSource,
        labels: Iterable[Label] | None = None,
        names: Sequence[str] | None = None,
    ) -> "Classifier":
        """Learn from more examples, given as to `fit`, under `names` in place of their paths."""
        given = pair_up(images, labels)
        if names is not None and (isinstance(names, str) or len(names) != len(given.sources)):
            raise FewShotError(f"Give a list of {len(given.sources)} name(s), one for each image.")
        return self._add(given, names and [*map(str, names)])

    def add_class(self, label: Label, images: Images = ()) -> "Classifier":
        """Learn one more class, or more examples of a known one, as if `fit` had seen them."""
        label, sources = as_label(label), list(each_image(images))
        return self._add(Labelled(sources, [label] * len(sources), [] if sources else [label]))

    def remove(self, examples: Which | Iterable[Which]) -> "Classifier":
        """Forget examples, given by name or by path. A class goes with its last example."""
        return self._edit(lambda fit: (set(fit.examples) - _find(fit, examples), fit.named))

    def restore(self, examples: Iterable[Example]) -> "Classifier":
        """Put back some of an earlier `examples_`, with no need of their images."""

        def change(fit: Fit) -> tuple[list[Example], list[Label]]:
            kept = list(fit.examples)
            names, numbers = {each.name for each in kept}, {each.number for each in kept}
            for example in examples:
                is_free = example.name not in names and example.number not in numbers
                kept += [example] if is_free else after(kept, [example])
                names.add(kept[-1].name)
                numbers.add(kept[-1].number)
            return kept, fit.named

        return self._edit(change)

    def relabel(self, examples: Which | Iterable[Which], label: Label) -> "Classifier":
        """Move examples, given by name or by path, to the class `label`, which may be new."""
        return self._edit(lambda fit: (_moved(fit, _find(fit, examples), label), fit.named))

    def remove_class(self, label: Label) -> "Classifier":
        return self._edit(
            lambda fit: (set(fit.examples) - _of_class(fit, label), set(fit.named) - {label})
        )

    def rename_class(self, label: Label, new_label: Label) -> "Classifier":
        """If `new_label` is a class already, the two become one."""

        def change(fit: Fit) -> tuple[list[Example], list[Label]]:
            named = [as_label(new_label) if each == label else each for each in fit.named]
            return _moved(fit, _of_class(fit, label), new_label), named

        return self._edit(change)

    def predict(self, images: Images) -> np.ndarray:
        """[N]: each image's likeliest label, or with `reject` or `unknown` perhaps "unknown"."""
        judge = self._judge()
        labels = np.array(judge.fit.classes)
        if judge.reject is not None or judge.threshold is not None:
            # In an array of text, numbers would turn into text too.
            labels = np.append(labels.astype(str if labels.dtype.kind == "U" else object), UNKNOWN)
        best = [-1 if x.rejected else x.probabilities.argmax() for x in _answers(judge, images)]
        return labels[np.array(best, dtype=np.intp)]

    def predict_proba(self, images: Images) -> np.ndarray:
        """Probabilities [N,K], in the order of `classes_`."""
        judge = self._judge()
        rows = [answer.probabilities for answer in _answers(judge, images)]
        return np.stack(rows) if rows else np.empty((0, len(judge.fit.classes)), np.float32)

    def familiarity(self, images: Images) -> np.ndarray:
        """[N], from 0 to 1: each image's similarity to its nearest example."""
        answers = _answers(self._judge(), images, explain=1)
        return np.array([answer.familiarity for answer in answers], np.float64)

    def predict_each(self, images: Images) -> Iterator[np.ndarray | FewShotError]:
        """For each image in turn, its probabilities [K], or the error that reading it raised.

        Unless transductive, it holds one batch at a time, so `images` may be endless.
        """
        for answer in self.answer_each(images):
            yield answer if isinstance(answer, FewShotError) else answer.probabilities

    def answer_each(self, images: Images, explain: int = 0) -> Iterator[Answer | FewShotError]:
        """As `predict_each`, but whole answers, each with its `explain` nearest examples."""
        results = self._judge().each(each_image(images), int(explain))
        return (each if isinstance(each, FewShotError) else each[1] for each in results)

    def score(
        self,
        images: LabelledSource,
        labels: Iterable[Label] | None = None,
        sample_weight: Sequence[float] | None = None,
    ) -> float:
        """The accuracy. For an image of a class that it lacks, the right answer is "unknown"."""
        judge, given = self._judge(), pair_up(images, labels, "test")
        wanted = judge.fit.own_labels(given.labels)
        right = [
            answer.rejected if label is None else answer.label == label and not answer.rejected
            for answer, label in zip(_answers(judge, given.sources), wanted, strict=True)
        ]
        if not right:
            raise FewShotError("There are no images to score. Give at least one.")
        return float(np.average(right, weights=sample_weight))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a classifier file, atomically. It needs none of the images."""
        with self._editing:
            self._check_settings()
            fit, rate = self._fitted(), float(self.unknown_rate)
            settings = {
                "invert": bool(fit.embedder.reader.invert),
                "reject": None if self.reject is None else float(self.reject),
                "transductive": bool(self.transductive),
                "unknown": bool(self.unknown),
                "unknown_rate": rate,
            }
            try:
                threshold = self.threshold_
            except FewShotError:  # It is still being taught.
                threshold = None
            write_fit(path, fit, settings, threshold)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Classifier":
        """Open what `save` or `few-shot fit` wrote."""
        fit, settings = read_fit(path)
        classifier = cls(fit.embedder.model, **{name: settings[name] for name in _SETTINGS})
        classifier._fit = fit
        return classifier

    def copy(self) -> "Classifier":
        """One to edit apart from this one. They share all that neither changes."""
        return copy.copy(self)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {"model": self._source, **{name: getattr(self, name) for name in _SETTINGS}}

    def set_params(self, **params: Any) -> "Classifier":
        """`model` and `invert` take effect at the next `fit`, and the others at once."""
        if strange := sorted(set(params) - set(self.get_params())):
            raise FewShotError(
                f"Invalid parameter {strange[0]!r} for a Classifier. It has "
                f"{', '.join(self.get_params())}; a method's options go to `load_model`."
            )
        draft = self.copy()
        for name, value in params.items():
            if name != "model" or not _is_same(value, self._source):
                setattr(draft, name, value)
        draft._check_settings()
        vars(self).update(draft.__getstate__())
        return self

    def __sklearn_clone__(self) -> "Classifier":
        """Fitting leaves a model as it is, so the clone shares it, and nothing is loaded again."""
        clone = self.copy()
        clone._fit = None
        return clone

    def __sklearn_is_fitted__(self) -> bool:
        return self._fit is not None

    def __sklearn_tags__(self) -> Any:
        """Inheriting them would add scikit-learn's import to every command's start."""
        from sklearn.utils import ClassifierTags, InputTags, Tags, TargetTags

        inputs = InputTags(one_d_array=True, three_d_array=True, string=True)
        targets = TargetTags(required=True)
        return Tags("classifier", targets, classifier_tags=ClassifierTags(), input_tags=inputs)

    def __repr__(self) -> str:
        source = self._source
        model = f"<{source.method.title}>" if isinstance(source, Model) else repr(str(source))
        given = [f"{name}={getattr(self, name)!r}" for name in _SETTINGS if getattr(self, name)]
        return f"Classifier({', '.join([model, *(given if self.unknown else given[:-1])])})"

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_editing"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _editing=threading.RLock())

    def _learn(
        self,
        images: LabelledSource,
        labels: Iterable[Label] | None,
        reusable: Callable[[Embedder], Stored],
    ) -> "Classifier":
        self._check_settings()
        given, embedder = pair_up(images, labels), Embedder(self.model, self.invert)
        classes = self._admitted(embedder, given.labels, given.named)
        root = given.root
        if fault := self._too_few(classes):
            raise wrong_layout(root, fault) if root else FewShotError(f"{fault}.")
        known = reusable(embedder)
        names = embedder.name_vectors(classes, known.name_vectors)
        if root and (empty := [label for label in given.named if names[label] is None]):
            cause = f"In {root}, the class folder {empty[0]} has no images{_no_name(embedder)}"
            raise wrong_layout(root, cause)
        if root and given.named:  # An empty folder may be an oversight.
            log.warning(
                "These classes have no images, and are known by their names alone: %s.",
                some_of([*map(str, given.named)]),
            )
        examples = after(
            (), make_examples(given, embedder.extract, embedder.reader, known.examples)
        )
        fit = Fit.learn(embedder, examples, given.named, names)
        if self.unknown:
            fit.threshold(self.unknown_rate)
        _warn_of_copies(fit, examples)
        warn_if_idle(self.reject, len(classes))
        with self._editing:
            self._fit = fit
        return self

    def _add(self, given: Labelled, names: Sequence[str] | None = None) -> "Classifier":
        def change(fit: Fit) -> tuple[list[Example], list[Label]]:
            embedder, named = fit.embedder, [*fit.named, *given.named]
            labels = [*(example.label for example in fit.examples), *given.labels]
            embedder.require_room(len(labels), len(sorted_classes(labels)))  # Before the long work.
            new = make_examples(given, embedder.extract, embedder.reader, fit.examples, names)
            new = after(fit.examples, new)
            _warn_of_copies(fit, new)
            return [*fit.examples, *new], named

        return self._edit(change)

    def _edit(self, change: Change) -> "Classifier":
        """`change` gives the examples from now on, and the classes that need none."""
        with self._editing:
            fit = self._fit or self._empty()
            examples, named = change(fit)
            labels = [example.label for example in examples]
            classes = sorted_classes([*labels, *named])
            names = fit.embedder.name_vectors(classes, fit.name_vectors)
            if empty := [label for label in set(named) - set(labels) if names[label] is None]:
                raise FewShotError(
                    f"The class {empty[0]!r} has no images{_no_name(fit.embedder)}. "
                    "Give at least one."
                )
            self._admitted(fit.embedder, labels, named)
            self._fit = Fit.learn(fit.embedder, examples, named, names)
        return self

    def _admitted(
        self, embedder: Embedder, labels: Sequence[Label], named: Collection[Label]
    ) -> list[Label]:
        """The classes, after the checks that need no image."""
        classes = sorted_classes([*labels, *named])
        embedder.require_room(len(labels), len(classes))
        self._refuse_clash(classes)
        if self.reject and UNKNOWN in classes:
            log.warning("The class %r cannot be told from what --reject rejects.", UNKNOWN)
        return classes

    def _refuse_clash(self, classes: Collection[Label]) -> None:
        if self.unknown and UNKNOWN in classes:
            raise FewShotError(
                f"A class named {UNKNOWN!r} could not be told from the answer that --unknown "
                "gives. Rename it, or remove it: --unknown needs no examples of other things."
            )

    def _too_few(self, classes: Sequence[Label]) -> str | None:
        if len(classes) >= (1 if self.unknown else 2):
            return None
        if not classes:
            return "There are no examples, and a classifier needs some of two or more classes"
        return (
            f"There is only one class, {classes[0]}. Give examples of two or more classes, or add "
            "--unknown (unknown=True in Python) to tell it from everything else"
        )

    def _check_settings(self) -> None:
        check_threshold(self.reject)
        check_rate(self.unknown_rate)
        if not isinstance(self.unknown, bool | np.bool_):
            raise FewShotError(
                f"unknown must be True or False, not {self.unknown!r}. A share of known images "
                "goes in unknown_rate."
            )
        if self.transductive and not self.model.learner.sees_other_queries:
            raise FewShotError(
                f"This {self.model.method.title} model answers each image on its own. "
                "Leave --transductive out, or choose a transductive --method."
            )

    def _suits(self, fit: Fit) -> bool:
        return fit.learner is self.model.learner and (
            (fit.embedder.model.card, fit.embedder.reader.invert) == (self.model.card, self.invert)
        )

    def _empty(self) -> Fit:
        return Fit.learn(Embedder(self.model, self.invert), ())

    def _fitted(self) -> Fit:
        if self._fit is None:
            stored = is_classifier_file(self._source)
            hint = ", or keep the file's with Classifier.load()" if stored else ""
            raise NotFittedError(f"This Classifier has no examples yet. Call fit() first{hint}.")
        return self._fit

    def _judge(self) -> Judge:
        """The examples and the settings as they are now."""
        fit = self._fitted()
        self._check_settings()
        self._refuse_clash(fit.name_vectors)
        if fault := self._too_few(fit.classes):
            raise FewShotError(f"{fault}.")
        threshold = fit.threshold(self.unknown_rate) if self.unknown else None
        return Judge(fit, self.reject, threshold, self.transductive)


def as_classifier(model: Classifier | ModelSource) -> Classifier:
    """A classifier file comes with its examples."""
    if isinstance(model, Classifier):
        return model
    return Classifier.load(model) if is_classifier_file(model) else Classifier(model)  # type: ignore[arg-type]


def _answers(judge: Judge, images: Images, explain: int = 0) -> Iterator[Answer]:
    for result in judge.each(each_image(images), explain):
        if isinstance(result, FewShotError):
            raise result
        yield result[1]


def _find(fit: Fit, which: Which | Iterable[Which]) -> set[Example]:
    by_name, found = {example.name: example for example in fit.examples}, set()
    by_path: dict[str, list[Example]] = {}
    for example in fit.examples:
        if example.path:
            by_path.setdefault(os.path.abspath(example.path), []).append(example)  # noqa: PTH100
    for each in which if isinstance(which, Iterable) and not isinstance(which, str) else [which]:
        key = each.name if isinstance(each, Example) else str(each)
        matches = [by_name[key]] if key in by_name else by_path.get(os.path.abspath(key))  # noqa: PTH100
        if not matches:
            like = f", such as {fit.examples[0].name!r}," if fit.examples else ""
            raise FewShotError(f"There is no example {key!r}. Give one's name{like} or its path.")
        found.update(matches)
    return found


def _of_class(fit: Fit, label: Label) -> set[Example]:
    if as_label(label) not in fit.classes:
        listed = some_of([*map(str, fit.classes)]) or "none"
        raise FewShotError(f"There is no class {label!r}. The classes are: {listed}.")
    return {example for example in fit.examples if example.label == label}


def _moved(fit: Fit, moving: Collection[Example], label: Label) -> list[Example]:
    label = as_label(label)
    return [replace(each, label=label) if each in moving else each for each in fit.examples]


def _no_name(embedder: Embedder) -> str:
    unread = ", and its name has no descriptive word in the Latin script to stand in for them"
    return unread if embedder.learner.reads_names else ""


def _warn_of_copies(fit: Fit, new: Sequence[Example]) -> None:
    """Those that involve a `new` example."""
    hashes = {example.pixel_hash for example in new}
    involved = (x for x in dict.fromkeys([*fit.examples, *new]) if x.pixel_hash in hashes)
    warn_of_copies((x.path or x.name, x.label, np.array(x.pixel_hash)) for x in involved)


def _is_same(source: Any, other: Any) -> bool:
    return source is other or (isinstance(source, str | os.PathLike) and source == other)

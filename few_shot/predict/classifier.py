"""A gallery and its settings, behind scikit-learn's names."""

import copy
import logging
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from few_shot.checkpoints.container import is_classifier_file, reading
from few_shot.checkpoints.loading import ModelSource
from few_shot.checkpoints.model import Model
from few_shot.datasets.examples import (
    ExampleSources,
    LabelledSource,
    is_unlabelled,
    one_class,
    pair_up,
    wrong_layout,
)
from few_shot.datasets.labels import Label, as_label, sorted_labels
from few_shot.datasets.queries import Images
from few_shot.datasets.summary import warn_of_copies
from few_shot.embed.encoder import Encoder
from few_shot.errors import FewShotError
from few_shot.gallery import learning
from few_shot.gallery.example import Example
from few_shot.gallery.file import Saved, read_gallery, save_gallery
from few_shot.gallery.gallery import Gallery, Which
from few_shot.options import flag_name
from few_shot.predict.answers import Answer
from few_shot.predict.defects.finding import Finding
from few_shot.predict.defects.inspector import Inspector
from few_shot.predict.defects.scores import inspected
from few_shot.predict.defects.settings import GOOD, Settings
from few_shot.predict.defects.threshold import FALSE_ALARMS
from few_shot.predict.predictor import Predictor
from few_shot.predict.scores import judged
from few_shot.predict.unknown import (
    UNKNOWN_RATE,
    Rule,
    check_rate,
    check_threshold,
    threshold_of,
    unknown_label,
)

log = logging.getLogger(__name__)

PathLike = str | os.PathLike[str]

# What a classifier file keeps, beside the model and its way of reading images.
_OF_CLASSES = {"reject": None, "transductive": False, "unknown": None, "unknown_rate": UNKNOWN_RATE}
_OF_DEFECTS = Settings._field_defaults
STORED = _OF_CLASSES | _OF_DEFECTS

_OF_THE_ENCODER = ("model", "invert", "cache")


class NotFittedError(FewShotError, AttributeError):
    """Also an AttributeError, so that `hasattr(classifier, "classes_")` works."""


class Classifier:
    """Labels images, given a few examples of each class.

        classifier = Classifier("runs/proto").fit("examples/")
        labels = classifier.predict(["a.png", "b.jpg"])

    An image is a path, a binary file, a Pillow image, an array or a tensor. Wherever images are
    asked for, give one, an iterable, a folder, or an array [N,H,W], [N,H,W,C] or [N,C,H,W]. An
    array's colours are in the order RGB: turn OpenCV's with `image[..., ::-1]`.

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
        unknown: bool | None = None,
        unknown_rate: float = UNKNOWN_RATE,
        good: Label | None = None,
        threshold: float | None = None,
        false_alarms: float = FALSE_ALARMS,
        turns: bool | None = None,
        cache: bool = True,
        **options: Any,
    ) -> None:
        """`model` and `options` are as for `load_model`, and the model is loaded on first use.

        By default, a plainly foreign image is "unknown". With `unknown=True`, so is one that is
        further from the examples than all but `unknown_rate` of known images are; with False, none
        is. So is one whose likeliest class has a probability below `reject`. With `transductive`,
        the images of one call inform each other. `invert` is for white on black.

        The model `defects` takes other settings. `good` is the class of good parts, if its name
        does not say so. A part is a defect above the anomaly `threshold`, which by default a share
        `false_alarms` of good parts pass. `turns` says whether parts may lie at any angle.
        """
        self.invert, self.reject, self.transductive = invert, reject, transductive
        self.unknown, self.unknown_rate, self.cache = unknown, unknown_rate, cache
        self.good, self.threshold = good, threshold
        self.false_alarms, self.turns = false_alarms, turns
        self._source, self._options = model, options
        self._loader = Encoder(model, **options)  # Clones share it, and so the loaded model.
        self._gallery: Gallery | None = None
        self._files: dict[str, Saved] = {}  # Each file's state from which the gallery comes.
        self._editing = threading.RLock()
        self._check_settings()

    @property
    def model(self) -> Model:
        """The loaded model. `get_params` has it as it was given."""
        return self._loader.model

    @model.setter
    def model(self, source: ModelSource) -> None:
        self._source, self._loader = source, Encoder(source, **self._options)

    @property
    def encoder(self) -> Encoder:
        """That of its examples, if it has any, whatever has been set since."""
        return self._gallery.encoder if self._gallery else self._new_encoder()

    @property
    def gallery_(self) -> Gallery:
        if self._gallery is None:
            stored = is_classifier_file(self._source)
            hint = ", or keep the file's with Classifier.load()" if stored else ""
            raise NotFittedError(f"This Classifier has no examples yet. Call fit() first{hint}.")
        return self._gallery

    @property
    def classes_(self) -> np.ndarray:
        """The labels [K], sorted: the columns of `predict_proba`."""
        return np.array(self.gallery_.labels)

    @property
    def examples_(self) -> tuple[Example, ...]:
        """Sorted by class and then by file name."""
        return self.gallery_.examples

    @property
    def threshold_(self) -> float | None:
        """The familiarity below which the answer is "unknown", or None with `unknown=False`.

        For `defects`, the anomaly above which a part is one.
        """
        return self.predictor().threshold

    def fit(self, images: LabelledSource, labels: Iterable[Label] | None = None) -> "Classifier":
        """Learn from a labelled folder, zip or table, or from images and one label for each.

        It replaces any earlier examples, and leaves the model's weights as they are.
        """
        return self._learn(self._paired(images, labels), None, {})

    def refit(
        self,
        images: LabelledSource,
        labels: Iterable[Label] | None = None,
        *,
        earlier: PathLike | None = None,
    ) -> "Classifier":
        """As `fit`, but keep the edits of this classifier, or of the classifier file `earlier`.

        Only the images that are new to it are embedded, unless it has another backbone.
        """
        given = self._paired(images, labels)
        if earlier is not None:
            saved = read_gallery(earlier)
            reuse = saved.signature == self._new_encoder().signature
            return self._learn(given, saved.gallery, {_real(earlier): saved}, reuse)
        reuse = bool(self._gallery) and self.encoder.signature == self._new_encoder().signature
        return self._learn(given, self._gallery, self._files, reuse)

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

        def change(gallery: Gallery) -> Gallery:
            texts = names and [*map(str, names)]
            gallery, new = learning.new_examples(gallery, given.sources, given.labels, texts)
            _warn_of_copies(gallery, new)
            return learning.with_named(learning.remembering(gallery, new), given.empty)

        return self.edit(change)

    def add_class(self, label: Label, images: Images = ()) -> "Classifier":
        """Learn one more class, or more examples of a known one, as if `fit` had seen them."""
        label, sources = as_label(label), list(self.encoder.sources(images))
        return self.add(ExampleSources(sources, [label] * len(sources), [] if sources else [label]))

    def describe(self, label: Label, text: str) -> "Classifier":
        """Have a model that reads names read `text` in place of the class's label."""
        return self.edit(lambda gallery: learning.with_descriptions(gallery, {label: text}))

    def remove(self, examples: Which | Iterable[Which]) -> "Classifier":
        """Forget examples, given by name or by path. A class goes with its last example."""
        return self.edit(lambda gallery: learning.forgetting(gallery, gallery.find(examples)))

    def restore(self, examples: Iterable[Example]) -> "Classifier":
        """Put back some of an earlier `examples_`, with no need of their images."""
        return self.edit(lambda gallery: learning.remembering(gallery, [*examples]))

    def relabel(self, examples: Which | Iterable[Which], label: Label) -> "Classifier":
        """Move examples, given by name or by path, to the class `label`, which may be new."""
        return self.edit(lambda gallery: gallery.relabel(gallery.find(examples), as_label(label)))

    def remove_class(self, label: Label) -> "Classifier":
        return self.edit(
            lambda x: learning.forgetting(x, x.of_class(label)).without_classes([label])
        )

    def rename_class(self, label: Label, new_label: Label) -> "Classifier":
        """If `new_label` is a class already, the two become one."""
        return self.edit(lambda gallery: gallery.rename_class(label, as_label(new_label)))

    def edit(
        self, change: Callable[[Gallery], Gallery], keep_classes: bool = False
    ) -> "Classifier":
        """Go on with the gallery that `change` makes of the present one.

        A class that it empties goes, unless `keep_classes`.
        """
        with self._editing:
            before = self._gallery or Gallery(self._new_encoder())
            after = change(before)
            if not keep_classes:
                after = after.without_classes(before.counts.keys() - after.counts.keys())
            learning.with_named(after, after.without_examples).require_room([])
            self._gallery, self.good = after, self._good_after(before, after)
        return self

    def predict(self, images: Images) -> np.ndarray:
        """[N]: each image's label. "unknown" is -1 among numbers, or one below the lowest."""
        predictor = self.predictor()
        if isinstance(predictor, Inspector):
            return np.array([each.label for each in _answers(predictor, images)])
        labels = [*predictor.gallery.labels]
        labels += [unknown_label(labels)] * (predictor.rule != Rule())
        best = [x.column for x in _answers(predictor, images)]
        return np.array(labels)[np.array(best, dtype=np.intp)]

    def predict_proba(self, images: Images) -> np.ndarray:
        """Probabilities [N,K], in the order of `classes_`."""
        predictor = self._head("predict_proba")
        rows = [answer.probabilities for answer in _answers(predictor, images)]
        return np.stack(rows) if rows else np.empty((0, len(predictor.gallery.labels)), np.float32)

    def familiarity(self, images: Images) -> np.ndarray:
        """[N], from 0 to 1: each image's similarity to its nearest example."""
        return np.array(
            [x.familiarity for x in _answers(self._head("familiarity"), images)], np.float64
        )

    def inspect(self, images: Images) -> list[Finding]:
        """For `defects`: each image's `label`, `anomaly`, `regions` and `map`."""
        if not isinstance(predictor := self.predictor(), Inspector):
            raise FewShotError("inspect() is for the model `defects`. Call predict().")
        return [*_answers(predictor, images)]

    def predict_each(self, images: Images) -> Iterator[np.ndarray | FewShotError]:
        """For each image in turn, its probabilities [K], or the error that reading it raised.

        Unless transductive, it holds one batch at a time, so `images` may be endless.
        """
        for result in self._head("predict_each").each(self.encoder.sources(images)):
            yield result if isinstance(result, FewShotError) else result[1].probabilities

    def answer_each(
        self, images: Images, explain: int = 0
    ) -> Iterator[Answer | Finding | FewShotError]:
        """As `predict_each`, but whole answers, each with its `explain` nearest examples."""
        results = self.predictor().each(self.encoder.sources(images), int(explain))
        return (each if isinstance(each, FewShotError) else each[1] for each in results)

    def score(
        self,
        images: LabelledSource,
        labels: Iterable[Label] | None = None,
        sample_weight: Sequence[float] | None = None,
    ) -> float:
        """The accuracy, on those images that are no copies of examples.

        For an image of a class that it lacks, the right answer is "unknown".
        """
        predictor, test = self.predictor(), pair_up(images, labels, "test")
        results = (
            inspected(predictor, test)
            if isinstance(predictor, Inspector)
            else judged(predictor, test)
        )
        if results.errors:
            raise FewShotError(results.errors[0]["error"])
        places = [case.place for case in results.cases]
        weights = None if sample_weight is None else np.asarray(sample_weight)[places]
        return float(np.average([case.is_right for case in results.cases], weights=weights))

    def predictor(self) -> Predictor | Inspector:
        """The examples and the settings as they are now. It raises if they cannot answer."""
        gallery = self.gallery_
        self._check_settings()
        self._refuse_spare_settings()
        if self.model.inspects:
            own = self._inspection()
            return gallery.remember(repr(own), lambda: Inspector.of(gallery, own))
        if fault := self._too_few(gallery.labels):
            raise FewShotError(f"{fault}.")
        unknown, rate = self.unknown, self.unknown_rate
        threshold = gallery.remember(
            f"{unknown} {rate}", lambda: threshold_of(gallery, unknown, rate)
        )
        return Predictor(gallery, Rule(threshold, self.reject), self.transductive)

    def save(
        self, path: PathLike, overwrite: bool = False, originals: Mapping[str, bytes] | None = None
    ) -> None:
        """Write a classifier file, which needs none of the images.

        To the file that it was loaded from, only its edits are written, and it takes up those that
        others have saved since. Another classifier's edits are replaced only with `overwrite`.
        """
        with self._editing:
            self._check_settings()
            settings = {name: _plain(getattr(self, name)) for name in STORED}
            base = self._files.get(_real(path))
            self._take(
                path,
                save_gallery(self.gallery_.with_facts(settings), path, base, overwrite, originals),
            )

    def refresh(self, path: PathLike) -> bool:
        """Take up what others have saved to its file, and say whether there was any."""
        with self._editing:
            base = self._files[_real(path)]
            if (saved := read_gallery(path, base)) is base:
                return False
            if saved.lineage != base.lineage:
                self.model, self.invert = saved.gallery.encoder.model, saved.gallery.encoder.invert
            own = {name: getattr(self, name) for name in STORED}
            self._take(path, saved)
            same = (x for x in STORED if saved.gallery.facts.get(x) == base.gallery.facts.get(x))
            vars(self).update({name: own[name] for name in same})
        return True

    @classmethod
    def load(cls, path: PathLike, *, cache: bool = True) -> "Classifier":
        """Open what `save` or `few-shot fit` wrote."""
        encoder = (saved := read_gallery(path)).gallery.encoder
        encoder.cache = cache
        classifier = cls(encoder.model, invert=encoder.invert, cache=cache)
        classifier._take(path, saved)
        return classifier

    def copy(self) -> "Classifier":
        """One to edit apart from this one. They share all that neither changes."""
        return copy.copy(self)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        settings = {name: getattr(self, name) for name in ("invert", *STORED, "cache")}
        return {"model": self._source, **settings, **self._options}

    def set_params(self, **params: Any) -> "Classifier":
        """The model, its options and `invert` take effect at the next `fit`, the others at once."""
        draft, source = self.copy(), params.pop("model", self._source)
        options = {
            name: params.pop(name) for name in [*params] if name not in (*STORED, *_OF_THE_ENCODER)
        }
        vars(draft).update(params, _options=self._options | options)
        if draft._options != self._options or not _is_same(source, self._source):
            draft.model = source
        try:
            _ = draft.model if options.keys() - self._options.keys() else None
        except FewShotError as error:
            raise FewShotError(f"Invalid parameter for a Classifier. {error}") from error
        draft._check_settings()
        vars(self).update(draft.__getstate__())
        return self

    def __sklearn_clone__(self) -> "Classifier":
        """Fitting leaves a model as it is, so the clone shares it, and nothing is loaded again."""
        clone = self.copy()
        clone._gallery, clone._files = None, {}
        return clone

    def __sklearn_is_fitted__(self) -> bool:
        return self._gallery is not None

    def __sklearn_tags__(self) -> Any:
        """Inheriting them would add scikit-learn's import to every command's start."""
        from sklearn.utils import ClassifierTags, InputTags, Tags, TargetTags

        inputs = InputTags(one_d_array=True, three_d_array=True, string=True)
        targets = TargetTags(required=True)
        return Tags("classifier", targets, classifier_tags=ClassifierTags(), input_tags=inputs)

    def __repr__(self) -> str:
        source, usual = self._source, STORED | {"invert": False, "cache": True}
        model = f"<{source.method.title}>" if isinstance(source, Model) else repr(str(source))
        given = [
            f"{name}={x!r}"
            for name, x in [*self.get_params().items()][1:]
            if usual.get(name, ...) != x
        ]
        return f"Classifier({', '.join([model, *given])})"

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_editing"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _editing=threading.RLock())

    def _head(self, call: str) -> Predictor:
        if isinstance(predictor := self.predictor(), Inspector):
            raise FewShotError(f"`defects` gives anomalies, and has no {call}(). Call inspect().")
        return predictor

    def _inspection(self) -> Settings:
        return Settings(*(_plain(getattr(self, name)) for name in Settings._fields))

    def _paired(self, images: LabelledSource, labels: Iterable[Label] | None) -> ExampleSources:
        """Images that have no classes are good parts, to a model that inspects."""
        if labels is None and is_unlabelled(images) and self.model.inspects:
            return one_class(self.encoder.sources(images), self.good or GOOD)  # type: ignore[arg-type]
        return pair_up(images, labels)

    def _good_after(self, before: Gallery, after: Gallery) -> Label | None:
        """The good class stays so when it is renamed, and when others join it."""
        with suppress(FewShotError):
            if before.rows and self.model.inspects:
                was = self._inspection().good_among(before.labels)
                members = (after.by_id.get(each.id) for each in before.of_class(was))
                went = {each.label for each in members if each} - {None}
                now = was if was in after.classes or len(went) != 1 else went.pop()
                return self.good if self.good is None and now == GOOD else now
        return self.good

    def _refuse_spare_settings(self) -> None:
        inspects = self.model.inspects
        for name, usual in (_OF_CLASSES if inspects else _OF_DEFECTS).items():
            if getattr(self, name) != usual:
                whose = "is not for" if inspects else "is only for"
                raise FewShotError(f"{flag_name(name)} {whose} the model `defects`. Leave it out.")

    def _new_encoder(self) -> Encoder:
        return Encoder(self.model, invert=self.invert, cache=self.cache)

    def _take(self, path: PathLike, saved: Saved) -> None:
        self._gallery, self._files = saved.gallery, self._files | {_real(path): saved}
        vars(self).update({name: saved.gallery.facts.get(name, x) for name, x in STORED.items()})

    def _learn(
        self,
        given: ExampleSources,
        earlier: Gallery | None,
        files: dict[str, Saved],
        reuse: bool = False,
    ) -> "Classifier":
        self._check_settings()
        classes = sorted_labels([*given.labels, *given.empty])
        self._refuse_spare_settings()
        if self.model.inspects:
            self._inspection().good_among(classes)  # Before the wait for their patches.
        elif fault := self._too_few(classes):
            raise wrong_layout(given.root, fault) if given.root else FewShotError(f"{fault}.")
        encoder, draft = self._new_encoder(), self.copy()
        if earlier and (bits := encoder.settings.bit_depth):
            reuse = reuse and bits == earlier.encoder.settings.bit_depth
        draft._gallery = gallery = learning.fitted(encoder, given, earlier, reuse)
        draft.predictor()
        _warn_of_copies(Gallery(encoder), gallery.rows)
        if self.reject and self.reject <= 1 / len(gallery.labels):
            log.warning(
                "--reject %g rejects nothing among %d classes.", self.reject, len(gallery.labels)
            )
        with self._editing:
            self._gallery, self._files = gallery, files
        return self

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
        self._inspection().check()
        if not isinstance(self.unknown, bool | np.bool_ | None):
            raise FewShotError(
                f"unknown must be True, False or None, not {self.unknown!r}. A share of known "
                "images goes in unknown_rate."
            )


def stored_settings(path: PathLike) -> dict[str, Any]:
    """Those of `Classifier`'s arguments that a classifier file keeps."""
    with reading(path) as store:
        return store.entries("facts", ["invert", *STORED])


def as_classifier(model: Classifier | ModelSource) -> Classifier:
    """A classifier file comes with its examples."""
    if isinstance(model, Classifier):
        return model
    return Classifier.load(model) if is_classifier_file(model) else Classifier(model)  # type: ignore[arg-type]


def _answers(predictor: Predictor | Inspector, images: Images) -> Iterator[Any]:
    for result in predictor.each(predictor.gallery.encoder.sources(images)):
        if isinstance(result, FewShotError):
            raise result
        yield result[1]


def _warn_of_copies(gallery: Gallery, new: Sequence[Example]) -> None:
    """Those that involve a `new` example."""
    hashes = {example.pixel_hash for example in new}
    involved = (x for x in (*gallery.rows, *new) if x.pixel_hash in hashes)
    warn_of_copies((x.path or x.name, x.label, np.array(x.pixel_hash)) for x in involved)


def _real(path: PathLike) -> str:
    return os.path.realpath(path)


def _plain(setting: Any) -> Any:
    return setting.item() if isinstance(setting, np.generic) else setting


def _is_same(source: Any, other: Any) -> bool:
    return source is other or (isinstance(source, str | os.PathLike) and source == other)

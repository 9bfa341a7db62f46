"""A classifier's examples and what was learnt from them. An edit makes a new one."""

import hashlib
import json
import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from few_shot.checkpoints import packing
from few_shot.checkpoints.model import Model
from few_shot.core import features
from few_shot.core.learner import Learner, State, require_logits
from few_shot.core.weights import stored_tensors
from few_shot.errors import FewShotError
from few_shot.predict.familiarity import Yardstick, cosines, own_threshold, vectors_of
from few_shot.predict.sources import Label
from few_shot.predict.support import Example, ImageReader

MAX_EXAMPLES, MAX_CLASSES = 50_000, 5_000
_MOST_FEATURE_VALUES, _MOST_LABEL_VALUES = 1 << 28, 1 << 26  # of [S,F] and of [S,K]
_MOST_SCORES = 2_000  # Enough for a threshold, whose cost then grows only as the examples do.

NameVectors = Mapping[Label, np.ndarray | None]


class Embedder:
    """A model and its way of reading images, with what is slow to find out about them."""

    def __init__(self, model: Model, invert: bool) -> None:
        self.model, self.learner = model, model.learner
        self.reader = ImageReader(model.card.images, invert)
        self.embedded = 0  # how many examples have gone through the backbone

    def extract(self, images: list[np.ndarray]) -> np.ndarray:
        self.embedded += len(images)
        return features.extract(self.learner, images)

    @cached_property
    def backbone_hash(self) -> str:
        return packing.backbone_hash(self.model)

    @cached_property
    def entry(self) -> dict[str, Any]:
        """The model, as a file's header has it."""
        return packing.describe_model(self.model, self.backbone_hash)

    @cached_property
    def yardstick(self) -> Yardstick:
        return Yardstick.of(self.model, self.backbone_hash)

    @cached_property
    def signature(self) -> str:
        """The same for two embedders only if they give an image the same features."""
        learner, card, kind = self.learner, self.model.card, type(self.learner)
        facts: list[Any] = [self.backbone_hash, asdict(card.backbone), card.images.to_json()]
        facts += [bool(self.reader.invert), learner.takes_features, learner.wants_map]
        facts += [self.entry["dtype"], card.precision]
        if (kind.embed, kind.features_of) != (Learner.embed, Learner.features_of):
            own = (x for n, x in stored_tensors(learner).items() if not n.startswith("encoder."))
            facts += [card.method, asdict(card.options), *(x.numpy().tobytes().hex() for x in own)]
        return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()

    def require_room(self, examples: int, classes: int) -> None:
        learner = self.learner
        shape = learner.feature_shape if learner.takes_features else self.model.card.images.shape
        most = min(MAX_EXAMPLES, _MOST_FEATURE_VALUES // math.prod(shape))
        most = min(most, _MOST_LABEL_VALUES // max(classes, 1))
        if examples > most or classes > MAX_CLASSES:
            raise FewShotError(
                f"{examples:,} examples in {classes:,} classes are too many. A classifier holds at "
                f"most {MAX_CLASSES:,} classes, and with this model and so many classes {most:,} "
                "examples. Use fewer: past some dozens a class, more add little."
            )
        if classes > 1:
            learner.require_ways(classes)

    def name_vectors(self, classes: Iterable[Label], known: NameVectors) -> NameVectors:
        """Each class's, or None if the head makes nothing of its name. `known` ones are kept."""
        vectors = {label: known.get(label) for label in classes}
        new = [label for label in vectors if label not in known]
        if new and (found := self.learner.embed_names(new)) is not None:
            vectors |= {label: row for label, row in zip(new, found, strict=True) if row.any()}
        return vectors


class Neighbour(NamedTuple):
    example: Example
    similarity: float

    def to_json(self) -> dict[str, Any]:
        name, label, path = self.example.name, self.example.label, self.example.path
        return {"name": name, "label": label, "path": path, "similarity": self.similarity}


@dataclass(frozen=True, eq=False)
class Fit:
    embedder: Embedder
    examples: tuple[Example, ...]  # in their `order`
    name_vectors: NameVectors  # of every class, sorted
    state: State  # empty with fewer than two classes
    thresholds: dict[float, float] = field(default_factory=dict)  # those found so far, by rate

    @classmethod
    def learn(
        cls,
        embedder: Embedder,
        examples: Collection[Example],
        named: Collection[Label] = (),
        known_names: NameVectors | None = None,
    ) -> "Fit":
        """`named` are classes even if they have no examples."""
        classes = sorted_classes([*(example.label for example in examples), *named])
        embedder.require_room(len(examples), len(classes))
        ordered = tuple(sorted(examples, key=lambda example: example.order))
        fit = cls(embedder, ordered, embedder.name_vectors(classes, known_names or {}), {})
        if len(classes) > 1:
            fit.state.update(features.adapt(fit.learner, fit.features(), fit.one_hot(), fit.names))
        return fit

    @property
    def learner(self) -> Learner:
        return self.embedder.learner

    @cached_property
    def classes(self) -> tuple[Label, ...]:
        return tuple(self.name_vectors)

    @cached_property
    def counts(self) -> Counter[Label]:
        return Counter(example.label for example in self.examples)

    @property
    def named(self) -> list[Label]:
        """The classes that have only their names."""
        return [label for label in self.classes if not self.counts[label]]

    @property
    def names(self) -> np.ndarray | None:
        """[K,D], as `Learner.embed_names` gives them."""
        rows = self.name_vectors.values()
        if (some := next((row for row in rows if row is not None), None)) is None:
            return None
        return np.stack([np.zeros_like(some) if row is None else row for row in rows])

    def own_labels(self, labels: Iterable[Label]) -> list[Label | None]:
        """The class that each label means, if any. A folder named 7 means the number too."""
        classes = {str(x): x for x in self.classes} | {x: x for x in self.classes}
        return [classes.get(label, classes.get(str(label))) for label in labels]

    def features(self) -> np.ndarray:
        """[S, ...]"""
        if not self.examples:
            return np.empty((0, self.learner.encoder.num_features), np.float32)
        return np.stack([example.features for example in self.examples])

    def columns(self) -> np.ndarray:
        """[S]: each example's place in `classes`."""
        return np.repeat(np.arange(len(self.classes)), [self.counts[x] for x in self.classes])

    def one_hot(self) -> np.ndarray:
        """float32 [S,K]"""
        return (self.columns()[:, None] == np.arange(len(self.classes))).astype(np.float32)

    def probabilities(self, found: np.ndarray, jointly: bool = False) -> np.ndarray:
        """Features [Q, ...] -> [Q,K]"""
        if len(self.classes) == 1:
            return np.ones((len(found), 1), np.float32)
        if jointly:
            answers = features.joint_answers(self.learner, self.features(), self.one_hot(), found)
        else:
            answers = features.answers(self.learner, self.state, found)
        require_logits(self.learner, answers.shape, len(found), len(self.classes))
        return answers

    @cached_property
    def directions(self) -> np.ndarray:
        """The examples', [S,F]."""
        return self.embedder.yardstick.directions(vectors_of(self.learner, self.features()))

    @cached_property
    def knows_blanks(self) -> bool:
        return any(example.blank for example in self.examples)

    def nearest(self, found: np.ndarray, most: int) -> list[list[Neighbour]]:
        """For each of the features [Q, ...], the nearest examples, nearest first."""
        if not self.examples:
            return [[] for _ in found]
        queries = self.embedder.yardstick.directions(vectors_of(self.learner, found))
        return [self._best(row, most) for row in cosines(queries, self.directions)]

    def nearest_others(self, indices: Sequence[int], most: int) -> Iterator[list[Neighbour]]:
        """As `nearest`, for those examples. Neither one itself nor a copy of it counts."""
        kinds = np.unique([each.pixel_hash for each in self.examples], return_inverse=True)[1]
        rows = cosines(self.directions[list(indices)], self.directions)
        for index, row in zip(indices, rows, strict=True):
            yield self._best(np.where(kinds == kinds[index], -np.inf, row), most)

    def _best(self, row: np.ndarray, most: int) -> list[Neighbour]:
        least = np.partition(row, -min(most, len(row)))[-min(most, len(row))]
        near = np.flatnonzero((row >= least) & (row > -np.inf))
        ranked = near[np.argsort(-row[near], kind="stable")[:most]]
        return [Neighbour(self.examples[index], float(row[index])) for index in ranked]

    @cached_property
    def _distinct(self) -> list[int]:
        return sorted({x.pixel_hash: index for index, x in enumerate(self.examples)}.values())

    @cached_property
    def _lone(self) -> list[int]:
        """The examples that are the only image of their class."""
        counts = Counter(self.examples[index].label for index in self._distinct)
        return [index for index in self._distinct if counts[self.examples[index].label] == 1]

    @cached_property
    def _scored(self) -> list[int]:
        return self._distinct[:: math.ceil(len(self._distinct) / _MOST_SCORES)]

    @cached_property
    def _own_scores(self) -> np.ndarray:
        return np.array([each[0].similarity for each in self.nearest_others(self._scored, 1)])

    def threshold(self, rate: float) -> float:
        """The familiarity below which that share of known images is expected."""
        if rate not in self.thresholds:
            self.thresholds[rate] = self._threshold(rate)
        return self.thresholds[rate]

    def _threshold(self, rate: float) -> float:
        if self.named:
            raise FewShotError(
                f"--unknown goes by the distance from the examples, and the class "
                f"{self.named[0]!r} has none. Give it some, or use --reject."
            )
        yardstick = self.embedder.yardstick
        if self._lone == self._distinct and not yardstick.levels:
            raise FewShotError(
                "With one example a class, --unknown needs a threshold that the model brings, and "
                "this one has none. Add a second, different example to the classes, or use a "
                "published model or one that `few-shot train` has finished."
            )
        own = own_threshold(self._own_scores, rate) if len(self._distinct) > 1 else 0.0
        if not (self._lone and yardstick.levels):
            return own
        # A lone example's score is to another class, which makes `own` safe but often far too low.
        floor = yardstick.threshold(rate)
        if 2 * len(self._lone) <= len(self._distinct):
            others = self._own_scores[~np.isin(self._scored, self._lone)]
            floor = min(floor, own_threshold(others, rate)) if len(others) > 1 else floor
        return max(own, floor)


def sorted_classes(labels: Iterable[Label]) -> list[Label]:
    try:
        return sorted(dict.fromkeys(labels))
    except TypeError as error:
        raise FewShotError("The labels mix text and numbers. Use one or the other.") from error

"""A classifier's examples. A gallery never changes: an edit makes a new one, and copies little."""

import math
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from itertools import chain, count, islice
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from few_shot.datasets.labels import Label, as_label, sorted_labels
from few_shot.embed.encoder import Encoder
from few_shot.errors import FewShotError, some_of
from few_shot.gallery.blocks import Block, changed_blocks
from few_shot.gallery.example import Example, ExampleClass, Neighbour, new_id
from few_shot.gallery.similarity import SimilarityScale, for_views

Result = TypeVar("Result")
Which = str | os.PathLike[str] | Example


_MOST_FEATURE_BYTES = 8 << 30
_SIMILARITIES_AT_ONCE = 1 << 23


def _shared(compute: Callable[[Any], Result]) -> Result:
    """A property that edits of the pile and of the facts do not make it compute again."""
    return property(lambda self: self.remember(compute.__name__, lambda: compute(self)))  # type: ignore[return-value]


class Gallery:
    """facts: JSON values that are stored with the examples, such as a classifier's settings.

    Only labelled examples have neighbours and columns. The others are `unlabelled`.
    """

    def __init__(self, encoder: Encoder) -> None:
        self.encoder = encoder
        self.facts: Mapping[str, Any] = {}
        self.classes: Mapping[Label, ExampleClass] = {}
        self.blocks: tuple[Block, ...] = ()
        self.unlabelled_blocks: tuple[Block, ...] = ()
        self.inherited: dict[str, Any] = {}  # shared with every gallery that comes from this one
        self._memo: dict[str, Any] = {}

    def remember(self, name: str, compute: Callable[[], Result]) -> Result:
        """What follows from the labelled examples and their classes, computed once."""
        if name not in self._memo:
            self._memo[name] = compute()
        return self._memo[name]

    @property
    def scale(self) -> SimilarityScale:
        if "scale" not in self.inherited:
            self.inherited["scale"] = SimilarityScale.of(self.encoder.model)
        return self.inherited["scale"]

    @_shared
    def rows(self) -> tuple[Example, ...]:
        """The labelled examples, in the order of `similarities`."""
        return tuple(chain.from_iterable(block.examples for block in self.blocks))

    @_shared
    def examples(self) -> tuple[Example, ...]:
        """The labelled ones, by class and then by file name."""
        return tuple(sorted(self.rows, key=lambda example: example.order))

    @cached_property
    def unlabelled(self) -> tuple[Example, ...]:
        return tuple(chain.from_iterable(block.examples for block in self.unlabelled_blocks))

    @cached_property
    def by_id(self) -> dict[str, Example]:
        return {example.id: example for example in chain(self.rows, self.unlabelled)}

    @_shared
    def counts(self) -> Counter[Label]:
        return Counter([example.label for example in self.rows])

    @_shared
    def labels(self) -> tuple[Label, ...]:
        """Of the classes that images can get, sorted."""
        counts = self.counts
        return tuple(sorted(x for x, each in self.classes.items() if each.by_name or x in counts))

    @_shared
    def columns(self) -> np.ndarray:
        """[S]: the place in `labels` of each of the `rows`."""
        places = dict(zip(self.labels, count(), strict=False))
        return np.array([places[example.label] for example in self.rows], np.intp)

    @_shared
    def knows_blanks(self) -> bool:
        return any(example.blank for example in self.rows)

    @_shared
    def without_examples(self) -> list[Label]:
        """The classes that are known by their names alone."""
        return [label for label, each in self.classes.items() if each.by_name]

    def name_vectors(self, labels: Sequence[Label]) -> np.ndarray | None:
        """[K,D], as `Learner.embed_names` gives them."""
        rows = [self.classes[label].name_vector for label in labels]
        if (some := next((row for row in rows if row is not None), None)) is None:
            return None
        return np.stack([np.zeros_like(some) if row is None else row for row in rows])

    def own_labels(self, labels: Iterable[Label]) -> list[Label | None]:
        """The class that each label means, if any. A folder named 7 means the number too."""
        classes = {str(x): x for x in self.labels} | {x: x for x in self.labels}
        return [classes.get(label, classes.get(str(label))) for label in labels]

    # Neighbours

    def directions(self, found: np.ndarray) -> np.ndarray:
        """Features [N, ...] -> [N,F], whose products are similarities."""
        return self.scale.directions(self.encoder.vectors(found))

    def similarities(self, queries: np.ndarray) -> Iterator[np.ndarray]:
        """Directions [Q,F] -> Q rows [S], a few at a time."""
        centre = for_views(self.scale.centre, queries.shape[1])
        step = max(_SIMILARITIES_AT_ONCE // max(len(self.rows), 1), 1)
        for start in range(0, len(queries), step):
            some = queries[start : start + step]
            parts = [block.similarities(some, self.encoder, centre) for block in self.blocks]
            yield from np.hstack([np.empty((len(some), 0), np.float32), *parts]).clip(max=1)

    def nearest(self, similarities: np.ndarray, most: int) -> list[Neighbour]:
        """From one query's [S], nearest first. Minus infinity leaves an example out."""
        if not (most := min(most, len(similarities))):
            return []
        least = np.partition(similarities, -most)[-most]
        near = np.flatnonzero((similarities >= least) & (similarities > -np.inf))
        found = [Neighbour(self.rows[index], float(similarities[index])) for index in near]
        return sorted(found, key=lambda each: (-each.similarity, each.example.order))[:most]

    # Edits

    def find(self, which: Which | Iterable[Which]) -> list[Example]:
        """The examples of those names or paths."""
        by_name = {example.name: example for example in self.by_id.values()}
        found: dict[str, Example] = {}
        are_many = isinstance(which, Iterable) and not isinstance(which, str)
        for each in which if are_many else [which]:  # type: ignore[union-attr]
            name = each.name if isinstance(each, Example) else str(each)
            matches = [by_name[name]] if name in by_name else self._at(name)
            if not matches:
                like = f", such as {next(iter(by_name))!r}," if by_name else ""
                raise FewShotError(
                    f"There is no example {name!r}. Give one's name{like} or its path."
                )
            found |= {example.id: example for example in matches}
        return [*found.values()]

    def _at(self, path: str) -> list[Example]:
        def by_path() -> dict[str, list[Example]]:
            paths = defaultdict(list)
            for example in filter(lambda each: each.path, self.rows):
                paths[os.path.abspath(str(example.path))].append(example)  # noqa: PTH100
            return paths

        return self.remember(f"paths from {Path.cwd()}", by_path).get(os.path.abspath(path), [])  # noqa: PTH100

    def of_class(self, label: Label) -> list[Example]:
        if as_label(label) not in self.classes:
            listed = some_of([*map(str, self.labels)]) or "none"
            raise FewShotError(f"There is no class {label!r}. The classes are: {listed}.")
        return [example for example in self.rows if example.label == label]

    def require_room(self, labels: Sequence[Label | None]) -> None:
        """For more examples with those labels. It needs none of their images."""
        learner, classes = self.encoder.learner, {*self.labels, *labels} - {None}
        sorted_labels([*islice(self.classes, 1), *(x for x in labels if x is not None)])
        settings = self.encoder.settings
        shape = learner.feature_shape if learner.takes_features else settings.shape
        patches = (settings.size // settings.patch) ** 2 if settings.patch else 0  # in int8
        most = _MOST_FEATURE_BYTES // ((4 + patches) * math.prod(shape))
        if (total := len(self.rows) + len(self.unlabelled) + len(labels)) > most:
            raise FewShotError(
                f"{total:,} images are too many. With this model a classifier holds {most:,}."
            )
        if len(classes) > 1:
            learner.require_ways(len(classes))

    def add(self, examples: Iterable[Example]) -> "Gallery":
        """Each gets a name and a number that no other has. One that is here stays as it is."""
        if not (examples := [each for each in examples if each.id not in self.by_id]):
            return self
        names, numbers = (
            {getattr(x, key) for x in self.by_id.values()} for key in ("name", "number")
        )
        free, placed = count(max([*numbers, *(each.number for each in examples)]) + 1), []
        copies: dict[str, Iterator[int]] = defaultdict(lambda: count(2))
        for example in examples:
            number = (
                next(free) if not example.number or example.number in numbers else example.number
            )
            name = wanted = example.name or f"image {number}"
            while name in names:
                name = f"{wanted} ({next(copies[wanted])})"
            names.add(name)
            numbers.add(number)
            is_same = (name, number) == (example.name, example.number)
            placed.append(example if is_same else replace(example, name=name, number=number))
        return self.with_placed(placed)

    def with_placed(self, examples: Sequence[Example]) -> "Gallery":
        """As `add`, for examples whose ids, names and numbers are known to be free."""
        return self._changed(added=examples)

    def update(self, examples: Iterable[Example]) -> "Gallery":
        """Each takes the place of the one with its id, whose features it has."""
        return self._changed(updated={example.id: example for example in examples})

    def relabel(self, examples: Iterable[Example], label: Label | None) -> "Gallery":
        return self.update(replace(self.by_id[example.id], label=label) for example in examples)

    def remove(self, examples: Iterable[Example]) -> "Gallery":
        """Their classes stay, until `without_classes`."""
        return self._changed(removed={example.id for example in examples})

    def with_facts(self, facts: Mapping[str, Any], dropped: Collection[str] = ()) -> "Gallery":
        gallery = self._copy()
        gallery.facts = {
            name: x for name, x in {**self.facts, **facts}.items() if name not in dropped
        }
        if bits := facts.get("bit_depth"):
            gallery.encoder = self.encoder.with_bit_depth(bits)
        return gallery

    def with_classes(self, classes: Iterable[ExampleClass], only: bool = False) -> "Gallery":
        """New ones, or in place of those with their labels; or, with `only`, of all."""
        if not (given := {each.label: each for each in classes}):
            return self
        kept = {} if only else self.classes
        sorted_labels([*islice(kept, 1), *given])
        gallery = self._copy()
        gallery.classes, gallery._memo = {**kept, **given}, {}
        return gallery

    def new_classes(self, texts: Mapping[Label, str]) -> list[ExampleClass]:
        """For each label, with its description or "". Reading is slow, so give all at once."""
        found = (
            self.encoder.learner.embed_names([text or label for label, text in texts.items()])
            if texts
            else None
        )
        vectors = [None] * len(texts) if found is None else [x if x.any() else None for x in found]
        return [
            ExampleClass(new_id(), label, False, text, vector)
            for (label, text), vector in zip(texts.items(), vectors, strict=True)
        ]

    def without_classes(self, labels: Iterable[Label]) -> "Gallery":
        """Without those of them that have no examples."""
        if not (empty := {x for x in labels if x in self.classes and x not in self.counts}):
            return self
        gallery = self._copy()
        gallery.classes = {x: each for x, each in self.classes.items() if x not in empty}
        gallery._memo = {}
        return gallery

    def rename_class(self, label: Label, new_label: Label) -> "Gallery":
        """If `new_label` is a class already, the two become one."""
        members, old = self.of_class(label), self.classes[label]
        if as_label(new_label) == label:
            return self
        gallery = self
        if new_label not in self.classes:
            like = old if old.description else self.new_classes({new_label: ""})[0]
            new = old._replace(label=new_label, name_vector=like.name_vector)
            others = (each for each in self.classes.values() if each is not old)
            gallery = self.with_classes([*others, new], only=True)
        return gallery.relabel(members, new_label).without_classes([label])

    def _changed(
        self,
        removed: Collection[str] = (),
        updated: Mapping[str, Example] | None = None,
        added: Sequence[Example] = (),
    ) -> "Gallery":
        updated = updated or {}
        used = dict.fromkeys(x.label for x in chain(added, updated.values()) if x.label is not None)
        sorted_labels([*islice(self.classes, 1), *used])
        known = [self.classes[label] for label in used if label in self.classes]
        gallery = self.with_classes(
            self.new_classes({label: "" for label in used if label not in self.classes})
            + [each._replace(by_name=False) for each in known if each.by_name]
        )._copy()
        moving = [
            x for x in updated.values() if (x.label is None) != (self.by_id[x.id].label is None)
        ]
        gone, coming = {*removed, *(each.id for each in moving)}, [*moving, *added]
        labelled = [each for each in coming if each.label is not None]
        gallery.blocks = changed_blocks(self.blocks, gone, updated, labelled)
        unlabelled = [each for each in coming if each.label is None]
        gallery.unlabelled_blocks = changed_blocks(
            self.unlabelled_blocks, gone, updated, unlabelled
        )
        if gallery.blocks is not self.blocks:
            gallery._memo = {}
        return gallery

    def _copy(self) -> "Gallery":
        gallery = copy(self)
        for name in "by_id", "unlabelled":
            vars(gallery).pop(name, None)
        return gallery

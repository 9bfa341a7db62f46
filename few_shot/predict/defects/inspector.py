"""From images to findings, all from one gallery and under one threshold."""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy

from few_shot import __version__
from few_shot.cache import Cache, key_of, most_bytes
from few_shot.datasets.labels import Label
from few_shot.embed.embedding import Embedding
from few_shot.errors import FewShotError
from few_shot.gallery.example import Example
from few_shot.gallery.gallery import Gallery
from few_shot.images.sources import ImageSource
from few_shot.ops.precision import arithmetic
from few_shot.predict.defects.bank import Bank, Ground, fitted_bank, turning_helps
from few_shot.predict.defects.finding import DEFECT, Finding, anomaly_of
from few_shot.predict.defects.kinds import Flaw, Kinds
from few_shot.predict.defects.settings import Settings, says_bad
from few_shot.predict.defects.threshold import refined
from few_shot.predict.unknown import unknown_label

_SECONDS_WORTH_KEEPING = 0.5


class Inspector(NamedTuple):
    """is_by_hand: whether the threshold was given, and so nothing overrules it."""

    gallery: Gallery
    good: Label
    bank: Bank
    kinds: Kinds
    threshold: float
    is_by_hand: bool
    taught: dict[str, Label]  # by the examples' pixel hashes

    @classmethod
    def of(cls, gallery: Gallery, settings: Settings) -> "Inspector":
        good = settings.good_among(gallery.labels)
        bank = _bank_of(gallery, good, settings.turns)
        bad: list[Any] = [each for each in gallery.examples if each.label != good]
        maps = [bank.map_of(each.surface) for each in bad]
        kinds = Kinds(
            (x.label, Flaw.of(x.surface.patches, y)) for x, y in zip(bad, maps, strict=True)
        )
        threshold = settings.threshold or refined(
            bank.left_out, [*map(anomaly_of, maps)], settings.false_alarms, bool(bank.ground)
        )
        taught = {each.pixel_hash: each.label for each in gallery.rows}
        return cls(gallery, good, bank, kinds, float(threshold), bool(settings.threshold), taught)

    @property
    def defect(self) -> Label:
        """The label for a defect of no known kind. A class such as "bad" gives its own."""
        if not isinstance(self.good, str):
            return unknown_label(self.gallery.labels)
        return next((x for x in self.gallery.labels if says_bad(x) and x != self.good), DEFECT)

    def each(
        self, sources: Iterable[ImageSource], explain: int = 0
    ) -> Iterator[tuple[Embedding, Finding] | FewShotError]:
        for found in self.gallery.encoder.each(sources):
            yield (
                found if isinstance(found, FewShotError) else (found, self._finding(found, explain))
            )

    def answers(self, images: Sequence[Embedding | Example], explain: int = 0) -> list[Finding]:
        return [self._finding(image, explain) for image in images]

    def _finding(self, image: Embedding | Example, explain: int) -> Finding:
        assert image.surface and image.size
        gallery, found = self.gallery, self.bank.map_of(image.surface)
        if image.blank and not gallery.knows_blanks:  # The camera saw nothing.
            found = np.ones_like(found)
        anomaly = anomaly_of(found)
        kind, is_seen = self.kinds.of(Flaw.of(image.surface.patches, found))
        is_defect = anomaly > self.threshold or (is_seen and not self.is_by_hand)
        label = self.defect if kind is None else kind
        if (taught := self.taught.get(image.pixel_hash)) is not None and not self.is_by_hand:
            label, is_defect = taught, taught != self.good
        rows = gallery.similarities(gallery.directions(image.features[None])) if explain else ()
        nearest = [each for row in rows for each in gallery.nearest(row, explain)]
        label = label if is_defect else self.good
        return Finding(label, is_defect, anomaly, self.threshold, found, image.size, nearest)


def distinct_good(gallery: Gallery, good: Label) -> list[Example]:
    """In an order that the edits' does not change. A copy would hide how much parts differ."""
    members = sorted(gallery.of_class(good), key=lambda x: (x.pixel_hash, _turned_count(x)))
    return [*{each.pixel_hash: each for each in members}.values()]


def _turned_count(example: Example) -> int:
    return len(example.surface.turned) if example.surface else 0


def _bank_of(gallery: Gallery, good: Label, turns: bool | None) -> Bank:
    """An edit of other classes keeps it, and a long fit is cached for the next command."""
    encoder, examples = gallery.encoder, distinct_good(gallery, good)
    precision, surfaces = encoder.model.card.precision, [x.surface for x in examples if x.surface]
    facts = [(each.pixel_hash, _turned_count(each)) for each in examples]
    key = key_of(facts, turns, encoder.signature, arithmetic(precision), __version__)
    if (last := gallery.inherited.get("bank", ("", None)))[0] == key:
        return last[1]
    with closing(Cache("embeddings", most_bytes() * encoder.cache)) as cache:
        if stored := cache.get(key):
            arrays = safetensors.numpy.load(stored)
            bank = Bank(**arrays, ground=Ground.of(surfaces), precision=precision)
        else:
            began = time.monotonic()
            if turns is None:
                turns = turning_helps(surfaces, precision)
            bank = fitted_bank(surfaces, turns, precision)
            are_files = all(each.path for each in examples)  # Uploads never reach the cache.
            if are_files and time.monotonic() - began > _SECONDS_WORTH_KEEPING:
                arrays = {"patches": bank.patches, "left_out": bank.left_out}
                cache.put({key: safetensors.numpy.save(arrays)})
    gallery.inherited["bank"] = key, bank
    return bank

"""What `suggest` and --transductive gain on a pile of up to 40 photos a class.

A long-tailed pile has twenty times as many images of its largest class as of its smallest. The
classes have numbers for names, unless --names.
"""

import argparse
import time
import tracemalloc
from collections.abc import Iterator
from dataclasses import replace
from functools import cache

import numpy as np

from benchmarks.sets import add_sets_flag, encoder_of, gallery_of, photos_of, picked, title_of
from benchmarks.tables import percent, print_header, print_row
from few_shot import Classifier
from few_shot.suggest.job import choose

TABLES = ("suggest", "transductive", "size")
_ROUNDS, _IMBALANCE = 3, 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", nargs="?", default="photos")
    add_sets_flag(parser)
    parser.add_argument("--only", nargs="+", choices=TABLES, default=TABLES)
    parser.add_argument("--draws", type=int, default=5)
    parser.add_argument("--shots", type=int, default=1, help="for --transductive")
    parser.add_argument("--names", action="store_true")
    parser.add_argument("--images", type=int, default=50_000, help="of the largest pile")


class Pile:
    def __init__(self, name: str, given: argparse.Namespace, encoder) -> None:
        photos, self.encoder = photos_of(name, given.data, 40), encoder
        self.files, self.images, self.places = (
            photos.files,
            encoder.all(photos.files),
            photos.labels,
        )
        self.labels = np.array(photos.classes)[photos.labels] if given.names else photos.labels
        self.picture = cache(encoder.picture)
        self.ways, self.random = len(photos.classes), np.random.default_rng(0)

    def tailed(self, places: np.ndarray) -> np.ndarray:
        shares = float(_IMBALANCE) ** -(self.random.permutation(self.ways) / (self.ways - 1))
        members = (places[self.places[places] == k] for k in range(self.ways))
        return np.concatenate(
            [x[: max(round(len(x) * y), 2)] for x, y in zip(members, shares, strict=True)]
        )

    def classifier(self, known: np.ndarray, **settings) -> Classifier:
        gallery = gallery_of(self.encoder, picked(self.images, known), self.labels[known])
        thumbnails = ((x, self.files[at]) for x, at in zip(gallery.rows, known, strict=True))
        gallery = gallery.update(replace(x, thumbnail=self.picture(y)) for x, y in thumbnails)
        return Classifier(self.encoder.model, **settings).edit(lambda _: gallery)

    def accuracy(self, known: np.ndarray, asked: np.ndarray, others=(), **settings) -> float:
        if len({*self.places[known]}) < 2:
            return float(np.mean(self.places[asked] == self.places[known[0]]))
        predictor = self.classifier(known, **settings).predictor()
        answers = predictor.answers([*picked(self.images, asked), *others])[: len(asked)]
        return float(np.mean([x.closest for x in answers] == self.labels[asked]))

    def suggested(self, pile: np.ndarray, step: int) -> Iterator[np.ndarray]:
        """All that is labelled after each round."""
        known = np.zeros(0, int)
        for _ in range(_ROUNDS):
            rest = np.setdiff1d(pile, known)
            pictures = lambda at, rest=rest: self.picture(self.files[rest[at]])  # noqa: E731
            found = choose(self.classifier(known), picked(self.images, rest), step, pictures)
            yield (known := np.r_[known, rest[[each.place for each in found]]])


def run(given: argparse.Namespace) -> None:
    encoder = encoder_of(given.model)
    piles = {name: Pile(name, given, encoder) for name in given.sets}
    for table in given.only:
        globals()[f"print_{table}"](piles, given)


def _print_rows(rows: Iterator[tuple[str, list]]) -> None:
    means = []
    for name, draws in rows:
        means.append(np.mean(draws, 0))
        print_row(title_of(name), *percent(means[-1]))
    print_row("**Mean**", *percent(np.mean(means, 0)))


def print_suggest(piles: dict[str, Pile], given: argparse.Namespace) -> None:
    """The accuracy on the rest of the pile. A round labels an image a class, or 8% of the pile."""

    def draw(pile: Pile, is_even: bool) -> list[float]:
        places = pile.random.permutation(len(pile.images))[: len(pile.images) * 9 // 10]
        places = places if is_even else pile.random.permutation(pile.tailed(places))
        step, row = min(pile.ways, round(0.08 * len(places))), []
        for turn, known in enumerate(pile.suggested(places, step), 1):
            picks = known, places[: turn * step], places[: 2 * turn * step]
            row += [pile.accuracy(each, np.setdiff1d(places, each)) for each in picks]
        return row

    kinds = "suggested", "random", "twice as many random"
    for is_even, title in (True, "Even"), (False, "Long-tailed"):
        print_header(title, *(f"Round {x + 1}: {y}" for x in range(_ROUNDS) for y in kinds))
        _print_rows((x, [draw(y, is_even) for _ in range(given.draws)]) for x, y in piles.items())


def print_transductive(piles: dict[str, Pile], given: argparse.Namespace) -> None:
    """The accuracy on the images that have a class, and what --transductive adds to it."""

    def draw(name: str, pile: Pile) -> list[float]:
        places = pile.random.permutation(len(pile.images))
        known = np.concatenate(
            [places[pile.places[places] == k][: given.shots] for k in range(pile.ways)]
        )
        rest = places[~np.isin(places, known)]
        others = [x for key, each in piles.items() if key[:7] != name[:7] for x in each.images]
        foreign = picked(others, pile.random.permutation(len(others))[: len(rest) // 2])
        seen = pile.random.permutation(pile.ways)[: pile.ways * 2 // 3]
        some_known, some = (x[np.isin(pile.places[x], seen)] for x in (known, rest))
        cases = [
            (known, rest),
            (known, pile.tailed(rest)),
            (known, rest, foreign),
            (some_known, some, picked(pile.images, np.setdiff1d(rest, some))),
        ]
        pairs = [[pile.accuracy(*case, transductive=x) for x in (False, True)] for case in cases]
        return [pairs[0][0], *(after - before for before, after in pairs)]

    gains = "even", "long-tailed", "a third from other sets", "a third of unseen classes"
    print_header(f"{given.shots} shot(s)", "Alone", *(f"Gain: {each}" for each in gains))
    _print_rows((x, [draw(x, y) for _ in range(given.draws)]) for x, y in piles.items())


def print_size(piles: dict[str, Pile], given: argparse.Namespace) -> None:
    """`suggest --count 100` beyond embedding, on the sets' features with noise, and 20 examples."""
    first = next(iter(piles.values()))
    classifier = first.classifier(first.random.permutation(len(first.images))[:20])
    real = [
        (x, file)
        for pile in piles.values()
        for x, file in zip(pile.images, pile.files, strict=True)
    ]
    print_header("Images", "Seconds", "Memory beyond their features, MB")
    for count in given.images // 10, given.images:
        drawn, images = picked(real, first.random.integers(len(real), size=count)), []
        for at, (x, _) in enumerate(drawn):
            noise = first.random.standard_normal(x.features.shape, np.float32) * x.features.std()
            images.append(x._replace(features=x.features + 0.2 * noise, pixel_hash=str(at)))
        pictures = lambda at, drawn=drawn: first.encoder.picture(drawn[at][1])  # noqa: E731
        start = time.perf_counter()
        choose(classifier, images, 100, pictures)
        seconds = time.perf_counter() - start
        tracemalloc.start()
        choose(classifier, images, 100, pictures)
        print_row(f"{count:,}", f"{seconds:.1f}", f"{tracemalloc.get_traced_memory()[1] / 1e6:.0f}")
        tracemalloc.stop()

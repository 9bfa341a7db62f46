"""The cost of a large classifier file: an edit, a query and memory; and what a shortlist loses.

The features are random vectors of the model's size, with the spread of real ones. The examples are
in 100 classes, or each in its own. Times are CPU seconds, and each row has a process of its own.
"""

import argparse
import gc
import multiprocessing
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from benchmarks.sets import add_sets_flag, encoder_of, gallery_of, photos_of, picked
from benchmarks.tables import percent, print_header, print_row
from few_shot import Classifier
from few_shot.gallery import Example
from few_shot.predict import heads
from few_shot.predict.predictor import Predictor

_AT_ONCE, _QUERIES = 2000, 32


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", nargs="?", default="photos")
    parser.add_argument("--examples", type=int, nargs="+", default=[1000, 10_000, 100_000])
    add_sets_flag(parser, ["birds", "flowers-test", "flowers-val", "groceries", "objects"])


def run(given: argparse.Namespace) -> None:
    costs = "Adding one, s", "Written, KB", "A query's head, ms", "Its embedding, ms"
    print_header("Examples", "Classes", "Opening, s", *costs, "Memory, against the features")
    for count in given.examples:
        for ways in min(100, count // 2), count:
            with tempfile.TemporaryDirectory() as folder:
                for work in _write, _measure:
                    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                        file = Path(folder, "large.classifier")
                        cells = process.submit(work, given, file, count, ways).result()
            print_row(f"{count:,}", f"{ways:,}", *cells)
    _print_shortlist(given)


def _write(given: argparse.Namespace, file: Path, count: int, ways: int) -> None:
    photos = photos_of(given.sets[0], given.data)
    classifier = Classifier(given.model).fit(photos.files, photos.labels)
    real, random = classifier.examples_, np.random.default_rng(0)
    found = np.stack([example.features for example in real])
    spread = found.std(0) * 0.5**0.5

    def noise(rows: int) -> np.ndarray:
        return random.standard_normal((rows, found.shape[1]), np.float32) * spread

    def invented(start: int) -> Iterator[Example]:
        numbers = np.arange(start, min(start + _AT_ONCE, count))
        own = noise(len(numbers)) if ways == count else centres[numbers % ways]
        for number, row in zip(
            numbers.tolist(), found.mean(0) + own + noise(len(own)), strict=True
        ):
            picture, key = real[number % len(real)].thumbnail, random.bytes(16).hex()
            yield Example(
                f"{number}.jpg", number % ways, None, picture, row, key, number=number + 1
            )

    centres = noise(ways if ways < count else 0)
    classifier.remove(real)
    for start in range(0, count, _AT_ONCE):
        classifier.edit(lambda gallery, start=start: gallery.with_placed([*invented(start)]))
    classifier.save(file)


def _measure(given: argparse.Namespace, file: Path, count: int, ways: int) -> list[str]:
    files, process = photos_of(given.sets[0], given.data).files[:_QUERIES], psutil.Process()
    encoder = encoder_of(given.model)
    encoder.cache, queries = False, encoder.all(files[:2])
    embedding, queries = _timed(lambda: encoder.all(files))
    Predictor(gallery_of(encoder, queries, np.arange(len(queries)) % 2)).answers(queries)
    before, encoder = process.memory_info().rss, None  # The file brings the model again.
    gc.collect()
    opening, classifier = _timed(lambda: Classifier.load(file, cache=False))
    classifier.predictor().answers(queries[:1])
    head, _ = _timed(lambda: classifier.predictor().answers(queries))
    adding, written = [], process.io_counters().write_chars
    for image in files[:3]:
        seconds, _ = _timed(lambda x=image: classifier.add_class(0, [x]).save(file))
        adding.append(seconds - embedding / len(files))
    written = (process.io_counters().write_chars - written) / len(adding)
    classifier.predictor().answers(queries[:1])
    memory = (process.memory_info().rss - before) / (count * queries[0].features.nbytes)
    each = (f"{1000 * seconds / len(files):.1f}" for seconds in (head, embedding))
    return [
        f"{opening:.1f}",
        f"{np.median(adding):.2f}",
        f"{written / 1e3:.0f}",
        *each,
        f"{memory:.1f}×",
    ]


def _print_shortlist(given: argparse.Namespace) -> None:
    """On real photos: all the sets' classes together, which a full fit can still take."""
    encoder, sets = encoder_of(given.model), [photos_of(x, given.data) for x in given.sets]
    images = [encoder.all(photos.files) for photos in sets]
    ways = sum(len(photos.classes) for photos in sets)
    print_header(f"{ways} classes", "All the examples, %", "A shortlist, %")
    for shots in 1, 5:
        examples, asked = [], []
        for number, (photos, found) in enumerate(zip(sets, images, strict=True)):
            drawn = photos.draw(np.random.default_rng(0), shots)
            for part, places in zip((examples, asked), drawn, strict=True):
                labels = 1000 * number + photos.labels[places]
                part.extend(zip(picked(found, places), labels, strict=True))
        gallery = gallery_of(encoder, *zip(*examples, strict=True))
        found, truth = np.stack([x.features for x, _ in asked]), [label for _, label in asked]
        rows = gallery.similarities(gallery.directions(found))
        short = [heads.by_shortlist(gallery, *each) for each in zip(found, rows, strict=True)]
        chosen = np.argmax([heads.probabilities(gallery, found), short], 2)
        print_row(
            f"{shots} per class", *percent((np.take(gallery.labels, chosen) == truth).mean(1))
        )


def _timed(work: Callable[[], Any]) -> tuple[float, Any]:
    start, result = time.process_time(), work()
    return time.process_time() - start, result

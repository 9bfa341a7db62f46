"""What it costs to keep a classifier of many classes with ten examples each, in CPU seconds.

    python benchmarks/classifier_scaling.py DATA --classes 100 1000

Ten real photos give the time of embedding, the thumbnails, and the photo that is added. The other
examples' features, and the classes' names, are random vectors of the real ones' size.
"""

import argparse
import io
import resource
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
from photo_sets import SETS, photos_of

from few_shot.core.features import unit
from few_shot.predict import Classifier, leave_one_out
from few_shot.predict.fitted import Fit

SHOTS = 10


def seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def enlarged(fit: Fit, classes: int) -> Fit:
    random, real = np.random.default_rng(0), fit.features()
    noise = random.standard_normal((classes, SHOTS + 1, *real.shape[1:]), np.float32)
    found = real.mean(0) + real.std(0) * (noise[:, :1] + noise[:, 1:])
    examples = [
        replace(each, label=f"{label}", features=row, **dict.fromkeys(keys, f"{label}/{each.name}"))
        for keys in [("name", "pixel_hash")]
        for label, rows in enumerate(found)
        for each, row in zip(fit.examples, rows, strict=True)
    ]
    texts = unit(noise[:, 0, : fit.learner.encoder.text_features])
    names = {f"{label}": row for label, row in enumerate(texts) if fit.learner.reads_names}
    return Fit.learn(fit.embedder, examples, known_names=names)


def measure(small: Classifier, classes: int, photo: bytes, file: Path) -> list[str]:
    classifier = small.copy()
    classifier._fit = enlarged(small._fitted(), classes)
    times = [
        seconds(lambda: classifier.add_class("0", io.BytesIO(photo)).threshold_),
        seconds(lambda: leave_one_out(classifier)),
        seconds(lambda: classifier.save(file)),
    ]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6  # Linux counts kilobytes.
    return [*(f"{each:.1f}" for each in times), f"{file.stat().st_size / 1e6:.0f}", f"{peak:.1f}"]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", metavar="DATA", type=Path)
    parser.add_argument("--model", default="photos")
    parser.add_argument("--classes", type=int, nargs="+", default=[100, 1000])
    given = parser.parse_args()
    first, extra, *photos = (x.content for x in photos_of(SETS["textures"], given.data))
    small = Classifier(given.model, unknown=True).add_class("0", io.BytesIO(first))  # Warms up.
    each = seconds(lambda: small.fit([*map(io.BytesIO, photos[:SHOTS])], ["0"] * SHOTS)) / SHOTS
    print("| Examples | Embedding | Adding one | Leave-one-out | Saving | File, MB | Peak, GB |")
    print("|---|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        small.save(file := Path(folder, "large.classifier"))
        for classes in sorted(given.classes):
            cells = " | ".join(measure(small, classes, extra, file))
            print(f"| {classes * SHOTS:,} | {each * classes * SHOTS:.0f} | {cells} |", flush=True)


if __name__ == "__main__":
    main()

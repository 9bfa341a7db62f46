"""`few-shot distill` with five examples a class, no test images, and two thirds of the rest as the
pile. The student is the one that it chose, or would write with --force. The last third scores it.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import onnxruntime

from benchmarks.sets import add_sets_flag, photos_of, picked, title_of
from benchmarks.tables import print_header, print_row
from few_shot import Classifier
from few_shot.checkpoints import load_model
from few_shot.distill import distill
from few_shot.export import export_model

SETS = "hand_signs", "leaves", "textures", "steel_defects", "birds", "digits"
_COLUMNS = (
    *("Set", "Draw", "Teacher", "Student", "In int8", "Agreement", "Expected loss", "Passed"),
    *("Network", "MB", "Graph's MB", "Known lost", "Other sets caught", "Speed-up", "CPU seconds"),
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", nargs="?", default="photos")
    add_sets_flag(parser, SETS)
    parser.add_argument("--draws", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--max-size", type=float, default=10)
    parser.add_argument("--image-size", type=int)
    parser.add_argument("--epochs", type=int)


def run(given: argparse.Namespace) -> None:
    model, foreign = load_model(given.model), photos_of("objects", given.data, 1).files
    bounds = {name: vars(given)[name] for name in ("max_size", "image_size", "epochs")}
    print_header(*_COLUMNS)
    for name in given.sets:
        photos = photos_of(name, given.data, 60)
        labels = np.array(photos.classes)[photos.labels]
        for draw in given.draws:
            random = np.random.default_rng(draw)
            members = (random.permutation(np.flatnonzero(labels == x)) for x in photos.classes)
            parts = zip(
                *(np.split(x, [5, 5 + (len(x) - 5) * 2 // 3]) for x in members), strict=True
            )
            known, pile, rest = map(np.concatenate, parts)
            teacher = Classifier(model).fit(picked(photos.files, known), labels[known])
            teacher.encoder.all(photos.files)
            queries, truth = picked(photos.files, rest), labels[rest]
            with tempfile.TemporaryDirectory() as folder:
                file, start = Path(folder, "small.classifier"), time.process_time()
                result = distill(
                    teacher, picked(photos.files, pile), file, force=True, verbose=False, **bounds
                )
                seconds, small, own = (
                    time.process_time() - start,
                    Classifier.load(file),
                    result["student"],
                )
                export_model(small, graph := file.with_suffix(".onnx"), int8=True)
                images = np.stack([*map(small.encoder.prepare, queries)])
                shares, familiarity = onnxruntime.InferenceSession(graph).run(
                    None, {"images": images}
                )
                reduced = (small.classes_[shares.argmax(1)] == truth) & (
                    familiarity >= small.threshold_
                )
                sizes = [f"{each.stat().st_size / 1e6:.1f}" for each in (file, graph)]
            right = *(each.predict(queries) == truth for each in (teacher, small)), reduced
            figures = *map(np.mean, right), own["agreement"], own["expected_loss"]
            print_row(
                title_of(name),
                draw,
                *(f"{100 * each:.1f}" for each in figures),
                "yes" if result["passed"] else "no",
                f"{own['network']}, {own['image_size']}",
                *sizes,
                *(
                    f"{100 * np.mean(small.predict(x) == 'unknown'):.1f}"
                    for x in (queries, foreign)
                ),
                f"{result['teacher']['milliseconds'] / own['milliseconds']:.0f}×",
                f"{seconds:.0f}",
            )

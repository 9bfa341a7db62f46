"""What the answer "unknown" loses and catches, by default and with --unknown.

A draw takes examples of all but a fifth of a set's classes, or of --ways of them. It asks about
those classes' other images, about the set's unseen classes, and about all the other sets.
"""

import argparse

import numpy as np

from benchmarks.sets import add_sets_flag, encoder_of, gallery_of, photos_of, picked, title_of
from benchmarks.tables import percent, print_header, print_row, with_interval
from few_shot.predict.predictor import Predictor
from few_shot.predict.unknown import UNKNOWN_RATE, threshold_of

_KIN = {"flowers-val", "flowers-test"}  # Neither counts as another set for the other.
_OF_EACH_OTHER_SET = 30


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", nargs="?", default="photos")
    add_sets_flag(parser)
    parser.add_argument("--ways", type=int)
    parser.add_argument("--shots", type=int, default=5)
    parser.add_argument("--draws", type=int, default=20)


def run(given: argparse.Namespace) -> None:
    encoder, sets = encoder_of(given.model), {x: photos_of(x, given.data) for x in given.sets}
    images, means = {name: encoder.all(photos.files) for name, photos in sets.items()}, []
    kinds = "known lost", "other sets caught", "unseen classes caught"
    print_header("Set", *(f"{rule}: {x}" for rule in ("Default", "`--unknown`") for x in kinds))
    for name, photos in sets.items():
        random, rows, count = np.random.default_rng(0), [], len(photos.classes)
        others = [x for each, x in images.items() if each != name and {each, name} != _KIN]
        for _ in range(given.draws):
            ways = min(given.ways or count - count // 5, count - 1)
            is_seen = np.isin(photos.labels, random.permutation(count)[:ways])
            drawn, queries = (x[is_seen[x]] for x in photos.draw(random, given.shots))
            gallery = gallery_of(encoder, picked(images[name], drawn), photos.labels[drawn])
            some = (picked(x, random.permutation(len(x))[:_OF_EACH_OTHER_SET]) for x in others)
            asked = (
                picked(images[name], queries),
                [image for each in some for image in each],
                picked(images[name], np.flatnonzero(~is_seen)),
            )
            scores = [[x.familiarity for x in Predictor(gallery).answers(each)] for each in asked]
            thresholds = (threshold_of(gallery, rule, UNKNOWN_RATE) for rule in (None, True))
            rows.append([np.less(x, threshold).mean() for threshold in thresholds for x in scores])
        print_row(title_of(name), *map(with_interval, np.transpose(rows)))
        means.append(np.mean(rows, 0))
    print_row("**Mean**", *percent(np.mean(means, 0)))

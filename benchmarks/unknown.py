"""What --unknown loses and catches on the photo sets, beside --reject.

    python benchmarks/unknown.py DATA --features /tmp/features

A draw takes examples of all but a fifth of a set's classes, or of --ways of them. It asks about
those classes' other images, about the set's unseen classes, and about all the other sets.
"""

import argparse
import io
from pathlib import Path

import numpy as np
from photo_sets import SETS, photos_of
from photos import embedded, kept

from few_shot.checkpoints import Model, load_model
from few_shot.metrics import half_width_95
from few_shot.predict.fitted import Embedder, Fit
from few_shot.predict.rows import UNKNOWN_RATE
from few_shot.predict.support import Example

# Two parts of one set, so that neither counts as another set for the other.
_KIN = {"flowers-val", "flowers-test"}


def features_of_set(model: Model, name: str, given: argparse.Namespace) -> tuple[np.ndarray, ...]:
    """Features [N,F], classes' numbers [N], and whether the set keeps each for testing [N]."""
    photos, folder = photos_of(SETS[name], given.data), given.features
    file = folder and folder / model.card.backbone.backbone / f"{name}.npz"
    sources = [io.BytesIO(photo.content) for photo in photos]
    found = kept(file, [photo.key for photo in photos], lambda: embedded(model, sources))
    labels = np.unique([photo.name for photo in photos], return_inverse=True)[1]
    return found, labels, np.array([photo.part > 0 for photo in photos])


def fit_of(embedder: Embedder, found: np.ndarray, labels: np.ndarray) -> Fit:
    """What `Classifier.fit` makes of images that have those features."""
    examples = [
        Example(str(number), int(label), None, b"", number, None, str(number), False, row)
        for number, (row, label) in enumerate(zip(found, labels, strict=True))
    ]
    return Fit.learn(embedder, examples)


def familiarities(fit: Fit, found: np.ndarray) -> np.ndarray:
    return np.array([near.similarity for (near,) in fit.nearest(found, 1)])


def one_draw(fit: Fit, known: np.ndarray, unseen: np.ndarray, others: list, rate: float) -> list:
    """The shares lost, and caught of other sets and of unseen classes; then --reject's two."""

    def caught(score, threshold: float) -> list[float]:
        foreign = np.mean([np.mean(score(each) < threshold) for each in others])
        return [foreign, np.mean(score(unseen) < threshold)]

    def confidence(found: np.ndarray) -> np.ndarray:
        return fit.probabilities(found).max(1)

    lost = np.mean(familiarities(fit, known) < fit.threshold(rate))
    # The P that loses as many of these very images, or else the rate. No user could know it.
    best_p = np.quantile(confidence(known), max(lost, rate))
    by_distance = caught(lambda found: familiarities(fit, found), fit.threshold(rate))
    return [lost, *by_distance, *caught(confidence, best_p)]


def score_set(embedder: Embedder, name: str, sets: dict, given: argparse.Namespace) -> np.ndarray:
    """[draws, the five shares of `one_draw`]"""
    (found, labels, held), random, rows = sets[name], np.random.default_rng(0), []
    others = [x for each, (x, *_) in sets.items() if each != name and {each, name} != _KIN]
    count = labels.max() + 1
    for _ in range(given.draws):
        classes = random.permutation(count)[: given.ways or count - max(count // 5, 1)]
        pools = (np.flatnonzero((labels == each) & ~held) for each in classes)
        drawn = np.concatenate([random.permutation(pool)[: given.shots] for pool in pools])
        seen = np.isin(labels, classes)
        known = seen & (held if held.any() else ~np.isin(np.arange(len(labels)), drawn))
        fit = fit_of(embedder, found[drawn], labels[drawn])
        some = [random.permutation(each)[:50] for each in others]
        rows.append(one_draw(fit, found[known], found[~seen], some, given.unknown_rate))
    return 100 * np.array(rows)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", metavar="DATA", type=Path)
    parser.add_argument("--model", default="photos")
    parser.add_argument("--features", type=Path, help="a folder to keep the features in")
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    parser.add_argument("--ways", type=int)
    parser.add_argument("--shots", type=int, default=5)
    parser.add_argument("--draws", type=int, default=20)
    parser.add_argument("--unknown-rate", type=float, default=UNKNOWN_RATE)
    given = parser.parse_args()
    embedder = Embedder(load_model(given.model), invert=False)
    sets = {name: features_of_set(embedder.model, name, given) for name in given.sets}
    print("| Set | Known lost | Other sets caught | Unseen classes caught | `--reject`: other sets "
          "| `--reject`: unseen classes |\n|---|---|---|---|---|---|")  # fmt: skip
    means = []
    for name in sets:
        rows = score_set(embedder, name, sets, given)
        cells = (f"{each.mean():.1f} ± {half_width_95(each):.1f}" for each in rows.T)
        print(f"| {name}{' †' * SETS[name].choosing} | {' | '.join(cells)} |", flush=True)
        means.append(rows.mean(0))
    print(f"| **Mean** | {' | '.join(f'{each:.1f}' for each in np.mean(means, 0))} |")


if __name__ == "__main__":
    main()

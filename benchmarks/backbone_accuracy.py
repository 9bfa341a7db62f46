"""The pretrained backbones with no training: their temperatures, accuracy and calibration.

    python benchmarks/backbone_accuracy.py flowers.zip steel_defects.zip --features /tmp/features

The first data set needs val/ and test/ folders; its validation classes choose the temperature.
"""

import argparse
from pathlib import Path

import numpy as np
import paddle
import paddle.nn.functional as F
from tqdm import tqdm

from few_shot.checkpoints import Model, load_model
from few_shot.checkpoints.published import pretrained_backbones
from few_shot.core.drawing import EpisodeDrawer, EpisodeShape
from few_shot.core.logistic import best_temperature
from few_shot.datasets.catalogue import load_splits
from few_shot.metrics import half_width_95

WAYS, QUERIES, BINS = 5, 15, 15


def embedded(model: Model, dataset: Path, part: str, folder: Path | None) -> tuple[np.ndarray, ...]:
    """Each image's features [N,F], and the number of images in each class."""
    classes = load_splits(dataset, settings=model.card.images, for_scoring=True).part(part)
    kept = folder and folder / f"{model.card.backbone.backbone}-{dataset.stem}-{part}.npy"
    if kept and kept.exists():
        return np.load(kept), classes.counts
    batches = np.array_split(np.arange(len(classes.pixels)), -(-len(classes.pixels) // 4))
    images = (
        paddle.to_tensor(classes.images(each)) for each in tqdm(batches, leave=False, disable=None)
    )
    features = np.concatenate([model.learner.embed(each).numpy() for each in images])
    if kept:
        kept.parent.mkdir(parents=True, exist_ok=True)
        np.save(kept, features)
    return features, classes.counts


def episode_logits(
    model: Model, features: np.ndarray, counts: np.ndarray, shots: int, episodes: int
) -> np.ndarray:
    """[E,Q,K], on the episodes that `few-shot eval` draws."""
    drawer = EpisodeDrawer(counts, EpisodeShape(shots, WAYS, QUERIES))
    drawn = features[drawer.draw(np.random.default_rng(0), episodes)]
    labels = np.tile(np.eye(WAYS, dtype=np.float32).repeat(shots, 0), (episodes, 1, 1))
    support, query = map(paddle.to_tensor, np.split(drawn, [WAYS * shots], axis=1))
    state = model.learner.summarise(support, paddle.to_tensor(labels))
    return model.learner.score(state, query).numpy()


def calibration_error(logits: np.ndarray, right: np.ndarray) -> float:
    """The gap between confidence and accuracy, over equal bins of confidence, weighted by size."""
    confidence = F.softmax(paddle.to_tensor(logits)).numpy().max(-1).ravel()
    bins = np.minimum(confidence * BINS, BINS - 1).astype(int)
    return float(abs(np.bincount(bins, confidence - right.ravel())).sum() / right.size)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("datasets", nargs="+", type=Path, help="folders or zips")
    parser.add_argument(
        "--backbones",
        nargs="+",
        choices=pretrained_backbones(),
        default=list(pretrained_backbones()),
    )
    parser.add_argument("--episodes", type=int, default=600)
    parser.add_argument("--features", type=Path, help="a folder to keep the features in")
    given = parser.parse_args()

    labels, notes = np.arange(WAYS).repeat(QUERIES), []
    print("| Backbone | Data | 1 shot, % | 5 shots, % | ECE, 1 shot | ECE, 5 shots |")
    print("|---|---|---|---|---|---|")
    for name in given.backbones:
        model = load_model(name)
        shipped = model.card.options.temperature
        validation = embedded(model, given.datasets[0], "val", given.features)
        change = best_temperature(episode_logits(model, *validation, 5, given.episodes), labels)
        notes.append(f"{name}: validation chooses {shipped * change:.3g}; it ships with {shipped}.")
        for dataset in given.datasets:
            test, accuracies, errors = embedded(model, dataset, "test", given.features), [], []
            for shots in 1, 5:
                logits = episode_logits(model, *test, shots, given.episodes)
                right = logits.argmax(-1) == labels
                accuracies.append(
                    f"{100 * right.mean():.1f} ± {100 * half_width_95(right.mean(1)):.1f}"
                )
                errors.append(f"{calibration_error(logits, right):.3f}")
            print(f"| `{name}` | {dataset.stem} | {' | '.join(accuracies + errors)} |", flush=True)
    print("\nTemperatures:", *notes, sep="\n")


if __name__ == "__main__":
    with paddle.no_grad():
        main()

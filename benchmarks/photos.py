"""The pretrained models on eight photo sets, with all of a set's classes at once.

    python benchmarks/photos.py DATA --features /tmp/features

DATA holds the archives that photo_sets.py lists. In place of that table, `--names` prints what
wrong names cost, and `--frames` scores classes that differ only in the outer fifth of a 4:1 frame.
"""

import argparse
import io
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
from photo_sets import SETS, Photo, photos_of
from PIL import Image
from tqdm import tqdm

from few_shot.checkpoints import Model, load_model
from few_shot.core import features
from few_shot.datasets import prepare_image
from few_shot.metrics import half_width_95

MODELS = ("resnet18", "dinov2-small", "photos")
BINS = 15


def kept(file: Path | None, keys: list[str], compute: Callable[[], np.ndarray]) -> np.ndarray:
    """What `compute` gives for `keys`, from `file` if an earlier run left it there."""
    if file and file.exists() and (stored := np.load(file))["keys"].tolist() == keys:
        return stored["features"]
    found = compute()
    if file:
        file.parent.mkdir(parents=True, exist_ok=True)
        np.savez(file, keys=keys, features=found)
    return found


def embedded(model: Model, sources: Iterable) -> np.ndarray:
    bar = tqdm(sources, leave=False, disable=None)
    return features.extract(model.learner, (prepare_image(x, model.card.images) for x in bar))


def calibration_error(confidence: np.ndarray, right: np.ndarray) -> float:
    """The gap between confidence and accuracy, over equal bins of confidence, weighted by size."""
    bins = np.minimum(confidence.ravel() * BINS, BINS - 1).astype(int)
    return float(abs(np.bincount(bins, (confidence - right).ravel())).sum() / right.size)


def scored(
    model: Model, x: np.ndarray, photos: list[Photo], shots: int, episodes: int, names=None
) -> tuple[float, float, float]:
    """Accuracy and its interval in %, and ECE. Every model meets the same episodes."""
    labels = np.unique([photo.name for photo in photos], return_inverse=True)[1]
    parts, random = np.array([photo.part for photo in photos]), np.random.default_rng(0)
    pools = np.stack([np.flatnonzero((labels == k) & (parts == 0)) for k in np.unique(labels)])
    one_hot, confidence, right = np.eye(len(pools)).repeat(shots, 0), [], []
    for _ in range(episodes):
        drawn = random.permuted(pools, axis=1)
        queries = np.flatnonzero(parts) if parts.any() else drawn[:, shots:].ravel()
        state = features.adapt(model.learner, x[drawn[:, :shots].ravel()], one_hot, names)
        answers = features.answers(model.learner, state, x[queries])
        confidence.append(answers.max(1))
        right.append(answers.argmax(1) == labels[queries])
    accuracies, error = (
        100 * np.mean(right, 1),
        calibration_error(*map(np.array, (confidence, right))),
    )
    return accuracies.mean(), half_width_95(accuracies), error


def read_set(model: Model, name: str, given: argparse.Namespace) -> tuple:
    """The features [N,F], their photos, and the classes' names [K,D] or None."""
    photos, learner = photos_of(SETS[name], given.data), model.learner
    classes, folder = sorted({photo.name for photo in photos}), given.features
    files = [
        folder and folder / model.card.backbone.backbone / f"{name}{x}.npz" for x in ("", "-names")
    ]
    sources = [io.BytesIO(photo.content) for photo in photos]
    x = kept(files[0], [photo.key for photo in photos], lambda: embedded(model, sources))
    if not learner.reads_names:
        return x, photos, None
    names = kept(files[1], classes, lambda: _or_empty(learner.embed_names(classes)))
    return x, photos, names if names.size else None


def score_set(model: Model, name: str, given: argparse.Namespace) -> np.ndarray:
    """[shots, without names and perhaps with them, the three figures of `scored`]"""
    x, photos, names = read_set(model, name, given)
    priors = [None, names] if model.learner.reads_names else [None]
    return np.array(
        [[scored(model, x, photos, n, given.episodes, prior) for prior in priors] for n in (1, 5)]
    )


def _or_empty(names: np.ndarray | None) -> np.ndarray:
    return np.empty(0) if names is None else names


def print_sets(given: argparse.Namespace) -> None:
    by_model = [[score_set(m, name, given) for name in SETS] for m in map(load_model, MODELS)]
    table = np.concatenate(by_model, axis=2)
    choosing = np.array([each.choosing for each in SETS.values()])
    for shots, rows in zip(("1 shot", "5 shots"), table.swapaxes(0, 1), strict=True):
        print(f"\n| {shots} | `resnet18` | `dinov2-small` | `photos --no-names` | `photos` | ECE |")
        print("|---|---|---|---|---|---|")
        for name, chosen_on, row in zip(SETS, choosing, rows, strict=True):
            cells = " | ".join(f"{mean:.1f} ± {reach:.1f}" for mean, reach, _ in row)
            title = f"{name} †" if chosen_on else name
            print(f"| {title} | {cells} | {row[2, 2]:.3f}, {row[3, 2]:.3f} |")
        for name, row in ("Mean", rows.mean(0)), ("Mean without †", rows[~choosing].mean(0)):
            cells = " | ".join(f"{mean:.1f}" for mean in row[:, 0])
            print(f"| **{name}** | {cells} | {row[2, 2]:.3f}, {row[3, 2]:.3f} |")
    print("\n† Used to choose the settings of `photos`. ECE is its own, without and with names.")


def print_names(given: argparse.Namespace) -> None:
    """The change in accuracy from having no names, on the sets whose classes have some."""
    model, random = load_model("photos"), np.random.default_rng(0)
    sets = [each for name in SETS if (each := read_set(model, name, given))[2] is not None]
    changes: dict[str, list] = {}
    for x, photos, names in sets:
        others = np.concatenate([each[2] for each in sets if each[2] is not names])
        strange, odd = random.permutation(others)[: len(names)], np.arange(len(names))[:, None] % 2
        kinds = {
            "Each class has another's": np.roll(names, 1, axis=0),
            "All are from other sets": strange,
            "Half are from other sets": np.where(odd, strange, names),
            "Half are numbers": names * (1 - odd),
        }
        plain, *named = (
            np.array([scored(model, x, photos, n, given.episodes, prior)[0] for n in (1, 5)])
            for prior in (None, *kinds.values())
        )
        for kind, accuracies in zip(kinds, named, strict=True):
            changes.setdefault(kind, []).append(accuracies - plain)
    print("| Names | 1 shot, mean | worst set | 5 shots, mean | worst set |\n|---|---|---|---|---|")
    for kind, rows in changes.items():
        cells = (f"{each.mean():+.1f} | {each.min():+.1f}" for each in np.transpose(rows))
        print(f"| {kind} | {' | '.join(cells)} |")


def wide_frame(tiles: list[Photo], corners: np.ndarray) -> Image.Image:
    """Five photos side by side in 800×200, each cut to nine tenths from its corner [5,2]."""
    frame = Image.new("RGB", (800, 200))
    for place, (tile, (left, top)) in enumerate(zip(tiles, corners, strict=True)):
        image = Image.open(io.BytesIO(tile.content))
        box = np.multiply((left, top, left + 0.9, top + 0.9), image.size * 2)
        frame.paste(image.resize((160, 200), box=tuple(box)), (160 * place, 0))
    return frame


def print_frames(given: argparse.Namespace) -> None:
    """Four textures fill a frame, but for a flower of the class in its first fifth."""
    flowers, fillers = (photos_of(SETS[name], given.data) for name in ("flowers-test", "textures"))
    classes, random = sorted({photo.name for photo in flowers})[:4], np.random.default_rng(0)
    photos, models = [x for x in flowers if x.name in classes], [*map(load_model, MODELS[1:])]
    drawn = random.choice(len(fillers), (len(photos), 4))
    corners, first = random.uniform(0, 0.1, (len(photos), 5, 2)), [0] * len(photos)
    scenes = {
        "still": (drawn[first], corners[first]),
        "shifting": (drawn[first], corners),
        "changing": (drawn, corners),
    }
    for scene, rests in scenes.items():
        frames = [
            wide_frame([photo, *(fillers[i] for i in rest)], corner)
            for photo, rest, corner in zip(photos, *rests, strict=True)
        ]
        for name, model in zip(MODELS[1:], models, strict=True):
            x = embedded(model, frames)
            for shots in 1, 5:
                mean, reach, _ = scored(model, x, photos, shots, given.episodes)
                task = f"{len(classes)}-way {shots}-shot, {scene} textures"
                print(f"{name}, {task}: {mean:.1f} ± {reach:.1f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", metavar="DATA", type=Path)
    parser.add_argument("--features", type=Path, help="a folder to keep the features in")
    parser.add_argument("--episodes", type=int, default=20)
    for flag, show in ("--names", print_names), ("--frames", print_frames):
        parser.add_argument(flag, dest="show", action="store_const", const=show)
    arguments = parser.parse_args()
    (arguments.show or print_sets)(arguments)

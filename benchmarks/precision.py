"""What int8 costs `photos` on the photo sets, in the package and in an exported graph.

    python benchmarks/precision.py DATA int8.onnx --features /tmp/features

DATA is as for photos.py. The graph is from `few-shot export photos --graph encoder --int8`, with
any examples. The head goes by the examples alone, with all of a set's classes at once.
"""

import argparse
import functools
import io
from pathlib import Path

import numpy as np
from photo_sets import SETS, Photo, photos_of
from photos import embedded, kept, scored

from few_shot.checkpoints import Model, load_model
from few_shot.core import features
from few_shot.datasets import prepare_image

FORMS = ("float32", "int8", "onnx-int8")


@functools.cache
def model_in(precision: str) -> Model:
    return load_model("photos", names=False, precision=precision)


def features_in(form: str, photos: list[Photo], graph: Path) -> np.ndarray:
    sources = [io.BytesIO(photo.content) for photo in photos]
    if form != "onnx-int8":
        return embedded(model_in(form), sources)
    import onnxruntime

    session = onnxruntime.InferenceSession(graph, providers=["CPUExecutionProvider"])
    images = (prepare_image(source, model_in("float32").card.images) for source in sources)
    return np.concatenate([session.run(None, {"images": image[None]})[0] for image in images])


def disagreement(exact: np.ndarray, reduced: np.ndarray, photos: list[Photo]) -> np.ndarray:
    """[queries,2]: how far the probabilities move, and whether the label does, between two CPUs.

    That is for classifiers fitted in int8, to one and to five examples a class.
    """
    learner, rows = model_in("float32").learner, []
    labels = np.unique([photo.name for photo in photos], return_inverse=True)[1]
    for shots in 1, 5:
        chosen = np.concatenate([np.flatnonzero(labels == k)[:shots] for k in np.unique(labels)])
        state = features.adapt(learner, reduced[chosen], np.eye(labels.max() + 1)[labels[chosen]])
        a, b = (features.answers(learner, state, np.delete(x, chosen, 0)) for x in (exact, reduced))
        rows.append(np.column_stack([abs(a - b).max(1), a.argmax(1) != b.argmax(1)]))
    return np.concatenate(rows)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", metavar="DATA", type=Path)
    parser.add_argument("graph", type=Path)
    parser.add_argument("--features", type=Path, help="a folder to keep the features in")
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    parser.add_argument("--episodes", type=int, default=20)
    given, table, moves = parser.parse_args(), {}, []
    for name in given.sets:
        photos, found = photos_of(SETS[name], given.data), []
        for form in FORMS:
            file = given.features and given.features / form / f"{name}.npz"
            compute = functools.partial(features_in, form, photos, given.graph)
            found.append(kept(file, [photo.key for photo in photos], compute))
        model = model_in("float32")
        table[name] = [
            [scored(model, x, photos, n, given.episodes)[0] for x in found] for n in (1, 5)
        ]
        moves.append(disagreement(*found[:2], photos))
    print("| Set | 1 shot, % | int8 | `--int8` | 5 shots, % | int8 | `--int8` |")
    print("|---|---|---|---|---|---|---|")
    for name, row in {**table, "**Mean**": np.mean([*table.values()], 0)}.items():
        cells = (f"{exact:.1f} | {a - exact:+.2f} | {b - exact:+.2f}" for exact, a, b in row)
        print(f"| {name} | {' | '.join(cells)} |")
    sizes, changed = np.concatenate(moves).T
    print(
        f"\nOf {len(sizes)} answers, {changed.mean():.2%} change their label between int8 and "
        f"float32. The probabilities move by {np.median(sizes):.4f} at the median, by "
        f"{np.quantile(sizes, 0.99):.3f} at the 99th percentile, and by {sizes.max():.3f} at most."
    )


if __name__ == "__main__":
    main()

"""Label a large folder on several machines, with Ray Data.

    pip install "ray[data]"
    python examples/label_with_ray.py fruit.classifier pile/ answers/ --workers 8

Every machine must see the file and the folders at the same paths. `answers/` gets Parquet files.
"""

import argparse
from pathlib import Path

import pyarrow as pa
import ray

from few_shot import Classifier, FewShotError
from few_shot.datasets.files import list_images
from few_shot.ops import set_threads

BATCH = 64
COLUMNS = pa.schema({"path": "string", "label": "string", "probability": "f4", "error": "string"})


class Labeller:
    def __init__(self, file: Path) -> None:
        set_threads(1)  # Ray gives each worker one core.
        self.classifier = Classifier.load(file, cache=False)

    def __call__(self, batch: pa.Table) -> pa.Table:
        paths = batch["item"].to_pylist()
        rows = [
            {"path": path, "error": str(answer)}
            if isinstance(answer, FewShotError)
            else {
                "path": path,
                "label": str(answer.label),
                "probability": answer.probabilities.max(),
            }
            for path, answer in zip(paths, self.classifier.answer_each(paths), strict=True)
        ]
        return pa.Table.from_pylist(rows, COLUMNS)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name in "classifier", "images", "out":
        parser.add_argument(name, type=lambda text: Path(text).resolve())
    parser.add_argument("--workers", type=int, default=2)
    given = parser.parse_args()
    if given.out.exists():
        parser.error(f"{given.out} exists already. Name a new folder for the answers.")

    paths = [str(path) for path in list_images(given.images)]
    answers = ray.data.from_items(paths, override_num_blocks=len(paths) // BATCH + 1).map_batches(
        Labeller,
        fn_constructor_args=[given.classifier],
        compute=ray.data.ActorPoolStrategy(size=given.workers),
        num_cpus=1,
        batch_size=None,
        batch_format="pyarrow",
    )
    # Writing asks for no core, since the workers may hold them all.
    answers.write_parquet(str(given.out), mode="error", ray_remote_args={"num_cpus": 0})

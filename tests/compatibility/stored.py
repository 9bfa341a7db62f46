"""The files of a format, as the release that brought it in wrote them.

`python -m tests.compatibility.stored` writes those of a new format. Never write them again.
"""

import json
import shutil
import tempfile
from pathlib import Path

import numpy as np

from few_shot.checkpoints.card import FORMAT_VERSION
from few_shot.datasets import draw_glyph
from few_shot.predict import Classifier, heads
from few_shot.train import train

FOLDER = Path(__file__).parent
RUN_EPOCHS = 2

_SMALL = {
    "dataset": "glyphs",
    "width": 4,
    "epochs": RUN_EPOCHS,
    "episodes_per_epoch": 10,
    "lr": 0.01,
    "k_train": 3,
    "q_train": 2,
    "k_val": 3,
    "q_val": 2,
    "val_episodes": 10,
    "test_episodes": 10,
    "report": False,
    "threads": 1,
}
_MODELS = {
    "matching": {"fce": True, "learn_scale": True, "temperature": 0.1},
    "maml": {"meta_batch_size": 2, "learn_inner_lr": True, "inner_val_steps": 1},
    "baseline": {"norm": "group"},
    "mahalanobis": {},
    "fedsnet": {"image_size": 32},
}


def probabilities(model):
    """The head's, for one query of three new characters, from two examples of each: [3,3]."""
    characters = [600, 601, 602]
    examples = [draw_glyph(character, hand) for hand in (0, 1) for character in characters]
    classifier = Classifier(model).fit(examples, characters * 2)
    queries = classifier.encoder.all([draw_glyph(character, 2) for character in characters])
    return heads.probabilities(classifier.gallery_, np.stack([x.features for x in queries]))


def write(folder):
    folder.mkdir()
    train(out=folder / "run", **_SMALL)
    (folder / "run" / ".lock").unlink(missing_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        shutil.copytree(folder / "run", Path(scratch, "run"))
        train(out=Path(scratch, "run"), resume=True, epochs=RUN_EPOCHS + 1, report=False)
        shutil.copy(Path(scratch, "run", "log.csv"), folder / "extended.csv")
        for method, options in _MODELS.items():
            train(out=Path(scratch, method), method=method, **_SMALL, **options)
            shutil.copy(Path(scratch, method, "best.safetensors"), folder / f"{method}.safetensors")
    models = ["run", "run/last.safetensors", *(f"{method}.safetensors" for method in _MODELS)]
    lines = [f'"{model}": {json.dumps(probabilities(folder / model).tolist())}' for model in models]
    (folder / "probabilities.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    write(FOLDER / f"format{FORMAT_VERSION}")

"""The classifier files of a format, as the release that brought it in wrote them.

`python -m tests.compatibility.classifiers` writes those of a new format. Never write them again.
"""

import json

from few_shot.checkpoints import load_model
from few_shot.checkpoints.container import CLASSIFIER_FORMAT
from few_shot.datasets import draw_glyph
from few_shot.predict import Classifier
from tests.compatibility.stored import FOLDER

CHARACTERS = [600, 601, 602]


def answers(classifier):
    """For a new drawing of each class, and for one of another character."""
    queries = [draw_glyph(character, 2) for character in [*CHARACTERS, 603]]
    return {
        "labels": ["unknown" if x.rejected else x.label for x in classifier.answer_each(queries)],
        "probabilities": classifier.predict_proba(queries).tolist(),
        "familiarity": classifier.familiarity(queries).tolist(),
        "threshold": classifier.threshold_,
    }


def write(folder):
    folder.mkdir()
    own = load_model(FOLDER / "format1" / "baseline.safetensors")
    classifiers = {
        "published": (Classifier("proto-omniglot", unknown=True), ["a", "b", "汉字"]),
        "ridge": (Classifier(load_model("proto-omniglot", "ridge"), reject=0.6), ["a", "b", "c"]),
        "own-weights": (Classifier(own, unknown=True, unknown_rate=0.2), CHARACTERS),
    }
    examples, lines = [draw_glyph(each, hand) for hand in (0, 1) for each in CHARACTERS], []
    for name, (classifier, labels) in classifiers.items():
        classifier.fit(examples, labels * 2).save(folder / f"{name}.classifier")
        lines.append(f'"{name}.classifier": {json.dumps(answers(classifier))}')
    (folder / "answers.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    write(FOLDER / f"classifier{CLASSIFIER_FORMAT}")

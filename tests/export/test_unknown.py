"""A classifier file's graph says "unknown" where the classifier does."""

import shutil
import sys

import numpy as np
from PIL import Image

from few_shot.datasets import draw_glyph
from few_shot.export.__main__ import main
from few_shot.predict import Classifier
from tests.export.agreement import in_both_formats
from tests.predict.samples import SHOTS, save, write_support


@in_both_formats(
    "model classes",
    [("proto-omniglot", 4, "onnx"), ("omniglot-best", 1, "paddle"), ("maml-omniglot", 4, "")],
)
def test_the_example_prints_the_classifiers_answers(
    model, classes, format, out, open_graph, example, tmp_path, capsys, monkeypatch
):
    support = write_support(tmp_path / "examples", dict.fromkeys(list(SHOTS)[:classes], 4))
    drawn = [draw_glyph(character, 9) for character in range(8)] + [Image.new("L", (9, 9), 255)]
    images = [str(save(image, tmp_path / f"{number}.png")) for number, image in enumerate(drawn)]
    classifier = Classifier(model, unknown=True).fit(support)
    by_distance = classifier.predict(images) == "unknown"
    assert by_distance[-1] and 1 < by_distance.sum() < len(images)
    if classes > 1:  # So lax a threshold leaves some images to --reject.
        classifier.set_params(unknown_rate=1e-9, reject=0.9)
        assert (classifier.predict(images)[:-1] == "unknown").any()
    classifier.save(file := tmp_path / "kept.classifier")
    shutil.rmtree(support)

    assert main([str(file), "--out", str(out), "--format", format]) == 0
    assert "below a familiarity" in capsys.readouterr().out
    monkeypatch.setattr(sys, "argv", ["example", str(out), *images])
    example("deploy_onnxruntime").main(open_graph, None)
    rows = [line.split("\t") for line in capsys.readouterr().out.splitlines()]
    assert [row[0] for row in rows] == classifier.predict(images).tolist()
    expected = classifier.familiarity(images)
    np.testing.assert_allclose([float(row[2]) for row in rows], expected, atol=1e-4)

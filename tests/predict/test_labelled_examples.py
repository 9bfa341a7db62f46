"""Examples as people keep them, through every command that takes --support."""

import csv
import json

import numpy as np
import paddle
import pytest
from PIL import Image

from few_shot import FewShotError
from few_shot.checkpoints import load_model
from few_shot.convert.__main__ import main as convert_main
from few_shot.datasets import draw_glyph
from few_shot.eval.__main__ import main as eval_main
from few_shot.export.__main__ import main as export_main
from few_shot.predict import Classifier
from tests.datasets.folders import zipped
from tests.predict.samples import CLASSES, read_csv, save, write_support


def test_a_zip_a_table_and_a_training_part_give_the_folders_answers(
    predict, support, queries, tmp_path
):
    table = tmp_path / "labels.csv"
    rows = [f"{file.relative_to(tmp_path)},{file.parent.name}\n" for file in support.glob("*/*")]
    table.write_text("filename,label\n" + "".join(rows), "utf-8")
    write_support(tmp_path / "parts/seg_train")
    write_support(tmp_path / "parts/seg_test", {"other": 1, "more": 1})
    _, expected, _ = predict(*queries)
    for source in zipped(support, tmp_path / "examples.zip"), table, tmp_path / "parts":
        status, out, err = predict(*queries, "--support", source)
        assert (status, out) == (0, expected)
    assert "its training part is used" in err


def test_corrected_answers_are_the_next_examples(predict, model_file, queries, tmp_path):
    table = tmp_path / "answers.csv"
    predict(*queries, "--csv", table)
    rows = [row | {"label": name} for row, name in zip(read_csv(table), "wxyz", strict=True)]
    with table.open("w", encoding="gb18030", newline="") as file:
        writer = csv.DictWriter(file, rows[0], delimiter=";")
        writer.writeheader()
        writer.writerows(rows)
    status, out, _ = predict(*queries, "--support", table, "--encoding", "gb18030", "--json")
    assert (status, [row["label"] for row in json.loads(out)]) == (0, [*"wxyz"])


def test_the_examples_table_is_not_replaced(predict, queries, tmp_path):
    table = tmp_path / "labels.csv"
    table.write_text(text := f"path,label\n{queries[0]},a\n{queries[1]},b\n", "utf-8")
    status, _, err = predict(*queries, "--support", table, "--csv", table)
    assert (status, table.read_text("utf-8")) == (2, text)
    assert "would replace the examples' table" in err


def test_eval_and_export_take_the_encoding(model_file, tmp_path, capsys):
    archive = zipped(write_support(tmp_path / "d", {"XXXX": 2, "ok": 2}), tmp_path / "d.zip")
    archive.write_bytes(archive.read_bytes().replace(b"XXXX", "划痕".encode("gbk")))
    arguments = [str(model_file), "--support", str(archive), "--encoding"]
    assert eval_main([*arguments, "gbk", "--json"]) == 0
    score = json.loads(capsys.readouterr().out)
    assert [each["label"] for each in score["classes"]] == ["ok", "划痕"]
    out = ["--format", "paddle", "--out", str(tmp_path / "graph")]
    assert export_main([*arguments, "ascii", *out]) == 2
    assert "are not in ascii" in capsys.readouterr().err


def test_every_damaged_example_is_named(predict, support, queries):
    for name in CLASSES[1:]:
        (support / name / "bad.png").write_text("damaged")
    status, _, err = predict(*queries)
    assert (status, err.count("bad.png")) == (2, 3)


def test_an_example_in_two_classes_is_warned_of(predict, support, queries):
    save(draw_glyph(0, 0), support / CLASSES[1] / "copy.png")
    assert "1 image(s) are in two classes" in predict(*queries)[2]


def test_twelve_bits_give_the_answers_of_eight(predict, model_file, queries, tmp_path):
    def deepen(image):
        return Image.fromarray(np.asarray(image.convert("L")).astype(np.uint16) << 4)

    def soften(image):
        return image.convert("L").resize((40, 40), Image.Resampling.BILINEAR)

    shallow = write_support(tmp_path / "8/examples", change=soften)
    deep = write_support(tmp_path / "12/examples", change=lambda image: deepen(soften(image)))
    _, expected, _ = predict(*queries, "--support", shallow)
    assert predict(*queries, "--support", deep)[1] == expected
    assert predict(*queries, "--support", deep, "--bit-depth", 12) == (0, expected, "")
    convert_main([str(model_file), "--bit-depth", "12", f"{tmp_path}/camera.safetensors"])
    assert load_model(tmp_path / "camera.safetensors").card.images.bit_depth == 12


@pytest.mark.parametrize(
    "form", [lambda y: y, lambda y: y[:, None], list], ids=["N", "N,1", "list"]
)
def test_paddle_tensors_are_images_and_labels(model_file, form):
    images = np.stack([np.asarray(draw_glyph(i, 0).convert("L"))[None] for i in range(3)]) / 255
    labels = np.array([7, 8, 9])
    expected = Classifier(model_file).fit(images, labels).predict_proba(images)
    tensor = paddle.to_tensor(images)
    classifier = Classifier(model_file).fit(tensor, form(paddle.to_tensor(labels)))
    assert classifier.classes_.tolist() == [7, 8, 9]
    np.testing.assert_array_equal(classifier.predict_proba(tensor), expected)
    assert classifier.predict(tensor[1, 0]).tolist() == [8]
    with pytest.raises(FewShotError, match="label must be text or a number"):
        classifier.fit(tensor, paddle.eye(3))

import json

import numpy as np
import pytest
from wcwidth import wcswidth

from few_shot import FewShotError
from few_shot.predict import Classifier
from tests.predict.samples import read_csv


def test_only_answers_below_the_threshold_are_unknown(model_file, support, queries):
    plain = Classifier(model_file).fit(support)
    labels, chances = plain.predict(queries), plain.predict_proba(queries)
    best = chances.max(1).tolist()
    classifier = Classifier(model_file, reject=sorted(best)[2]).fit(support)
    expected = [
        "unknown" if chance < classifier.reject else label
        for label, chance in zip(labels, best, strict=True)
    ]
    assert expected.count("unknown") == 2
    assert classifier.predict(queries).tolist() == expected
    assert classifier.classes_.tolist() == plain.classes_.tolist()
    np.testing.assert_array_equal(classifier.predict_proba(queries), chances)
    classifier.reject = float(np.nextafter(classifier.reject, 1))
    assert classifier.predict(queries).tolist().count("unknown") == 3
    classifier.reject = 0
    assert classifier.predict(queries).tolist() == labels.tolist()


@pytest.mark.parametrize("labels", [["a", "b", "c", "d"], [1, 2, 3, 4]])
def test_labels_keep_their_type_beside_unknown(model_file, queries, labels):
    classifier = Classifier(model_file).fit(queries, labels)
    best = classifier.predict_proba(queries).max(1)
    classifier.reject = best.max()
    expected = ["unknown" if labels[0] == "a" else -1] * 4
    expected[best.argmax()] = labels[best.argmax()]
    assert classifier.predict(queries).tolist() == expected
    assert classifier.predict([]).shape == (0,)


def test_every_output_says_unknown_and_keeps_the_closest_class(predict, queries, tmp_path):
    plain = json.loads(predict(*queries, "--json", "--top", 2)[1])
    threshold = sorted(row["probability"] for row in plain)[2]
    expected = [
        row | {"label": "unknown", "rejected": True, "closest": row["label"]}
        if row["probability"] < threshold
        else row
        for row in plain
    ]
    flags = "--top", 2, "--reject", threshold
    status, out, err = predict(*queries, *flags, "--json")
    assert (status, json.loads(out), err) == (0, expected, "")

    predict(*queries, tmp_path / "gone.png", *flags, "--csv", tmp_path / "out.csv")
    *lines, failed = read_csv(tmp_path / "out.csv")
    assert (failed["label"], failed["closest"], "gone.png" in failed["error"]) == ("", "", True)
    header, *table = predict(*queries, *flags)[1].splitlines()
    assert header.split()[-2:] == ["closest", "path"]
    for row, line, text in zip(expected, lines, table, strict=True):
        closest = row.get("closest", "")
        assert (line["label"].lstrip("'"), line["closest"].lstrip("'")) == (row["label"], closest)
        start = text.removesuffix(row["path"])
        assert start.startswith(row["label"]) and start.rstrip().endswith(closest)
        assert wcswidth(start) == header.index("path")


@pytest.mark.parametrize("threshold", [-0.1, 90, float("nan"), "0.9", True])
def test_a_threshold_is_a_probability(model_file, predict, queries, threshold):
    with pytest.raises(FewShotError, match="from 0 to 1"):
        Classifier(model_file, reject=threshold)
    if not isinstance(threshold, str | bool):
        status, out, err = predict(*queries, "--reject", threshold)
        assert (status, out, "from 0 to 1" in err) == (2, "", True)


def test_a_threshold_that_nothing_can_fall_below_is_pointed_out(predict, queries):
    assert "rejects nothing" in predict(*queries, "--reject", 0.25)[2]
    assert not predict(*queries, "--reject", 0.26)[2]

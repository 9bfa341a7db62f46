"""`eval --test`, and the report on a classifier."""

import json
import re

import pytest
from sklearn.metrics import precision_recall_fscore_support

from few_shot.datasets import draw_glyph
from few_shot.eval import evaluate_classifier
from few_shot.eval.__main__ import main
from few_shot.predict import Classifier
from tests.predict.samples import save

MARKUP = "&amp; 'b'"
CHARACTERS = {"a": 600, MARKUP: 601, "c": 602}


def write(folder, characters, hands):
    for name, character in characters.items():
        for hand in hands:
            save(draw_glyph(character, hand), folder / name / f"{hand}.png")
    return folder


@pytest.fixture
def examples(tmp_path):
    return write(tmp_path / "examples", CHARACTERS, range(4))


@pytest.fixture
def test(tmp_path):
    write(tmp_path / "test", {"a": 602}, [9])  # Wrongly labelled.
    return write(tmp_path / "test", CHARACTERS | {"other": 700}, range(5, 8))


def test_the_score_is_scikit_learns(examples, test, capsys):
    words = ["proto-omniglot", "--support", str(examples), "--test", str(test), "--unknown"]
    assert main([*words, "--json"]) == 0
    score = json.loads(capsys.readouterr().out)
    classifier, files = Classifier(words[0], unknown=True).fit(examples), sorted(test.glob("*/*"))
    truth = [file.parent.name.replace("other", "unknown") for file in files]
    answers, labels = classifier.predict(files), [each["label"] for each in score["classes"]]
    precision, recall, *_ = precision_recall_fscore_support(truth, answers, labels=labels)
    assert [each["precision"] for each in score["classes"]] == pytest.approx(precision)
    assert [each["recall"] for each in score["classes"]] == pytest.approx(recall)
    assert score["accuracy"] == (answers == truth).mean() == classifier.score(test)
    assert score["interval95"][0] < score["accuracy"] < score["interval95"][1] < 1
    assert score["confused"][0] == {"label": "a", "predicted": "c", "count": 1}
    assert score["mistakes"][0]["path"] == str(test / "a" / "9.png")
    assert (score["unknown"]["classes"], score["unknown"]["caught"]) == (["other"], 3)
    assert evaluate_classifier(classifier, test) == score

    assert main(words) == 0
    assert "Of 3 images of 1 class(es) with no examples, 3 were" in capsys.readouterr().out


def test_what_distorts_a_score_is_named(examples, test, capsys):
    write(test, {"c": 602}, [0])
    (test / "c" / "5.png").write_bytes(b"no image")
    assert main(["proto-omniglot", "--support", str(examples), "--test", str(test), "--json"]) == 1
    out, err = capsys.readouterr()
    score = json.loads(out)
    assert (score["scored"], score["correct"], len(score["errors"])) == (12, 8, 1)
    assert score["copies"] == 1 and "no examples" in err and "5.png" in err


@pytest.mark.parametrize("tested", [False, True])
def test_the_report_shows_what_to_mend(tested, examples, test, tmp_path):
    write(examples, {"a": 601}, [8])
    classifier, report = Classifier("proto-omniglot").fit(examples), tmp_path / "report.html"
    score = evaluate_classifier(classifier, test if tested else None, report=report)
    page = report.read_text("utf-8")
    sections = dict(re.findall(r"<h2>(.*?)</h2>(.*?)</section>", page, re.DOTALL))
    assert MARKUP not in page and "&amp;amp;" in sections["Confusion matrix"]
    assert sections["Mistakes"].count("<img") == 4 * len(score["mistakes"]) > 0
    assert sections["Examples that look misfiled"].count("<img") == 4
    assert "a/8.png" in sections["Examples that look misfiled"]
    assert "<img" in sections["Accuracy against the number of examples"]

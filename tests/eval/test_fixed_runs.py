"""Lake's fixed runs."""

import shutil

import pytest

from few_shot import FewShotError
from few_shot.datasets import draw_glyph
from few_shot.eval import evaluate_model
from few_shot.eval.__main__ import main


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Each query is a copy of its example, under another number. Two of run 1 are mislabelled."""
    folder = tmp_path_factory.mktemp("data") / "all_runs"
    folder.mkdir()
    for number in range(20):
        draw_glyph(number, 0).save(folder / f"class{number:02}.png")
        draw_glyph(number, 0).save(folder / f"item{19 - number:02}.png")
    for run in range(1, 21):
        truth = [1, 0, *range(2, 20)] if run == 1 else range(20)
        lines = [f"item{19 - item:02}.png class{label:02}.png" for item, label in enumerate(truth)]
        (folder / f"run{run:02}").mkdir()
        (folder / f"run{run:02}/class_labels.txt").write_text("\n".join(lines))
    return folder


def test_a_folder_and_an_archive_are_scored_by_their_labels(runs, tmp_path, capsys):
    shutil.make_archive(tmp_path / "Omniglot_Raw/all_runs", "zip", runs)
    for where in [str(runs)], ["all_runs", "--data", str(tmp_path)]:
        assert main(["proto-omniglot", "--dataset", *where]) == 0
        assert "2 wrong of 400 trials" in capsys.readouterr().out


def test_the_protocol_cannot_be_changed(runs):
    with pytest.raises(FewShotError, match="Leave --k-test out"):
        evaluate_model("proto-omniglot", dataset=runs, k_test=5)


def test_a_model_that_saw_their_alphabets_is_refused(runs):
    with pytest.raises(FewShotError, match="trained on alphabets of Lake's runs"):
        evaluate_model("omniglot-best-vinyals", dataset=runs)


def test_missing_or_damaged_runs_get_a_remedy(tmp_path):
    with pytest.raises(FewShotError, match=r"missing.*prepare --runs"):
        evaluate_model("proto-omniglot", dataset="all_runs", data=tmp_path)
    (tmp_path / "all_runs.zip").write_bytes(b"PK")
    with pytest.raises(FewShotError, match=r"damaged.*prepare --runs"):
        evaluate_model("proto-omniglot", dataset=tmp_path / "all_runs.zip")

"""Files that an earlier release wrote keep opening, and keep their meaning."""

import csv
import json
import shutil

import numpy as np
import pytest

from few_shot.checkpoints import load_model
from few_shot.checkpoints.card import FORMAT_VERSION
from few_shot.eval import evaluate_model
from few_shot.train import train
from tests.compatibility.stored import FOLDER, RUN_EPOCHS, probabilities

FORMATS = [f"format{version}" for version in range(1, FORMAT_VERSION + 1)]
RECORDED = {
    f"{name}/{model}": expected
    for name in FORMATS
    for model, expected in json.loads((FOLDER / name / "probabilities.json").read_bytes()).items()
}


@pytest.fixture(params=FORMATS)
def stored(request):
    return FOLDER / request.param


@pytest.fixture
def run(stored, tmp_path):
    return shutil.copytree(stored / "run", tmp_path / "run")


def column(log, name):
    return [float(row[name]) for row in csv.DictReader(log.read_text("utf-8").splitlines())]


@pytest.mark.parametrize("model", RECORDED)
def test_a_model_gives_the_answers_that_it_gave(model):
    np.testing.assert_allclose(probabilities(FOLDER / model), RECORDED[model], atol=1e-4)


def test_the_card_is_read(stored):
    card = load_model(stored / "matching.safetensors").card
    assert (card.method, card.options.fce, card.backbone.width) == ("matching", True, 4)
    assert (card.dataset, card.images.size, len(card.trained_on)) == ("glyphs", 28, 400)


def test_a_run_gets_the_score_that_it_got(stored):
    results = json.loads((stored / "run" / "results.json").read_bytes())
    score = evaluate_model(stored / "run", episodes=results["episodes"])
    assert score["loss"] == pytest.approx(results["loss"], abs=1e-5)


def test_resuming_a_finished_run_returns_its_results(run):
    results = json.loads((run / "results.json").read_bytes())
    assert train(out=run, resume=True, report=False) == results


def test_a_run_goes_on_as_it_would_have(stored, run):
    assert train(out=run, resume=True, epochs=RUN_EPOCHS + 1, report=False)["epochs"] == 3
    # Not the bits, which depend on the CPU. Without Adam's moments the loss is off by far more.
    expected = column(stored / "extended.csv", "loss")
    assert column(run / "log.csv", "loss") == pytest.approx(expected, abs=1e-3)

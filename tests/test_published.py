"""The models in `pretrained/` are what its page says they are."""

import re

import pytest

from benchmarks.published import OMNIGLOT as PROTOCOLS
from few_shot import FewShotError
from few_shot.checkpoints import load_model
from few_shot.checkpoints.published import published_models
from few_shot.datasets import load_splits
from few_shot.datasets.cifar import HELD_OUT
from few_shot.eval import evaluate_model
from few_shot.export import export_model
from few_shot.predict import Classifier
from tests.pages import ROOT, text_of

PAGE = text_of("docs/results.md")
ONE_CELL = {"maml-omniglot-20way": 1, "maml-omniglot-20way-v2": 1, "maml-omniglot-5shot": 5}
CIFAR = ["cifar-fs-best", "cifar-fs-v2", "proto-cifar-fs"]
NAMES = sorted(published_models())
MINI = [name for name in NAMES if name.endswith("mini-imagenet")]
MODELS = [name for name in NAMES if name not in [*ONE_CELL, *CIFAR, *MINI]]
DRAWINGS = ROOT / "examples/drawings"

each_model = pytest.mark.parametrize("name", NAMES)
each_omniglot_model = pytest.mark.parametrize("name", [*MODELS, *ONE_CELL])


def score_rows(text):
    """(name, "transductive", "inductive" or "") -> the cells after the split."""
    rows = re.findall(r"^\| `([\w-]+)`(?:, (\w+))? \| \w+ \| (\d.*±.*) \|$", text, re.MULTILINE)
    return {(name, kind): [cell.strip() for cell in cells.split("|")] for name, kind, cells in rows}


def test_the_models_are_there_and_leave_the_wheel_under_50_megabytes():
    files = published_models()
    assert sorted(files) == NAMES
    assert sum(file.stat().st_size for file in files.values()) <= 45e6


def test_an_unknown_name_lists_the_known_ones():
    with pytest.raises(FewShotError) as error:
        load_model("omniglot-worst")
    assert all(name in str(error.value) for name in NAMES)


@each_model
def test_the_page_gives_the_command_and_the_scores(name):
    command, page = load_model(name).card.command, text_of("pretrained/README.md")
    stages = text_of("pretrained/train.sh").partition(f"\n{name})\n")
    assert f"`{command}`" in page or (stages[1] and f" {command}\n" in "".join(stages))
    assert f"| `{name}` |" in page
    assert re.search(rf"^\|.*[` ]{name}[` ].* \d\d\.\d", PAGE, re.M)


def test_the_readme_repeats_the_same_scores():
    published, repeated = score_rows(PAGE), score_rows(text_of("README.md"))
    assert repeated
    assert all(cells == published[row][: len(cells)] for row, cells in repeated.items())


@pytest.mark.parametrize(("name", "shots"), ONE_CELL.items())
def test_it_scores_well_on_the_tasks_that_it_is_for(name, shots):
    assert evaluate_model(name, dataset="glyphs", n_test=shots, episodes=8)["accuracy"] > 0.9


@pytest.mark.parametrize("name", MODELS)
def test_it_labels_the_shipped_drawings(name):
    queries = sorted((DRAWINGS / "queries").iterdir())
    labels = Classifier(name).fit(DRAWINGS / "support").predict(queries)
    assert labels.tolist() == [query.stem for query in queries]


@pytest.mark.parametrize("name", CIFAR)
def test_it_was_trained_on_no_held_out_class_of_cifar_fs(name):
    seen = {origin.removeprefix("cifar-100/") for origin in load_model(name).card.trained_on}
    assert len(seen) == 64 and not seen & set(" ".join(HELD_OUT["cifar-fs"].values()).split())


@pytest.mark.slow
@pytest.mark.parametrize("name", MINI)
def test_it_was_trained_on_mini_imagenets_training_classes_and_scores_as_published(name):
    card = load_model(name).card
    try:
        splits = load_splits("miniImageNet", settings=card.images)
    except FewShotError as error:
        pytest.skip(str(error))
    assert set(card.trained_on) == set(splits.part("train").origins)
    published = float(re.search(rf"^\| `{name}`[^|]*\| ([\d.]+) ±", PAGE, re.M)[1]) / 100
    sample = evaluate_model(name, q_test=15, episodes=100)
    assert abs(sample["accuracy"] - published) < 1.5 * sample["ci95"]


@each_omniglot_model
def test_it_was_trained_on_the_training_characters_alone(name, omniglot_data):
    card = load_model(name).card
    splits = load_splits("omniglot", card.split, data=omniglot_data)
    origins = {part: set(splits.part(part).origins) for part in ("train", "val", "test")}
    assert set(card.trained_on) == origins["train"]
    assert not origins["train"] & (origins["val"] | origins["test"])


# Tidying all the test drawings takes a minute or two.
SCORED = [
    pytest.param(name, kind, marks=[pytest.mark.slow] * name.startswith("drawings"))
    for name, kind in score_rows(PAGE)
]


@pytest.mark.parametrize(("name", "kind"), SCORED)
def test_a_seeded_sample_agrees_with_the_published_score(name, kind, omniglot_data):
    # The hardest protocol that it has, where a worse model shows most.
    cells = zip(PROTOCOLS.values(), score_rows(PAGE)[name, kind], strict=True)
    scores = [(float(cell.split()[0]) / 100, protocol) for protocol, cell in cells if cell]
    published, protocol = min(scores, key=lambda score: score[0])
    model = load_model(name, **({"inductive": True} if kind == "inductive" else {}))
    episodes = 300 if kind else 40  # MAML's episodes have five queries, and the others twenty.
    sample = evaluate_model(model, data=omniglot_data, episodes=episodes, **protocol)
    assert abs(sample["accuracy"] - published) < 1.5 * sample["ci95"]  # Three standard errors.


def test_a_cosine_head_keeps_its_familiarity_in_paddle_inference(tmp_path):
    classifier = Classifier("proto-cifar-fs").fit(DRAWINGS / "support")
    assert export_model(classifier, tmp_path / "graph", format="paddle")["max_difference"] < 1e-4


@pytest.mark.slow
@each_model
@pytest.mark.parametrize("format", ["onnx", "paddle"])
def test_it_exports(name, format, tmp_path):
    if format == "onnx":
        pytest.importorskip("paddle2onnx")
    classifier = Classifier(name).fit(DRAWINGS / "support")
    out = tmp_path / ("graph.onnx" if format == "onnx" else "graph")
    assert export_model(classifier, out, format=format)["max_difference"] < 1e-4


@pytest.mark.slow
@each_model
def test_it_exports_without_examples(name, tmp_path):
    pytest.importorskip("paddle2onnx")
    assert export_model(name, tmp_path / "graph.onnx")["max_difference"] < 1e-4

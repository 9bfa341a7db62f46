import json

import numpy as np
import pytest

from few_shot import Classifier, Encoder
from few_shot.__main__ import main
from few_shot.checkpoints import load_model
from few_shot.datasets import draw_glyph
from tests.predict.samples import save, write_queries

MODEL = "proto-omniglot"


@pytest.fixture
def pile(tmp_path, monkeypatch):
    monkeypatch.setenv("FEW_SHOT_CACHE", str(tmp_path / "cache"))
    return write_queries(tmp_path / "pile")[0].parent


def embedded(pile, model=MODEL, **options):
    (encoder := Encoder(model, **options)).embed(pile)
    return encoder.embedded


def test_the_command_writes_what_python_gives(pile, tmp_path, capsys):
    (pile / "bad.png").write_text("damaged")
    out = tmp_path / "out.npz"
    assert main(["embed", "drawings", str(pile), "--out", str(out), "--patches", "--json"]) == 1
    assert "bad.png" in json.loads(capsys.readouterr().out)["errors"][0]["path"]
    written, paths = np.load(out), sorted(map(str, pile.glob("*.PNG")))
    found = Encoder("drawings", cache=False).embed(paths, patches=True)
    assert written["paths"].tolist() == found.paths == paths and found.patches.shape == (
        4,
        2,
        2,
        128,
    )
    for name in "features", "patches":
        np.testing.assert_allclose(written[name], getattr(found, name), atol=1e-4)


def test_files_are_embedded_once_by_their_content(pile):
    assert [embedded(pile), embedded(pile)] == [4, 0]
    first, second, *_ = sorted(pile.iterdir())
    first.rename(pile / "moved.png")
    save(draw_glyph(50, 0), second)
    assert embedded(pile) == 1
    np.testing.assert_allclose(
        *(Encoder(MODEL, cache=x).embed(pile).features for x in (True, False)), atol=1e-5
    )


def test_whatever_changes_the_features_is_part_of_the_key(pile):
    embedded(pile, model := load_model(MODEL))
    assert embedded(pile, method="ridge") == 0
    assert {embedded(pile, **x) for x in ({"invert": True}, {"views": 4}, {"tidy": True})} == {4}
    weight = model.learner.encoder.parameters()[0]
    weight.set_value(weight * 1.01)
    assert embedded(pile, model) == 4


def test_the_cache_is_bounded_and_can_be_turned_off(pile, tmp_path, monkeypatch):
    assert (
        embedded(pile, cache=False) == 4
        and not (tmp_path / "cache/embeddings/cache.sqlite").exists()
    )
    monkeypatch.setenv("FEW_SHOT_CACHE_MB", "0")
    assert [embedded(pile), embedded(pile)] == [4, 4]
    monkeypatch.setenv("FEW_SHOT_CACHE_MB", "1")
    for number in range(100):  # 16 KB each.
        save(draw_glyph(number, 0), pile / f"{number}.png")
    embedded(pile, "drawings")
    assert 0.5e6 < (tmp_path / "cache/embeddings/cache.sqlite").stat().st_size < 1.1e6


def test_a_damaged_cache_costs_only_time(pile, tmp_path):
    embedded(pile)
    (tmp_path / "cache/embeddings/cache.sqlite").write_bytes(b"x" * 9000)
    assert [embedded(pile), embedded(pile), embedded(pile)][::2] == [4, 0]


def test_a_model_takes_options_and_is_loaded_on_first_use():
    late = Classifier("no such model", names=False)
    with pytest.raises(ValueError, match="does not exist"):
        _ = late.model
    assert Classifier(MODEL, views=4).model.card.options.views == 4


@pytest.mark.parametrize("name", ["a.npz", "a.html", "a.csv"])
def test_an_output_replaces_only_its_own_kind(name, pile, tmp_path, capsys):
    scoring = ["eval", MODEL, "--dataset", "glyphs", "--episodes", "2"]
    words = {
        "a.npz": ["embed", MODEL, str(pile), "--out"],
        "a.html": [*scoring, "--report"],
        "a.csv": [*scoring, "--per-episode"],
    }[name] + [str(file := tmp_path / name)]
    assert main(words) == main(words) == 0
    file.write_text("mine")
    assert main(words) == 2 and file.read_text() == "mine"
    assert "did not write" in capsys.readouterr().err

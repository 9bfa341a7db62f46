"""Photographed drawings: a model that tidies labels them, and one that does not says so."""

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageOps

from benchmarks.photographs import KINDS, photograph
from few_shot.datasets import ImageSettings, draw_glyph, prepare_image
from few_shot.images.likeness import complaint
from few_shot.predict.__main__ import main
from tests.pages import ROOT

DRAWINGS = ROOT / "examples/drawings"
GLYPH = draw_glyph(7, 0)


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("photos"), np.random.default_rng(0)
    for query, kind in zip(sorted((DRAWINGS / "queries").iterdir()), KINDS, strict=False):
        with Image.open(query) as drawing:
            (folder / f"{query.stem}.jpg").write_bytes(photograph(drawing, rng, kind))
    return folder


def predict(capsys, *words):
    assert main([*map(str, words), "--support", str(DRAWINGS / "support")]) == 0
    out, log = capsys.readouterr()
    return [line.split() for line in out.splitlines()[1:]], log


@pytest.mark.parametrize("model", [["drawings"], ["omniglot-best", "--tidy"]], ids=" ".join)
def test_tidied_photos_get_their_labels(model, photos, capsys):
    rows, log = predict(capsys, model[0], photos, *model[1:])
    assert [path.endswith(f"{label}.jpg") for label, _, path in rows] == [True] * 5
    assert "drawings`" not in log


def test_an_older_model_warns_once_and_names_drawings(photos, capsys):
    assert predict(capsys, "proto-omniglot", photos)[1].count("the model `drawings`") == 1


def on_table(drawing):
    page = drawing.copy()
    ImageDraw.Draw(page).rectangle((0, 0, 104, 8), 0)
    return page


@pytest.mark.parametrize(
    ("image", "said"),
    [
        (ImageOps.invert(GLYPH), "looks inverted"),
        (Image.fromarray(np.asarray(GLYPH) * np.linspace(0.3, 0.6, 105, dtype="f")), "is shaded"),
        (ImageOps.expand(GLYPH, 150, 255), "small in its frame"),
        (ImageOps.expand(GLYPH, (0, 0, 120, 120), 255), "far from the centre"),
        (on_table(GLYPH), "reach the edges"),
        (Image.new("L", (9, 9), 255), "it is blank"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_warning_names_the_fault(image, said):
    assert said in complaint(prepare_image(image, ImageSettings()), ImageSettings())


def test_clean_drawings_get_no_warning():
    images = [prepare_image(draw_glyph(number, 0), ImageSettings()) for number in range(30)]
    assert not any(complaint(image, ImageSettings()) for image in images)

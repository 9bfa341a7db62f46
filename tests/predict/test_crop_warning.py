"""A model that crops says so when that hides much of a frame."""

import pytest
from PIL import Image

from few_shot.datasets.cache import read_class_files
from few_shot.datasets.images import ImageSettings
from few_shot.predict.support import ImageReader


@pytest.mark.parametrize(
    ("style", "size", "dropped"),
    [
        ("photo", (400, 100), "75%"),
        ("photo", (90, 160), "44%"),
        ("photo", (400, 300), None),
        ("photo", (500, 333), None),
        ("reference-photo", (448, 448), "75%"),
        ("reference-photo", (50, 300), None),
        ("frame", (400, 100), None),
    ],
)
def test_a_reader_warns_once_past_a_third(style, size, dropped, caplog):
    reader = ImageReader(ImageSettings(style, 32, 3), False)
    for each in (60, 60), size, size:
        reader.read(Image.new("RGB", each))
    assert len(caplog.messages) == bool(dropped)
    assert not dropped or (f"drops {dropped}" in caplog.text and "`photos`" in caplog.text)


def test_a_data_set_warns_from_its_cache_too(tmp_path, caplog, monkeypatch):
    monkeypatch.setenv("FEW_SHOT_CACHE", str(tmp_path))
    files = [tmp_path / "a.png", tmp_path / "b.png"]
    for file in files:
        Image.new("RGB", (80, 20)).save(file)
    for _ in range(2):
        caplog.clear()
        read_class_files("wide", {"class": files}, ImageSettings("photo", 16, 3))
        (message,) = caplog.messages
        assert f"75% of {files[0]}" in message

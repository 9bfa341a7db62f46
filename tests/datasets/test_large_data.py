import shutil
import tracemalloc

import numpy as np
import pytest

from few_shot import FewShotError, settings
from few_shot.datasets import ImageSettings, load_splits
from few_shot.datasets.photo_augment import augmented_photos
from tests.datasets.folders import numbered, write_classes

LARGE = ImageSettings("photo", 256, 3)


@pytest.fixture
def read(tmp_path, empty_cache, monkeypatch):
    """Reads 120 images that take 24 MB, where 1 MB is the most that is held in memory."""
    root = write_classes(tmp_path / "data", numbered(range(6), images=20))
    monkeypatch.setattr(settings, "MAX_PIXEL_BYTES_IN_MEMORY", 1 << 20)
    return lambda: load_splits(root, "all", LARGE).part("test")


def test_large_data_stays_on_disk_and_gives_the_same_images(read, empty_cache, monkeypatch):
    tracemalloc.start()
    try:
        built, cached = read(), read()
        chosen = cached.select([5, 0, 1, 2])
        fingerprints = [classes.fingerprint() for classes in (built, cached, chosen)]
        image = chosen.images(3)
        augmented_photos(cached, np.array([7]), np.random.default_rng(0))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < built.pixels.nbytes / 4
    assert isinstance(cached.pixels, np.memmap)
    assert type(image) is np.ndarray
    assert [path.suffix for path in (empty_cache / "datasets").iterdir()] == [".safetensors"]

    monkeypatch.setattr(settings, "MAX_PIXEL_BYTES_IN_MEMORY", 1 << 30)
    held = read()
    assert not isinstance(held.pixels, np.memmap)
    assert fingerprints == [held.fingerprint()] * 2 + [held.select([5, 0, 1, 2]).fingerprint()]
    np.testing.assert_array_equal(image, held.images(103))


def test_a_full_disk_is_reported_before_reading(read, tmp_path, monkeypatch):
    full = shutil.disk_usage(tmp_path)._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: full)
    with pytest.raises(FewShotError, match=r"too little space.*FEW_SHOT_CACHE"):
        read()

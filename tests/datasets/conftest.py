import pytest

from few_shot.datasets import omniglot_files
from few_shot.prepare import download
from tests.datasets import miniature


@pytest.fixture(autouse=True)
def no_official_url(monkeypatch):
    """A test that forgets its mirror fails before any connection is made."""
    monkeypatch.setattr(download, "OFFICIAL_URL", "unreachable://in-tests")
    monkeypatch.setitem(download._ELSEWHERE, "all_runs.zip", "unreachable://in-tests")


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FEW_SHOT_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def small_omniglot(tmp_path, monkeypatch, empty_cache):
    """A DATA_PATH whose five characters count as a complete Omniglot."""
    counts = {subset: len(names) for subset, names in miniature.CHARACTERS.items()}
    monkeypatch.setattr(omniglot_files, "CHARACTERS", counts)
    monkeypatch.setattr(omniglot_files, "DRAWINGS", miniature.DRAWINGS)
    return miniature.write_omniglot(tmp_path / "data")


@pytest.fixture
def small_mini_imagenet(tmp_path, empty_cache):
    return miniature.write_mini_imagenet(tmp_path / "data")

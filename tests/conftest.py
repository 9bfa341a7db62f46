import os
from pathlib import Path

import pytest

from few_shot.core.registry import BACKBONES, METHODS


def _folder_from(variable, needed):
    folder = os.environ.get(variable)
    if not folder or not (Path(folder) / needed).exists():
        pytest.skip(f"set {variable} to a folder that holds {needed}")
    return Path(folder)


@pytest.fixture(scope="session")
def omniglot_data():
    return _folder_from("FEW_SHOT_DATA", "Omniglot_Raw")


@pytest.fixture(scope="session")
def shared():
    """Other people's files: the reference's checkpoints and recorded results, sample images."""
    return _folder_from("FEW_SHOT_SHARED", "reference")


@pytest.fixture(autouse=True)
def own_registries():
    """What a test registers is gone after it."""
    with METHODS.temporarily(), BACKBONES.temporarily():
        yield


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keep the tests out of the user's cache, unless FEW_SHOT_CACHE names one for them."""
    with pytest.MonkeyPatch.context() as patch:
        if not os.environ.get("FEW_SHOT_CACHE"):
            patch.setenv("FEW_SHOT_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield

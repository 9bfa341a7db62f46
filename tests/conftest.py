import os
from pathlib import Path

import numpy as np
import pytest

from few_shot.core.registry import BACKBONES, METHODS, register_published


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


@pytest.fixture
def made_up(own_registries):
    """`defects` on a network of two blocks with random weights, at a low resolution."""
    from few_shot.backbones.dinov2_small import FORM
    from few_shot.checkpoints import load_model

    published = BACKBONES["defects"].published
    form = FORM._replace(blocks=FORM.blocks._replace(width=128, depth=2, heads=2, hidden=512))
    register_published("defects", "DINOv2", form, published._replace(source=""))
    model = load_model("defects", resolution=168)
    random = np.random.default_rng(0)
    for weight in model.learner.parameters():
        spread = np.prod(weight.shape[1:]) ** -0.5 if weight.ndim in (2, 4) else 0.02
        weight.set_value(random.normal(weight.ndim == 1, spread, weight.shape).astype("f"))
    return model

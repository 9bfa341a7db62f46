import json
import shutil
from pathlib import Path

import pytest

from few_shot import FewShotError
from few_shot.cache import file_hash
from few_shot.checkpoints.published import pretrained_backbones, pretrained_file
from few_shot.core.registry import BACKBONES, register_published
from tests.backbones.small import SMALL, write_published


@pytest.fixture(scope="session")
def small_checkpoints(tmp_path_factory):
    write_published(folder := tmp_path_factory.mktemp("checkpoints"))
    return folder


@pytest.fixture
def small(own_registries, small_checkpoints, monkeypatch, tmp_path):
    """Narrow and shallow backbones under the real names, with made-up "published" weights."""
    for name, form in SMALL.items():
        (folder := tmp_path / "backbones" / name).mkdir(parents=True)
        file = Path(shutil.copy(small_checkpoints / name / "model.safetensors", folder))
        part, config = BACKBONES[name], small_checkpoints / name / "config.json"
        published = part.published._replace(
            hashes={**part.published.hashes, file.name: file_hash(file)},
            config=json.loads(config.read_text()) if config.exists() else part.published.config,
        )
        register_published(name, part.title, form, published)
        BACKBONES.put(BACKBONES[name]._replace(activations=part.activations))
    monkeypatch.setenv("FEW_SHOT_BACKBONES", str(tmp_path / "backbones"))
    return tmp_path / "backbones"


@pytest.fixture(scope="session", params=pretrained_backbones())
def pretrained(request):
    """The name of a backbone whose real weights are at hand."""
    try:
        pretrained_file(request.param)
    except FewShotError as error:
        pytest.skip(str(error))
    return request.param

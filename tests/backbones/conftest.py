from functools import partial

import pytest

from few_shot import FewShotError
from few_shot.cache import file_hash
from few_shot.checkpoints.published import pretrained_backbones, pretrained_file
from few_shot.core.registry import BACKBONES
from tests.backbones.small import SMALL, write_published


@pytest.fixture
def small(own_registries, monkeypatch, tmp_path):
    """Narrow and shallow backbones under the real names, with made-up "published" weights."""
    for name, narrow in SMALL.items():
        part = BACKBONES[name]._replace(build=partial(BACKBONES[name].build, **narrow))
        if part.published:
            file = write_published(part.build(), part.published.key, tmp_path / "backbones" / name)
            hashes = {**part.published.hashes, file.name: file_hash(file)}
            part = part._replace(published=part.published._replace(hashes=hashes))
        BACKBONES.put(part)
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

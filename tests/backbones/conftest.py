from functools import partial

import pytest

from few_shot import FewShotError
from few_shot.backbones import PRETRAINED
from few_shot.checkpoints.pretrained import pretrained_file
from few_shot.models import dinov2, resnet
from tests.backbones.small import SMALL, write_published


@pytest.fixture
def small(monkeypatch, tmp_path):
    """Narrow and shallow backbones under the real names, with made-up "published" weights."""
    for name, module, network in (
        ("resnet12", resnet, "ResNet12"),
        ("resnet18", resnet, "ResNet18"),
        ("dinov2-small", dinov2, "Dinov2"),
    ):
        full = getattr(module, network)
        narrow = partial(full, **SMALL[name])
        narrow.published_name = getattr(full, "published_name", None)
        monkeypatch.setattr(module, network, narrow)
        if name in PRETRAINED:
            write_published(narrow(), tmp_path / "backbones" / name)
    monkeypatch.setenv("FEW_SHOT_BACKBONES", str(tmp_path / "backbones"))
    return tmp_path / "backbones"


@pytest.fixture(scope="session", params=PRETRAINED)
def pretrained(request):
    """The name of a backbone whose real weights are at hand."""
    try:
        pretrained_file(request.param)
    except FewShotError as error:
        pytest.skip(str(error))
    return request.param

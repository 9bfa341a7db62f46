"""Small models, and comparing their weights."""

from few_shot.checkpoints import Card
from few_shot.core.registry import METHODS
from few_shot.datasets import ImageSettings
from few_shot.methods import BackboneOptions
from few_shot.parity.samples import seeded_model


def small_model(method="proto", width=4, size=28, **options):
    backbone, images = BackboneOptions(width=width), ImageSettings(size=size)
    return seeded_model(Card(method, METHODS.options_for(method, options), backbone, images))


def assert_same_bits(found, wanted):
    assert found.keys() == wanted.keys()
    for name, array in wanted.items():
        assert (found[name].dtype, found[name].shape) == (array.dtype, array.shape), name
        assert found[name].tobytes() == array.tobytes(), name

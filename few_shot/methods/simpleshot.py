"""SimpleShot (Wang et al. 2019): the nearest class mean, by the cosine."""

from few_shot.core.registry import register_method
from few_shot.methods._prototypes import HeadOptions, PrototypeHead


@register_method("simpleshot", options=HeadOptions, title="SimpleShot")
class SimpleShot(PrototypeHead):
    pass

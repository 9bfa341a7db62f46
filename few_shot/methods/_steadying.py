"""Features that change less when a photo's subject moves or faces the other way."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import paddle
from paddle import Tensor, nn

from few_shot.core.learner import DistanceLearner, DistanceOptions, Learner
from few_shot.errors import FewShotError
from few_shot.options import option

_FEW_VALUES = 1 << 15


@dataclass(frozen=True, kw_only=True)
class SteadyOptions(DistanceOptions):
    mirror: bool = option(False, "outside training, average an image's features and its mirror's")
    blend: float = option(
        0.0,
        "add so many times the mean of a flattened map, such as Conv4's, to each of its places",
        minimum=0,
    )


def embed_views(embed: Callable[[Tensor], Tensor], views: list[Tensor]) -> list[Tensor]:
    """Each [N,C,H,W] -> [N,F]. Small batches share a pass, whose fixed cost is most of it."""
    if paddle.in_dynamic_mode() and 0 < views[0].size <= _FEW_VALUES:
        return embed(paddle.concat(views)).split(len(views))
    return [*map(embed, views)]


class SteadyLearner(DistanceLearner):
    trains_on_features = True

    def __init__(self, encoder: nn.Layer, options: SteadyOptions) -> None:
        super().__init__(encoder, options)
        if options.blend and math.prod(encoder.map_shape or [0]) != encoder.num_features:
            raise FewShotError("--blend is for a backbone that flattens its map. Leave it out.")

    @property
    def embeds_plainly(self) -> bool:
        kind = type(self)
        is_own = kind.embed.__module__.startswith("few_shot.")
        is_own &= kind.features_of is Learner.features_of
        return is_own and not (self.options.mirror or self.options.blend)

    def embed(self, images: Tensor) -> Tensor:
        if self.options.mirror and not self.training:
            straight, mirrored = embed_views(self.encoder, [images, images.flip(3)])
            found = (straight + mirrored) * 0.5
        else:
            found = self.encoder(images)
        if not self.options.blend:
            return found
        maps = found.reshape([0, self.encoder.map_shape[0], -1])
        return (maps + maps.mean(2, keepdim=True) * self.options.blend).flatten(1)

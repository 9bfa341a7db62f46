"""FEAT (Ye et al. 2020): the prototypes attend to each other before the queries meet them."""

from dataclasses import dataclass
from typing import ClassVar

import paddle
import paddle.nn.functional as F
from paddle import Tensor, nn

from few_shot.backbones._weights import Affine, Dense
from few_shot.core.episode import Episode
from few_shot.core.learner import DistanceLearner, DistanceOptions, State, class_means
from few_shot.core.recipes import MANY_WAYS, TUNED
from few_shot.core.registry import register_method
from few_shot.errors import FewShotError
from few_shot.methods._subspaces import products
from few_shot.ops.losses import cross_entropy
from few_shot.options import option
from few_shot.settings import MAX_CHANNELS

_APART = -1e9


@dataclass(frozen=True)
class FEATOptions(DistanceOptions):
    balance: float = option(0.1, "weight of the loss on each class's own images", minimum=0)


@register_method("feat", options=FEATOptions, title="FEAT")
class FEAT(DistanceLearner):
    recipes: ClassVar = {
        "reference": {**MANY_WAYS, "temperature": 16.0, "learn_scale": True},
        "tuned": {**TUNED, "temperature": 16.0, "learn_scale": True, "take_turns": False},
    }
    takes_turns = False
    trains_on_features = True
    pretrained_rate = 0.1

    def __init__(self, encoder: nn.Layer, options: FEATOptions) -> None:
        super().__init__(encoder, options)
        if (size := self.feature_shape[0]) > MAX_CHANNELS:
            raise FewShotError(
                f"FEAT takes at most {MAX_CHANNELS} features, and this backbone gives {size}. "
                "Use smaller images or a smaller --width."
            )
        self.mixing = Dense(size, 3 * size)  # The queries, keys and values of the attention.
        self.output, self.norm = Dense(size, size), Affine(size)

    def summarise(self, features: Tensor, labels: Tensor) -> State:
        return {"prototypes": self._attend(class_means(features, labels))}

    def score(self, state: State, features: Tensor) -> Tensor:
        return self.similarity(features, state["prototypes"])

    def loss(self, episode: Episode) -> tuple[Tensor, Tensor]:
        features = self.embed_episode(episode)
        support, query = features.split([episode.support.shape[1], -1], axis=1)
        logits = self.score(self.summarise(support, episode.support_labels), query)
        loss = cross_entropy(logits, episode.query_labels)
        if self.training:
            ways = paddle.concat([episode.support_labels.argmax(-1), episode.query_labels], axis=1)
            labels = F.one_hot(ways, logits.shape[-1]).astype(features.dtype)
            own = self._attend(features, (1 - products(labels, labels)) * _APART)
            closeness = self.similarity(own, class_means(own, labels))
            loss = loss + self.options.balance * cross_entropy(closeness, ways)
        return loss, logits

    def _attend(self, x: Tensor, mask: Tensor | float = 0.0) -> Tensor:
        """[..., N, F] -> the same. `mask` [..., N, N] is added to the attention's logits."""
        queries, keys, values = (products(x, self.mixing.weight) + self.mixing.bias).split(3, -1)
        attention = F.softmax(products(queries, keys) * x.shape[-1] ** -0.5 + mask)
        x = x + products(attention @ values, self.output.weight) + self.output.bias
        return F.layer_norm(x, x.shape[-1], self.norm.weight, self.norm.bias)

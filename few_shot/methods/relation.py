"""RelationNet (Sung et al. 2018): a small network scores each pair of a class and a query."""

import math
from typing import Any, ClassVar

import paddle.nn.functional as F
from paddle import Tensor, nn

from few_shot.backbones._weights import BatchNormWeights, Dense, Kernel
from few_shot.core.learner import MetricLearner, State, class_means
from few_shot.core.recipes import Occasion
from few_shot.core.registry import register_method
from few_shot.methods._subspaces import products
from few_shot.ops import channels_last, stock

_WIDTH = 64
_HIDDEN = 8
_SAME = stock.Window(3, 1, 1)
_REFERENCE = {"k_train": 5, "q_train": 10, "epochs": 100, "schedule": "step", "k_val": 5}


@register_method("relation", title="RelationNet")
class RelationNet(MetricLearner):
    """It is trained by cross-entropy, where the paper has a sigmoid and the squared error."""

    recipes: ClassVar = {
        "reference": _REFERENCE,
        "tuned": _REFERENCE | {"distortion": 1.0, "mirrors": True, "schedule": "cosine"},
    }
    wants_map = True
    adapts_in_graph = False

    def __init__(self, encoder: nn.Layer) -> None:
        super().__init__(encoder)
        channels, *sides = self.feature_shape
        self.first, self.second = Kernel(2 * channels, _WIDTH, _SAME), Kernel(_WIDTH, _WIDTH, _SAME)
        self.norms = nn.LayerList([BatchNormWeights(_WIDTH), BatchNormWeights(_WIDTH)])
        halvings = sum(min(sides) >= least for least in (2, 4))
        self.hidden = Dense(_WIDTH * math.prod(side >> halvings for side in sides), _HIDDEN)
        # No bias, since it would move all the logits alike.
        start = nn.initializer.Uniform(-(_HIDDEN**-0.5), _HIDDEN**-0.5)
        self.output = self.new_parameter([_HIDDEN, 1], start)

    @classmethod
    def training_defaults(cls, occasion: Occasion) -> dict[str, Any]:
        """The paper's backbone, unless a flag speaks of the usual Conv4."""
        usual = occasion.given.keys() & {"width", "norm", "init"}
        return super().training_defaults(occasion) | ({} if usual else {"backbone": "conv4-fine"})

    def summarise(self, features: Tensor, labels: Tensor) -> State:
        means = class_means(features.flatten(-3), labels)
        return {"classes": self._half(means.reshape([*means.shape[:-1], *features.shape[-3:]]), 0)}

    def score(self, state: State, features: Tensor) -> Tensor:
        classes = state["classes"]
        fits = min(features.shape[-2:]) >= 4 and channels_last.applies(
            features, [self.first.weight]
        )
        x = (self._relate_on_kernels if fits else self._relate)(classes, features)
        x = F.relu(products(x.flatten(1), self.hidden.weight) + self.hidden.bias)
        return (x @ self.output).reshape([*classes.shape[:-4], -1, classes.shape[-4]])

    def _relate(self, classes: Tensor, features: Tensor) -> Tensor:
        """[...,K,O,h,w] and [...,Q,F,h,w] -> [pairs,O,h′,w′]"""
        pairs = classes.unsqueeze(-5) + self._half(features, 1).unsqueeze(-4)  # [...,Q,K,O,h,w]
        x = self._finish(pairs.flatten(0, -4), self.norms[0])
        return self._finish(F.conv2d(x, self.second.weight, padding=1), self.norms[1])

    def _relate_on_kernels(self, classes: Tensor, features: Tensor) -> Tensor:
        tasks = math.prod(classes.shape[:-4])
        queries, means = (channels_last.enter(x.flatten(0, -4)) for x in (features, classes))
        queries = channels_last.convolve(queries, self.first.weight.split(2, axis=1)[1], _SAME)
        halves = (x.reshape([tasks, -1, *x.shape[1:]]) for x in (queries, means))
        x = channels_last.pair_sums(*halves).flatten(0, 2)
        for kernel, norm in zip((None, self.second.weight), self.norms, strict=True):
            y = x if kernel is None else channels_last.convolve(x, kernel, _SAME)
            given = None if self.training else norm.running()
            x, moments = channels_last.normalise_pool(y, norm.weight, norm.bias, given)
            if self.training:
                norm.track(moments, math.prod(y.shape) // _WIDTH)
        return channels_last.leave(x)

    def _half(self, maps: Tensor, side: int) -> Tensor:
        """A convolution of two joined maps is a sum, so it runs once a map, not once a pair."""
        x, kernel = maps.flatten(0, -4), self.first.weight.split(2, axis=1)[side]
        if channels_last.applies(x, [kernel]):
            x = channels_last.leave(channels_last.convolve(channels_last.enter(x), kernel, _SAME))
        else:
            x = F.conv2d(x, kernel, padding=1)
        return x if maps.ndim == 4 else x.reshape([*maps.shape[:-3], *x.shape[1:]])

    def _finish(self, x: Tensor, norm: BatchNormWeights) -> Tensor:
        """BatchNorm, pooling where the map has room for it, and ReLU."""
        given = None if self.training else norm.running()
        x, moments = stock.batch_norm(x, norm.weight, norm.bias, given)
        if self.training:
            norm.track(moments, math.prod(x.shape) // _WIDTH)
        return F.relu(F.max_pool2d(x, 2) if min(x.shape[2:]) > 1 else x)

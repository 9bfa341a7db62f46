"""Tip-Adapter (Zhang et al. 2022): what the classes' names say, plus a cache of the examples.

few-shot eval photos --plugin examples/tip_adapter.py --heads tip-adapter --dataset photos/
"""

from dataclasses import dataclass

import paddle
from paddle.nn.functional import normalize

from few_shot import register_method
from few_shot.core import MetricLearner


@dataclass(frozen=True)
class TipOptions:
    alpha: float = 1.0  # the cache's weight
    beta: float = 5.5  # its sharpness


@register_method("tip-adapter", options=TipOptions, title="Tip-Adapter")
class TipAdapter(MetricLearner):
    reads_names, trainable = True, False

    def summarise(self, features, labels, names=None):
        """`names` are directions [..., K, D], or None if the backbone or the labels give none."""
        state = {"keys": self.pooled(features), "values": labels}
        return state if names is None else state | {"names": names}

    def score(self, state, features):
        queries, options = self.pooled(features), self.options
        cosines = paddle.matmul(queries, state["keys"], transpose_y=True)
        logits = options.alpha * (options.beta * (cosines - 1)).exp() @ state["values"]
        if "names" in state:
            logits = logits + 100 * paddle.matmul(queries, state["names"], transpose_y=True)
        return logits

    def pooled(self, features):
        """The part of the features that compares with names."""
        return normalize(features[..., : self.encoder.text_features or None], axis=-1)

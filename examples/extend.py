"""A backbone and a method of your own. Run this file, or give it to any verb as --plugin."""

from dataclasses import dataclass

import paddle
from paddle import nn

from few_shot import register_backbone, register_method
from few_shot.core import MetricLearner
from few_shot.utils import pairwise_distances


@register_backbone("tiny")
def tiny(channels, size):
    """Images [N,C,H,W] -> vectors [N,F]. A map [N,F,h,w] would do too."""

    def block(inputs, outputs):
        convolution = nn.Conv2D(inputs, outputs, 3, stride=2, padding=1)
        return nn.Sequential(convolution, nn.BatchNorm2D(outputs), nn.ReLU())

    return nn.Sequential(block(channels, 16), block(16, 32), block(32, 32), nn.Flatten())


@dataclass(frozen=True)
class ProjectedOptions:
    dimensions: int = 48  # Each field is a flag: --dimensions.
    sharpness: float = 10.0


@register_method("projected", options=ProjectedOptions)
class Projected(MetricLearner):
    """The nearest class mean by cosine, after a learnt projection."""

    def __init__(self, encoder, options):
        super().__init__(encoder, options)
        self.project = nn.Linear(self.feature_shape[0], options.dimensions)

    def summarise(self, features, labels):
        """Features [..., S, F] and one-hot labels [..., S, K] -> a dict of tensors."""
        shares = labels / labels.sum(-2, keepdim=True)
        return {"means": paddle.matmul(shares, self.project(features), transpose_x=True)}

    def score(self, state, features):
        """Features [..., Q, F] -> logits [..., Q, K]."""
        distances = pairwise_distances(self.project(features), state["means"], "cosine")
        return -self.options.sharpness * distances


if __name__ == "__main__":
    from few_shot.testing import check_contract
    from few_shot.train import train

    check_contract("projected", "tiny")
    results = train(
        method="projected", backbone="tiny", dataset="glyphs", k_train=20, epochs=2, resume=True
    )
    print(f"{results['accuracy']:.1%} of unseen glyphs, in runs/projected-glyphs")

"""The head of what `distill` makes: ridge regression, on features that mark a strange image.

A network that was trained on one pile takes any image for one of its classes. But its inner layers
still tell: they lie far from the pile's, by the Mahalanobis distance (Lee et al. 2018).
"""

from collections.abc import Iterable, Sequence

import numpy as np
import paddle
from paddle import Tensor, nn

from few_shot.core.features import unit
from few_shot.core.registry import register_method
from few_shot.methods.ridge import Ridge, RidgeOptions

_SHRINKAGE = 0.03  # Of each channel's variance.
_USUAL_SPREADS, _LEAST_USUAL = 2.5, 1.2  # How far past the median the distance is still usual.
_MOST_MARK = 10


@register_method("student", options=RidgeOptions, title="Student")
class Student(Ridge):
    trainable = reads_names = False
    learnt_examples = True

    def __init__(self, encoder: nn.Layer, options: RidgeOptions) -> None:
        super().__init__(encoder, options)
        self.register_buffer("usual", paddle.zeros([size := encoder.num_inner]))
        self.register_buffer("whitening", paddle.zeros([size, size]))

    @property
    def feature_shape(self) -> tuple[int, ...]:
        return (self.encoder.num_features + self.encoder.num_inner,)

    def embed(self, images: Tensor) -> Tensor:
        """The mark is 0 for a usual image. That of a strange one outweighs its features."""
        features, inner = self.encoder.vectors_and_inner(images)
        offsets = (inner - self.usual) @ self.whitening
        distances = ((offsets * offsets).sum(-1, keepdim=True) + 1e-12).sqrt()
        marks = offsets / distances * ((distances - 1).clip(0, 1) * _MOST_MARK)
        return paddle.concat([unit(features), marks], axis=-1)

    def are_strange(self, features: Iterable[np.ndarray]) -> Sequence[bool]:
        return [bool(np.linalg.norm(each[self.encoder.num_features :]) > 1) for each in features]

    def learn_usual(self, trained: np.ndarray, kept_back: np.ndarray) -> None:
        """From the inner features [N,D] of images that it learnt from, and [M,D] of others."""
        usual, spreads = trained.mean(0, np.float64), trained.std(0, np.float64)
        spreads += 1e-3 * spreads.mean() + 1e-12
        sizes, axes = np.linalg.eigh(np.cov((trained - usual) / spreads, rowvar=False))
        whitening = axes / np.sqrt(sizes + _SHRINKAGE) / spreads[:, None]
        distances = np.linalg.norm((kept_back - usual) @ whitening, axis=1)
        middle, high = np.quantile(distances, [0.5, 0.84])  # A few foreign images move neither.
        limit = max(middle + _USUAL_SPREADS * (high - middle), _LEAST_USUAL * middle, 1e-6)
        for buffer, values in (self.usual, usual), (self.whitening, whitening / limit):
            buffer.set_value(values.astype(buffer.numpy().dtype))

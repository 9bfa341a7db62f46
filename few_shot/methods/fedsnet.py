"""A variant of FEDSNet (arXiv 2604.14958): stronger fine detail, and two views of each class."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle import Tensor, nn

from few_shot.core.learner import (
    DistanceLearner,
    DistanceOptions,
    State,
)
from few_shot.core.recipes import Occasion
from few_shot.core.registry import register_method
from few_shot.core.shots import EvenHanded
from few_shot.errors import FewShotError
from few_shot.methods._subspaces import Classes, explained, products, unexplained, whiten
from few_shot.ops.tensors import to_tensor
from few_shot.options import option
from few_shot.utils import pairwise_distances

_RIDGE = 1e-4  # λ
_SPAN_RIDGE = 1e-12  # Of a class's energy, so that a repeated example adds nothing to its span.
_COPIES = 5
_MOMENTUM = 0.1
_TINY = 1e-30
_GAIN = 1.8
_CUTOFF_PERIOD = 10  # Frequencies above 0.1 cycles per sample get the gain.


@dataclass(frozen=True)
class FEDSNetOptions(DistanceOptions):
    frequency: bool = option(True, "a gate on the fine detail of the feature map")
    subspaces: bool = option(True, "two views of a class, in place of its prototype")
    noise: float = option(
        0.1, "deviation of the copies of a lone example, over its own", minimum=0, maximum=10
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.subspaces and self.distance != "l2":
            raise FewShotError(
                "FEDSNet's two views have distances of their own. "
                "Leave --distance out, or add --subspaces False."
            )


@register_method("fedsnet", options=FEDSNetOptions, title="FEDSNet")
class FEDSNet(EvenHanded, DistanceLearner):
    running_distances: Tensor  # [2]
    running_steps: Tensor  # [1]
    trains_on_features = True
    pretrained_rate = 0.1
    lead_share, most_kept = 1.0, 256  # A span keeps growing with its examples.

    def __init__(self, encoder: nn.Layer, options: FEDSNetOptions) -> None:
        super().__init__(encoder, options)
        self.wants_map = options.frequency
        if options.frequency:
            _, height, width = self.feature_shape
            if min(height, width) < 2:
                raise FewShotError(
                    f"FEDSNet's frequency step needs a feature map of at least 2×2, and this "
                    f"backbone gives {height}×{width} at this image size. Use a larger "
                    "--image-size (32 or more for Conv4), or --frequency False."
                )
            self.frequency = FrequencyGate(*self.feature_shape)
        if options.subspaces:
            self.mix = self.new_parameter([1], nn.initializer.Constant(0.0))
            self.register_buffer("running_distances", paddle.ones([2]))
            self.register_buffer("running_steps", paddle.zeros([1]))

    @classmethod
    def training_defaults(cls, occasion: Occasion) -> dict[str, Any]:
        # The two views are scaled to about 1, which is too little for logits.
        sharper = {"temperature": 0.05, "learn_scale": True}
        two_views = occasion.given.get("subspaces", True)
        return super().training_defaults(occasion) | (sharper if two_views else {})

    def skip_training(self) -> list[str]:
        for weight in self.frequency.parameters() if self.wants_map else ():
            weight.set_value(paddle.zeros_like(weight))  # The gate is then half open everywhere.
        return [name for name in super().skip_training() if not name.startswith(("freq", "mix"))]

    def embed(self, images: Tensor) -> Tensor:
        return self._vectors(self.features_of(images)) if self.wants_map else self.encoder(images)

    def _vectors(self, features: Tensor) -> Tensor:
        """Maps [..., C, h, w] -> [..., F]. Vectors stay as they are."""
        if features.ndim < 4:
            return features
        maps = self.frequency(features if features.ndim == 4 else features.flatten(0, -4))
        pools = self.encoder.num_features != math.prod(self.feature_shape)
        vectors = maps.mean(2) if pools else maps.flatten(1)
        return vectors if features.ndim == 4 else vectors.reshape([*features.shape[:-3], -1])

    def fit(self, features: Tensor, labels: Tensor) -> State:
        features = self._vectors(features)
        if not self.options.subspaces:
            return {"means": Classes.of(features, labels).centred()[0].squeeze(-2)}
        classes = self._with_copies(features.astype("float64"), labels)
        means, offsets = classes.centred()
        spreads = whiten(offsets, (classes.counts() - 1) * _RIDGE)
        energy = (classes.rows * classes.rows).sum([-2, -1], keepdim=True).detach()
        state = {
            "means": means.squeeze(-2),  # [..., K, F]
            "spreads": spreads,  # [..., K, n, F]
            "spans": whiten(classes.rows, energy * _SPAN_RIDGE + _TINY),  # [..., K, n, F]
        }
        if features.ndim > 2:
            return {**state, "origins": products(spreads, means)}  # [..., K, n, 1]
        eye = paddle.eye(spreads.shape[-2], dtype="float64")
        for name in ("spreads", "spans"):
            state[f"{name}_slack"] = eye - products(state[name], state[name])  # [K, n, n]
        return {name: tensor.astype(features.dtype) for name, tensor in state.items()}

    def judge(self, state: State, features: Tensor) -> Tensor:
        features = self._vectors(features)
        if not self.options.subspaces:
            return self.similarity(features, state["means"])
        squares = _squared_views(state, features)
        views = [each.astype(features.dtype).clip(min=_TINY).sqrt() for each in squares]
        if self.training:
            self._track(paddle.stack([view.detach().mean() for view in views]))
        share = F.sigmoid(self.mix)
        weights = paddle.concat([share, 1 - share]) / self.running_distances
        return self.as_logits(views[0] * weights[:1] + views[1] * weights[1:])

    def _with_copies(self, features: Tensor, labels: Tensor) -> Classes:
        """Noisy copies stand in for each class of one example."""
        if labels.sum(-2).min() > 1:
            return Classes.of(features, labels)
        classes = Classes.of(features, labels, _COPIES)
        lone = (classes.counts() == 1).astype("float64")
        first = classes.rows[..., :1, :] * lone
        deviation = ((first * first).mean(-1, keepdim=True) + _TINY).sqrt() * self.options.noise
        # One draw for all classes, so that their order does not matter; a new one for each step.
        seed = int(self.running_steps.item()) + 1 if self.training else 0
        noise = np.zeros(classes.rows.shape[-2:])
        noise[:_COPIES] = np.random.RandomState(seed).standard_normal(noise[:_COPIES].shape)
        later = np.isin(np.arange(len(noise)), range(1, _COPIES))[:, None]
        added = to_tensor(later, "float64") * lone
        rows = classes.rows + added * first + deviation * lone * to_tensor(noise)
        return Classes(rows, classes.filled + added)

    def _track(self, distances: Tensor) -> None:
        """The first steps take a plain mean, so that the starting value leaves no trace."""
        steps = self.running_steps + 1
        share, old = max(1 / steps.item(), _MOMENTUM), self.running_distances
        # New tensors, since the backward pass of an earlier call may still need the old ones.
        self.running_distances, self.running_steps = old * (1 - share) + distances * share, steps


def _squared_views(state: State, x: Tensor) -> tuple[Tensor, Tensor]:
    """Features [..., Q, F] -> squared distances [..., Q, K] to each class's mean, and to its span.

    The first is times λ, which puts it on the scale of the second even before any training.
    Near a class, both are small differences. Batches of tasks take those in float64, which is
    quick. A single task may be exported, and graphs have no float64 matrix product.
    """
    if "origins" not in state:
        x = x.unsqueeze(0)
        offsets = x - state["means"].unsqueeze(1)
        to_mean = unexplained(offsets, state["spreads"], state["spreads_slack"])
        return to_mean, unexplained(x, state["spans"], state["spans_slack"])
    x = x.astype("float64")
    to_mean = pairwise_distances(x, state["means"], "l2")
    to_mean = to_mean - explained(x, state["spreads"], state["origins"])
    return to_mean, (x * x).sum(-1, keepdim=True) - explained(x, state["spans"])


class FrequencyGate(nn.Layer):
    def __init__(self, channels: int, height: int, width: int) -> None:
        super().__init__()
        start = nn.initializer.Uniform(-(channels**-0.5), channels**-0.5)
        self.gate = nn.Conv2D(channels, channels, 1, weight_attr=start, bias_attr=start)
        self._waves = _slow_waves(height, width)

    def forward(self, maps: Tensor) -> Tensor:
        """[N,C,h,w] -> [N,C,h×w]"""
        x = maps.flatten(2)
        # The filter is a product with its few slow waves, since ONNX export has no FFT.
        waves = to_tensor(self._waves, maps.dtype)
        detail = x - paddle.matmul(paddle.matmul(x, waves, transpose_y=True), waves)
        return x + F.sigmoid(self.gate(maps)).flatten(2) * detail * (_GAIN - 1)


def _slow_waves(height: int, width: int) -> np.ndarray:
    """[R, h×w]: an orthonormal basis (Hartley's) of the frequencies that are left as they are."""
    y, x = np.indices((height, width)).reshape(2, -1)
    # In whole numbers, so that a frequency right on the cutoff is not at the mercy of rounding.
    radii = (np.minimum(y, height - y) * width) ** 2 + (np.minimum(x, width - x) * height) ** 2
    slow = radii * _CUTOFF_PERIOD**2 <= (height * width) ** 2
    phases = 2 * np.pi * (np.outer(y[slow], y) / height + np.outer(x[slow], x) / width)
    return (np.cos(phases) + np.sin(phases)) / np.sqrt(height * width)

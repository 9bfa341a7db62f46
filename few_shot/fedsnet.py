"""A variant of FEDSNet (arXiv 2604.14958): stronger fine detail, and two views of each class."""

import math

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle import Tensor, nn

from few_shot.core.learner import DistanceLearner, State
from few_shot.core.subspaces import Classes, explained, products, unexplained, whiten
from few_shot.errors import FewShotError
from few_shot.methods import FEDSNetOptions
from few_shot.models.frequency import FrequencyGate
from few_shot.utils import pairwise_distances

_RIDGE = 1e-4  # λ
_SPAN_RIDGE = 1e-12  # Of a class's energy, so that a repeated example adds nothing to its span.
_COPIES = 5
_MOMENTUM = 0.1
_TINY = 1e-30


class FEDSNet(DistanceLearner):
    options: FEDSNetOptions
    running_distances: Tensor  # [2]
    running_steps: Tensor  # [1]
    adapts_in_graph = False
    pretrained_rate = 0.1

    def __init__(self, encoder: nn.Layer, options: FEDSNetOptions) -> None:
        super().__init__(encoder, options)
        if options.frequency:
            _, height, width = encoder.map_shape
            if min(height, width) < 2:
                raise FewShotError(
                    f"FEDSNet's frequency step needs a feature map of at least 2×2, and this "
                    f"backbone gives {height}×{width} at this image size. Use a larger "
                    "--image-size (32 or more for Conv4), or --frequency False."
                )
            self.frequency = FrequencyGate(*encoder.map_shape)
        if options.subspaces:
            self.mix = self.new_parameter([1], nn.initializer.Constant(0.0))
            self.register_buffer("running_distances", paddle.ones([2]))
            self.register_buffer("running_steps", paddle.zeros([1]))

    def embed(self, images: Tensor) -> Tensor:
        if not self.options.frequency:
            return self.encoder(images)
        maps = self.frequency(self.encoder.feature_map(images))
        pools = self.encoder.num_features != math.prod(self.encoder.map_shape)
        return maps.mean(2) if pools else maps.flatten(1)

    def summarise(self, features: Tensor, labels: Tensor) -> State:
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

    def score(self, state: State, features: Tensor) -> Tensor:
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
        added = paddle.to_tensor(later, "float64") * lone
        rows = classes.rows + added * first + deviation * lone * paddle.to_tensor(noise)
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

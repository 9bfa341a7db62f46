"""What every method is: a state learnt from labelled examples, and a classifier that uses it."""

import math
from collections.abc import Iterable, Mapping

import numpy as np
import paddle
from paddle import Tensor, nn

from few_shot.core.episode import Episode
from few_shot.errors import FewShotError
from few_shot.methods import DistanceOptions
from few_shot.ops.losses import cross_entropy
from few_shot.utils import pairwise_distances

State = dict[str, Tensor]


class Learner(nn.Layer):
    """A backbone named `encoder`, and a way to learn new classes with it."""

    # Whether, in `forward`, one query's answer depends on the others. In `classify` it never does.
    transductive = False
    # Whether `adapt` is plain enough to be part of an exported graph.
    adapts_in_graph = False
    # Whether `loss` is that of an ordinary classifier, which needs `Episode.classes`.
    pretrains = False
    # The share of the learning rate that a backbone gets if it was trained before.
    pretrained_rate = 1.0

    def __init__(self, encoder: nn.Layer) -> None:
        super().__init__()
        self.encoder = encoder

    def adapt(self, support: Tensor, labels: Tensor) -> State:
        """Learn from images [S,C,H,W] and their one-hot labels [S,K]."""
        raise NotImplementedError

    def classify(self, state: State, query: Tensor) -> Tensor:
        """Images [Q,C,H,W] -> logits [Q,K]."""
        raise NotImplementedError

    def forward(self, episode: Episode) -> Tensor:
        """The queries' logits [T,Q,K]."""
        raise NotImplementedError

    def embed(self, images: Tensor) -> Tensor:
        """Images [N,C,H,W] -> features [N,F]."""
        return self.encoder(images)

    def loss(self, episode: Episode) -> tuple[Tensor, Tensor]:
        """The training loss, and the queries' logits [T,Q,K]."""
        logits = self(episode)
        return cross_entropy(logits, episode.query_labels), logits

    def require_ways(self, ways: int) -> None:
        """Raise FewShotError if this learner cannot tell that many classes apart."""

    def calibrate(self, logits: Iterable[Tensor], labels: np.ndarray) -> Iterable[Tensor]:
        """Tune the confidence on validation classes, if the method does so.

        Batches of its logits [T,Q,K], and the queries' classes [Q] -> its logits from now on.
        """
        return logits

    def mark_pretrained(self) -> None:
        """Have every Paddle optimiser move the backbone at `pretrained_rate`."""
        for weight in self.encoder.parameters():
            weight.optimize_attr["learning_rate"] = self.pretrained_rate

    def new_parameter(self, shape: list[int], start: nn.initializer.Initializer) -> Tensor:
        """In the default dtype, which a plain layer's `create_parameter` ignores."""
        dtype = paddle.get_default_dtype()
        return self.create_parameter(shape, dtype=dtype, default_initializer=start)

    def weights(self) -> dict[str, np.ndarray]:
        """A copy of the parameters and running statistics."""
        return {name: tensor.numpy() for name, tensor in self._tensors().items()}

    def load_weights(self, weights: Mapping[str, np.ndarray]) -> None:
        """Take all of `weights`, cast to this learner's dtype, or none of them."""
        tensors = self._tensors()
        faults = [f"{name} is missing" for name in tensors if name not in weights]
        for name, array in weights.items():
            if name not in tensors:
                faults.append(f"{name} is not expected")
            elif list(array.shape) != list(tensors[name].shape):
                wanted = list(tensors[name].shape)
                faults.append(f"{name} has the shape {list(array.shape)}, not {wanted}")
        if faults:
            more = f"; and {len(faults) - 5} more" if len(faults) > 5 else ""
            raise FewShotError(
                f"The weights do not fit {type(self).__name__}: {'; '.join(faults[:5])}{more}. "
                "Check the method and its options."
            )
        for name, tensor in tensors.items():
            tensor.set_value(np.array(weights[name], dtype=tensor.numpy().dtype, order="C"))

    def _tensors(self) -> dict[str, Tensor]:
        # state_dict() lists an LSTM's weights twice, and named_buffers() adds its scratch space.
        stored = self.state_dict()
        tensors = [*self.named_parameters(), *self.named_buffers()]
        return {name: tensor for name, tensor in tensors if name in stored}


class MetricLearner(Learner):
    """A method that works on the backbone's features alone."""

    adapts_in_graph = True

    def summarise(self, features: Tensor, labels: Tensor) -> State:
        """Learn from features [..., S, F] and their one-hot labels [..., S, K]."""
        raise NotImplementedError

    def score(self, state: State, features: Tensor) -> Tensor:
        """Features [..., Q, F] -> logits [..., Q, K]."""
        raise NotImplementedError

    def adapt(self, support: Tensor, labels: Tensor) -> State:
        return self.summarise(self.embed(support), labels)

    def classify(self, state: State, query: Tensor) -> Tensor:
        return self.score(state, self.embed(query))

    def forward(self, episode: Episode) -> Tensor:
        support, query = self.embed_episode(episode).split([episode.support.shape[1], -1], axis=1)
        return self.score(self.summarise(support, episode.support_labels), query)

    def embed_episode(self, episode: Episode) -> Tensor:
        """[T,S+Q,F], in one batch, so that support and queries share their batch statistics."""
        images = paddle.concat([episode.support, episode.query], axis=1)
        return self.embed(images.flatten(0, 1)).reshape([*images.shape[:2], -1])


class DistanceLearner(MetricLearner):
    """A metric method that compares features by a distance over a temperature."""

    def __init__(self, encoder: nn.Layer, options: DistanceOptions) -> None:
        super().__init__(encoder)
        self.options = options
        if options.learn_scale:
            start = nn.initializer.Constant(-math.log(options.temperature))
            self.log_scale = self.new_parameter([1], start)

    def similarity(self, x: Tensor, y: Tensor) -> Tensor:
        """[..., X, F] and [..., Y, F] -> [..., X, Y], on the scale of logits."""
        return self.as_logits(pairwise_distances(x, y, self.options.distance))

    def as_logits(self, distances: Tensor) -> Tensor:
        if self.options.learn_scale:
            return distances * -self.log_scale.exp()
        return distances * (-1 / self.options.temperature)

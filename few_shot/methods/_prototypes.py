"""What the heads that need no training share: prototypes of unit features, and Adam on them.

They fit in NumPy, many episodes at once. Only `score` is Paddle's, since it may be exported.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import paddle
from paddle import Tensor

from few_shot.core.learner import State
from few_shot.core.shots import EvenHanded
from few_shot.ops.tensors import as_array, to_tensor
from few_shot.options import Options, option
from few_shot.settings import MAX_STEPS

_TINY = 1e-18  # The product of two is still a float32.


@dataclass(frozen=True)
class HeadOptions(Options):
    temperature: float = option(0.1, "logits are divided by this", minimum=1e-6)
    normalise: bool = option(True, "scale the features to unit length")


@dataclass(frozen=True)
class TuningOptions(HeadOptions):
    tuning_steps: int = option(50, "Adam's steps on the prototypes", minimum=0, maximum=MAX_STEPS)
    tuning_lr: float = option(1e-3, "the rate of those steps", minimum=0)


class PrototypeHead(EvenHanded):
    """The logits are cosines to the prototypes, which start as the classes' means."""

    trainable = False

    def fit(self, features: Tensor, labels: Tensor) -> State:
        x, one_hot = self.transform(features).numpy(), labels.numpy()
        shares = (one_hot / one_hot.sum(-2, keepdims=True)).astype(x.dtype).swapaxes(-1, -2)
        x = unit(x) if self.options.normalise else x
        state = {"support": x, "shares": shares, "prototypes": shares @ x}
        return {name: to_tensor(array) for name, array in state.items()}

    def judge(self, state: State, features: Tensor) -> Tensor:
        x, prototypes = self.transform(features), state["prototypes"]
        dots, squares = paddle.matmul(x, prototypes, transpose_y=True), _squares(x).unsqueeze(-1)
        if self.options.normalise:  # Here, where there are far fewer values than in x.
            dots, squares = dots * squares.rsqrt(), 1.0
        logits = self.similarity(dots, squares, _squares(prototypes).unsqueeze(-2))
        return (logits + state["bias"] if "bias" in state else logits) / self.options.temperature

    def transform(self, features: Tensor) -> Tensor:
        return features

    def similarity(self, dots: Tensor, queries: Tensor | float, prototypes: Tensor) -> Tensor:
        """From their products [..., Q, K], and their squared lengths [..., Q, 1], [..., 1, K]."""
        return dots * (prototypes * queries).rsqrt()

    def queries(self, features: Tensor) -> np.ndarray:
        """[..., Q, F], as `score` prepares them."""
        x = values_of(self.transform(features))
        return unit(x) if self.options.normalise else x


def moved(state: State, **arrays: np.ndarray) -> State:
    """Without the classes' leads, which were those of the old prototypes."""
    kept = {name: tensor for name, tensor in state.items() if name != "leads"}
    return kept | {name: to_tensor(array) for name, array in arrays.items()}


def values_of(x: Tensor) -> np.ndarray:
    return as_array(x) if x.place.is_cpu_place() else x.numpy()


def _squares(x: Tensor) -> Tensor:
    """[..., F] -> [...]. NumPy is several times quicker, but has neither graphs nor gradients."""
    if paddle.in_dynamic_mode() and x.stop_gradient:
        return to_tensor(lengths(values_of(x))[..., 0] ** 2)
    return (x * x).sum(-1) + _TINY


def lengths(x: np.ndarray) -> np.ndarray:
    """[..., N, F] -> [..., N, 1]"""
    return np.sqrt(np.einsum("...f,...f->...", x, x) + _TINY)[..., None]


def unit(x: np.ndarray) -> np.ndarray:
    return x * (1 / lengths(x))


def squared_distances(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """[..., X, F] and [..., Y, F] -> [..., X, Y]"""
    return lengths(x) ** 2 + (lengths(y) ** 2).swapaxes(-1, -2) - 2 * (x @ y.swapaxes(-1, -2))


def softmax(logits: np.ndarray) -> np.ndarray:
    """Of [..., K, N], over the classes. NumPy is slow to reduce a last axis that short."""
    odds = np.exp(logits - logits.max(-2, keepdims=True))
    return odds / odds.sum(-2, keepdims=True)


def support_slope(logits: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """In logits [..., K, S], of the examples' cross-entropy, in which every class counts alike."""
    return (softmax(logits) * shares.sum(-2, keepdims=True) - shares) / shares.shape[-2]


def entropy_slope(p: np.ndarray, alpha: float = 1) -> np.ndarray:
    """In probabilities, of their entropy, up to a constant: Shannon's, or else Tsallis's."""
    return -np.log(p + _TINY) if alpha == 1 else p ** (alpha - 1) * (alpha / (1 - alpha))


def through_softmax(p: np.ndarray, slope: np.ndarray) -> np.ndarray:
    """A slope in probabilities [..., K, N] -> that in their logits."""
    return p * (slope - (p * slope).sum(-2, keepdims=True))


Slope = Callable[[np.ndarray], np.ndarray]


def tune_by_cosine(state: State, x: np.ndarray, slope: Slope, options: TuningOptions) -> State:
    """`slope` gives the loss's slope in the logits [..., K, N] of features x [..., N, F]."""
    rows = unit(x) / options.temperature
    columns = np.ascontiguousarray(rows.swapaxes(-1, -2))

    def gradient(prototypes: np.ndarray) -> np.ndarray:
        directions = prototypes / (length := lengths(prototypes))
        pull = slope(logits := directions @ columns)
        along = np.einsum("...n,...n->...", pull, logits)[..., None]
        return (pull @ rows - along * directions) / length

    return tune(state, gradient, options)


def tune(state: State, gradient: Slope, options: TuningOptions) -> State:
    """Adam on the prototypes [..., K, F]."""
    prototypes = state["prototypes"].numpy()
    mean, square = np.zeros_like(prototypes), np.zeros_like(prototypes)
    for step in range(1, options.tuning_steps + 1):
        slope = gradient(prototypes)
        mean += 0.1 * (slope - mean)
        square += 0.001 * (slope * slope - square)
        scale = np.sqrt(square / (1 - 0.999**step)) + 1e-8
        prototypes -= options.tuning_lr / (1 - 0.9**step) * mean / scale
    return moved(state, prototypes=prototypes)

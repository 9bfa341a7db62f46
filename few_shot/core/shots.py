"""A class with more examples looks nearer to every query. Ways to take that lead back.

None acts in training, nor on equal shots. Each leaves the larger classes part of their lead,
since their examples do say more.
"""

import numpy as np
import paddle
from paddle import Tensor

from few_shot.core.learner import MetricLearner, State
from few_shot.ops.stock import rint
from few_shot.ops.tensors import to_tensor

_NOISE_SHARE = 0.7
_FEWEST_DRAWN = 4  # Examples of each class that the trials draw between them.
_MOST_HELD_OUT = 8
_LEAST_ERROR = 1e-6


def are_equal(labels: Tensor) -> bool:
    """Whether one-hot labels [..., S, K] are known to give all classes as many examples."""
    return paddle.in_dynamic_mode() and not np.ptp(labels.numpy().sum(-2), axis=-1).any()


def handicaps(features: Tensor, labels: Tensor, means: Tensor) -> Tensor:
    """[..., S, F], one-hot [..., S, K] and [..., K, F] -> [..., 1, K], in squared distance.

    A mean of n examples is off by their variance over n. This is what it lacks of the largest
    such error. It can be part of a graph.
    """
    counts, offsets = labels.sum(-2, keepdim=True), features - paddle.matmul(labels, means)
    scatter = (offsets * offsets).sum(-1, keepdim=True).sum(-2, keepdim=True)
    variance = scatter / (counts - 1).sum(-1, keepdim=True).clip(min=1)
    errors = variance / counts
    return (errors.max(-1, keepdim=True) - errors) * _NOISE_SHARE  # `min` does not export.


def left_out_handicaps(features: np.ndarray, labels: np.ndarray, means: np.ndarray) -> np.ndarray:
    """[S,K]: one task's `handicaps` without each example."""
    counts = (labels.sum(0) - labels).clip(1)
    squares = ((features - labels @ means) ** 2).sum(1, keepdims=True)
    scatter = squares.sum() - squares * (1 + 1 / (counts * labels).sum(1, keepdims=True))
    variance = scatter.clip(0) / (counts - 1).sum(1, keepdims=True).clip(1)
    return variance * (1 / counts.min(1, keepdims=True) - 1 / counts) * _NOISE_SHARE


def class_sizes(labels: Tensor) -> Tensor:
    """One-hot [S,K] -> the size of each example's class, [S,1]."""
    return (labels * labels.sum(0)).sum(1, keepdim=True)


def repeats_for(sizes: Tensor) -> Tensor:
    """[S,1] -> how often BatchNorm counts each example, so that all classes weigh about alike."""
    return rint(sizes.max() / sizes)


def pulls(shares: Tensor, labels: Tensor, sizes: Tensor) -> Tensor:
    """Weights [S,1] for a gradient step, so that no class errs more than the smallest ones do.

    Few examples are soon learnt by heart, and later steps would serve the larger classes alone.
    `shares` [S,K] are the examples' probabilities. It can be part of a graph.
    """
    right = (shares * labels).sum(1, keepdim=True)
    small, errors = (sizes <= -(-sizes).max()).astype(right.dtype), 1 - right + _LEAST_ERROR
    totals = paddle.matmul(labels, paddle.matmul(labels, errors, transpose_x=True))
    limit = (errors * small).sum() / small.sum()
    all_equal = 1 - (1 - small).max()
    return (limit * class_sizes(labels) / totals + all_equal).clip(max=1)


class EvenHanded(MetricLearner):
    """For any head, by trial. A subclass writes `fit` and `judge` for `summarise` and `score`.

    Some of each larger class's examples are held out, and scored by a fit on the rest and by one
    on equal shots. What the class gains from the first is its lead.
    """

    adapts_in_graph = False
    lead_share = 0.8  # How much of the lead is taken back.
    most_kept = 32  # Or four times the fewest shots: more examples add little to a class's lead.

    def fit(self, features: Tensor, labels: Tensor) -> State:
        raise NotImplementedError

    def judge(self, state: State, features: Tensor) -> Tensor:
        raise NotImplementedError

    def summarise(self, features: Tensor, labels: Tensor) -> State:
        state = self.fit(features, labels)
        if self.training or are_equal(labels):
            return state
        x, one_hot = features.numpy(), labels.numpy()
        with paddle.no_grad():
            leads = [self._leads(x[task], one_hot[task]) for task in np.ndindex(*labels.shape[:-2])]
        taken = np.reshape(leads, (*labels.shape[:-2], 1, -1)) * self.lead_share
        return state | {"leads": to_tensor(taken, features.dtype)}

    def score(self, state: State, features: Tensor) -> Tensor:
        logits = self.judge(state, features)
        return logits - state["leads"] if "leads" in state else logits

    def _leads(self, x: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """One task's features [S, ...] and one-hot labels [S,K] -> [K], in logits."""
        counts = labels.sum(0).astype(int)
        fewest = counts.min()
        held = np.minimum((counts - fewest + 3) // 5, _MOST_HELD_OUT)
        if not held.any():
            return np.zeros(len(counts))
        kept = np.minimum(counts - held, max(self.most_kept, 4 * fewest))
        draws = _shuffled_classes(x, labels, trials=max(1, _FEWEST_DRAWN // fewest))
        out = np.hstack([draw[:, draw.shape[1] - n :] for draw, n in zip(draws, held, strict=True)])

        def logits(shots: np.ndarray) -> np.ndarray:
            used = np.hstack([draw[:, :n] for draw, n in zip(draws, shots, strict=True)])
            state = self.fit(to_tensor(x[used]), to_tensor(labels[used]))
            return self.judge(state, to_tensor(x[out])).numpy()

        gains = logits(kept) - logits(np.full_like(kept, fewest))
        gains -= gains[..., held == 0].mean(-1, keepdims=True)
        return (gains * labels[out]).mean(0).sum(0) / held.clip(1)


def _shuffled_classes(x: np.ndarray, labels: np.ndarray, trials: int) -> list[np.ndarray]:
    """For each class, its examples' places [trials, n], whatever order they came in."""
    rows = x.reshape(len(x), -1)
    order = np.argsort(rows @ np.cos(np.arange(rows.shape[1], dtype=x.dtype)), kind="stable")
    draws = []
    for members in labels[order].T.astype(bool):
        random = np.random.RandomState(0)  # Its numbers are the same in every release of NumPy.
        draws.append(np.stack([random.permutation(order[members]) for _ in range(trials)]))
    return draws

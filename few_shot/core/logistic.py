"""Multinomial logistic regression for many small tasks at once, and its temperature."""

import numpy as np

_CURVATURE = 0.5  # No softmax loss curves more than this (Böhning 1992).
_MAX_STEPS = 10_000
_TEMPERATURES = (1e-3, 1e3)


def fit_logistic(x: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rows of unit length [..., S, F], one-hot labels [..., S, K] -> [..., F, K], [..., 1, K].

    The weights and the bias minimise the summed cross-entropy plus half the squared weights.
    Every class counts alike in that sum, or one with few examples would never be the answer.
    """
    dtype, tolerance = x.dtype, 1e-13 if x.dtype == np.float64 else 1e-7
    if not np.isfinite(x).all():
        nothing = x.swapaxes(-1, -2) @ labels * np.nan
        return nothing, nothing[..., :1, :]
    # The bias is free, so centring changes no answer, and it parts the bias from the weights.
    x, labels = x.astype(np.float64), labels.astype(np.float64)
    ways_times_shots = labels.shape[-1] * labels @ labels.sum(-2)[..., None]
    shares = labels.shape[-2] / ways_times_shots  # [..., S, 1]; all 1 with equal shots
    mean = (shares * x).mean(-2, keepdims=True)
    x -= mean
    coordinates = principal_coordinates(x * np.sqrt(shares)) / np.sqrt(shares)
    residuals, bias = _descend(coordinates, labels, shares, tolerance)
    weights = x.swapaxes(-1, -2) @ residuals  # This is where the gradient is zero.
    return weights.astype(dtype), (bias - mean @ weights).astype(dtype)


def best_temperature(logits: np.ndarray, labels: np.ndarray) -> float:
    """The divisor of logits [..., K] that gives class numbers [...] the least cross-entropy."""
    rows = logits.reshape(-1, logits.shape[-1]).astype(np.float64)
    rows -= rows.max(-1, keepdims=True)
    classes = np.broadcast_to(labels, logits.shape[:-1]).ravel()
    # One imagined guess among the answers keeps a faultless score from asking for certainty.
    target = (rows[np.arange(len(rows)), classes].sum() + rows.mean()) / (len(rows) + 1)
    low, high = np.log(_TEMPERATURES)
    while high - low > 1e-4:
        # At the best temperature, the logit that the model expects is that of the right class.
        middle = (low + high) / 2
        odds = np.exp(np.maximum(rows / np.exp(middle), -60))
        expected = ((odds * rows).sum(-1) / odds.sum(-1)).mean()
        low, high = (middle, high) if expected > target else (low, middle)
    return float(np.exp(high))


def principal_coordinates(x: np.ndarray) -> np.ndarray:
    """[..., S, F] -> [..., S, min(S,F)]: rows with the same products, in orthogonal columns."""
    if x.shape[-2] > x.shape[-1]:
        return x @ np.linalg.eigh(x.swapaxes(-1, -2) @ x)[1]
    variances, directions = np.linalg.eigh(x @ x.swapaxes(-1, -2))
    return directions * np.sqrt(variances.clip(0))[..., None, :]


def _descend(
    x: np.ndarray, labels: np.ndarray, shares: np.ndarray, tolerance: float
) -> tuple[np.ndarray, np.ndarray]:
    """Nesterov's method with restarts -> labels minus probabilities [..., S, K], and the bias.

    Rows count by their `shares` [..., S, 1], in the first result too. So weighted, the columns of
    `x` are orthogonal, and each has its own longest safe step.
    """
    x = np.concatenate([x, np.ones_like(x[..., :1])], axis=-1)
    penalty = np.append(np.ones(x.shape[-1] - 1), 0)[:, None]
    rates = 1 / (penalty + _CURVATURE * (shares * x * x).sum(-2)[..., None])
    pull, decay = rates * x.swapaxes(-1, -2), rates * penalty
    ahead = weights = np.zeros((*rates.shape[:-1], labels.shape[-1]))
    streak, ones = np.zeros((*x.shape[:-2], 1, 1)), np.ones((labels.shape[-1], 1))
    for _ in range(_MAX_STEPS):
        odds = np.exp(x @ ahead)  # The penalty keeps the logits far from overflow.
        residuals = shares * (labels - odds / (odds @ ones))
        step = pull @ residuals - decay * ahead
        if np.abs(step).max() < tolerance:
            break
        move = ahead + step - weights
        weights = weights + move
        downhill = (step * move / rates).sum((-2, -1), keepdims=True) > 0
        streak = (streak + 1) * downhill
        ahead = weights + move * (streak / (streak + 3))
    return residuals, ahead[..., -1:, :]

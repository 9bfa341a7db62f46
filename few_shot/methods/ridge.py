"""Ridge regression to the labels, which corrects what the names of the classes suggest."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import paddle
from paddle import Tensor, nn

from few_shot.core.features import unit
from few_shot.core.learner import MetricLearner, State, temperature_option
from few_shot.core.logistic import principal_coordinates
from few_shot.core.registry import register_method
from few_shot.methods._names import LIKENESS, NAME_SCALE, as_words, contrasts, name_weight, standing
from few_shot.ops.stock import tie
from few_shot.ops.tensors import to_tensor
from few_shot.options import Options, option

# The figures below were chosen for `photos`, as docs/photos.md tells.
_SCALE, _SCALE_GROWTH = 8.5, 0.24  # From a fit of 0 to 1 to logits: 8.5 · ways^0.24.
_FAINT = 0.02  # The examples' scatter for each class at which that scale is halved.

_LEAST_PENALTY = 1e-7
_NEVER = -1e4


@dataclass(frozen=True)
class RidgeOptions(Options):
    ridge: float = option(0.2, "the penalty, in units of the examples' variance", minimum=1e-3)
    # It hides `Options.names`. A method's options are listed by `names_in`, as they may lack that.
    names: bool = option(  # type: ignore[assignment]
        True, "take the classes' names as evidence, if the backbone reads text"
    )
    temperature: float = temperature_option()


@register_method("ridge", options=RidgeOptions, title="Ridge regression")
class Ridge(MetricLearner):
    """On features of unit length, with a free bias. The names' prior ends up in the weights."""

    adapts_in_graph = False

    def __init__(self, encoder: nn.Layer, options: RidgeOptions) -> None:
        super().__init__(encoder, options)
        self._read: dict[str, np.ndarray] = {}

    @property
    def reads_names(self) -> bool:
        return bool(self.options.names and self.encoder.text_features)

    def embed_names(self, classes: Sequence[Any]) -> np.ndarray | None:
        words = [as_words(label) for label in classes] if self.reads_names else []
        if not any(words):
            return None
        if new := sorted(set(words) - {"", *self._read}):
            found = self.encoder.embed_texts([f"a photo of {each}." for each in new])
            self._read.update(zip(new, unit(found), strict=True))
        blank = np.zeros(self.encoder.text_features, np.float32)
        return np.stack([self._read.get(each, blank) for each in words])

    def summarise(self, features: Tensor, labels: Tensor, names: Tensor | None = None) -> State:
        """`names` [..., K, D]. With them, and for one task, a class may have no examples."""
        if names is None or features.ndim > 2 or (labels.sum(0) > 0).all():
            return self._fit(features, labels, names)[0]
        shown = labels.numpy().any(0)
        state = {"names": names.T * 1, "shown": to_tensor(shown, names.dtype)}
        if not shown.any():
            return {"names": state["names"]}
        place = to_tensor(np.eye(len(shown))[shown], names.dtype)
        fit, match = self._fit(features, labels @ place.T, place @ names)
        sums = unit(features[:, : names.shape[1]]).T @ labels
        return state | {
            "centre": fit["centre"],
            "weights": fit["weights"] @ place,
            "text_weights": fit["text_weights"] @ place,
            "bias": fit["bias"] @ place + (1 - state["shown"]) * _NEVER,
            "likeness": unit(sums.T).T * LIKENESS,
            "standing": to_tensor(standing(names.numpy(), match), names.dtype),
        }

    def score(self, state: State, features: Tensor) -> Tensor:
        pooled = unit(features[..., : self.encoder.text_features or None])
        if "weights" not in state:
            return pooled @ state["names"] * (NAME_SCALE / self.options.temperature)
        logits = (unit(features) - state["centre"]) @ state["weights"] + state["bias"]
        if "text_weights" in state:
            logits = logits + pooled @ state["text_weights"]
        if "shown" in state:
            # The classes with examples compete with the others as one, and share what they win.
            cosines, shown = pooled @ state["names"], state["shown"]
            claims = paddle.maximum(cosines, pooled @ state["likeness"] + state["standing"])
            best = (claims + (shown - 1) * 2).max(-1, keepdim=True)
            shared = nn.functional.log_softmax(logits) + best * NAME_SCALE
            logits = shared * shown + cosines * NAME_SCALE * (1 - shown)
        return logits * (1 / self.options.temperature)

    def _fit(self, features: Tensor, labels: Tensor, names: Tensor | None) -> tuple[State, Any]:
        """The state, and the examples' mean cosine to their own names [...]."""
        (count, ways), x = labels.shape[-2:], unit(features)
        centre = x.mean(-2, keepdim=True)
        x, targets = x - centre, labels
        if names is not None:
            pooled, apart = unit(features[..., : names.shape[-1]]), contrasts(names)
            targets = paddle.concat([labels, pooled @ apart], axis=-1)
        bias = targets.mean(-2, keepdim=True)
        targets = targets - bias
        variance = (x * x).sum(-1, keepdim=True).mean(-2, keepdim=True)
        weights = _solve(x, targets, variance * self.options.ridge + _LEAST_PENALTY)

        scale = _scale(variance, count, ways)
        shots = labels.sum(-2, keepdim=True).numpy()
        lift = to_tensor(_lift(shots), x.dtype) * scale
        if names is None:
            return {"centre": centre, "weights": weights * lift, "bias": bias * lift}, 0

        wanted, hinted = np.split(targets.numpy(), 2, -1)
        left, hint_left = np.split((targets - x @ weights).numpy(), 2, -1)
        pairs = (wanted, left), (hinted, left), (hinted, hint_left)
        own = (labels @ names).numpy()
        match = (own * pooled.numpy()).sum((-2, -1)) / own.any(-1).sum(-1).clip(1)
        products = [(a * b).sum((-2, -1)) for a, b in pairs]
        weight = name_weight(match, products, (count - 1) * (ways - 1))
        prior = to_tensor(np.asarray(weight)[..., None, None], x.dtype) * scale
        weights, bias = (w[..., :ways] * lift - w[..., ways:] * prior for w in (weights, bias))
        state = {"centre": centre, "weights": weights, "bias": bias}
        return state | {"text_weights": apart * prior}, match

    def leave_one_out(
        self, features: np.ndarray, labels: np.ndarray, names: np.ndarray | None = None
    ) -> np.ndarray:
        """Exactly as S fits would, each with its own penalty and weight, from one decomposition."""
        features, shown = features.astype(np.float64), labels.any(0)
        y = labels[:, shown].astype(np.float64)
        count, ways = y.shape
        fits = _LeftOut(unit(features), self.options.ridge)
        left = fits.residuals(y)
        logits = (y - left / fits.freedom) * _lift(y.sum(0) - y)
        if names is not None:
            pooled = unit(features[:, : names.shape[1]])
            hinted = pooled @ contrasts(to_tensor(names[shown])).numpy()
            hint_left = fits.residuals(hinted)
            pairs = (y, y), (hinted, y), (hinted, hinted)
            own = y @ names[shown]
            cosines, named = (own * pooled).sum(1), own.any(1)
            match = (cosines.sum() - cosines) / (named.sum() - named).clip(1)
            products = [fits.product(*pair) for pair in pairs]
            weight = name_weight(match, products, (count - 2) * (ways - 1))
            logits += weight[:, None] * hint_left / fits.freedom
        logits *= _scale(fits.variances, count - 1, ways)
        if names is not None and not shown.all():
            sums, cosines = y.T @ pooled, pooled @ names.T
            mine = (unit(y @ sums - pooled) * pooled).sum(1, keepdims=True)
            likeness = np.where(y > 0, mine, pooled @ unit(sums).T) * LIKENESS
            claims = np.maximum(
                cosines[:, shown], likeness + standing(names[shown], match[:, None])
            )
            shares = logits - np.logaddexp.reduce(logits, 1, keepdims=True)
            cosines[:, shown] = shares / NAME_SCALE + claims.max(1, keepdims=True)
            logits = cosines * NAME_SCALE
        return logits / self.options.temperature


class _LeftOut:
    """Row i of each result is of the ridge regression on x [S,F] that lacks example i."""

    def __init__(self, x: np.ndarray, ridge: float) -> None:
        x, count = x - x.mean(0), len(x)
        squares = (x * x).sum(1, keepdims=True)
        self.variances = (squares.sum() - squares * count / (count - 1)).clip(0) / (count - 1)
        self._axes = principal_coordinates(x)  # [S,R]
        penalties = self.variances * ridge + _LEAST_PENALTY
        self._damping = 1 / ((self._axes**2).sum(0) + penalties)  # [S,R]
        # One minus the leverage. An example's residual over this is its error once left out.
        self.freedom = 1 - 1 / count - (self._axes**2 * self._damping).sum(1, keepdims=True)

    def residuals(self, targets: np.ndarray) -> np.ndarray:
        """[S,K] -> [S,K], with the example still in the fit."""
        return targets - targets.mean(0) - (self._axes * self._damping) @ (self._axes.T @ targets)

    def product(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """[S]: the sum over the other examples of a times b's residuals."""
        explained = self._damping @ ((self._axes.T @ a) * (self._axes.T @ b)).sum(1)
        own = (self.residuals(a) * self.residuals(b) / self.freedom).sum(1)
        return ((a - a.mean(0)) * b).sum() - explained - own


def _solve(x: Tensor, targets: Tensor, penalty: Tensor) -> Tensor:
    """[..., S, F] and [..., S, K] -> weights [..., F, K], in the smaller of the two spaces."""
    wide = x.shape[-2] <= x.shape[-1]
    products = paddle.matmul(x, x, transpose_x=not wide, transpose_y=wide)
    products = products + penalty * paddle.eye(products.shape[-1], dtype=x.dtype)
    if wide:
        targets = tie(targets, penalty)  # Paddle crashes if only the matrix wants a gradient.
        return paddle.matmul(x, paddle.linalg.solve(products, targets), transpose_x=True)
    return paddle.linalg.solve(products, paddle.matmul(x, targets, transpose_x=True))


def _lift(shots: np.ndarray) -> np.ndarray:
    """Each class's target, [..., K]. With equal ones, a class of few examples would seldom win."""
    logs = np.log(shots.clip(1))
    return np.exp((logs.mean(-1, keepdims=True) - logs) / 2)


def _scale(variance: Any, count: int, ways: int) -> Any:
    """The fit ignores how far apart the examples are, but near twins give little to be sure of."""
    scatter = variance * (count / max(ways - 1, 1))
    return scatter / (scatter + _FAINT) * (_SCALE * ways**_SCALE_GROWTH)

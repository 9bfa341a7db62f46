"""Ridge regression to the labels, which corrects what the names of the classes suggest."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import paddle
from paddle import Tensor, nn

from few_shot.core.learner import MetricLearner, State, temperature_option
from few_shot.core.logistic import principal_coordinates
from few_shot.core.registry import register_method
from few_shot.ops.stock import tie
from few_shot.options import Options, option

# The figures below were chosen for `photos`, as docs/photos.md tells.
_SCALE, _SCALE_GROWTH = 8.2, 0.21  # From a fit of 0 to 1 to logits: 8.2 · ways^0.21.
_NAME_WEIGHT = 8.0  # Of a cosine between an image and a name, in that fit.
_MATCH = 0.04, 0.07  # Examples' mean cosine to their own names: from no trust, to all.
_CONVINCING = 2.5  # Standard errors by which names must explain the labels, for all trust.
_NAME_SCALE = 100.0  # From such cosines to logits, for classes of no examples.
_LIKENESS = 0.2, -0.09, -0.1  # See `_standing`.

_LEAST_PENALTY = 1e-7
_NEVER = -1e4

_WORD = re.compile("[a-z\u00df-\u024f]{2,}")
_PLACEHOLDER = re.compile(
    "class(es)?|cls|category|label|type|kind|group|cluster|set|folder|item|object|sample|id|no|"
    "sku|new|untitled|copy|others?|misc|rest|unknown"
)


def as_words(label: Any) -> str:
    """ "004.Sweet_Pea" -> "sweet pea"; but "class_3" -> "", since it describes nothing."""
    name = unicodedata.normalize("NFKC", label) if isinstance(label, str) else ""
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-z]|\d)|[\W_]", " ", name)
    words = re.sub(r"^(\d+|n\d{8}) ", "", spaced.strip()).lower().split()
    telling = any(_WORD.fullmatch(word) and not _PLACEHOLDER.fullmatch(word) for word in words)
    return " ".join(words) if telling else ""


@dataclass(frozen=True)
class RidgeOptions(Options):
    ridge: float = option(0.2, "the penalty, in units of the examples' variance", minimum=1e-3)
    names: bool = option(True, "take the classes' names as evidence, if the backbone reads text")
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
            self._read.update(zip(new, _unit(found), strict=True))
        blank = np.zeros(self.encoder.text_features, np.float32)
        return np.stack([self._read.get(each, blank) for each in words])

    def summarise(self, features: Tensor, labels: Tensor, names: Tensor | None = None) -> State:
        """`names` [..., K, D]. With them, and for one task, a class may have no examples."""
        if names is None or features.ndim > 2 or (labels.sum(0) > 0).all():
            return self._fit(features, labels, names)[0]
        shown = labels.numpy().any(0)
        state = {"names": names.T * 1, "shown": paddle.to_tensor(shown, names.dtype)}
        if not shown.any():
            return {"names": state["names"]}
        place = paddle.to_tensor(np.eye(len(shown))[shown], names.dtype)
        fit, trust = self._fit(features, labels @ place.T, place @ names)
        sums = _unit(features[:, : names.shape[1]]).T @ labels
        return state | {
            "centre": fit["centre"],
            "weights": fit["weights"] @ place,
            "text_weights": fit["text_weights"] @ place,
            "bias": fit["bias"] @ place + (1 - state["shown"]) * _NEVER,
            "likeness": _unit(sums.T).T * _LIKENESS[0],
            "standing": paddle.to_tensor(_standing(names.numpy(), trust.item()), names.dtype),
        }

    def score(self, state: State, features: Tensor) -> Tensor:
        pooled = _unit(features[..., : self.encoder.text_features or None])
        if "weights" not in state:
            return pooled @ state["names"] * (_NAME_SCALE / self.options.temperature)
        logits = (_unit(features) - state["centre"]) @ state["weights"] + state["bias"]
        if "text_weights" in state:
            logits = logits + pooled @ state["text_weights"]
        if "shown" in state:
            # The classes with examples compete with the others as one, and share what they win.
            cosines, shown = pooled @ state["names"], state["shown"]
            claims = paddle.maximum(cosines, pooled @ state["likeness"] + state["standing"])
            best = (claims + (shown - 1) * 2).max(-1, keepdim=True)
            shared = nn.functional.log_softmax(logits) + best * _NAME_SCALE
            logits = shared * shown + cosines * _NAME_SCALE * (1 - shown)
        return logits * (1 / self.options.temperature)

    def _fit(self, features: Tensor, labels: Tensor, names: Tensor | None) -> tuple[State, Any]:
        """The state, and the trust in the names [...], from 0 to 1."""
        (count, ways), x = labels.shape[-2:], _unit(features)
        centre = x.mean(-2, keepdim=True)
        x, targets = x - centre, labels
        if names is not None:
            pooled, contrasts = _unit(features[..., : names.shape[-1]]), _contrasts(names)
            targets = paddle.concat([labels, pooled @ contrasts], axis=-1)
        bias = targets.mean(-2, keepdim=True)
        targets = targets - bias
        variance = (x * x).sum(-1, keepdim=True).mean(-2, keepdim=True)
        weights = _solve(x, targets, variance * self.options.ridge + _LEAST_PENALTY)

        scale = _SCALE * ways**_SCALE_GROWTH
        shots = labels.sum(-2, keepdim=True).numpy()
        lift = paddle.to_tensor(_lift(shots) * scale, x.dtype)
        if names is None:
            return {"centre": centre, "weights": weights * lift, "bias": bias * lift}, 0

        wanted, hinted = np.split(targets.numpy(), 2, -1)
        left, hint_left = np.split((targets - x @ weights).numpy(), 2, -1)
        pairs = (wanted, left), (hinted, left), (hinted, hint_left)
        own = (labels @ names).numpy()
        match = (own * pooled.numpy()).sum((-2, -1)) / own.any(-1).sum(-1).clip(1)
        trust = _trust(match, [(a * b).sum((-2, -1)) for a, b in pairs], (count - 1) * (ways - 1))
        prior = paddle.to_tensor(np.asarray(trust)[..., None, None] * _NAME_WEIGHT * scale, x.dtype)
        weights, bias = (w[..., :ways] * lift - w[..., ways:] * prior for w in (weights, bias))
        state = {"centre": centre, "weights": weights, "bias": bias}
        return state | {"text_weights": contrasts * prior}, trust

    def leave_one_out(
        self, features: np.ndarray, labels: np.ndarray, names: np.ndarray | None = None
    ) -> np.ndarray:
        """Exactly as S fits would, each with its own penalty and trust, from one decomposition."""
        features, shown = features.astype(np.float64), labels.any(0)
        y = labels[:, shown].astype(np.float64)
        (count, ways), trust = y.shape, np.zeros((len(y), 1))
        fits = _LeftOut(_unit(features), self.options.ridge)
        left = fits.residuals(y)
        logits = (y - left / fits.freedom) * _lift(y.sum(0) - y)
        if names is not None:
            pooled = _unit(features[:, : names.shape[1]])
            hinted = pooled @ _contrasts(paddle.to_tensor(names[shown])).numpy()
            hint_left = fits.residuals(hinted)
            pairs = (y, y), (hinted, y), (hinted, hinted)
            own = y @ names[shown]
            cosines, named = (own * pooled).sum(1), own.any(1)
            match = (cosines.sum() - cosines) / (named.sum() - named).clip(1)
            products = [fits.product(*pair) for pair in pairs]
            trust = _trust(match, products, (count - 2) * (ways - 1))[:, None]
            logits += trust * _NAME_WEIGHT * hint_left / fits.freedom
        logits *= _SCALE * ways**_SCALE_GROWTH
        if names is not None and not shown.all():
            sums, cosines = y.T @ pooled, pooled @ names.T
            mine = (_unit(y @ sums - pooled) * pooled).sum(1, keepdims=True)
            likeness = np.where(y > 0, mine, pooled @ _unit(sums).T) * _LIKENESS[0]
            claims = np.maximum(cosines[:, shown], likeness + _standing(names[shown], trust))
            shares = logits - np.logaddexp.reduce(logits, 1, keepdims=True)
            cosines[:, shown] = shares / _NAME_SCALE + claims.max(1, keepdims=True)
            logits = cosines * _NAME_SCALE
        return logits / self.options.temperature


class _LeftOut:
    """Row i of each result is of the ridge regression on x [S,F] that lacks example i."""

    def __init__(self, x: np.ndarray, ridge: float) -> None:
        x, count = x - x.mean(0), len(x)
        squares = (x * x).sum(1, keepdims=True)
        variances = (squares.sum() - squares * count / (count - 1)) / (count - 1)
        self._axes = principal_coordinates(x)  # [S,R]
        penalties = variances.clip(0) * ridge + _LEAST_PENALTY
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


def _unit(x: Any) -> Any:
    return x * ((x * x).sum(-1)[..., None] + 1e-20) ** -0.5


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


def _contrasts(names: Tensor) -> Tensor:
    """[..., K, D] -> [..., D, K]: how each name differs from their mean. Blanks stay zero."""
    named = (names != 0).any(-1, keepdim=True).astype(names.dtype)
    mean = names.sum(-2, keepdim=True) / named.sum(-2, keepdim=True).clip(min=1)
    return ((names - mean) * named).swapaxes(-1, -2)


def _trust(match: np.ndarray, products: Sequence[np.ndarray], freedom: int) -> np.ndarray:
    """From 0 to 1. Names must suit their own examples, and suit them better than the others.

    `products` are labels·labels, hints·labels and hints·hints, of what the features leave open.
    """
    labels, both, hints = products
    correlation = both / np.sqrt((labels * hints).clip(1e-20))
    # A handful of examples cannot give that many standard errors, and near agreement must do.
    needed = min(_CONVINCING / max(freedom, 1) ** 0.5, 0.8)
    return np.interp(match, _MATCH, (0, 1)) * np.interp(correlation, (needed / 2, needed), (0, 1))


def _standing(names: np.ndarray, trust: Any) -> np.ndarray:
    """Added to a fifth of an image's cosine to a class's examples, to stand in for that to a name.

    A class with a trusted name has little need of it.
    """
    return _LIKENESS[1] + _LIKENESS[2] * trust * names.any(-1)

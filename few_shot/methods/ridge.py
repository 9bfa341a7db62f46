"""Ridge regression to the labels, which corrects what the names of the classes suggest."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np
import paddle
from paddle import Tensor, nn

from few_shot.core.features import unit
from few_shot.core.learner import MetricLearner, State, temperature_option
from few_shot.core.registry import register_method
from few_shot.methods._names import (
    LIKENESS,
    NAME_SCALE,
    contrasts,
    name_weight,
    standing,
)
from few_shot.methods._regression import LEAST_PENALTY, FewExamples, LeftOut, Sums
from few_shot.ops.stock import tie
from few_shot.ops.tensors import to_tensor
from few_shot.options import Options, option

# The figures below were chosen for `photos`, on the sets that docs/results.md marks for choosing.
_SCALE, _SCALE_GROWTH = 8.5, 0.24  # From a fit of 0 to 1 to logits: 8.5 · ways^0.24.
_FAINT = 0.02  # The examples' scatter for each class at which that scale is halved.

_NEVER = -1e4


@dataclass(frozen=True)
class RidgeOptions(Options):
    ridge: float = option(0.2, "the penalty, in units of the examples' variance", minimum=1e-3)
    names: bool = option(True, "take the classes' names as evidence, if the backbone reads text")
    temperature: float = temperature_option()


@register_method("ridge", options=RidgeOptions, title="Ridge regression")
class Ridge(MetricLearner):
    """On features of unit length, with a free bias. The names' prior ends up in the weights."""

    adapts_in_graph = False
    running_from = 1500

    @property
    def reads_names(self) -> bool:  # type: ignore[override]
        return bool(self.options.names and self.encoder.text_features)

    def summarise(self, features: Tensor, labels: Tensor, names: Tensor | None = None) -> State:
        """`names` [..., K, D]. With them, and for one task, a class may have no examples."""
        if names is None and (features.ndim > 2 or not features.stop_gradient):
            return self._differentiable_fit(features, labels)
        if features.ndim > 2:
            states = [*map(self.summarise, *(x.unbind() for x in (features, labels, names)))]  # type: ignore[union-attr]
            return {key: paddle.stack([each[key] for each in states]) for key in states[0]}
        found, one_hot = features.numpy(), labels.numpy()
        shown, vectors = one_hot.any(0), None if names is None else names.numpy()
        if not shown.any():
            return {"names": names.T * 1}  # type: ignore[union-attr]
        parts, one_hot = self._parts(found), one_hot[:, shown].astype(found.dtype)
        if len(found) <= min(found.shape[1], self.running_from):
            return self._state(FewExamples(*parts, one_hot), shown, vectors, found.dtype)
        (sums := Sums(*parts)).add(*parts, one_hot.argmax(1).tolist())
        return self._state(sums.of(range(shown.sum())), shown, vectors, found.dtype)

    def running_fit(self, sample: np.ndarray) -> "RunningRidge":
        return RunningRidge(self, sample)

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

    def _standing(self, names: np.ndarray, match: Any) -> np.ndarray:
        return standing(names, match) + self.encoder.text_offset

    def _parts(self, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The features, and those that compare with names, each at unit length."""
        return unit(features), unit(features[:, : self.encoder.text_features * self.reads_names])

    def _differentiable_fit(self, features: Tensor, labels: Tensor) -> State:
        (count, ways), x = labels.shape[-2:], unit(features)
        centre, bias = x.mean(-2, keepdim=True), labels.mean(-2, keepdim=True)
        x = x - centre
        variance = (x * x).sum(-1, keepdim=True).mean(-2, keepdim=True)
        weights = _solve(x, labels - bias, variance * self.options.ridge + LEAST_PENALTY)
        lift = to_tensor(_lift(labels.sum(-2, keepdim=True).numpy()), x.dtype)
        lift = lift * _scale(variance, count, ways)
        return {"centre": centre, "weights": weights * lift, "bias": bias * lift}

    def _state(
        self, examples: FewExamples | Sums, shown: np.ndarray, names: np.ndarray | None, dtype: Any
    ) -> State:
        """`shown` [K] says which classes the `examples` are of."""
        shots, own = examples.shots, None if names is None else names[shown].astype(dtype)
        count, ways, apart = shots.sum(), len(shots), None if own is None else contrasts(own)
        solution = examples.solve(examples.variance * self.options.ridge + LEAST_PENALTY, apart)
        scale = _scale(examples.variance, count, ways)
        lift, prior, state = (_lift(shots) * scale).astype(dtype), 0.0, {}
        bias = shots / count * lift
        if own is not None and apart is not None:
            match = (own * examples.pooled_sums).sum() / max(shots[own.any(1)].sum(), 1)
            match -= self.encoder.text_offset
            weight = name_weight(match, np.array(solution.products), (count - 1) * (ways - 1))
            prior = float(weight * scale)
            state["text_weights"], bias = apart * prior, bias - solution.mean_hints * prior
        state |= {"weights": solution.weights(lift, prior), "bias": bias[None]}
        if names is not None and not shown.all():
            place = np.eye(len(shown), dtype=dtype)[shown]
            state["likeness"] = unit(examples.pooled_sums).T * LIKENESS
            state = {name: array @ place for name, array in state.items()}
            state["bias"] += ~shown * _NEVER
            state |= {"names": names.T, "shown": shown, "standing": self._standing(names, match)}
        state["centre"] = examples.centre[None]
        return {name: to_tensor(np.ascontiguousarray(x, dtype)) for name, x in state.items()}

    def leave_one_out(
        self, features: np.ndarray, labels: np.ndarray, names: np.ndarray | None = None
    ) -> np.ndarray:
        """Exactly as S fits would, each with its own penalty and weight, from one decomposition."""
        features, shown = features.astype(np.float64), labels.any(0)
        y = labels[:, shown].astype(np.float64)
        count, ways = y.shape
        fits = LeftOut(unit(features), self.options.ridge)
        left = fits.residuals(y)
        logits = (y - left / fits.freedom) * _lift(y.sum(0) - y)
        if names is not None:
            pooled = unit(features[:, : names.shape[1]])
            hinted = pooled @ contrasts(names[shown])
            hint_left = fits.residuals(hinted)
            pairs = (y, y), (hinted, y), (hinted, hinted)
            own = y @ names[shown]
            cosines, named = (own * pooled).sum(1), own.any(1)
            match = (cosines.sum() - cosines) / (named.sum() - named).clip(1)
            match -= self.encoder.text_offset
            products = [fits.product(*pair) for pair in pairs]
            weight = name_weight(match, products, (count - 2) * (ways - 1))
            logits += weight[:, None] * hint_left / fits.freedom
        logits *= _scale(fits.variances, count - 1, ways)
        if names is not None and not shown.all():
            sums, cosines = y.T @ pooled, pooled @ names.T
            mine = (unit(y @ sums - pooled) * pooled).sum(1, keepdims=True)
            likeness = np.where(y > 0, mine, pooled @ unit(sums).T) * LIKENESS
            claims = np.maximum(
                cosines[:, shown], likeness + self._standing(names[shown], match[:, None])
            )
            shares = logits - np.logaddexp.reduce(logits, 1, keepdims=True)
            cosines[:, shown] = shares / NAME_SCALE + claims.max(1, keepdims=True)
            logits = cosines * NAME_SCALE
        return logits / self.options.temperature


class RunningRidge:
    def __init__(self, head: Ridge, sample: np.ndarray) -> None:
        self._head, self._sums, self._type = head, Sums(*head._parts(sample)), sample.dtype

    def add(self, features: np.ndarray, classes: Sequence[Hashable], sign: int = 1) -> None:
        self._sums.add(*self._head._parts(features), classes, sign)

    def state(
        self, classes: Sequence[Hashable], shown: np.ndarray, names: np.ndarray | None
    ) -> State:
        sums = self._sums.of([*compress(classes, shown)])
        return self._head._state(sums, shown, names, self._type)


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

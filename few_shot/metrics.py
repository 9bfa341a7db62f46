"""Accuracy, and the interval around it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from few_shot.errors import FewShotError

if TYPE_CHECKING:
    from paddle import Tensor

__all__ = ["NAMED_METRICS", "categorical_accuracy"]

Metric = Callable[[Any, Any], Any]


def as_number(value: Any) -> float:
    """A number, or a tensor of one. With NumPy 2.4, `float` fails on a tensor of shape [1]."""
    return float(np.asarray(value).item())


def categorical_accuracy(y: Tensor, y_pred: Tensor) -> float:
    """The share of labels `y` [...] that have the highest score in `y_pred` [..., K]."""
    predicted = np.asarray(y_pred.argmax(-1))
    # Paddle's labels are often a column, which would broadcast against a row.
    return float(np.mean(predicted == np.asarray(y).reshape(predicted.shape)))


NAMED_METRICS: dict[str, Metric] = {"categorical_accuracy": categorical_accuracy}


def metric_functions(metrics: Iterable[str | Metric] | None) -> dict[str, Metric]:
    """Each metric, given by name or as a function `(y, y_pred)`, under its name in the logs."""
    functions = {}
    for metric in metrics or ():
        if callable(metric):
            functions[getattr(metric, "__name__", type(metric).__name__)] = metric
        elif metric in NAMED_METRICS:
            functions[metric] = NAMED_METRICS[metric]
        else:
            raise FewShotError(
                f"There is no metric named {metric!r}. "
                f"Use {', '.join(NAMED_METRICS)}, or pass a function of (y, y_pred)."
            )
    return functions


def half_width_95(values: np.ndarray) -> float:
    """Half the width of the 95% interval of the mean of `values` [N]; 1 for a single one."""
    if len(values) < 2:
        return 1.0  # One value says nothing about the spread.
    return reach_95(len(values) - 1) * float(np.std(values, ddof=1)) / math.sqrt(len(values))


def reach_95(freedom: float) -> float:
    """Student's t, in standard errors. From 30 degrees of freedom on, papers take 1.96."""
    if freedom >= 30:
        return 1.96
    from scipy.special import stdtrit

    return float(stdtrit(freedom, 0.975))

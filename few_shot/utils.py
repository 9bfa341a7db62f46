"""Distances, and the reference's folders."""

from pathlib import Path

import paddle
from paddle import Tensor

from few_shot.errors import FewShotError
from few_shot.settings import EPSILON

__all__ = ["pairwise_distances", "setup_dirs"]


def pairwise_distances(x: Tensor, y: Tensor, matching_fn: str) -> Tensor:
    """[..., X, F] and [..., Y, F] -> [..., X, Y].

    `matching_fn` is "l2" (squared), "cosine" (1 − cosine) or "dot" (minus the dot product).
    """
    if matching_fn == "l2":
        # The expansion avoids an [X,Y,F] tensor; centring keeps it from cancelling in float32.
        centre = y.mean(-2, keepdim=True).detach()
        x, y = x - centre, y - centre
        squares = (x * x).sum(-1, keepdim=True) + (y * y).sum(-1).unsqueeze(-2)
        return squares - 2 * paddle.matmul(x, y, transpose_y=True)
    if matching_fn == "cosine":
        return 1 - paddle.matmul(_unit_length(x), _unit_length(y), transpose_y=True)
    if matching_fn == "dot":
        return -paddle.matmul(x, y, transpose_y=True)
    raise FewShotError(f"The distance must be l2, cosine or dot, not {matching_fn!r}.")


def _unit_length(x: Tensor) -> Tensor:
    # The square root has no finite gradient at zero.
    return x / (((x * x).sum(-1, keepdim=True) + 1e-30).sqrt() + EPSILON)


def setup_dirs() -> None:
    """Make `logs/` and `models/` in the working folder, each with a folder for each method."""
    for top in ("logs", "models"):
        for method in ("proto_nets", "matching_nets", "maml"):
            Path(top, method).mkdir(parents=True, exist_ok=True)

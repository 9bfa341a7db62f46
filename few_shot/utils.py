"""Distances, evaluation mode, and the reference's small helpers."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import paddle
from paddle import Tensor, nn

from few_shot.errors import FewShotError
from few_shot.settings import EPSILON

__all__ = ["copy_weights", "mkdir", "pairwise_distances", "rmdir", "setup_dirs"]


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


def set_training(model: nn.Layer, training: bool) -> None:
    """As `train` or `eval`, which in Paddle also set a flag for the whole process."""
    for layer in model.sublayers(include_self=True):
        vars(layer)["training"] = training


@contextmanager
def evaluating(model: nn.Layer) -> Iterator[None]:
    """Evaluation mode without gradients. Each layer gets its own mode back afterwards."""
    training = [layer for layer in model.sublayers(include_self=True) if layer.training]
    for layer in training:
        vars(layer)["training"] = False
    try:
        with paddle.no_grad():
            yield
    finally:
        for layer in training:
            vars(layer)["training"] = True


def copy_weights(from_model: nn.Layer, to_model: nn.Layer) -> None:
    """Give `to_model` a copy of the parameters and statistics of a model of the same kind."""
    source, target = from_model.state_dict(), to_model.state_dict()
    shapes = [{name: tensor.shape for name, tensor in each.items()} for each in (source, target)]
    if type(from_model) is not type(to_model) or shapes[0] != shapes[1]:
        raise FewShotError("The two models differ in class or in shape. Build them alike.")
    for name, tensor in target.items():
        tensor.set_value(source[name].detach().astype(tensor.dtype))


def mkdir(dir: str | os.PathLike[str]) -> None:
    """Make a folder, unless it exists."""
    Path(dir).mkdir(parents=True, exist_ok=True)


def rmdir(dir: str | os.PathLike[str]) -> None:
    """Remove a folder and all that it holds, if it exists."""
    if os.path.lexists(dir):
        shutil.rmtree(dir)


def setup_dirs() -> None:
    """Make `logs/` and `models/` in the working folder, each with a folder for each method."""
    for top in ("logs", "models"):
        for method in ("proto_nets", "matching_nets", "maml"):
            mkdir(Path(top, method))


@contextmanager
def own_random_state() -> Iterator[None]:
    """After the block, Paddle's generator goes on as if nothing had been seeded or drawn in it."""
    state = paddle.get_rng_state()
    try:
        yield
    finally:
        paddle.set_rng_state(state)


def require_dynamic_mode() -> None:
    if not paddle.in_dynamic_mode():
        raise FewShotError(
            "Paddle is in static mode, and few_shot computes in dynamic mode. Call "
            "paddle.disable_static() first, or export a graph for your static program."
        )

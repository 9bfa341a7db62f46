"""Any Paddle layer against any torch module, for people who port networks of their own."""

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import paddle
import torch

from few_shot.checkpoints.model import Model
from few_shot.core.learner import Learner
from few_shot.errors import FewShotError
from few_shot.ops import use_kernels
from few_shot.parity.learners import PATHS
from few_shot.parity.report import Report, Row, measure
from few_shot.parity.tracing import (
    Arrays,
    PaddleSide,
    Run,
    TorchSide,
    as_array,
    paddle_tensors,
    trace,
)

Rename = Callable[[str], str]

_TORCH_NAMES = {"_mean": "running_mean", "_variance": "running_var"}


def compare(
    layer: paddle.nn.Layer | Model,
    module: torch.nn.Module,
    *inputs: Any,
    copy_weights: bool = True,
    names: Mapping[str, str] | None = None,
) -> Report:
    """Run copies of `layer` and `module` on the arrays `inputs`, and compare them stage by stage.

    The stages are the outputs of sublayers that have the same name on both sides, the output, a
    loss (a seeded projection of the output), gradients, running statistics and stepped weights.
    The layer first gets the module's weights, unless `copy_weights` is False. Turn dropout off.

    `names` leads from a sublayer's or a weight's name in Paddle to that in PyTorch. The inputs of
    a learner are examples [S,C,H,W], their one-hot labels [S,K] and queries [Q,C,H,W].
    """
    layer = layer.learner if isinstance(layer, Model) else layer
    if not isinstance(layer, paddle.nn.Layer) or not isinstance(module, torch.nn.Module):
        raise FewShotError(
            "compare takes a paddle.nn.Layer and then a torch.nn.Module, not "
            f"{type(layer).__name__} and {type(module).__name__}."
        )
    if isinstance(layer, Learner) and len(inputs) != 3:
        raise FewShotError("Give a learner three inputs: examples, one-hot labels and queries.")
    arrays = [as_array(x) if _is_tensor(x) else np.asarray(x) for x in inputs]
    module, rename = copy.deepcopy(module).double().cpu(), partial(_renamed, names or {})
    module.zero_grad()
    tensors = [torch.tensor(_as_dtype(array, "float64")) for array in arrays]
    twin = TorchSide(module, _runner(module, module.named_modules(), tensors, torch.tensor))
    start = twin.weights()
    _require_same_weights(layer, rename, start)
    theirs = trace(twin, stepped=True)
    rows: list[Row] = []
    for dtype, kernels in PATHS:
        own = _cast_copy(layer, rename, dtype, start if copy_weights else None)
        given = [paddle.to_tensor(_as_dtype(array, dtype)) for array in arrays]
        # A hook would turn a backbone's kernels off.
        sublayers = [(rename(n), x) for n, x in own.named_sublayers() if kernels == "stock"]
        call = partial(_answered, own) if isinstance(own, Learner) else own
        run = _runner(call, sublayers, given, partial(paddle.to_tensor, dtype=dtype))
        with use_kernels(kernels):
            ours = trace(PaddleSide(own, run, partial(_to_torch, own, rename)), dtype == "float64")
        rows += measure(ours, theirs, dtype, kernels)
    return Report(f"{type(layer).__name__} against {type(module).__name__}", tuple(rows))


def _answered(learner: Learner, support: Any, labels: Any, query: Any) -> paddle.Tensor:
    labels = labels.astype(support.dtype)
    if not learner.takes_features:
        return learner.classify(learner.adapt(support, labels), query)
    features = learner.features_of(paddle.concat([support, query]))  # One batch, as in training.
    state = learner.summarise(features[: len(support)], labels)
    return learner.score(state, features[len(support) :])


def _renamed(names: Mapping[str, str], name: str) -> str:
    """By the longest of `names` that it starts with."""
    starts = (each for each in names if f"{name}.".startswith(f"{each}.") or not each)
    if (start := max(starts, key=len, default=None)) is None:
        return name
    return ".".join(filter(None, [names[start], name.removeprefix(start).lstrip(".")]))


def _runner(
    network: Any,
    sublayers: Iterable[tuple[str, Any]],
    inputs: Sequence[Any],
    to_tensor: Callable[[np.ndarray], Any],
) -> Run:
    seen: dict[str, Any] = {}

    def remember(name: str, _layer: Any, _inputs: Any, output: Any) -> None:
        if first := _tensors_in(output)[:1]:
            # A copy, since the next layer may work in place.
            seen.setdefault(f"layer {name}", first[0].detach().clone())

    for name, sublayer in sublayers:
        if name and isinstance(sublayer, torch.nn.Module):
            sublayer.register_forward_hook(partial(remember, name))
        elif name:
            sublayer.register_forward_post_hook(partial(remember, name))

    def run(outputs: dict[str, Any] | None) -> Any:
        seen.clear()
        results = _tensors_in(network(*(each.clone() for each in inputs)))
        if not results:
            raise FewShotError("Both networks must return floating-point tensors.")
        if outputs is not None:
            outputs |= seen
            outputs["output"] = {f"output {n}": out for n, out in enumerate(results, start=1)}
        rng = np.random.default_rng(0)
        return sum((out * to_tensor(rng.normal(size=tuple(out.shape)))).mean() for out in results)

    return run


def _tensors_in(output: Any) -> list[Any]:
    if isinstance(output, dict):
        output = list(output.values())
    if isinstance(output, list | tuple):
        return [tensor for part in output for tensor in _tensors_in(part)]
    return [output] if _is_tensor(output) and output.is_floating_point() else []


def _is_tensor(value: Any) -> bool:
    return isinstance(value, paddle.Tensor | torch.Tensor)


def _as_dtype(array: np.ndarray, dtype: str) -> np.ndarray:
    return array.astype(dtype) if array.dtype.kind == "f" else array


def _in_torch(
    layer: paddle.nn.Layer, rename: Rename, name: str, array: np.ndarray
) -> tuple[str, np.ndarray]:
    """PyTorch's name for a weight of `layer`; and `array` moved between the two arrangements."""
    owner, dot, kind = name.rpartition(".")
    linear = isinstance(dict(layer.named_sublayers(include_self=True))[owner], paddle.nn.Linear)
    return rename(owner + dot + _TORCH_NAMES.get(kind, kind)), array.T if linear else array


def _to_torch(layer: paddle.nn.Layer, rename: Rename, arrays: Arrays) -> Arrays:
    return dict(_in_torch(layer, rename, name, array) for name, array in arrays.items())


def _require_same_weights(layer: paddle.nn.Layer, rename: Rename, theirs: Arrays) -> None:
    ours = _to_torch(layer, rename, {name: t.numpy() for name, t in paddle_tensors(layer).items()})
    for name in {**ours, **theirs}:
        shapes = [list(side[name].shape) if name in side else "absent" for side in (ours, theirs)]
        if shapes[0] != shapes[1]:
            remedy = "the same names, or map them by `names`" if "absent" in shapes else "one size"
            raise FewShotError(
                f"In PyTorch's layout, {name} is {shapes[0]} in the Paddle layer and {shapes[1]} "
                f"in the torch module. Give the sublayers {remedy}."
            )


def _cast_copy(
    layer: paddle.nn.Layer, rename: Rename, dtype: str, weights: Arrays | None
) -> paddle.nn.Layer:
    own = copy.deepcopy(layer)
    own.clear_gradients(set_to_zero=False)
    own.to(dtype=dtype)
    if weights is not None:
        for name, tensor in paddle_tensors(own).items():
            source = weights[_in_torch(own, rename, name, tensor.numpy())[0]]
            tensor.set_value(np.array(_in_torch(own, rename, name, source)[1], dtype, order="C"))
    return own

"""A layer's weights as arrays, and the one check of arrays against a layer."""

from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
import paddle
from paddle import Tensor, nn

from few_shot.errors import FewShotError, first_of

_FAULTS_SHOWN = 5
_WORTH_ADOPTING = 1 << 18

_blank = ContextVar("blank_weights", default=False)


@contextmanager
def blank_weights(blank: bool = True) -> Iterator[None]:
    """Inside, weights that start from `uniform` are zeros, which cost no time and no memory."""
    token = _blank.set(blank)
    try:
        yield
    finally:
        _blank.reset(token)


def uniform(limit: float) -> nn.initializer.Initializer:
    """For the large weights of a network that is usually loaded from a file."""
    return _Zeros() if _blank.get() else nn.initializer.Uniform(-limit, limit)


class _Zeros(nn.initializer.Initializer):
    def forward(self, weight: Tensor, block: Any = None) -> None:
        _take(weight, np.zeros(weight.shape, weight.dtype.name.lower()))


def _take(weight: Tensor, array: np.ndarray) -> None:
    """On a CPU, the array's memory becomes the weight's."""
    place = paddle.framework._current_expected_place_()
    weight.get_tensor().set(array, place, paddle.get_device() == "cpu")


def stored_tensors(layer: nn.Layer) -> dict[str, Tensor]:
    """The parameters and running statistics."""
    # state_dict() lists an LSTM's weights twice, and named_buffers() adds its scratch space.
    stored, tensors = layer.state_dict(), [*layer.named_parameters(), *layer.named_buffers()]
    return {name: tensor for name, tensor in tensors if name in stored}


def unstored_tensors(layer: nn.Layer) -> dict[str, Tensor]:
    """What `stored_tensors` misses: plain tensors, and whatever a list or a dict holds."""
    found: dict[str, Tensor] = {}
    for path, each in layer.named_sublayers(include_self=True):
        # Paddle's own layers keep scratch space, and weights that follow from stored ones.
        if type(each).__module__.startswith("paddle.") or isinstance(each, nn.layer.rnn.RNNBase):
            continue
        for name, value in (vars(each) | each._buffers).items():
            if name not in ("_parameters", "_buffers", "_sub_layers"):
                found.update(_tensors_in(value, f"{path}.{name}".lstrip(".")))
    stored = set(map(id, stored_tensors(layer).values()))
    return {name: tensor for name, tensor in found.items() if id(tensor) not in stored}


def _tensors_in(value: Any, name: str) -> Iterator[tuple[str, Tensor]]:
    if isinstance(value, Tensor):
        yield name, value
    elif isinstance(value, nn.Layer):
        yield from value.named_parameters(name)
    elif isinstance(value, list | tuple | dict):
        for key, each in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _tensors_in(each, f"{name}.{key}")


def load_weights(
    layer: nn.Layer,
    arrays: Mapping[str, np.ndarray],
    owner: str,
    remedy: str,
    key: Callable[[str], str] = str,
    transposed: Container[str] = (),
    adopt: bool = False,
    checked: bool = False,
) -> None:
    """Take all of `arrays`, cast to the layer's dtype, or none of them.

    `key` gives the name in `arrays` of each of the layer's weights, and errors use that name.
    `adopt` gives the arrays away, so that they need not be copied. With `checked`, their values
    are left to `require_sound`.
    """
    tensors = {key(name): (name, tensor) for name, tensor in stored_tensors(layer).items()}
    faults = [f"{name} is missing" for name in tensors if name not in arrays]
    for name, array in arrays.items():
        if name not in tensors:
            faults.append(f"{name} is not expected")
            continue
        ours, tensor = tensors[name]
        wanted = list(tensor.shape)[:: -1 if ours in transposed else 1]
        if list(array.shape) != wanted:
            faults.append(f"{name} has the shape {list(array.shape)}, not {wanted}")
        elif array.dtype.kind != "f" and tensor.is_floating_point():
            faults.append(f"{name} has the type {array.dtype}, not a floating-point one")
        elif not checked:
            faults += _unsound(name, array)
    _refuse(faults, owner, remedy)
    for name, (ours, tensor) in tensors.items():
        array = arrays[name].T if ours in transposed else arrays[name]
        array = np.asarray(array, tensor.dtype.name.lower(), order="C")
        if (
            adopt
            and array.flags.writeable
            and array.flags.aligned
            and array.size >= _WORTH_ADOPTING
        ):
            _take(tensor, array)
        else:
            tensor.set_value(array)


def require_sound(arrays: Mapping[str, np.ndarray], owner: str, remedy: str) -> None:
    _refuse([fault for pair in arrays.items() for fault in _unsound(*pair)], owner, remedy)


def _unsound(name: str, array: np.ndarray) -> list[str]:
    if not np.isfinite(array).all():
        return [f"{name} holds NaN or infinity"]
    is_negative = name.endswith(("running_var", "._variance")) and (array < 0).any()
    return [f"{name} holds a negative variance"] * bool(is_negative)


def _refuse(faults: list[str], owner: str, remedy: str) -> None:
    if faults:
        listed = first_of(faults, _FAULTS_SHOWN, "; ")
        raise FewShotError(f"The weights do not fit {owner}: {listed}. {remedy}")

"""Whether a file's tensors fit its card, settled before the network takes any memory."""

from collections.abc import Mapping
from unittest import mock

import numpy as np
import paddle

from few_shot.checkpoints.card import Card
from few_shot.checkpoints.layouts import Layout
from few_shot.checkpoints.model import new_model
from few_shot.errors import FewShotError
from few_shot.methods import METHODS

_FAULTS_SHOWN = 5


def fitted_weights(
    card: Card, tensors: Mapping[str, np.ndarray], layout: Layout
) -> dict[str, np.ndarray]:
    """`tensors` in a Learner's own layout. An error names each bad key as the file does."""
    shapes = _weight_shapes(card)
    ours = {layout.name(name): name for name in shapes}
    faults = [f"{key} is missing" for key in ours if key not in tensors]
    for key, array in tensors.items():
        if key not in ours:
            faults.append(f"{key} is not expected")
            continue
        wanted = shapes[ours[key]][:: -1 if layout.transposes(ours[key]) else 1]
        if list(array.shape) != wanted:
            faults.append(f"{key} has the shape {list(array.shape)}, not {wanted}")
        elif array.dtype.kind != "f":
            faults.append(f"{key} has the type {array.dtype}, not a floating-point one")
        elif not np.isfinite(array).all():
            faults.append(f"{key} holds NaN or infinity")
        elif ours[key].endswith("running_var") and (array < 0).any():
            faults.append(f"{key} holds a negative variance")
    if faults:
        if len(faults) > _FAULTS_SHOWN:
            faults[_FAULTS_SHOWN:] = [f"and {len(faults) - _FAULTS_SHOWN} more"]
        raise FewShotError(
            f"The weights do not fit {METHODS[card.method].title}: {'; '.join(faults)}. "
            "Check --method and its options, or copy the file again from its source."
        )
    return {name: layout.arrange(name, tensors[key]) for key, name in ours.items()}


def _weight_shapes(card: Card) -> dict[str, list[int]]:
    # Lazy parameters have a shape and no memory. An LSTM would try to pack them into one buffer.
    with paddle.LazyGuard(), mock.patch.object(paddle.nn.LSTM, "flatten_parameters"):
        learner = new_model(card, seed=None).learner
    tensors = [*learner.named_parameters(), *learner.named_buffers()]
    return {name: list(tensor.shape) for name, tensor in tensors}

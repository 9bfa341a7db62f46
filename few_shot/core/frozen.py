"""A frozen backbone's outputs, computed once for each image."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np
import paddle
from paddle import Tensor

from few_shot.core.learner import Learner
from few_shot.datasets.class_set import ClassSet

_OUTPUTS = ("forward", "feature_map")
_TICKET_SHAPE = [1, 1, 1]  # No backbone takes an image this small.
_MOST_BYTES_KEPT = 2 << 30


def is_frozen(learner: Learner) -> bool:
    return getattr(learner.encoder, "frozen", False)


class FrozenFeatures:
    """Episodes carry a ticket in place of each image, so no method needs to know of the store."""

    def __init__(self, classes: ClassSet) -> None:
        self._classes, self._bytes = classes, 0
        self._kept: dict[str, dict[int, np.ndarray]] = {name: {} for name in _OUTPUTS}

    @staticmethod
    def tickets(indices: np.ndarray) -> np.ndarray:
        """In place of `classes.images(indices)`: float64 [*indices.shape,1,1,1]."""
        return indices.astype(np.float64).reshape(*indices.shape, *_TICKET_SHAPE)

    @contextmanager
    def serving(self, learner: Learner) -> Iterator[None]:
        """Inside the block, `learner`'s backbone takes tickets as well as images."""
        encoder = learner.encoder
        for name in _OUTPUTS:
            vars(encoder)[name] = partial(self._look_up, self._kept[name], getattr(encoder, name))
        try:
            yield
        finally:
            for name in _OUTPUTS:
                vars(encoder).pop(name, None)

    def _look_up(
        self, kept: dict[int, np.ndarray], compute: Callable[[Tensor], Tensor], x: Tensor
    ) -> Tensor:
        if list(x.shape[1:]) != _TICKET_SHAPE:
            return compute(x)
        outputs = []
        for index in x.numpy().ravel().astype(np.int64).tolist():
            if (output := kept.get(index)) is None:
                # Alone, so that rounding cannot depend on the batch, and a resumed run is exact.
                with paddle.no_grad():
                    output = compute(paddle.to_tensor(self._classes.images([index]))).numpy()
                if self._bytes + output.nbytes <= _MOST_BYTES_KEPT:
                    kept[index], self._bytes = output, self._bytes + output.nbytes
            outputs.append(output)
        return paddle.to_tensor(np.concatenate(outputs))

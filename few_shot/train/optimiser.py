"""The optimiser of a run, and its state as arrays that another process can load."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import paddle
from paddle import Tensor, nn
from paddle.optimizer import Optimizer

from few_shot.ops.tensors import as_array
from few_shot.train.flags import TrainOptions


class Muon(paddle.optimizer.AdamW):
    """AdamW, with each step of a convolution's kernel made orthogonal, after Jordan's Muon.

    The step's weak directions then move as far as its strong ones, and training needs fewer.
    """

    def __init__(
        self, rate: float, parameters: Sequence[Tensor], weight_decay: float, **options: Any
    ) -> None:
        super().__init__(rate, parameters=parameters, weight_decay=weight_decay, **options)
        self._decay = weight_decay
        # Not the first layer's, which sees an image's few channels.
        self._kernels = [each for each in parameters if each.ndim == 4 and each.shape[1] > 4]

    def step(self) -> None:
        rates = [self.get_lr() * each.optimize_attr["learning_rate"] for each in self._kernels]
        kernels = list(zip(self._kernels, rates, strict=True))
        decayed = [kernel.numpy() * (1 - rate * self._decay) for kernel, rate in kernels]
        super().step()
        for (kernel, rate), start in zip(kernels, decayed, strict=True):
            if kernel.grad is not None:
                move = _orthogonal((kernel.numpy() - start).reshape(len(start), -1))
                # To a root mean square of a fifth of the rate, which is about Adam's own.
                move *= 0.2 * rate * max(move.shape) ** 0.5
                kernel.set_value(start + move.reshape(start.shape))


def _orthogonal(matrix: np.ndarray) -> np.ndarray:
    """[O,I] with its singular values near 1, by Newton-Schulz steps on the small [O,O] side."""
    gram = matrix @ matrix.T
    norm = float(np.linalg.norm(gram)) + 1e-30
    gram /= norm
    total = identity = np.eye(len(matrix), dtype=matrix.dtype)
    for _ in range(4):
        factor = 3.4445 * identity - 4.775 * gram + 2.0315 * gram @ gram
        total, gram = factor @ total, factor @ gram @ factor
    return (total / norm**0.5) @ matrix


class _Clip(nn.ClipGradByGlobalNorm):
    """The same, in a fifth of the operations on a CPU."""

    def _dygraph_clip(self, pairs: list[tuple[Tensor, Any]]) -> list[tuple[Tensor, Any]]:
        if not all(g is not None and g.is_dense() and g.place.is_cpu_place() for _, g in pairs):
            return super()._dygraph_clip(pairs)
        arrays = [as_array(g).ravel() for weight, g in pairs if weight.need_clip]
        norm = sum(float(np.einsum("i,i", each, each)) for each in arrays) ** 0.5
        if norm <= self.clip_norm:
            return pairs
        factor = self.clip_norm / norm
        return [(weight, g * factor if weight.need_clip else g) for weight, g in pairs]


def new_optimiser(model: nn.Layer, options: TrainOptions) -> Optimizer:
    weights = [weight for weight in model.parameters() if not weight.stop_gradient]
    clip = _Clip(options.clip_norm) if options.clip_norm else None
    if options.optimiser == "sgd":
        decay = float(options.weight_decay) or None
        return paddle.optimizer.Momentum(
            float(options.lr), 0.9, parameters=weights, weight_decay=decay, grad_clip=clip
        )
    if options.optimiser == "adam" and not options.weight_decay:
        return paddle.optimizer.Adam(float(options.lr), parameters=weights, grad_clip=clip)
    matrices = {weight.name for weight in weights if weight.ndim > 1}
    return (Muon if options.optimiser == "muon" else paddle.optimizer.AdamW)(
        float(options.lr),
        parameters=weights,
        grad_clip=clip,
        weight_decay=float(options.weight_decay),
        apply_decay_param_fun=matrices.__contains__,
    )


def optimiser_state(optimiser: Optimizer, model: nn.Layer) -> dict[str, np.ndarray]:
    """Each moment under "PARAMETER/SLOT", where PARAMETER is the name in `model`'s state dict.

    Paddle's own keys hold a count of the layers that the process has made so far, so they fit no
    other copy of the model.
    """
    state = optimiser.state_dict()
    return {
        f"{name}/{key.removeprefix(weight.name + '_')}": value.numpy()
        for name, weight in model.named_parameters()
        for key, value in state.items()
        if key.startswith(weight.name + "_")
    }


def load_optimiser_state(
    optimiser: Optimizer, model: nn.Layer, arrays: Mapping[str, np.ndarray]
) -> None:
    weights = dict(model.named_parameters())
    state = {}
    for key, array in arrays.items():
        name, _, slot = key.rpartition("/")
        state[f"{weights[name].name}_{slot}"] = paddle.to_tensor(array)
    optimiser.set_state_dict(state)

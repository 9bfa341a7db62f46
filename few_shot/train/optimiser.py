"""The optimiser of a run, and its state as arrays that another process can load."""

from collections.abc import Mapping

import numpy as np
import paddle
from paddle import nn
from paddle.optimizer import Optimizer

from few_shot.train.flags import TrainOptions


def new_optimiser(model: nn.Layer, options: TrainOptions) -> Optimizer:
    weights = [weight for weight in model.parameters() if not weight.stop_gradient]
    clip = nn.ClipGradByGlobalNorm(options.clip_norm) if options.clip_norm else None
    if options.optimiser == "sgd":
        decay = float(options.weight_decay) or None
        return paddle.optimizer.Momentum(
            float(options.lr), 0.9, parameters=weights, weight_decay=decay, grad_clip=clip
        )
    if not options.weight_decay:
        return paddle.optimizer.Adam(float(options.lr), parameters=weights, grad_clip=clip)
    matrices = {weight.name for weight in weights if weight.ndim > 1}
    return paddle.optimizer.AdamW(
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

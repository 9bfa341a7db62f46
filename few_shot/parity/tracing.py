"""Running a network of either framework through the same stages."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np
import paddle
import torch

from few_shot.parity.report import GRADIENTS, LOSS, STATISTICS, Stage, Trace

SGD_STEPS = 5
# Small, so that the steps do not amplify rounding; and exact in either dtype.
SGD_RATE = 2**-10

Arrays = dict[str, np.ndarray]

# Runs the network once, and gives its loss. Given a dict, it also puts there each stage's output:
# a tensor, or a dict of them.
Run = Callable[[dict[str, Any] | None], Any]


class Side(Protocol):
    """A network of one framework, with its input. Weights come in PyTorch's layout."""

    @property
    def network(self) -> Any: ...
    @property
    def run(self) -> Run: ...
    def no_grad(self) -> Any: ...
    def gradients(self) -> Arrays: ...
    def weights(self) -> Arrays: ...
    def descend(self) -> None: ...


class PaddleSide(NamedTuple):
    network: paddle.nn.Layer
    run: Run
    to_torch: Callable[[Arrays], Arrays]

    def no_grad(self) -> Any:
        return paddle.no_grad()

    def gradients(self) -> Arrays:
        parameters = self.network.named_parameters()
        return self.to_torch({name: _gradient(p) for name, p in parameters if not p.stop_gradient})

    def weights(self) -> Arrays:
        return self.to_torch(
            {name: as_array(t) for name, t in paddle_tensors(self.network).items()}
        )

    def descend(self) -> None:
        optimiser = paddle.optimizer.SGD(SGD_RATE, self.network.parameters())
        optimiser.step()
        optimiser.clear_grad()


class TorchSide(NamedTuple):
    network: torch.nn.Module
    run: Run

    def no_grad(self) -> Any:
        return torch.no_grad()

    def gradients(self) -> Arrays:
        parameters = self.network.named_parameters()
        return {name: _gradient(p) for name, p in parameters if p.requires_grad}

    def weights(self) -> Arrays:
        state = self.network.state_dict()
        return {name: as_array(t) for name, t in state.items() if t.is_floating_point()}

    def descend(self) -> None:
        # Not torch.optim, whose first use spends seconds importing the compiler.
        with torch.no_grad():
            for parameter in self.network.parameters():
                if parameter.grad is not None:
                    parameter -= SGD_RATE * parameter.grad
        self.network.zero_grad()


def trace(side: Side, stepped: bool) -> Trace:
    """Every stage in order, and the weights after some SGD steps if `stepped`. It trains `side`."""
    stages: Trace = {}

    def record(mode: str) -> Any:
        outputs: dict[str, Any] = {}
        loss = outputs[LOSS] = side.run(outputs)
        for name, output in outputs.items():
            parts = output if isinstance(output, dict) else {"": output}
            stages[Stage(mode, name)] = {part: as_array(tensor) for part, tensor in parts.items()}
        return loss

    side.network.eval()
    with side.no_grad():
        record("eval")
    side.network.train()
    loss = record("train")
    if has_weights := bool(side.gradients()):
        loss.backward()
        stages[Stage("train", GRADIENTS)] = side.gradients()
    if statistics := {n: array for n, array in side.weights().items() if "running_" in n}:
        stages[Stage("train", STATISTICS)] = statistics
    if stepped and has_weights:
        side.descend()
        for _ in range(SGD_STEPS - 1):
            side.run(None).backward()
            side.descend()
        weights = {name: array for name, array in side.weights().items() if name not in statistics}
        stages[Stage("train", f"weights after {SGD_STEPS} SGD steps")] = weights
    return stages


def paddle_tensors(layer: paddle.nn.Layer) -> dict[str, paddle.Tensor]:
    """The floating-point part of the state dict, with each tensor under one name."""
    stored = layer.state_dict()
    tensors = [*layer.named_parameters(), *layer.named_buffers()]
    return {name: t for name, t in tensors if name in stored and t.is_floating_point()}


def as_array(tensor: Any) -> np.ndarray:
    return np.array(tensor.detach().cpu().numpy())


def _gradient(parameter: Any) -> np.ndarray:
    return (
        np.zeros_like(as_array(parameter)) if parameter.grad is None else as_array(parameter.grad)
    )

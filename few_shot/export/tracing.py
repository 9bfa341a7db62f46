"""From a graph's Python function to Paddle's static program."""

import warnings
from contextlib import ExitStack
from pathlib import Path

import paddle
from paddle import Tensor, nn
from paddle.base.dygraph.base import param_guard
from paddle.static import InputSpec

from few_shot.export.graphs import Graph

PROGRAM, WEIGHTS = "graph.json", "graph.pdiparams"


class _Traced(nn.Layer):
    """`jit.save` stores only tensors that the layer owns, so the constants become buffers."""

    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self.learner, self.function = graph.learner, graph.function
        self.buffer_names = {key: f"constant{index}" for index, key in enumerate(graph.constants)}
        for key, name in self.buffer_names.items():
            self.register_buffer(name, paddle.to_tensor(graph.constants[key].numpy()))

    # The code runs as it is written. Paddle's rewriting of the source would only add branches
    # on tensors, which no method has.
    @paddle.jit.not_to_static
    def forward(self, inputs: list[Tensor]) -> list[Tensor]:
        constants = {key: getattr(self, name) for key, name in self.buffer_names.items()}
        with ExitStack() as guards:
            # Else `parameters()` and `buffers()` give eager tensors, and `2 * tensor` segfaults.
            for layer in self.learner.sublayers(include_self=True):
                guards.enter_context(param_guard(layer._parameters))
                guards.enter_context(param_guard(layer._buffers))
            return self.function(constants, *inputs)


def trace(graph: Graph, folder: Path) -> None:
    """Write PROGRAM and WEIGHTS. No example input is used, so no free size can be baked in."""
    specs = [
        InputSpec([graph.sizes.get(axis) for axis in axes], graph.input_type, name)
        for name, axes in graph.signature.inputs.items()
    ]
    program = folder / PROGRAM
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Tensor do not have 'place'")  # From Paddle's own LSTM.
        paddle.jit.save(_Traced(graph), str(program.with_suffix("")), [specs])
    # Paddle has no way to name an output.
    content = program.read_bytes()
    for index, name in enumerate(graph.signature.outputs):
        content = content.replace(f'"fetch_name_{index}"'.encode(), f'"{name}"'.encode())
    program.write_bytes(content)

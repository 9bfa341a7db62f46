"""An ONNX graph with its backbone in int8, in standard operators.

A linear layer is treated as in `kernels.dense`: rotated, with a scale for each token that the graph
finds as it runs. Convolutions get fixed scales, from the ranges that some images give them. Either
way, no image's answer depends on the others in its batch.
"""

import hashlib
import math
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from paddle import nn

from few_shot.export.onnx_format import drop_unused
from few_shot.export.probes import Feed
from few_shot.export.rounding import MOST_INPUTS, rounded, windows_of
from few_shot.kernels.dense import HADAMARD

# Weights are signed, for speed. A CPU without VNNI then adds two products in 16 bits, and with more
# levels than these the sum could overflow.
_LEVELS, _ZERO, _KERNEL_LEVELS = 90, np.uint8(90), 63
_LEAST_SIZE = np.float32(1e-30)
_HEADROOM = 1.25  # Other images reach further than the few that are measured.
_SAMPLED_WINDOWS, _FEW_WEIGHTS = 8192, 1 << 14
_CPU = ["CPUExecutionProvider"]


def quantise(file: Path, backbone: nn.Layer, feeds: Sequence[Feed]) -> None:
    """In place. `feeds` are read only if there are convolutions to calibrate."""
    model = simplified(file)
    convolutions = [node for node in model.graph.node if node.op_type == "Conv"]
    is_mobile = any(map(_is_grouped, convolutions))
    _Products(model.graph, backbone, _FEW_WEIGHTS * is_mobile).rewrite()
    if len(convolutions) > 1:  # A transformer's one, for its patches, is little work.
        (_Kernels if is_mobile else _Convolutions)(model, feeds).rewrite()
    onnx.save(model, file)
    onnx.checker.check_model(file)


def simplified(file: Path) -> Any:
    """With its constants worked out, and BatchNorm folded into the convolutions."""
    options, simple = onnxruntime.SessionOptions(), file.with_name("simple.onnx")
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(simple)
    onnxruntime.InferenceSession(file, options, _CPU, disabled_optimizers=["MatMulAddFusion"])
    model = onnx.load(simple)
    standard = next(each.version for each in model.opset_import if not each.domain)
    del model.opset_import[:], model.graph.value_info[:]
    model.opset_import.append(helper.make_opsetid("", standard))
    return model


class _Rewriter:
    def __init__(self, graph: Any) -> None:
        self.graph, self.constants = graph, {each.name: each for each in graph.initializer}
        self.nodes: list[Any] = []

    def rewrite(self) -> None:
        for node in self.graph.node:
            self._replace(node)
        rewritten = helper.make_graph(self.nodes, "", [], [])
        del self.graph.node[:]
        self.graph.node.extend(rewritten.node)
        drop_unused(self.graph)

    def _replace(self, node: Any) -> None:
        raise NotImplementedError

    def _constant(self, node: Any, place: int) -> np.ndarray | None:
        stored = self.constants.get(node.input[place]) if place < len(node.input) else None
        return numpy_helper.to_array(stored) if stored else None

    def _stored(self, array: np.ndarray) -> str:
        """Once, though a graph with several views of an image repeats its backbone."""
        tensor = numpy_helper.from_array(array)
        tensor.name = f"int8.{hashlib.sha256(tensor.SerializeToString()).hexdigest()[:16]}"
        if tensor.name not in self.constants:
            self.graph.initializer.append(tensor)
            self.constants[tensor.name] = self.graph.initializer[-1]
        return tensor.name

    def _add(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """Returns the name of its output. An input is a name or an array."""
        name = f"int8{type(self).__name__}.{len(self.nodes)}"
        names = [x if isinstance(x, str) else self._stored(np.asarray(x)) for x in inputs]
        self.nodes.append(helper.make_node(operator, names, [name], name, **attributes))
        return name


class _Products(_Rewriter):
    """Those with the backbone's matrices. A head's are small, and its answers hang on them."""

    def __init__(self, graph: Any, backbone: nn.Layer, least: int) -> None:
        super().__init__(graph)
        matrices = (x.numpy() for x in backbone.parameters() if x.ndim == 2 and x.size >= least)
        self._first_rows = {row.tobytes() for each in matrices for row in (each[0], each[:, 0])}
        self._inputs: dict[str, tuple[str, str]] = {}

    def _replace(self, node: Any) -> None:
        weight = self._constant(node, 1) if node.op_type == "MatMul" else None
        if weight is not None and weight.ndim == 2 and weight[0].tobytes() in self._first_rows:
            self._product(node.input[0], weight, node.output[0])
        else:
            self.nodes.append(node)

    def _product(self, x: str, weight: np.ndarray, output: str) -> None:
        """x [..., I] · weight [I,O]"""
        block = math.gcd(len(weight), len(HADAMARD))
        rotation = HADAMARD[:block, :block]
        if x not in self._inputs:  # Queries, keys and values share theirs.
            self._inputs[x] = self._levels(x, rotation)
        levels, sizes = self._inputs[x]
        rotated = (rotation @ weight.reshape(-1, block, weight.shape[1])).reshape(weight.shape)
        scales = np.maximum(abs(rotated).max(0), _LEAST_SIZE) / np.float32(_LEVELS)
        sums = self._add("MatMulInteger", levels, np.rint(rotated / scales).astype(np.int8), _ZERO)
        floats = self._add("Cast", sums, to=onnx.TensorProto.FLOAT)
        self._add("Mul", self._add("Mul", floats, scales / np.float32(block * _LEVELS)), sizes)
        self.nodes[-1].output[0] = output

    def _levels(self, x: str, rotation: np.ndarray) -> tuple[str, str]:
        """Of the rotated x, and the size that each token's highest level stands for."""
        blocks = self._add("Reshape", x, np.array([-1, len(rotation)], np.int64))
        rotated = self._add("Reshape", self._add("MatMul", blocks, rotation), self._add("Shape", x))
        sizes = self._add("ReduceMax", self._add("Abs", rotated), axes=[-1])
        sizes = self._add("Max", sizes, _LEAST_SIZE)
        shares = self._add("Mul", rotated, self._add("Reciprocal", sizes))
        return self._add("QuantizeLinear", shares, np.float32(1 / _LEVELS), _ZERO), sizes


def _is_grouped(convolution: Any) -> bool:
    return any(each.name == "group" and each.i > 1 for each in convolution.attribute)


class _Kernels(_Rewriter):
    """Only the weights are stored in int8, and the sums stay in float32.

    This is for networks with depthwise convolutions, whose channels differ too much in range to
    share one scale. Their small early kernels take little room and matter most, and get 16 bits.
    """

    def __init__(self, model: Any, feeds: Sequence[Feed]) -> None:
        super().__init__(model.graph)
        self._ranges, self._windows = _measured(model, feeds)

    def _replace(self, node: Any) -> None:
        if node.op_type == "Conv" and (kernel := self._constant(node, 1)) is not None:
            steps = _steps_of(kernel, most := 127 if kernel.size >= _FEW_WEIGHTS else 32767)
            if most == 127:
                whole = self._levels(node, kernel, steps, most)
            else:
                whole = np.rint(kernel / steps.reshape(-1, 1, 1, 1)).astype(np.int16)
            levels = self._add("Cast", whole, to=onnx.TensorProto.FLOAT)
            node.input[1] = self._add("Mul", levels, steps.reshape(-1, 1, 1, 1))
        self.nodes.append(node)

    def _levels(self, node: Any, kernel: np.ndarray, steps: np.ndarray, most: int) -> np.ndarray:
        key = hashlib.sha256(kernel.tobytes()).hexdigest()
        if isinstance(found := self._windows.get(key), list | None):  # Once for all its views.
            rows = kernel.reshape(len(kernel), -1) / steps[:, None]
            found = self._windows[key] = rounded(rows, most, np.vstack(found) if found else None)
        return found.reshape(kernel.shape)


def _steps_of(kernel: np.ndarray, most: int) -> np.ndarray:
    return np.maximum(abs(kernel).max((1, 2, 3)) / np.float32(most), np.float32(1e-20))


class _Convolutions(_Kernels):
    """Each stands between pairs of QuantizeLinear and DequantizeLinear, which a runtime fuses."""

    def __init__(self, model: Any, feeds: Sequence[Feed]) -> None:
        super().__init__(model, feeds)
        self._readers = defaultdict(list)
        for node in model.graph.node:
            for name in node.input:
                self._readers[name].append(node)
        self._grids: dict[str, tuple[np.float32, np.uint8]] = {}  # each one's step and zero

    def _replace(self, node: Any) -> None:
        kind, (output, *_) = node.op_type, node.output
        grids = [self._grids.get(name) for name in node.input]
        if kind == "Conv" and (kernel := self._constant(node, 1)) is not None:
            self._convolution(node, kernel)
            self._round(node, self._grid(output))
        elif kind == "Add" and all(grids):
            self._round(node, self._grid(output))
        elif kind == "MaxPool" and grids[0]:
            self._round(node, grids[0])
        elif kind == "Relu" and grids[0] and grids[0][1] == 0:  # The rounding has done its work.
            self.nodes.append(helper.make_node("Identity", node.input, node.output))
            self._grids[output] = grids[0]
        else:
            self.nodes.append(node)

    def _convolution(self, node: Any, kernel: np.ndarray) -> None:
        if not (grid := self._grids.get(node.input[0])):
            grid = self._grid(node.input[0])
            node.input[0] = self._rounded(node.input[0], grid)
        bias, steps = self._constant(node, 2), _steps_of(kernel, _KERNEL_LEVELS)
        if bias is not None:
            steps = np.maximum(steps, abs(bias) / (grid[0] * np.float32(2**30)))  # It must fit.
            levels = np.rint(bias / (steps * grid[0])).astype(np.int32)
            node.input[2] = self._add("DequantizeLinear", levels, steps * grid[0], axis=0)
        levels = self._levels(node, kernel, steps, _KERNEL_LEVELS)
        node.input[1] = self._add(
            "DequantizeLinear", levels, steps, np.zeros(len(steps), np.int8), axis=0
        )

    def _round(self, node: Any, grid: tuple[np.float32, np.uint8]) -> None:
        output = node.output[0]
        node.output[0], self._grids[output] = f"{output}.exact", grid
        self.nodes.append(node)
        self._rounded(node.output[0], grid)
        self.nodes[-1].output[0] = output

    def _rounded(self, x: str, grid: tuple[np.float32, np.uint8]) -> str:
        return self._add("DequantizeLinear", self._add("QuantizeLinear", x, *grid), *grid)

    def _grid(self, name: str) -> tuple[np.float32, np.uint8]:
        low, high = self._ranges[name] * _HEADROOM
        low = 0 if self._is_rectified(name) else low
        step = max((high - low) / 255, 1e-10)
        return np.float32(step), np.uint8(round(-low / step))

    def _is_rectified(self, name: str) -> bool:
        """Whether its negative values can never matter."""
        return bool(self._readers[name]) and all(
            x.op_type == "Relu" or (x.op_type == "MaxPool" and self._is_rectified(x.output[0]))
            for x in self._readers[name]
        )


def _measured(model: Any, feeds: Sequence[Feed]) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """The least and the greatest value, zero included, of what may be rounded; and samples of
    what each kernel meets, by its hash.
    """
    graph, ports = model.graph, len(model.graph.output)
    names = {x.output[0] for x in graph.node if x.op_type in ("Conv", "Add")}
    names |= {x.input[0] for x in graph.node if x.op_type == "Conv"}
    added = names - {port.name for port in graph.output}
    graph.output.extend(map(helper.make_empty_tensor_value_info, added))
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=_CPU)
    del graph.output[ports:]
    ranges = {name: np.zeros(2) for name in names}
    stored = {each.name: each for each in graph.initializer}
    nodes = (x for x in graph.node if x.op_type == "Conv" and not _is_grouped(x))
    kernels = [
        (x.input[0], numpy_helper.to_array(stored[x.input[1]]))
        for x in nodes
        if x.input[1] in stored
    ]
    wanted = {
        hashlib.sha256(y.tobytes()).hexdigest(): (x, y.shape)
        for x, y in kernels
        if y[0].size <= MOST_INPUTS
    }
    windows: dict[str, Any] = {key: [] for key in wanted}
    for feed in feeds:
        found = dict(zip(ranges, session.run(list(ranges), feed), strict=True))
        for name, span in ranges.items():
            span[:] = found[name].min(initial=span[0]), found[name].max(initial=span[1])
        for key, (name, shape) in wanted.items():
            windows[key].append(windows_of(found[name], shape, _SAMPLED_WINDOWS // len(feeds)))
    return ranges, windows

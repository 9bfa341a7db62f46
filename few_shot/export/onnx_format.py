"""A graph for ONNX Runtime: the traced program through paddle2onnx, with a card as metadata."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from few_shot import __version__
from few_shot.errors import import_extra
from few_shot.export.child import run_python
from few_shot.export.graphs import Graph
from few_shot.export.probes import Feed
from few_shot.export.targets import write_card
from few_shot.export.tracing import PROGRAM, WEIGHTS

RUNTIME = "ONNX Runtime"
OPSET = 17


def require() -> None:
    for module in ("onnx", "onnxruntime", "paddle2onnx"):
        import_extra(module, "onnx", "Export to ONNX (unlike --format paddle)")


def convert(graph: Graph, card: dict[str, Any], folder: Path) -> list[Path]:
    import onnx

    # paddle2onnx reads a float64 epsilon, such as GroupNorm's, as whatever lies in its memory.
    program, wide = folder / PROGRAM, rb'"0\.a_f64"(,"D":[^}]*\},"N":"epsilon")'
    program.write_bytes(re.sub(wide, rb'"0.a_f32"\1', program.read_bytes()))
    # On an operator that it lacks, paddle2onnx aborts its process. Its default optimiser would
    # install packages.
    command = (
        f"-m paddle2onnx.command --model_dir . --model_filename {PROGRAM} --params_filename "
        f"{WEIGHTS} --save_file graph.onnx --opset_version {OPSET} --optimize_tool None"
    )
    file = run_python("paddle2onnx", command.split(), folder, "graph.onnx")
    inputs, outputs = graph.signature
    model = onnx.load(file)
    drop_unused(model.graph)
    model.graph.name = graph.name
    model.producer_name, model.producer_version = "few-shot-paddle", __version__
    del model.graph.value_info[:]
    axes = inputs | outputs
    for port in (*model.graph.input, *model.graph.output):
        shape = graph.shape(axes[port.name])
        kind = port.type.tensor_type.elem_type
        port.CopyFrom(onnx.helper.make_tensor_value_info(port.name, kind, shape))
    onnx.helper.set_model_props(model, {key: json.dumps(value) for key, value in card.items()})
    onnx.checker.check_model(model, full_check=True)
    onnx.save(model, file)
    return [file, write_card(card, folder)]


def run(files: Sequence[Path], feeds: Sequence[Feed], folder: Path) -> list[np.ndarray]:
    import onnxruntime

    session = onnxruntime.InferenceSession(files[0], providers=["CPUExecutionProvider"])
    return [output for feed in feeds for output in session.run(None, feed)]


def drop_unused(graph: Any) -> set[str]:
    """Prune an ONNX graph, and return the names that it reads.

    paddle2onnx leaves unused constants behind, and ONNX Runtime warns about each at every load.
    `onnx.utils.Extractor` would do this recursively, and in quadratic time.
    """
    needed = {port.name for port in graph.output}
    for index in reversed(range(len(graph.node))):  # Nodes come after those that they read.
        node = graph.node[index]
        if needed.isdisjoint(node.output):
            del graph.node[index]
            continue
        needed.update(node.input)
        for attribute in node.attribute:
            if attribute.HasField("g"):  # A branch may read values from outside itself.
                needed |= drop_unused(attribute.g)
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].name not in needed:
            del graph.initializer[index]
    return needed

"""A graph for Paddle Inference: the traced program, its weights, and a card beside them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from few_shot.export.child import run_python
from few_shot.export.graphs import Graph
from few_shot.export.probes import Feed
from few_shot.export.targets import write_card
from few_shot.export.tracing import PROGRAM, WEIGHTS

RUNTIME = "Paddle Inference"


def require() -> None:
    """Paddle Inference comes with Paddle."""


def convert(graph: Graph, card: dict[str, Any], folder: Path) -> list[Path]:
    """The files in the order of `targets.target_files`."""
    return [folder / PROGRAM, folder / WEIGHTS, write_card(card, folder)]


def run(files: Sequence[Path], feeds: Sequence[Feed], folder: Path) -> list[np.ndarray]:
    inputs = [f"inputs{index}.npz" for index in range(len(feeds))]
    for name, feed in zip(inputs, feeds, strict=True):
        np.savez(folder / name, **feed)  # type: ignore[arg-type]
    script = Path(__file__).with_name("paddle_runner.py")
    arguments = [str(script), *(str(file.absolute()) for file in files[:2]), "outputs.npz", *inputs]
    with np.load(run_python(RUNTIME, arguments, folder, "outputs.npz")) as outputs:
        return [outputs[f"arr_{index}"] for index in range(len(outputs))]

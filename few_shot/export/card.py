"""What travels with a graph: all that a program needs to feed it and to read its answers."""

from dataclasses import asdict
from typing import Any

from few_shot.checkpoints import Card
from few_shot.datasets.images import IMAGENET_DEVIATION, IMAGENET_MEAN
from few_shot.export.graphs import Graph

FORMAT_VERSION = 1


def describe(graph: Graph, card: Card, invert: bool) -> dict[str, Any]:
    images, (inputs, output, output_axes) = card.images, graph.signature
    mean, deviation = [0.0] * images.channels, [1.0] * images.channels
    if images.style == "photo":
        mean, deviation = (list(by[images.channels]) for by in (IMAGENET_MEAN, IMAGENET_DEVIATION))
    return {
        "format": FORMAT_VERSION,
        "graph": graph.name,
        "inputs": {name: graph.shape(axes) for name, axes in inputs.items()},
        "outputs": {output: graph.shape(output_axes)},
        "classes": graph.classes,
        "images": {**asdict(images), "invert": bool(invert), "mean": mean, "deviation": deviation},
        "method": card.method,
        "options": asdict(card.options),
    }

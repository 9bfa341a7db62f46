"""Each graph as a function of tensors, with the inputs on which to check it, and its card."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any, NamedTuple

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle import Tensor

from few_shot.checkpoints import Card, Model
from few_shot.core.learner import Learner, State
from few_shot.errors import FewShotError
from few_shot.export.probes import Feed, batches, episodes, invented_images
from few_shot.export.targets import SIGNATURES, Signature
from few_shot.predict.classifier import Classifier, Fit

FORMAT_VERSION = 1


class Graph(NamedTuple):
    name: str
    learner: Learner
    function: Callable[..., Tensor]  # of `constants`, and then of the signature's inputs
    constants: State
    sizes: dict[str, int]  # of the axes that are not free
    probes: list[Feed]
    classes: list[Any] | None = None

    @property
    def signature(self) -> Signature:
        return SIGNATURES[self.name]

    def shape(self, axes: str) -> list[int | str]:
        """A number for each fixed axis, and its letter for each free one."""
        return [self.sizes.get(axis, axis) for axis in axes]

    def run(self, feed: Feed) -> np.ndarray:
        """The model's own answer."""
        return self.function(self.constants, *map(paddle.to_tensor, feed.values())).numpy()


def build_graph(classifier: Classifier, name: str | None) -> Graph:
    """`name` defaults to the graph that uses the classifier's examples, if it has any."""
    (learner, card), fit = classifier.model, classifier._fit
    name = name or ("classifier" if fit else "episode")
    if name not in SIGNATURES:
        raise FewShotError(f"--graph must be one of {', '.join(SIGNATURES)}, not {name!r}.")
    if classifier.transductive:
        raise FewShotError("A graph answers each image on its own. Leave `transductive` out.")
    if any(weight.dtype == paddle.float64 for weight in learner.parameters()):
        raise FewShotError("Graphs are float32. Save this model, and export it from its file.")
    sizes = dict(zip("CHW", card.images.shape, strict=True))
    if name == "encoder":
        return _encoder(learner, card, sizes)
    if name == "episode":
        return _episode(learner, card, sizes)
    if fit is None:
        raise FewShotError(
            "A classifier graph needs examples of its classes. Give --support DIR (in Python, a "
            "fitted Classifier), or use --graph encoder."
        )
    return _classifier(learner, fit, sizes)


def _encoder(learner: Learner, card: Card, sizes: dict[str, int]) -> Graph:
    def features(_: State, images: Tensor) -> Tensor:
        return learner.embed(images)

    feeds = batches(invented_images(card.images))
    count = features({}, paddle.to_tensor(feeds[0]["images"])).shape[1]
    return Graph("encoder", learner, features, {}, {**sizes, "F": count}, feeds)


def _classifier(learner: Learner, fit: Fit, sizes: dict[str, int]) -> Graph:
    def probabilities(state: State, images: Tensor) -> Tensor:
        return F.softmax(learner.classify(state, images))

    classes, feeds = fit.support.classes, batches(fit.support.images())
    sizes = {**sizes, "K": len(classes)}
    return Graph("classifier", learner, probabilities, fit.state, sizes, feeds, classes)


def _episode(learner: Learner, card: Card, sizes: dict[str, int]) -> Graph:
    if not learner.adapts_in_graph:
        raise FewShotError(
            f"{Model(learner, card).method.title} has no episode graph, since it learns from "
            "examples in a way that a graph cannot hold. Use --graph classifier with "
            "--support DIR, or --graph encoder."
        )

    def probabilities(_: State, support: Tensor, labels: Tensor, query: Tensor) -> Tensor:
        return F.softmax(learner.classify(learner.adapt(support, labels), query))

    return Graph("episode", learner, probabilities, {}, sizes, episodes(card.images))


def describe(graph: Graph, model: Model, invert: bool) -> dict[str, Any]:
    card = model.card
    images, (inputs, output, output_axes) = card.images, graph.signature
    mean, deviation = images.scaling
    return {
        "format": FORMAT_VERSION,
        "graph": graph.name,
        "inputs": {name: graph.shape(axes) for name, axes in inputs.items()},
        "outputs": {output: graph.shape(output_axes)},
        "classes": graph.classes,
        "images": {**asdict(images), "invert": bool(invert), "mean": mean, "deviation": deviation},
        "method": model.method.name,
        "options": asdict(card.options),
    }

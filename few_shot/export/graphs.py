"""Each graph as a function of tensors, with the inputs on which to check it, and its card."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import asdict
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle import Tensor

from few_shot.checkpoints import Card, Model
from few_shot.core.learner import Learner, State
from few_shot.errors import FewShotError
from few_shot.export.probes import Feed, batches, episodes, invented_images, likenesses
from few_shot.export.targets import SIGNATURES, Signature
from few_shot.predict.answers import Judge
from few_shot.predict.classifier import Classifier
from few_shot.predict.familiarity import as_vectors, directions, has_content
from few_shot.predict.fitted import Embedder

log = logging.getLogger(__name__)

FORMAT_VERSION = 1

_HEAD = "head/"


class Graph(NamedTuple):
    name: str
    learner: Learner
    # Of `constants`, and then of the signature's inputs: its outputs.
    function: Callable[..., list[Tensor]]
    constants: State
    sizes: dict[str, int]  # of the axes that are not free
    probes: list[Feed]
    classes: list[Any] | None = None
    rules: Mapping[str, float] = MappingProxyType({})  # for "unknown": `threshold` and `reject`

    @property
    def signature(self) -> Signature:
        """Programs may count a graph's outputs, so `familiarity` is there only if it has a use."""
        inputs, outputs = SIGNATURES[self.name]
        return Signature(
            inputs, outputs | ({"familiarity": "N"} if "threshold" in self.rules else {})
        )

    def shape(self, axes: str) -> list[int | str]:
        """A number for each fixed axis, and its letter for each free one."""
        return [self.sizes.get(axis, axis) for axis in axes]

    def run(self, feed: Feed) -> list[np.ndarray]:
        """The model's own answer."""
        outputs = self.function(self.constants, *map(paddle.to_tensor, feed.values()))
        return [output.numpy() for output in outputs]


def build_graph(classifier: Classifier, name: str | None) -> Graph:
    """`name` defaults to the graph that uses the classifier's examples, if it has any."""
    (learner, card), fit = embedder_of(classifier).model, classifier._fit
    name = name or ("classifier" if fit else "episode")
    if name not in SIGNATURES:
        raise FewShotError(f"--graph must be one of {', '.join(SIGNATURES)}, not {name!r}.")
    if classifier.transductive:
        raise FewShotError("A graph answers each image on its own. Leave `transductive` out.")
    if any(weight.dtype == paddle.float64 for weight in learner.parameters()):
        raise FewShotError("Graphs are float32. Save this model, and export it from its file.")
    sizes = dict(zip("CHW", card.images.shape, strict=True))
    if name != "classifier" and (classifier.unknown or classifier.reject is not None):
        log.warning('An %s graph holds no classes, and so no threshold for "unknown".', name)
    if name == "encoder":
        return _encoder(learner, card, sizes)
    if name == "episode":
        return _episode(learner, card, sizes)
    if fit is None:
        raise FewShotError(
            "A classifier graph needs examples of its classes. Give --support DIR (in Python, a "
            "fitted Classifier), or use --graph encoder."
        )
    return _classifier(classifier._judge(), sizes)


def embedder_of(classifier: Classifier) -> Embedder:
    """That of its examples, if it has any, whatever has been set since."""
    fit = classifier._fit
    return fit.embedder if fit else Embedder(classifier.model, classifier.invert)


def _encoder(learner: Learner, card: Card, sizes: dict[str, int]) -> Graph:
    def features(_: State, images: Tensor) -> list[Tensor]:
        return [learner.embed(images)]

    feeds = batches(invented_images(card.images))
    count = features({}, paddle.to_tensor(feeds[0]["images"]))[0].shape[1]
    return Graph("encoder", learner, features, {}, {**sizes, "F": count}, feeds)


def _classifier(judge: Judge, sizes: dict[str, int]) -> Graph:
    fit, learner, embedder = judge.fit, judge.fit.learner, judge.fit.embedder
    constants = {_HEAD + name: value for name, value in fit.state.items()}
    if judge.threshold is not None:
        constants["examples"] = paddle.to_tensor(fit.directions)
        constants["centre"] = paddle.to_tensor(
            embedder.yardstick.centre_for(fit.directions.shape[1])
        )

    def outputs(constants: State, images: Tensor) -> list[Tensor]:
        state = {name: constants[_HEAD + name] for name in fit.state}
        if judge.threshold is None:
            return [F.softmax(learner.classify(state, images))]
        found = learner.features_of(images) if learner.takes_features else learner.embed(images)
        queries = directions(as_vectors(learner, found), constants["centre"])
        cosines = paddle.matmul(queries, constants["examples"], transpose_y=True)
        familiarity = cosines.max(1).clip(0, 1)
        if not fit.knows_blanks:
            familiarity = familiarity * has_content(images)
        if len(fit.classes) == 1:
            return [familiarity.reshape([-1, 1]) * 0 + 1, familiarity]
        if learner.takes_features:
            return [F.softmax(learner.score(state, found)), familiarity]
        return [F.softmax(learner.classify(state, images)), familiarity]

    feeds = batches(likenesses(fit.examples, embedder.reader))
    if judge.threshold is not None:
        feeds.append({"images": np.ones_like(feeds[0]["images"])})
    given = {"threshold": judge.threshold, "reject": judge.reject}
    rules = {name: float(value) for name, value in given.items() if value is not None}
    sizes = {**sizes, "K": len(fit.classes)}
    return Graph("classifier", learner, outputs, constants, sizes, feeds, [*fit.classes], rules)


def _episode(learner: Learner, card: Card, sizes: dict[str, int]) -> Graph:
    if not learner.adapts_in_graph:
        raise FewShotError(
            f"{Model(learner, card).method.title} has no episode graph, since it learns from "
            "examples in a way that a graph cannot hold. Use --graph classifier with "
            "--support DIR, or --graph encoder."
        )

    def probabilities(_: State, support: Tensor, labels: Tensor, query: Tensor) -> list[Tensor]:
        return [F.softmax(learner.classify(learner.adapt(support, labels), query))]

    return Graph("episode", learner, probabilities, {}, sizes, episodes(card.images))


def describe(graph: Graph, model: Model, invert: bool) -> dict[str, Any]:
    card = model.card
    images, (inputs, outputs) = card.images, graph.signature
    mean, deviation = images.scaling
    return {
        "format": FORMAT_VERSION,
        "graph": graph.name,
        "inputs": {name: graph.shape(axes) for name, axes in inputs.items()},
        "outputs": {name: graph.shape(axes) for name, axes in outputs.items()},
        "classes": graph.classes,
        **graph.rules,
        "images": {**asdict(images), "invert": bool(invert), "mean": mean, "deviation": deviation},
        "method": model.method.name,
        "options": asdict(card.options),
    }

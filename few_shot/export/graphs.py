"""Each graph as a function of tensors, with the inputs on which to check it, and its card."""

import io
import logging
from collections.abc import Callable, Mapping
from dataclasses import asdict, replace
from functools import reduce
from statistics import mode
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle import Tensor

from few_shot.checkpoints import Card, Model
from few_shot.core.features import as_vectors, unit
from few_shot.core.learner import Learner, State
from few_shot.embed.encoder import BLANK_RANGE, Encoder
from few_shot.embed.surface import contrast_of, patches_of
from few_shot.errors import FewShotError
from few_shot.export.pixels import prepared, require_plain
from few_shot.export.probes import Feed, as_pixels, batches, episodes, invented_images, likenesses
from few_shot.export.targets import SIGNATURES, Signature
from few_shot.gallery.similarity import SimilarityScale, directions, for_views
from few_shot.images.preparing import ImageSettings, prepare_image
from few_shot.predict import heads
from few_shot.predict.classifier import Classifier
from few_shot.predict.defects.finding import WORST
from few_shot.predict.defects.inspector import Inspector
from few_shot.predict.predictor import Predictor, background_of, familiarity, leaning, stricter
from few_shot.predict.unknown import strictness_of

log = logging.getLogger(__name__)

FORMAT_VERSION = 1

_HEAD = "head/"
_MOST_LABEL_VALUES = 1 << 26  # examples × classes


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
    takes_pixels: bool = False

    @property
    def signature(self) -> Signature:
        """Programs may count a graph's outputs, so `familiarity` is there only if it has a use."""
        inputs, outputs = SIGNATURES[self.name]
        inputs = {"pixels": "Nyxc"} if self.takes_pixels else inputs
        has_use = self.name == "classifier" and "threshold" in self.rules
        return Signature(inputs, outputs | ({"familiarity": "N"} if has_use else {}))

    @property
    def input_type(self) -> str:
        return "uint8" if self.takes_pixels else "float32"

    def shape(self, axes: str) -> list[int | str]:
        """A number for each fixed axis, and its letter for each free one."""
        return [self.sizes.get(axis, axis) for axis in axes]

    def run(self, feed: Feed) -> list[np.ndarray]:
        """The model's own answer."""
        outputs = self.function(self.constants, *map(paddle.to_tensor, feed.values()))
        return [output.numpy() for output in outputs]


def build_graph(classifier: Classifier, name: str | None) -> Graph:
    """`name` defaults to the graph that uses the classifier's examples, if it has any."""
    (learner, card), is_fitted = classifier.encoder.model, hasattr(classifier, "gallery_")
    inspects = classifier.model.inspects
    name = name or ("inspection" if inspects else "classifier" if is_fitted else "episode")
    if inspects != (name == "inspection") or (inspects and not is_fitted):
        raise FewShotError(
            "The inspection graph is that of `defects`, which has no other. Give it good parts "
            "as --support DIR, and leave --graph out."
        )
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
        return _episode(classifier.encoder.model, sizes)
    if not is_fitted:
        raise FewShotError(
            "A classifier graph needs examples of its classes. Give --support DIR (in Python, a "
            "fitted Classifier), or use --graph encoder."
        )
    if isinstance(predictor := classifier.predictor(), Inspector):
        return _inspection(predictor)
    return _classifier(predictor, sizes)


def image_settings(graph: Graph, model: Model) -> ImageSettings:
    """A graph has one shape of frame, where the model follows each image's."""
    images = model.card.images
    frame: dict[str, Any] = {"size": graph.sizes["H"], "width": graph.sizes["W"], "patch": None}
    return replace(images, **frame) if images.patch else images


def with_pixels(graph: Graph, encoder: Encoder) -> Graph:
    """The same graph, taking decoded images of any size."""
    if graph.name == "episode":
        raise FewShotError(
            "--pixels is for a graph with one input. Give --support or --graph encoder."
        )
    require_plain(settings := image_settings(graph, encoder.model))

    def outputs(given: State, pixels: Tensor) -> list[Tensor]:
        return graph.function(given, prepared(pixels, settings, encoder.invert))

    feeds = [as_pixels(feed["images"], settings, encoder.invert) for feed in graph.probes]
    return graph._replace(
        function=outputs, probes=feeds, sizes=graph.sizes | {"c": 3}, takes_pixels=True
    )


def _encoder(learner: Learner, card: Card, sizes: dict[str, int]) -> Graph:
    def features(_: State, images: Tensor) -> list[Tensor]:
        return [learner.embed(images)]

    feeds = batches(invented_images(card.images))
    count = features({}, paddle.to_tensor(feeds[0]["images"]))[0].shape[1]
    return Graph("encoder", learner, features, {}, {**sizes, "F": count}, feeds)


def _classifier(predictor: Predictor, sizes: dict[str, int]) -> Graph:
    gallery, rule, learner = predictor.gallery, predictor.rule, predictor.gallery.encoder.learner
    if len(gallery.rows) * len(gallery.labels) > _MOST_LABEL_VALUES:
        raise FewShotError(
            "This classifier has too many examples and classes for one graph. Export --graph "
            "encoder, and search its features with an index of your own."
        )
    state, constants = heads.state_of(gallery), {}
    if gallery.rows:
        found = np.concatenate([gallery.directions(block.features) for block in gallery.blocks])
        constants = {
            "examples": found,
            "columns": gallery.columns.astype(np.float32),
            "classes": np.arange(len(gallery.labels), dtype=np.float32),
            "named": np.array([x not in gallery.counts for x in gallery.labels], np.float32),
            "centre": for_views(gallery.scale.centre, found.shape[1]),
            "background": background_of(gallery, found.shape[1]),
        }
        constants |= {} if (factors := strictness_of(gallery)) is None else {"strictness": factors}
    given = {name: paddle.to_tensor(array) for name, array in constants.items()}

    def outputs(given: State, images: Tensor) -> list[Tensor]:
        own = {name: given[_HEAD + name] for name in state}
        found = _features_of(learner, images)
        known = _has_content(images)
        if len(gallery.labels) == 1:
            shares = known.reshape([-1, 1]) * 0 + 1
        else:
            shares = F.softmax(
                learner.score(own, found)
                if learner.takes_features
                else learner.classify(own, images)
            )
        if gallery.rows:
            queries = _directions(learner, found, given["centre"])
            rows = paddle.matmul(queries, given["examples"], transpose_y=True)
            shares = _overruled(shares, rows, given) if len(gallery.counts) > 1 else shares
            nearest = stricter(rows, given.get("strictness")).max(1)
            near = familiarity(nearest, queries, given["background"])
            if gallery.without_examples:
                is_best = (shares >= shares.max(1, keepdim=True)).astype(near.dtype)
                near = paddle.maximum(near, (is_best * given["named"]).max(1))
            known = near if gallery.knows_blanks else near * known
        return [shares] if rule.threshold is None else [shares, known]

    feeds = batches(likenesses(gallery.examples, gallery.encoder))
    if rule.threshold is not None:
        feeds.append({"images": np.ones_like(feeds[0]["images"])})
    rules = {name: float(value) for name, value in rule._asdict().items() if value is not None}
    given |= {_HEAD + name: value for name, value in state.items()}
    sizes = {**sizes, "K": len(gallery.labels)}
    return Graph("classifier", learner, outputs, given, sizes, feeds, [*gallery.labels], rules)


def _inspection(inspector: Inspector) -> Graph:
    """For frames of the shape that most good images have."""
    gallery, bank, model = inspector.gallery, inspector.bank, inspector.gallery.encoder.model
    settings, good = model.card.images, gallery.of_class(inspector.good)
    width, height = mode(settings.frame_for(*each.size) for each in good if each.size)
    rows, columns = (side // (settings.patch or 1) for side in (height, width))

    def outputs(given: State, images: Tensor) -> list[Tensor]:
        patches = unit(patches_of(model, images)[1]).reshape([0, rows * columns, -1])
        parts = (paddle.matmul(patches, x, transpose_y=True).max(2) for x in given.values())
        found = (1 - reduce(paddle.maximum, parts)).clip(min=0).reshape([0, rows, columns])
        found = bank.ground.weighed(found, contrast_of(model, images)) if bank.ground else found
        if not gallery.knows_blanks:
            found = 1 + (found - 1) * _has_content(images)[:, None, None]
        worst = found.reshape([0, rows * columns]).topk(min(WORST, rows * columns), 1)[0]
        return [worst.mean(1), found]

    parts = np.array_split(unit(bank.patches.astype(np.float32)), len(bank.patches) // 2048 + 1)
    given = {str(place): paddle.to_tensor(x) for place, x in enumerate(parts)}  # To bound memory.
    frame = replace(settings, size=height, width=width, patch=None)
    images = np.stack([prepare_image(io.BytesIO(x.thumbnail), frame) for x in good[:2]])
    feeds = [{"images": images[:1]}, {"images": np.stack([images[-1], images[0] * 0])}]
    sizes = {"C": settings.channels, "H": height, "W": width, "h": rows, "w": columns}
    classes, rules = [inspector.good, inspector.defect], {"threshold": inspector.threshold}
    return Graph("inspection", model.learner, outputs, given, sizes, feeds, classes, rules)


def _directions(learner: Learner, found: Tensor, centre: Tensor) -> Tensor:
    """Doubled first, or Paddle Inference would share the head's sum of squares and overwrite it."""
    return directions(as_vectors(learner, found) * 2, centre)


def _has_content(images: Tensor) -> Tensor:
    """[N]: 0 for an image of one colour, and else 1."""
    return ((images.max([2, 3]) - images.min([2, 3])).max(1) >= BLANK_RANGE).astype(images.dtype)


def _overruled(shares: Tensor, rows: Tensor, given: State) -> Tensor:
    """As `predictor.overruled`. The similarities `rows` are [N,S]."""
    nearest = rows.max(1, keepdim=True)
    column = ((rows >= nearest).astype(rows.dtype) * given["columns"]).max(1, keepdim=True)
    other = (rows - (given["columns"] == column).astype(rows.dtype) * 4).max(1, keepdim=True)
    own = (given["classes"] == column).astype(rows.dtype)
    return leaning(shares, shares.max(1, keepdim=True), own, nearest, other)


def _episode(model: Model, sizes: dict[str, int]) -> Graph:
    learner, card = model
    if not learner.adapts_in_graph:
        raise FewShotError(
            f"{model.method.title} has no episode graph, since it learns from "
            "examples in a way that a graph cannot hold. Use --graph classifier with "
            "--support DIR, or --graph encoder."
        )

    def probabilities(given: State, support: Tensor, labels: Tensor, query: Tensor) -> list[Tensor]:
        found = [_features_of(learner, images) for images in (support, query)]
        if hasattr(learner, "traced_logits") and not paddle.in_dynamic_mode():
            logits = learner.traced_logits(support, labels, query)
        elif learner.takes_features:
            logits = learner.score(learner.summarise(found[0], labels), found[1])
        else:
            logits = learner.classify(learner.adapt(support, labels), query)
        examples, queries = (_directions(learner, x, given["centre"]) for x in found)
        classes = paddle.ones_like(labels[0]).cumsum()
        places = {"classes": classes, "columns": (labels * classes).sum(1)}
        rows = paddle.matmul(queries, examples, transpose_y=True)
        return [_overruled(F.softmax(logits), rows, places)]

    feeds = episodes(card.images, getattr(card.options, learner.ways_option or "", 5))
    size = as_vectors(learner, _features_of(learner, paddle.to_tensor(feeds[0]["query"]))).shape[1]
    centre = paddle.to_tensor(for_views(SimilarityScale.of(model).centre, size))
    return Graph("episode", learner, probabilities, {"centre": centre}, sizes, feeds)


def _features_of(learner: Learner, images: Tensor) -> Tensor:
    return learner.features_of(images) if learner.takes_features else learner.embed(images)


def describe(graph: Graph, model: Model, invert: bool) -> dict[str, Any]:
    card = model.card
    images, (inputs, outputs) = image_settings(graph, model), graph.signature
    return {
        "format": FORMAT_VERSION,
        "graph": graph.name,
        "inputs": {name: graph.shape(axes) for name, axes in inputs.items()},
        "outputs": {name: graph.shape(axes) for name, axes in outputs.items()},
        "classes": graph.classes,
        **graph.rules,
        "images": images.to_card(invert),
        "method": model.method.name,
        "options": asdict(card.options),
    }

"""The plots, as SVG. Class names stay out of them: Matplotlib would read `$` as mathematics."""

import io
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from sklearn.manifold import TSNE

from few_shot.callbacks.base import Logs
from few_shot.core.features import extract
from few_shot.core.learner import Learner
from few_shot.datasets.class_set import ClassSet
from few_shot.report.markup import Markup, embedded_image

COLOURS = [matplotlib.colors.to_hex(matplotlib.colormaps["tab10"](index)) for index in range(10)]


def curve(history: Sequence[Logs], name: str, best_epoch: int | None) -> Markup:
    """The figure `name` and its validation twin, by epoch."""
    axes = Figure((4.8, 3.2), layout="constrained").subplots()
    epochs = [logs["epoch"] for logs in history]
    for key, label in (name, "training"), (f"val_{name}", "validation"):
        axes.plot(epochs, [logs.get(key, np.nan) for logs in history], ".-", label=label)
    if best_epoch:
        axes.axvline(best_epoch, color="grey", linestyle=":", label="this model")
    axes.set(xlabel="epoch", title=name.capitalize())
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    if name == "accuracy":
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    axes.legend(frameon=False)
    return _as_image(axes, f"Training and validation {name} by epoch")


def growth(points: Sequence[Mapping[str, float]]) -> Markup:
    """The `accuracy`, between its `low` and `high`, by the number of `examples` a class."""
    axes = Figure((4.8, 3.2), layout="constrained").subplots()
    x, y, low, high = ([p[key] for p in points] for key in ("examples", "accuracy", "low", "high"))
    axes.fill_between(x, low, high, alpha=0.2, linewidth=0)
    axes.plot(x, y, "o-")
    axes.set(xlabel="examples a class", ylabel="accuracy")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    return _as_image(axes, "Accuracy against the number of examples")


def scatter(points: np.ndarray, labels: np.ndarray) -> Markup:
    """`points` [N,2] in the colours of their `labels` [N], with each label's number, from 1."""
    axes = Figure((4.8, 4.8), layout="constrained").subplots()
    x, y = points.T
    axes.scatter(x, y, s=22, c=[COLOURS[label] for label in labels], alpha=0.8, linewidths=0)
    for label in np.unique(labels):
        own = points[labels == label]
        central = own[np.abs(own - np.median(own, axis=0)).sum(1).argmin()]
        axes.annotate(str(label + 1), central, (7, 7), textcoords="offset points", weight="bold")
    axes.margins(0.08)
    axes.set(xticks=[], yticks=[])
    axes.spines[:].set_color("lightgrey")
    return _as_image(axes, "t-SNE plot of the features of some classes")


def _as_image(axes: Axes, alt: str) -> Markup:
    file, figure = io.BytesIO(), axes.get_figure()
    assert isinstance(figure, Figure)
    with matplotlib.rc_context({"svg.hashsalt": "few-shot"}):  # The same bytes every time.
        figure.savefig(file, format="svg", metadata={"Date": None})
    return embedded_image(file.getvalue(), "svg+xml", alt, "chart")


_IMAGES_A_CLASS = 20


class FeatureMap(NamedTuple):
    classes: np.ndarray  # [K], indices into the ClassSet
    points: np.ndarray  # [N,2]
    labels: np.ndarray  # [N], indices into `classes`


def map_features(learner: Learner, classes: ClassSet, most_classes: int) -> FeatureMap:
    """The classes are random, but the same for every model, so that maps compare."""
    chosen = np.sort(np.random.default_rng(0).permutation(len(classes))[:most_classes])
    counts = np.minimum(classes.counts[chosen], _IMAGES_A_CLASS)
    indices = np.concatenate(
        [*map(np.arange, classes.starts[chosen], classes.starts[chosen] + counts)]
    )
    features = extract(learner, map(classes.images, indices), learner.embed)
    # With so few points the exact method is the quicker one. A PCA start fails on equal features.
    tsne = TSNE(
        perplexity=min(15, len(features) / 3),
        metric="cosine" if getattr(learner.options, "distance", None) == "cosine" else "euclidean",
        method="exact",
        init="random",
        max_iter=500,
        random_state=0,
    )
    points = tsne.fit_transform(features.reshape(len(features), -1))
    return FeatureMap(chosen, points, np.repeat(np.arange(len(chosen)), counts))

"""The page about a model on episodes."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from few_shot.callbacks.base import Logs
from few_shot.checkpoints.model import Model
from few_shot.core.drawing import EpisodeShape
from few_shot.core.scoring import Scores
from few_shot.datasets.class_set import ClassSet
from few_shot.metrics import half_width_95
from few_shot.report import charts
from few_shot.report.charts import map_features
from few_shot.report.frame import document, model_section, section
from few_shot.report.markup import Markup, table, tag, thumbnail

_MISTAKES = 12


class Mistake(NamedTuple):
    """Three indices of images, and the probability that the query's own class got."""

    query: int
    own_example: int
    chosen_example: int
    probability: float


def render_page(
    model: Model,
    classes: ClassSet,
    episodes: np.ndarray,
    scores: Scores,
    score: Mapping[str, Any],
    history: Sequence[Logs],
    epoch: int | None,
) -> bytes:
    """`score` sums up the `scores` of `episodes`. `epoch` is the model's place in `history`."""
    title = f"{model.method.title} on {score['dataset']}"
    shape = EpisodeShape(score["shots"], score["ways"], score["queries"])
    return document(
        title,
        _scores(score, scores, shape),
        _curves(history, epoch) if history else "",
        _feature_map(model, classes, score["part"]),
        _mistakes(classes, worst_mistakes(classes, episodes, shape, scores, _MISTAKES)),
        model_section(model),
    )


def _scores(score: Mapping[str, Any], scores: Scores, shape: EpisodeShape) -> Markup:
    accuracy = tag("b", f"{score['accuracy']:.2%} ± {score['ci95']:.2%}")
    spread = f" ± {half_width_95(scores.losses):.4f}" if score["episodes"] > 1 else ""
    within = ", within one alphabet" if score["within_alphabet"] else ""
    rows = {
        "Loss": f"{score['loss']:.4f}{spread}",
        "Classes": f"{score['part']} classes of the {score['split']} split{within}",
        "Episodes": f"{score['episodes']}, from seed {score['seed']}",
        "Queries a class": str(shape.q),
        "Inference": "transductive" if score["transductive"] else "inductive",
        "Intervals": "95%, of the mean over episodes",
    }
    headline = tag("p", f"{shape} accuracy: ", accuracy, class_="score")
    return tag("section", headline, table(rows.items()))


def _curves(history: Sequence[Logs], epoch: int | None) -> Markup:
    plots = (charts.curve(history, name, epoch) for name in ("loss", "accuracy"))
    note = "Training and validation episodes may differ in ways and shots, and so in difficulty."
    return section("Training", note, tag("div", *plots, class_="grid"))


def _feature_map(model: Model, classes: ClassSet, part: str) -> Markup:
    found = map_features(model.learner, classes, len(charts.COLOURS))
    entries = (
        tag(
            "div",
            tag("b", str(number + 1), style=f"border-color: {charts.COLOURS[number]}"),
            thumbnail(classes.pixels[classes.starts[index]], ""),
            tag("bdi", classes.names[index]),
        )
        for number, index in enumerate(found.classes)
    )
    plot, legend = charts.scatter(found.points, found.labels), tag("div", *entries, class_="legend")
    note = (
        f"t-SNE of the backbone's features, before any adaptation, for {len(found.classes)} random "
        f"{part} classes. Each dot is an image. Distances between clusters mean little."
    )
    return section("Features", note, tag("div", plot, legend, class_="grid"))


def _mistakes(classes: ClassSet, mistakes: Sequence[Mistake]) -> Markup:
    def figure(image: int, role: str, caption: str = "") -> Markup:
        name = classes.names[classes.labels[image]]
        words = tag("figcaption", tag("b", role), tag("bdi", caption or name))
        return tag("figure", thumbnail(classes.pixels[image], name), words)

    cards = (
        tag(
            "div",
            figure(each.query, "Query", f"{_percent(each.probability)} for its class"),
            figure(each.own_example, "Its class"),
            figure(each.chosen_example, "Taken for"),
            class_="mistake",
        )
        for each in mistakes
    )
    note = (
        "The queries whose own class got the lowest probability, each beside its episode's first "
        "example of that class and of the chosen one. A pair of classes appears once."
        if mistakes
        else "Every query was classified correctly."
    )
    return section("Worst mistakes", note, tag("div", *cards, class_="grid"))


def _percent(share: float) -> str:
    return f"{share:.2%}" if share >= 1e-4 else "under 0.01%"


def worst_mistakes(
    classes: ClassSet, episodes: np.ndarray, shape: EpisodeShape, scores: Scores, most: int
) -> list[Mistake]:
    """The highest losses first. Two classes appear together once, however they are turned."""
    wrong = scores.predictions != scores.labels
    order = np.argsort(-scores.query_losses[wrong], kind="stable")
    found: dict[frozenset[str], Mistake] = {}
    for episode, query in np.argwhere(wrong)[order]:
        images = episodes[episode]
        own = images[scores.labels[episode, query] * shape.n]
        chosen = images[scores.predictions[episode, query] * shape.n]
        pair = frozenset(classes.origins[classes.labels[image]] for image in (own, chosen))
        probability = math.exp(-scores.query_losses[episode, query])
        found.setdefault(pair, Mistake(images[shape.k * shape.n + query], own, chosen, probability))
        if len(found) == most:
            break
    return list(found.values())

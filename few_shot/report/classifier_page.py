"""The page about a classifier: where it goes wrong, and what would mend that."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from few_shot.gallery.example import Example
from few_shot.gallery.gallery import Gallery
from few_shot.predict import scores
from few_shot.predict.scores import Case
from few_shot.predict.unknown import strays_of
from few_shot.report import charts
from few_shot.report.frame import document, figure, model_section, numbers, section
from few_shot.report.markup import Markup, tag

_MOST_CASES, _MOST_CLASSES = 200, 40

Picture = Callable[[Case], bytes]


def render_page(
    gallery: Gallery,
    score: Mapping[str, Any],
    cases: Sequence[Case],
    misfiled: Sequence[Case] | None,
    growth: Sequence[Mapping[str, float]],
    picture: Picture,
) -> bytes:
    """`score` sums up `cases`. `misfiled` is None if the examples are too few to tell."""
    headline = tag("p", scores.headline(score), class_="score")
    classes = scores.precision_and_recall(cases, gallery)
    header = "class", "correct", "precision", "recall", "examples"
    rows = ([*scores.class_cells(each), str(each["examples"])] for each in classes)
    return document(
        f"A classifier of {len(gallery.labels)} class(es), from {len(gallery.examples)} example(s)",
        tag("section", headline, tag("p", " ".join(scores.sentences(score)))),
        _matrix(cases, [each["label"] for each in classes]),
        _mistakes(scores.mistakes_in(cases), picture),
        _misfiled(misfiled, picture),
        *_strays(strays_of(gallery)),
        _growth(growth, score["protocol"] == scores.TEST),
        section(
            "Classes",
            "Precision is the share of an answer that is right. Recall is the share of a class "
            "that is found.",
            numbers(header, rows),
        ),
        model_section(gallery.encoder.model),
    )


def _matrix(cases: Sequence[Case], labels: list[Any]) -> Markup:
    counts = Counter((case.wanted, case.answer.label) for case in cases)
    totals = Counter(case.wanted for case in cases)
    note = "Each row is a class's images, and each column an answer."
    if len(labels) > _MOST_CLASSES:
        faults = Counter(x for c in cases if not c.is_right for x in (c.wanted, c.answer.label))
        worst = set(sorted(labels, key=lambda label: -faults[label])[:_MOST_CLASSES])
        note += f" Of {len(labels)} classes, these are the {len(worst)} with the most mistakes."
        labels = [label for label in labels if label in worst]

    def cell(truth: Any, answer: Any) -> Markup:
        if not (count := counts[truth, answer]):
            return tag("td")
        colour = "22, 163, 74" if truth == answer else "234, 88, 12"
        strength = 0.12 + 0.5 * count / totals[truth]
        return tag("td", str(count), style=f"background: rgba({colour}, {strength:.2f})")

    rows = ([str(x), *(cell(x, answer) for answer in labels)] for x in labels if totals[x])
    return section("Confusion matrix", note, numbers(["", *map(str, labels)], rows, "matrix"))


def _mistakes(mistakes: Sequence[Case], picture: Picture) -> Markup:
    note = "Each beside its nearest examples, with their similarity. The most confident come first."
    return _cards("Mistakes", note if mistakes else "There are none.", mistakes, picture)


def _misfiled(misfiled: Sequence[Case] | None, picture: Picture) -> Markup:
    note = (
        "The other examples give these another class, and their nearest examples are all of that "
        "class. Relabel those that are wrong. One that is right is a hard case: add more like it."
    )
    if not misfiled:
        note = "There are too few examples to tell." if misfiled is None else "None does."
    return _cards("Examples that look misfiled", note, misfiled or (), picture)


def _strays(strays: Sequence[Example]) -> list[Markup]:
    figures = (figure(each.thumbnail, str(each.label), each.name) for each in strays)
    note = "These are unlike all the other examples. Remove those that do not belong."
    return [section("Strays", note, tag("div", *figures, class_="mistake case"))] * bool(strays)


def _cards(title: str, note: str, cases: Sequence[Case], picture: Picture) -> Markup:
    def card(case: Case) -> Markup:
        answer = case.answer
        sure = "" if answer.rejected else f" at {answer.probabilities.max():.0%}"
        nearest = (
            figure(example.thumbnail, f"{example.label}, {similarity:.2f}", example.name)
            for example, similarity in answer.nearest
        )
        own = figure(picture(case), f"{case.label}, taken for {answer.label}{sure}", case.name)
        return tag("div", own, *nearest, class_="mistake case")

    if len(cases) > _MOST_CASES:
        note += f" These are {_MOST_CASES} of {len(cases)}; --json lists them all."
    return section(title, note, tag("div", *map(card, cases[:_MOST_CASES]), class_="grid cases"))


def _growth(points: Sequence[Mapping[str, float]], tested: bool) -> Markup:
    title = "Accuracy against the number of examples"
    if not points:
        return section(title, "This needs images of two or more known classes.")
    asked = "the test images of known classes" if tested else "the examples that were not drawn"
    note = (
        f"With at most that many examples of each class, drawn at random, on {asked}, and with no "
        'answer of "unknown". The band spans the draws. While the line still climbs, more '
        "examples will help."
    )
    rows = ([str(each["examples"]), f"{each['accuracy']:.1%}"] for each in points)
    figures = numbers(("examples a class", "accuracy"), rows)
    return section(title, note, tag("div", charts.growth(points), figures, class_="grid"))

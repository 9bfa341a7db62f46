"""The page about an inspection: what it catches at what price, and the maps of its mistakes."""

from collections.abc import Mapping, Sequence
from typing import Any

from few_shot.predict.defects import scores
from few_shot.predict.defects.inspector import Inspector
from few_shot.report.frame import document, figure, model_section, numbers, section
from few_shot.report.markup import Markup, tag

_MOST_MAPS, _SIDE = 100, 448


def render_page(
    inspector: Inspector, score: Mapping[str, Any], cases: Sequence[scores.Case]
) -> bytes:
    (headline, *rest), (curve, classes) = scores.sentences(score), scores.tables(score)
    gallery, mistakes = inspector.gallery, scores.mistakes_in(cases)

    def card(case: scores.Case) -> Markup:
        finding = case.finding
        heading = f"{case.label}, taken for {finding.label} at {finding.anomaly:.3f}"
        return figure(finding.over(gallery.encoder.picture(case.source, _SIDE)), heading, case.name)

    note = "Missed defects come first, and then false alarms." if mistakes else "There are none."
    if len(mistakes) > _MOST_MAPS:
        note += f" These are {_MOST_MAPS} of {len(mistakes)}; --json lists them all."
    return document(
        f"An inspection, from {gallery.counts[inspector.good]} good image(s)",
        tag("section", tag("p", headline, class_="score"), tag("p", " ".join(rest))),
        section("Thresholds", "Give the one that suits you as --threshold.", numbers(*curve)),
        section("Classes", "A kind that has no examples is right as a defect.", numbers(*classes)),
        section(
            "Mistakes", note, tag("div", *map(card, mistakes[:_MOST_MAPS]), class_="grid maps")
        ),
        model_section(gallery.encoder.model),
    )

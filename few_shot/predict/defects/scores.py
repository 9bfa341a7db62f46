"""Findings whose truth is known, summed up as JSON and as text."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from few_shot.datasets.examples import ExampleSources
from few_shot.datasets.files import IMAGE_SUFFIXES
from few_shot.datasets.labelled import MASKS
from few_shot.datasets.labels import Label
from few_shot.datasets.queries import name_of, path_of, rereadable
from few_shot.embed.encoder import progress
from few_shot.errors import FewShotError
from few_shot.images.decoding import decode_image
from few_shot.images.sources import ImageSource
from few_shot.predict.defects.finding import Finding
from few_shot.predict.defects.inspector import Inspector, distinct_good
from few_shot.predict.defects.settings import says_good
from few_shot.predict.scores import TEST, wilson_interval
from few_shot.text import as_text, text_table

_RATES = (0.0, 0.01, 0.02, 0.05, 0.1, 0.2)
_LEVELS = np.linspace(0, 2, 4001)  # Pixels are counted by their anomaly, and not kept.
_MOST_MASK_SIDE, _MOST_LISTED = 1024, 10


class Case(NamedTuple):
    name: str
    source: ImageSource
    label: Label
    wanted: Label  # the good class, a kind that has examples, or else "defect"
    is_bad: bool
    finding: Finding
    place: int

    @property
    def is_right(self) -> bool:
        return self.finding.label == self.wanted

    def to_json(self) -> dict[str, Any]:
        own = {"name": self.name, "path": path_of(self.source), "label": self.label}
        return self.finding.to_json() | own | {"predicted": self.finding.label}


class Inspected(NamedTuple):
    cases: list[Case]
    errors: list[dict[str, Any]]
    copies: list[str]  # the names of those that are examples too, and are not scored


def inspected(inspector: Inspector, test: ExampleSources) -> Inspected:
    gallery, sources = inspector.gallery, [*map(rereadable, test.sources)]
    known, found = {each.pixel_hash for each in gallery.rows}, Inspected([], [], [])
    own, good = gallery.own_labels(test.labels), _good_of(inspector, test.labels)
    for place, result in enumerate(progress(inspector.each(sources), "Testing", len(sources))):
        source, label = sources[place], test.labels[place]
        name = name_of(source) or f"test image {place + 1}"
        if isinstance(result, FewShotError):
            found.errors.append({"path": path_of(source), "error": as_text(str(result))})
        elif result[0].pixel_hash in known:
            found.copies.append(name)
        else:
            wanted = inspector.good if label == good else own[place]
            wanted = inspector.defect if wanted is None else wanted
            found.cases.append(Case(name, source, label, wanted, label != good, result[1], place))
    if not found.cases:
        cause = found.errors[0]["error"] if found.errors else "Give others than the examples."
        raise FewShotError(f"No test image could be scored. {cause}")
    return found


def _good_of(inspector: Inspector, labels: Sequence[Label]) -> Label | None:
    """The test's folder of good parts may have another of the usual names than the examples'."""
    same = (each for each in labels if str(each) == str(inspector.good))
    return next(same, next(filter(says_good, labels), None))


def tally(inspector: Inspector, found: Inspected) -> dict[str, Any]:
    cases = found.cases
    good, bad = ([x for x in cases if x.is_bad == is_bad] for is_bad in (False, True))
    low, high = (np.array([x.finding.anomaly for x in each]) for each in (good, bad))
    right = sum(case.is_right for case in cases)
    return {
        "protocol": TEST,
        "auroc": auroc(low, high) if good and bad else None,
        "threshold": inspector.threshold,
        "good": len(good),
        "false_alarms": sum(case.finding.is_defect for case in good),
        "defects": len(bad),
        "caught": sum(case.finding.is_defect for case in bad),
        "accuracy": right / len(cases),
        "interval95": wilson_interval(right, len(cases)),
        "curve": _curve(low, high) if good and bad else [],
        **_against_masks(cases),
        "classes": [_of_class(cases, label) for label in dict.fromkeys(x.label for x in cases)],
        "mistakes": [case.to_json() for case in mistakes_in(cases)],
        "errors": found.errors,
        "copies": len(found.copies),
    }


def of_examples(inspector: Inspector) -> dict[str, Any]:
    """Each good example against the others, and each bad one against all the good."""
    gallery, left_out = inspector.gallery, inspector.bank.left_out.tolist()
    if len(left_out) < 2:
        raise FewShotError("One good image cannot be left out. Add another, or give --test DIR.")
    bad = [each for each in gallery.examples if each.label != inspector.good]
    pairs = [*zip(distinct_good(gallery, inspector.good), left_out, strict=False)]
    pairs += zip(bad, (each.anomaly for each in inspector.answers(bad)), strict=True)
    rows = [{"name": x.name, "path": x.path, "label": x.label, "anomaly": y} for x, y in pairs]
    return {
        "protocol": "leave-one-out",
        "threshold": inspector.threshold,
        "examples": sorted(rows, key=lambda row: -row["anomaly"]),
    }


def mistakes_in(cases: Sequence[Case]) -> list[Case]:
    """Missed defects, then false alarms, then wrong kinds, each with the worst first."""

    def order(case: Case) -> tuple[bool, bool, float]:
        finding = case.finding
        return finding.is_defect, case.is_bad, -abs(finding.anomaly - finding.threshold)

    return sorted((case for case in cases if not case.is_right), key=order)


def auroc(good: np.ndarray, bad: np.ndarray) -> float:
    """The chance that a defect has a higher anomaly than a good part."""
    levels, places = np.unique(np.r_[good, bad], return_inverse=True)
    return _area(*(np.bincount(x, minlength=len(levels)) for x in np.split(places, [len(good)])))


def _area(good: np.ndarray, bad: np.ndarray) -> float:
    """From how many there are at each level."""
    return float((good.cumsum() - good / 2) @ bad / good.sum() / bad.sum())


def _curve(good: np.ndarray, bad: np.ndarray) -> list[dict[str, float]]:
    levels = dict.fromkeys(np.sort(good)[[-1 - int(rate * len(good)) for rate in _RATES]].tolist())
    return [
        {
            "threshold": x,
            "false_alarms": float(np.mean(good > x)),
            "caught": float(np.mean(bad > x)),
        }
        for x in levels
    ]


def _of_class(cases: Sequence[Case], label: Label) -> dict[str, Any]:
    own = [case for case in cases if case.label == label]
    flagged, right = sum(x.finding.is_defect for x in own), sum(x.is_right for x in own)
    answers = Counter(str(case.finding.label) for case in own)
    return {
        "label": label,
        "tested": len(own),
        "flagged": flagged,
        "correct": right,
        "answers": answers,
    }


def _against_masks(cases: Sequence[Case]) -> dict[str, Any]:
    masks = {case.place: _mask_of(case) for case in cases if case.is_bad}
    counts, hits = np.zeros((2, len(_LEVELS) - 1)), []
    for case in cases if any(masks.values()) else ():
        if case.is_bad and not masks[case.place]:
            continue
        size, finding = case.finding.size, case.finding
        small = [max(round(x * min(_MOST_MASK_SIDE / max(size), 1)), 1) for x in size]
        heat = finding.heat((small[0], small[1]))
        truth = np.zeros(heat.shape, bool)
        if file := masks.get(case.place):
            mask = _marked(file, size)
            truth = np.asarray(mask.resize((small[0], small[1]), Image.Resampling.BOX)) > 127
            hits += [bool(mask.crop(each.box).getbbox()) for each in finding.regions[:1]]
        counts += [np.histogram(heat[truth == x], len(_LEVELS) - 1, (0, 2))[0] for x in (0, 1)]
    return {
        "pixel_auroc": _area(*counts) if counts.sum(1).all() else None,
        "boxes_on_masks": float(np.mean(hits)) if hits else None,
    }


def _marked(file: Path, size: tuple[int, int]) -> Image.Image:
    """White where it differs from its ground, which is black or else its commonest colour."""
    pixels = np.asarray(decode_image(file, "L"), int)
    ground = 0 if pixels.min() == 0 else np.bincount(pixels.ravel()).argmax()
    away = abs(pixels - ground)
    marked = Image.fromarray((away > away.max() // 4).astype(np.uint8) * 255)
    return marked.resize(size, Image.Resampling.NEAREST)


def _mask_of(case: Case) -> Path | None:
    """As MVTec AD has them: ground_truth/KIND/NAME_mask.png, beside test/KIND/NAME.png."""
    if not (path := path_of(case.source)) or len((file := Path(path).absolute()).parents) < 3:
        return None
    folder = file.parents[2] / MASKS / file.parent.name
    names = (file.stem + end + suffix for end in ("_mask", "") for suffix in sorted(IMAGE_SUFFIXES))
    return next((folder / name for name in names if (folder / name).is_file()), None)


def sentences(score: Mapping[str, Any]) -> list[str]:
    lines = [] if score["auroc"] is None else [f"Image AUROC: {score['auroc']:.1%}"]
    lines.append(
        f"Above the threshold of {score['threshold']:.4f}, it caught {score['caught']} of "
        f"{score['defects']} defects, and rejected {score['false_alarms']} of {score['good']} "
        "good parts."
    )
    if score["pixel_auroc"] is not None:
        lines.append(f"Against the masks, the pixel AUROC is {score['pixel_auroc']:.1%}.")
    if score["boxes_on_masks"] is not None:
        share = score["boxes_on_masks"]
        lines.append(f"The strongest box touches the mask in {share:.0%} of the caught images.")
    if score["copies"]:
        lines.append(f"{score['copies']} more are copies of examples, and were not scored.")
    return lines


def tables(score: Mapping[str, Any]) -> list[tuple[Sequence[str], list[Sequence[str]]]]:
    """The curve's and the classes', each with its header."""
    curve: list[Sequence[str]] = [
        (f"{x['threshold']:.4f}", f"{x['caught']:.1%}", f"{x['false_alarms']:.1%}")
        for x in score["curve"]
    ]
    classes: list[Sequence[str]] = [
        (str(x["label"]), *(f"{x[key]}/{x['tested']}" for key in ("flagged", "correct")))
        for x in score["classes"]
    ]
    return [
        (("threshold", "defects caught", "false alarms"), curve),
        (("class", "flagged", "right label"), classes),
    ]


def describe(score: Mapping[str, Any]) -> str:
    is_test = score["protocol"] == TEST
    listed = score["mistakes" if is_test else "examples"]
    names = ["label", *["predicted"] * is_test]
    rows = [
        [*(x[name] for name in names), f"{x['anomaly']:.4f}", x["path"] or x["name"]]
        for x in listed
    ]
    last = text_table(["class", *["taken for"] * is_test, "anomaly", "path"], rows[:_MOST_LISTED])
    last += f"\nand {len(rows) - _MOST_LISTED} more, which --json lists" * (
        len(rows) > _MOST_LISTED
    )
    if not is_test:
        return (
            f"The threshold is {score['threshold']:.4f}. It comes from the examples, so they "
            "cannot test it: give --test DIR.\nEach was compared with the other good ones. "
            f"Check that the highest good ones are good.\n\n{last}"
        )
    blocks = [text_table(header, cells) for header, cells in tables(score) if cells]
    return "\n\n".join(["\n".join(sentences(score)), *blocks, *[last] * bool(rows)])

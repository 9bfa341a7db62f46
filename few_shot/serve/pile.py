"""The pile that a server keeps: images that came to be labelled, and what is known of each.

An image that the user labels becomes an example at once, and stays in the pile.
"""

import math
import re
import zipfile
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import IO, Any

import numpy as np

from few_shot.cache import key_of
from few_shot.datasets.labels import Label
from few_shot.gallery import learning
from few_shot.gallery.example import Example
from few_shot.gallery.gallery import Gallery
from few_shot.predict import layouts
from few_shot.predict.defects.finding import Finding
from few_shot.predict.pile import pile_space
from few_shot.predict.scores import wilson_interval
from few_shot.serve import limits
from few_shot.serve.limits import Refusal
from few_shot.serve.revision import Revision
from few_shot.suggest.choosing import AXES, centres_of
from few_shot.suggest.job import choose

_MARK = "pile/"  # starts the name of the fact that holds what the user said of an image
_LEFT = "left the pile/"
_MOST_GROUPS, _SHOWN_OF_A_GROUP = 30, 12
_SUGGESTED, _AT_RANDOM, _MOST_CHECKS = 6, 3, 40


def images_of(gallery: Gallery) -> list[Example]:
    return sorted((x for x in gallery.by_id.values() if x.in_pile), key=lambda each: each.number)


def name_of(image: Example) -> str:
    """As it came. The gallery numbers a name that it has already."""
    return re.sub(r" \(\d+\)$", "", image.name)


def with_images(gallery: Gallery, new: Sequence[Example]) -> tuple[Gallery, set[str]]:
    """And the ids of those that it did not have yet, under the same name."""
    known = {(x.pixel_hash, name_of(x)): x for x in images_of(gallery)}
    fresh = [x for x in new if known.setdefault((x.pixel_hash, x.name), x) is x]
    if len(known) > limits.MAX_PILE:
        raise Refusal(413, f"A pile holds at most {limits.MAX_PILE:,} images.", "pile_full")
    return gallery.add(replace(x, in_pile=True) for x in fresh), {each.id for each in fresh}


def without_images(gallery: Gallery, images: Sequence[Example]) -> Gallery:
    """Those that have a label stay, as examples. A folder's do not come back at the next start."""
    gone = [each for each in images if each.label is None]
    gallery = gallery.remove(gone).update(
        replace(each, in_pile=False) for each in images if each.label is not None
    )
    marks = {_LEFT + each.key: True for each in images if each.path}
    return gallery.with_facts(marks, dropped={_MARK + each.id for each in images})


def has_left(gallery: Gallery, file_hash: str) -> bool:
    return _LEFT + file_hash in gallery.facts


def unlearning(gallery: Gallery, examples: Sequence[Example]) -> Gallery:
    """As `learning.forgetting`, but an image of the pile only loses its label."""
    back = [each for each in examples if each.in_pile]
    gallery = gallery.relabel(back, None).with_facts({}, dropped={_MARK + x.id for x in back})
    return learning.forgetting(gallery, [each for each in examples if not each.in_pile])


def labelled(
    now: Revision, images: Sequence[Example], label: Label | None, at_random: bool
) -> Gallery:
    """With the user's word on them, and the answers that they had. None means no class."""
    gallery, answers = now.gallery, _answers(now, [x for x in images if x.label is None])
    marks = {}
    for image in images:
        mark = {**gallery.facts.get(_MARK + image.id, {}), "none": label is None}
        if "was" not in mark and (answer := answers.get(image.id)):
            was: Any = None if answer.get("rejected") else answer["label"]
            mark["was"] = gallery.classes[was].id if was in gallery.classes else None
            if at_random:
                mark |= {"right": was == label, "turn": len(gallery.facts)}
        marks[_MARK + image.id] = mark
    return gallery.relabel(images, label).with_facts(marks)


def rows_of(now: Revision) -> list[dict[str, Any]]:
    gallery, images = now.gallery, images_of(now.gallery)
    answers = _answers(now, _open_among(gallery, images))
    labels = {each.id: label for label, each in gallery.classes.items()}

    def row(image: Example) -> dict[str, Any]:
        own, mark = {"id": image.id, "name": name_of(image)}, gallery.facts.get(_MARK + image.id)
        if image.label is None and not (mark and mark["none"]):
            return own | answers.get(image.id, {"label": None})
        was = labels.get((mark or {}).get("was", ""))
        return own | {"label": image.label, "by_user": True, "predicted": was}

    return [*map(row, images)]


def estimate_of(gallery: Gallery) -> dict[str, Any]:
    """From the last random questions: how often the answer before the user's was the same."""
    marks = [x for name, x in gallery.facts.items() if name.startswith(_MARK) and "right" in x]
    last = sorted(marks, key=lambda mark: mark["turn"])[-_MOST_CHECKS:]
    right = sum(mark["right"] for mark in last)
    interval = wilson_interval(right, len(last)) if last else [0.0, 1.0]
    return {"asked": len(last), "right": right, "interval95": interval}


def groups_of(gallery: Gallery) -> list[dict[str, Any]]:
    """Those in which nothing is labelled yet, each with the images nearest to its centre."""
    if len(images := images_of(gallery)) < 2 or gallery.encoder.model.inspects:
        return []
    key = key_of([each.id for each in images])
    if gallery.inherited.get("groups", [None])[0] != key:
        points = pile_space(gallery.encoder.each_vector(images), AXES)
        count = min(math.ceil(math.sqrt(len(images) / 2)), _MOST_GROUPS)
        cosines = points @ centres_of(points, count, points[:0], np.ones(len(points), "f")).T
        order = np.argsort(-cosines.max(1), kind="stable")
        gallery.inherited["groups"] = (
            key,
            [order[cosines.argmax(1)[order] == x] for x in range(count)],
        )
    is_open = np.isin([x.id for x in images], [x.id for x in _open_among(gallery, images)])
    groups = [x for x in gallery.inherited["groups"][1] if len(x) and is_open[x].all()]
    return [
        {"images": len(each), "ids": [images[x].id for x in each[:_SHOWN_OF_A_GROUP]]}
        for each in sorted(groups, key=len, reverse=True)
    ]


def questions_of(now: Revision, skipped: Collection[str]) -> list[dict[str, Any]]:
    """The images that are most worth labelling, and between them some that are drawn at random."""
    images = [x for x in _open_among(now.gallery, images_of(now.gallery)) if x.id not in skipped]
    drawn = [] if now.fault else sorted(images, key=lambda each: each.id)[:_AT_RANDOM]
    choices = choose(now.classifier, images, _SUGGESTED, lambda at: images[at].thumbnail)
    useful = [x for choice in choices if (x := images[choice.place]) not in drawn]
    mixed = zip_longest(useful[::2], useful[1::2], drawn)
    return [{"id": x.id, "at_random": x in drawn} for each in mixed for x in each if x]


def write_folders(
    now: Revision, original: Callable[[Example], bytes | None], file: IO[bytes]
) -> None:
    """A zip with a folder for each class. Unknown images are left out."""
    rows = [x for x in rows_of(now) if x["label"] is not None and not x.get("rejected")]
    names, labels = ([row[key] for row in rows] for key in ("name", "label"))
    paths, lost = layouts.plan(names, labels, [False] * len(rows), "folders").paths, []
    with zipfile.ZipFile(file, "w") as archive:
        for row, path in zip(rows, paths, strict=True):
            if content := original(now.gallery.by_id[row["id"]]):
                archive.writestr(path, content)
            else:
                lost.append(row["name"])
        if lost:
            archive.writestr(
                "missing.txt", "\n".join(["These files were moved or changed:", *lost])
            )


def _open_among(gallery: Gallery, images: Sequence[Example]) -> list[Example]:
    """Those on which the user has not spoken."""
    marks = ((x, gallery.facts.get(_MARK + x.id, {})) for x in images if x.label is None)
    return [image for image, mark in marks if not mark.get("none")]


def _answers(now: Revision, images: Sequence[Example]) -> dict[str, dict[str, Any]]:
    """By id. They last until the examples or the settings change."""
    if now.fault:
        return {}
    predictor: Any = now.classifier.predictor()
    known: dict[str, Any] = now.gallery.remember(f"pile {now.classifier!r}", dict)
    new = [each for each in images if each.id not in known]
    for image, answer in zip(new, predictor.answers(new), strict=True):
        if isinstance(answer, Finding):
            known[image.id] = {"label": answer.label, "anomaly": answer.anomaly}
        else:
            share = math.floor(answer.probabilities.max() * 1e4) / 1e4
            known[image.id] = {"label": answer.label, "probability": share}
            known[image.id] |= (
                {"rejected": True, "closest": answer.closest} if answer.rejected else {}
            )
    return known

"""What differs between two galleries, and the same edits made on a third."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from few_shot.datasets.labels import Label
from few_shot.gallery.example import Example, ExampleClass
from few_shot.gallery.gallery import Gallery

_EDITABLE = ("name", "path", "number", "origin", "in_pile")


class Changes(NamedTuple):
    """Examples and classes are the later gallery's, and are told by their ids."""

    added: list[Example]
    updated: list[Example]
    removed: list[str]
    classes: list[ExampleClass]  # new or changed
    removed_classes: list[str]
    facts: dict[str, Any]
    dropped_facts: list[str]


def changes_between(before: Gallery, after: Gallery) -> Changes:
    old, new = before.by_id, after.by_id
    known = {each.id: each for each in before.classes.values()}
    kept = {each.id for each in after.classes.values()}
    is_renamed = before.classes is not after.classes
    return Changes(
        [each for key, each in new.items() if key not in old],
        [
            each
            for key, each in new.items()
            if key in old
            and (
                (each is not old[key] and entry_of(each, after) != entry_of(old[key], before))
                or (is_renamed and class_id(each, after) != class_id(old[key], before))
            )
        ],
        [key for key in old if key not in new],
        [x for x in after.classes.values() if x.id not in known or known[x.id][:4] != x[:4]],
        [key for key in known if key not in kept],
        {key: x for key, x in after.facts.items() if before.facts.get(key, ...) != x},
        [key for key in before.facts if key not in after.facts],
    )


def class_id(example: Example, gallery: Gallery) -> str | None:
    return None if example.label is None else gallery.classes[example.label].id


def entry_of(example: Example, gallery: Gallery) -> dict[str, Any]:
    """All but its id, its features and its thumbnail. It names its class by id, as a file does."""
    names = (*_EDITABLE, "file_hash", "pixel_hash", "blank")
    return {name: getattr(example, name) for name in names} | {"class": class_id(example, gallery)}


def replayed(before: Gallery, after: Gallery, onto: Gallery) -> Gallery:
    """`onto`, with the edits that led from `before` to `after`. What only it has stays."""
    if onto is before:
        return after
    changes = changes_between(before, after)
    earlier = {each.id: each for each in before.classes.values()}
    present = {each.id: label for label, each in onto.classes.items()}
    changed = [each for each in changes.classes if each.id in present and each.id in earlier]
    renamed = {present[x.id]: x for x in changed if x.label != earlier[x.id].label}
    onto = _renamed(onto, renamed, leaving={present.get(key) for key in changes.removed_classes})
    present = {each.id: label for label, each in onto.classes.items()}
    redone = [x._replace(label=present[x.id]) for x in changes.classes if x.id in present]
    onto = onto.with_classes(
        x._replace(by_name=x.by_name and x.label not in onto.counts) for x in redone
    )

    def label_of(example: Example) -> Label | None:
        return present.get(class_id(example, after) or "", example.label)

    edited = [each for each in changes.updated if each.id in onto.by_id]
    needed = [after.classes[x.label] for x in (*changes.added, *edited) if x.label is not None]
    onto = onto.with_classes(
        x
        for x in (*changes.classes, *needed)
        if x.id not in present and x.label not in onto.classes
    )
    onto = onto.remove(onto.by_id[key] for key in changes.removed if key in onto.by_id)

    def with_edits(example: Example) -> Example:
        old = before.by_id[example.id]
        new = {x: getattr(example, x) for x in _EDITABLE if getattr(example, x) != getattr(old, x)}
        if class_id(example, after) != class_id(old, before):
            new["label"] = label_of(example)
        return replace(onto.by_id[example.id], **new)

    onto = onto.update([*map(with_edits, edited)])
    onto = onto.add(replace(each, label=label_of(each)) for each in changes.added)
    gone = [x for key in changes.removed_classes if (x := present.get(key)) not in after.classes]
    return onto.without_classes(x for x in gone if x is not None).with_facts(
        changes.facts, changes.dropped_facts
    )


def _renamed(gallery: Gallery, renamed: Mapping[Label, ExampleClass], leaving: set[Any]) -> Gallery:
    """All at once, since two classes may have swapped their names."""
    if not renamed:
        return gallery
    classes = {x: each for x, each in gallery.classes.items() if x not in renamed}
    for new in renamed.values():  # It joins a class that has its name, unless that is to go.
        if new.label not in classes or new.label in leaving:
            classes[new.label] = new
    moved = [replace(x, label=renamed[x.label].label) for x in gallery.rows if x.label in renamed]
    return gallery.with_classes(classes.values(), only=True).update(moved)


def excerpts(before: Gallery, after: Gallery) -> tuple[Gallery, Gallery]:
    """Two small galleries that differ as these do, to be `replayed` later."""
    changes = changes_between(before, after)
    ids = [*(each.id for each in (*changes.added, *changes.updated)), *changes.removed]
    classes = {*(each.id for each in changes.classes), *changes.removed_classes}
    classes |= {class_id(x.by_id[key], x) for x in (before, after) for key in ids if key in x.by_id}  # type: ignore[misc]
    facts = {*changes.facts, *changes.dropped_facts} - {"bit_depth"}

    def excerpt(gallery: Gallery) -> Gallery:
        small = Gallery(gallery.encoder).with_facts(
            {x: gallery.facts[x] for x in facts & gallery.facts.keys()}
        )
        small = small.with_classes(each for each in gallery.classes.values() if each.id in classes)
        return small.with_placed([gallery.by_id[key] for key in ids if key in gallery.by_id])

    return excerpt(before), excerpt(after)

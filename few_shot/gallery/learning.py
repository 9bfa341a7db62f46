"""From images to a gallery's examples: adding some, and following a folder again."""

import io
import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import count
from typing import Any

from few_shot.datasets.examples import ExampleSources
from few_shot.datasets.labels import Label
from few_shot.datasets.queries import name_of, path_of, rereadable
from few_shot.embed.encoder import Encoder, file_hash_of, progress
from few_shot.errors import FewShotError, some_of
from few_shot.gallery.example import REMOVED, Example, removal_of
from few_shot.gallery.gallery import Gallery
from few_shot.images.decoding import bit_depth_of, read_each
from few_shot.images.sources import ImageSource

log = logging.getLogger(__name__)

_MOST_TURNED = 8


def new_examples(
    gallery: Gallery,
    sources: Sequence[ImageSource],
    labels: Sequence[Label | None],
    names: Sequence[str] | None = None,
    known: Iterable[Example] = (),
) -> tuple[Gallery, list[Example]]:
    """The gallery, with the images' bit depth if it had none, and examples that are not yet in it.

    A file that is among `known` is not embedded again. All images are opened before any is
    embedded, so that a damaged one wastes no long wait.
    """
    gallery.require_room(labels)
    sources = [*map(rereadable, sources)]
    if not gallery.encoder.settings.bit_depth and (bits := bit_depth_of(sources)):
        log.info("Reading 16-bit images as ones of %d bits. --bit-depth sets another depth.", bits)
        gallery = gallery.with_facts({"bit_depth": bits})
    encoder, by_file = gallery.encoder, {each.file_hash: each for each in known if each.file_hash}

    def look_at(source: ImageSource) -> Any:
        return (by_file and by_file.get(file_hash_of(source) or "")) or encoder.picture(source)

    seen = list(read_each(progress(sources, "Opening"), look_at))
    turns = _to_turn(gallery, labels)
    fresh: dict[int, Any] = {}
    for turned in {*turns}:
        places = [at for at, x in enumerate(seen) if type(x) is bytes and turns[at] == turned]
        fresh |= dict(
            zip(places, encoder.all([sources[x] for x in places], turned=turned), strict=True)
        )
    examples = []
    for index, (source, old) in enumerate(zip(sources, seen, strict=True)):
        found, picture = (fresh.pop(index), old) if index in fresh else (old, old.thumbnail)
        name, surface = names[index] if names else name_of(source), found.surface
        own = {
            x: getattr(found, x) for x in ("features", "pixel_hash", "file_hash", "blank", "size")
        }
        own["surface"] = surface and surface.for_keeping()
        examples.append(Example(name, labels[index], path_of(source), picture, **own))
    if encoder.settings.tidy and (
        blank := [x.name for x in examples if x.blank and x.label is not None]
    ):
        log.warning("No drawing was found in %s, so blank pages get that class.", some_of(blank, 5))
    return gallery, examples


def _to_turn(gallery: Gallery, labels: Sequence[Label | None]) -> list[bool]:
    """Turning takes four passes, so only each class's first examples are turned."""
    if not gallery.encoder.model.inspects:
        return [False] * len(labels)
    had = Counter(x.label for x in gallery.rows if x.surface and len(x.surface.turned))
    counts = {label: count(had[label]) for label in labels}
    return [label is not None and next(counts[label]) < _MOST_TURNED for label in labels]


def with_named(gallery: Gallery, labels: Iterable[Label]) -> Gallery:
    """With those classes known by their names, unless they have examples."""
    labels = [label for label in labels if label not in gallery.counts]
    gallery = gallery.with_classes(
        gallery.new_classes({x: "" for x in labels if x not in gallery.classes})
    )
    if unread := [label for label in labels if gallery.classes[label].name_vector is None]:
        cause = ", and its name has no descriptive word that this model reads"
        raise FewShotError(
            f"The class {unread[0]!r} has no images{cause * gallery.encoder.learner.reads_names}. "
            "Give at least one."
        )
    return gallery.with_classes(gallery.classes[label]._replace(by_name=True) for label in labels)


def with_descriptions(gallery: Gallery, texts: Mapping[Label, str]) -> Gallery:
    if texts and not gallery.encoder.learner.reads_names:
        raise FewShotError("This model reads no names, and so no descriptions. Use photos-v2.")
    for label in texts:
        gallery.of_class(label)
    return gallery.with_classes(
        each._replace(id=old.id, by_name=old.by_name)
        for each in gallery.new_classes(texts)
        for old in [gallery.classes[each.label]]
    )


def forgetting(gallery: Gallery, examples: Sequence[Example]) -> Gallery:
    """Without them, also when their folder is fitted again."""
    marks = {removal_of(example): True for example in examples if example.origin is not None}
    return gallery.remove(examples).with_facts(marks)


def remembering(gallery: Gallery, examples: Sequence[Example]) -> Gallery:
    """With them, even if they were removed before."""
    return gallery.add(examples).with_facts({}, dropped={*map(removal_of, examples)})


def without_repeats(gallery: Gallery, examples: Sequence[Example]) -> list[Example]:
    """Those that their classes lack. A copy would weigh twice."""
    seen = {(each.pixel_hash, each.label): each for each in gallery.by_id.values()}
    return [x for x in examples if seen.setdefault((x.pixel_hash, x.label), x) is x]


def fitted(
    encoder: Encoder, given: ExampleSources, earlier: Gallery | None = None, reuse: bool = False
) -> Gallery:
    """The `given` examples, with the edits that `earlier` has had since it was fitted.

    reuse: whether its features are those that `encoder` gives.
    """
    gallery, old = Gallery(encoder), [*earlier.by_id.values()] if earlier else []
    bits = earlier and earlier.facts.get("bit_depth")
    if bits and not encoder.settings.bit_depth:
        gallery = gallery.with_facts({"bit_depth": bits})
    gallery, examples = new_examples(gallery, given.sources, given.labels, known=old * reuse)
    examples = [replace(each, origin=each.label) for each in examples]
    keys, names = ({getattr(x, name) for x in examples} for name in ("key", "name"))
    if dropped := [x.name for x in old if x.origin and x.key not in keys and x.name not in names]:
        log.info(
            "Dropping %d example(s) that the data no longer has: %s.",
            len(dropped),
            some_of(dropped, 5),
        )
    if not earlier:
        return with_named(gallery.add(examples), given.empty)
    examples, rest = _with_edits(examples, earlier, reuse)
    if rest and not reuse:
        gallery, rest = _embedded_again(gallery, rest)
    gone = {key: True for each in examples if (key := removal_of(each)) in earlier.facts}
    if gone:
        log.info(
            "%d image(s) were removed by an edit, and stay out. --add puts one back.", len(gone)
        )
    examples = [*(each for each in examples if removal_of(each) not in gone), *rest]
    used = {each.label for each in examples} | (earlier.classes.keys() - earlier.counts.keys())
    classes = [each for label, each in earlier.classes.items() if label in used]
    if not reuse or _reading(earlier.encoder) != _reading(encoder):
        read = gallery.new_classes({each.label: each.description for each in classes})
        classes = [
            x._replace(name_vector=y.name_vector) for x, y in zip(classes, read, strict=True)
        ]
    kept = {
        x: value
        for x, value in earlier.facts.items()
        if x != "bit_depth" and not x.startswith(REMOVED)
    }
    gallery = gallery.with_facts(kept | gone).with_classes(classes).add(examples)
    return with_named(gallery, [*given.empty, *earlier.without_examples])


def _reading(encoder: Encoder) -> tuple[str, bool]:
    return encoder.model.card.method, encoder.learner.reads_names


def _with_edits(
    examples: Sequence[Example], earlier: Gallery, reuse: bool
) -> tuple[list[Example], list[Example]]:
    """The folder's examples under the labels that edits gave them, and those that edits added."""
    unmatched, matches = dict(earlier.by_id), {}
    for tell in (lambda x: (x.key, x.name)), (lambda x: x.key), (lambda x: x.pixel_hash):
        waiting: dict[object, list[Example]] = defaultdict(list)
        for each in unmatched.values():
            waiting[tell(each)] += [each] * (each.label is not None)
        for each in examples:
            if each.id not in matches and waiting[tell(each)]:
                matches[each.id] = unmatched.pop(waiting[tell(each)].pop(0).id)
    went = defaultdict(set)
    for each in earlier.rows:
        went[each.origin].add(each.label)
    renamed = {x: [*y][0] for x, y in went.items() if len(y) == 1 and x not in earlier.classes}  # noqa: RUF015
    result = []
    for each in examples:
        old, label = matches.get(each.id), renamed.get(each.label, each.label)
        if old and old.origin == "" and old.name == each.name and old.label != each.label:
            raise FewShotError(
                f"{each.name} is {old.label!r} in the classifier and {each.label!r} in the "
                "examples, and which is the correction is not known. Make them agree."
            )
        label = old.label if old and old.origin in (None, each.label) else label
        same: dict[str, Any] = {"id": old.id, "number": old.number} if old and reuse else {}
        result.append(replace(each, label=label, **same))
    return result, [each for each in unmatched.values() if each.origin is None]


def _embedded_again(gallery: Gallery, examples: list[Example]) -> tuple[Gallery, list[Example]]:
    lost = [x.name for x in examples if not (x.path and file_hash_of(x.path) == x.file_hash)]
    if lost:
        raise FewShotError(
            f"The classifier has {len(lost)} added example(s) whose files are not at hand, and "
            f"another model cannot take over their features: {some_of(lost, 5)}. Give that file as "
            "MODEL to keep its model, or write to another, or add --overwrite to do without them."
        )
    paths, labels, names = (
        [getattr(x, key) for x in examples] for key in ("path", "label", "name")
    )
    gallery, again = new_examples(gallery, paths, labels, names)
    return gallery, [replace(x, in_pile=y.in_pile) for x, y in zip(again, examples, strict=True)]


def source_of(example: Example) -> ImageSource:
    """Its file, if that still holds it, and otherwise its thumbnail."""
    with suppress(FewShotError):
        if example.path and file_hash_of(example.path) == (example.file_hash or ""):
            return example.path
    return io.BytesIO(example.thumbnail)

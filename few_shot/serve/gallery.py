"""The classifier that is served. An edit makes a new one, saves it, and only then shows it."""

import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from few_shot.errors import FewShotError
from few_shot.predict.classifier import Classifier
from few_shot.predict.sources import Label, typed_label
from few_shot.predict.support import Example, ImageReader, thumbnail_of
from few_shot.serve.limits import MAX_UNDOS, Refusal
from few_shot.serve.saving import SaveFile
from few_shot.serve.uploads import Upload


@dataclass(frozen=True, eq=False)
class Revision:
    """One state, which never changes. A request takes one, and answers from it alone."""

    number: int
    classifier: Classifier
    fault: str | None  # why it cannot answer yet

    @cached_property
    def by_name(self) -> dict[str, Example]:
        return {example.name: example for example in self.classifier.examples_}

    @cached_property
    def thumbnails(self) -> dict[str, bytes]:
        return {example.pixel_hash: example.thumbnail for example in self.classifier.examples_}

    @cached_property
    def classes(self) -> list[Label]:
        return self.classifier.classes_.tolist()

    @cached_property
    def _reader(self) -> ImageReader:
        return ImageReader(self.classifier.model.card.images, self.classifier.invert)

    def thumbnail(self, upload: Upload) -> bytes:
        return thumbnail_of(upload.file, self._reader)

    def require_ready(self) -> None:
        if self.fault:
            raise Refusal(409, f"The classifier cannot answer yet. {self.fault}")

    def examples(self, names: Sequence[str]) -> list[Example]:
        """By name alone. A Classifier would also take a path."""
        if missing := [name for name in names if name not in self.by_name]:
            raise Refusal(404, f"There is no example {missing[0]!r}. GET /examples lists them.")
        return [self.by_name[name] for name in dict.fromkeys(names)]

    def known_label(self, given: Label) -> Label:
        if (label := self.label(given)) not in self.classes:
            raise Refusal(404, f"There is no class {given!r}. GET /classifier lists them.")
        return label

    def label(self, given: Label) -> Label:
        return typed_label(given, self.classes)


class Removal(NamedTuple):
    examples: Sequence[Example]
    named: Sequence[Label] = ()  # classes that had no examples


class Gallery:
    """`now` may be read from any thread. Edits must come one at a time."""

    def __init__(
        self, classifier: Classifier, file: SaveFile | None = None, warnings: Sequence[str] = ()
    ) -> None:
        self.now, self.file = Revision(0, classifier, fault_of(classifier)), file
        self.warnings = warnings
        self._removals: dict[str, Removal] = {}

    def add(self, label: Label, uploads: Sequence[Upload]) -> list[dict[str, Any]]:
        """A row for each upload. An image that the class has already is not added again."""
        before, label = self.now, self.now.label(label)
        try:
            draft, new = _with_examples(before, label, uploads)
        except FewShotError:
            uploads = [_tried(before, upload) for upload in uploads]
            draft, new = _with_examples(before, label, uploads)
        alike: dict[str, list[Example]] = {}
        for example in [*before.classifier.examples_, *new]:
            alike.setdefault(example.pixel_hash, []).append(example)

        def row(upload: Upload, example: Example) -> dict[str, Any]:
            copies = alike[example.pixel_hash]
            first = next(each for each in copies if each.label == label)
            conflicts = [each.name for each in copies if each.label != label]
            facts = {"name": first.name, "label": label, "added": first is example}
            return {"path": upload.name, **facts, "conflicts": conflicts}

        good = list(map(row, (each for each in uploads if not each.error), new))
        if repeats := [x for x, entry in zip(new, good, strict=True) if not entry["added"]]:
            draft.remove(repeats)
        if len(repeats) < len(new):
            self._publish(draft)
        rest = iter(good)
        return [
            {"path": each.name, "added": False, "error": each.error} if each.error else next(rest)
            for each in uploads
        ]

    def relabel(self, names: Sequence[str], label: Label) -> None:
        self._edit(lambda draft: draft.relabel(self.now.examples(names), self.now.label(label)))

    def remove(self, names: Sequence[str]) -> str:
        """Returns the key for `restore`."""
        examples = self.now.examples(names)
        self._edit(lambda draft: draft.remove(examples))
        return self._remember(Removal(examples))

    def add_class(self, label: Label) -> None:
        self._edit(lambda draft: draft.add_class(self.now.label(label)))

    def rename_class(self, label: Label, new_label: Label) -> None:
        labels = self.now.known_label(label), self.now.label(new_label)
        self._edit(lambda draft: draft.rename_class(*labels))

    def remove_class(self, label: Label) -> str:
        """Returns the key for `restore`."""
        label = self.now.known_label(label)
        examples = [each for each in self.now.classifier.examples_ if each.label == label]
        self._edit(lambda draft: draft.remove_class(label))
        return self._remember(Removal(examples, () if examples else [label]))

    def restore(self, key: str) -> None:
        if not (removal := self._removals.get(key)):
            raise Refusal(
                404,
                f"That removal cannot be undone. Each of the last {MAX_UNDOS} can be, once, until "
                "the server stops.",
            )
        present = {(each.pixel_hash, each.label) for each in self.now.classifier.examples_}
        draft = self.now.classifier.copy()
        draft.restore(x for x in removal.examples if (x.pixel_hash, x.label) not in present)
        for label in removal.named:
            draft.add_class(label)
        self._publish(draft)
        del self._removals[key]

    def configure(self, settings: dict[str, Any]) -> None:
        draft = self.now.classifier.copy().set_params(**settings)
        if not self.now.fault and (fault := fault_of(draft)):
            raise Refusal(409, fault)
        self._publish(draft)

    def _edit(self, change: Callable[[Classifier], Classifier]) -> None:
        self._publish(change(self.now.classifier.copy()))

    def _publish(self, draft: Classifier) -> None:
        revision = Revision(self.now.number + 1, draft, fault_of(draft))
        if self.file:
            self.file.write(draft)
        self.now = revision

    def _remember(self, removal: Removal) -> str:
        self._removals[key := secrets.token_hex(8)] = removal
        if len(self._removals) > MAX_UNDOS:
            del self._removals[next(iter(self._removals))]
        return key


def fault_of(classifier: Classifier) -> str | None:
    try:
        classifier.answer_each([])
    except FewShotError as error:
        return str(error)
    return None


def _with_examples(
    before: Revision, label: Label, uploads: Sequence[Upload]
) -> tuple[Classifier, list[Example]]:
    """And the new examples, in the order of the uploads that have no error."""
    good, draft = [each for each in uploads if not each.error], before.classifier.copy()
    if good:
        draft.add([each.file for each in good], [label] * len(good), [each.name for each in good])
    new = (each for each in draft.examples_ if each.name not in before.by_name)
    return draft, sorted(new, key=lambda example: example.number)


def _tried(revision: Revision, upload: Upload) -> Upload:
    """With its error, if it cannot be decoded."""
    try:
        if not upload.error:
            revision.thumbnail(upload)
    except FewShotError as error:
        return upload._replace(error=str(error))
    return upload

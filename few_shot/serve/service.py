"""The classifier that is served. An edit makes a new one, saves it, and only then shows it."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from few_shot.datasets.labels import Label, typed_label
from few_shot.embed.encoder import Encoder
from few_shot.errors import DiskError, FewShotError
from few_shot.gallery import learning
from few_shot.gallery.changes import excerpts, replayed
from few_shot.gallery.example import Example, new_id
from few_shot.gallery.file import read_original
from few_shot.gallery.gallery import Gallery
from few_shot.images.decoding import UnreadableError
from few_shot.predict.classifier import Classifier
from few_shot.serve import limits
from few_shot.serve.limits import Refusal
from few_shot.serve.pile import unlearning
from few_shot.serve.revision import Revision
from few_shot.serve.uploads import Upload


class _Undo(NamedTuple):
    before: Gallery
    after: Gallery
    originals: dict[str, bytes]


class Service:
    """`now` may be read from any thread. Edits must come one at a time."""

    def __init__(
        self, classifier: Classifier, file: Path | None = None, warnings: Sequence[str] = ()
    ) -> None:
        """`file` is the one that `classifier` was loaded from or saved to."""
        self.now, self.file, self.warnings = Revision.of(0, classifier), file, warnings
        self.instance = new_id()  # It tells a page that the revisions have started anew.
        self._seen: object = None
        self._undos: dict[str, _Undo] = {}
        self._merged: dict[str, str] = {}  # The class that each one went into, by their ids.

    def is_stale(self) -> bool:
        return self._stamp() != self._seen

    def follow_file(self) -> None:
        """Take up what other programs have saved. An edit writes a lost file anew."""
        seen, draft = self._stamp(), self.now.classifier.copy()
        if self.file and seen and draft.refresh(self.file):
            if draft.gallery_.inherited is not self.now.gallery.inherited:
                self._undos.clear()  # They hold the features of another model.
            self.now = Revision.of(self.now.number + 1, draft)
        self._seen = seen

    def label(self, given: Label | None, class_id: str | None = None, known: bool = False) -> Label:
        """The class that a request means. Unless it must be `known`, a label may be new."""
        classes = self.now.gallery.classes
        if class_id is None:
            label = typed_label("" if given is None else given, [*classes])
            if label in classes or not known:
                return label
        by_id = {each.id: label for label, each in classes.items()}
        for _ in range(len(self._merged) + 1):
            if class_id in by_id:
                return by_id[class_id]
            class_id = self._merged.get(class_id or "", class_id)
        raise Refusal(
            404, f"There is no class {class_id or given!r}. GET /classifier lists them.", "gone"
        )

    def edit(
        self, change: Callable[[Gallery], Gallery], originals: Mapping[str, bytes] | None = None
    ) -> str | None:
        """Returns the key that undoes it, if it changed anything and can be undone."""
        before = self.now.gallery
        draft = self.now.classifier.copy().edit(change, keep_classes=True)
        if (after := draft.gallery_) is before:
            return None
        uploads = (x for x in before.by_id.values() if x.in_pile and not x.path)
        gone = [x for x in uploads if not (x.id in after.by_id and after.by_id[x.id].in_pile)]
        can_undo = len(gone) <= limits.MAX_UNDONE_FILES
        kept = {x.id: self.original(x) for x in gone * can_undo}
        self._publish(draft, originals)
        if not can_undo:
            return None
        undo = _Undo(*excerpts(before, after), {key: x for key, x in kept.items() if x})
        self._undos[key := new_id()] = undo
        if len(self._undos) > limits.MAX_UNDOS:
            del self._undos[next(iter(self._undos))]
        return key

    def undo(self, key: str) -> None:
        if not (undo := self._undos.get(key)):
            raise Refusal(
                404,
                f"That edit cannot be undone. Each of the last {limits.MAX_UNDOS} can be, once, "
                "until the server stops.",
                "no_undo",
            )

        def change(gallery: Gallery) -> Gallery:
            undone = replayed(undo.after, undo.before, gallery)
            back = [x for x in undone.rows if x.id not in gallery.by_id and not x.in_pile]
            fresh = learning.without_repeats(gallery, back)  # One may have been added again since.
            return undone.remove({*back} - {*fresh})

        self._publish(self.now.classifier.copy().edit(change, keep_classes=True), undo.originals)
        del self._undos[key]

    def add(
        self, label: Label, uploads: Sequence[Upload], move: bool
    ) -> tuple[list[dict[str, Any]], str | None]:
        """A row for each upload, and the key that undoes it all.

        An image that the class has is not added again. With `move`, it leaves any other class.
        """
        gallery, uploads, examples = self.embedded(uploads, label)
        fresh = {each.id for each in learning.without_repeats(gallery, examples)}
        hashes = {each.pixel_hash for each in examples}
        rivals = [x for x in gallery.rows if x.pixel_hash in hashes and x.label != label]
        gallery = (
            learning.remembering(gallery, [x for x in examples if x.id in fresh])
            if fresh
            else gallery
        )
        key = self.edit(lambda _: unlearning(gallery, rivals) if move and rivals else gallery)
        own = {x.pixel_hash: x for x in gallery.rows if x.pixel_hash in hashes and x.label == label}

        def row(upload: Upload, example: Example) -> dict[str, Any]:
            first = self.now.gallery.by_id.get((x := own[example.pixel_hash]).id, x)
            conflicts = [each.name for each in rivals if each.pixel_hash == example.pixel_hash]
            facts = {"name": first.name, "id": first.id, "label": label, "conflicts": conflicts}
            return {"path": upload.name, "added": example.id in fresh, **facts}

        rest = iter(examples)
        return [
            {"path": x.name, "added": False, "error": x.error} if x.error else row(x, next(rest))
            for x in uploads
        ], key

    def embedded(
        self, uploads: Sequence[Upload], label: Label | None
    ) -> tuple[Gallery, list[Upload], list[Example]]:
        """The uploads with their errors, and an example for each that has none."""

        def attempt(tried: Sequence[Upload]) -> tuple[Gallery, list[Upload], list[Example]]:
            files, names = (
                [getattr(x, key) for x in tried if not x.error] for key in ("file", "name")
            )
            gallery, examples = learning.new_examples(
                self.now.gallery, files, [label] * len(files), names
            )
            return gallery, [*tried], examples

        try:
            return attempt(uploads)
        except UnreadableError:
            encoder = self.now.gallery.encoder
            settings = encoder.settings.with_depth_of(x.file for x in uploads if not x.error)
            return attempt([_tried(encoder.with_bit_depth(settings.bit_depth), x) for x in uploads])

    def rename_class(self, label: Label, new_label: Label) -> str | None:
        """If that merges two classes, an image that both had stays once."""
        classes = self.now.gallery.classes

        def change(gallery: Gallery) -> Gallery:
            theirs = {x.pixel_hash for x in gallery.rows if x.label == new_label != label}
            twins = [x for x in gallery.of_class(label) if x.pixel_hash in theirs and not x.in_pile]
            return gallery.remove(twins).rename_class(label, new_label)

        key = self.edit(change)
        if new_label in classes and new_label != label:
            self._merged[classes[label].id] = classes[new_label].id
        return key

    def remove_class(self, label: Label, stamp: str | None) -> str | None:
        if stamp not in (None, self.now.stamp_of(label)):
            raise Refusal(409, f"The class {label!r} has changed. Look at it again.", "changed")
        return self.edit(lambda x: unlearning(x, x.of_class(label)).without_classes([label]))

    def configure(self, settings: dict[str, Any]) -> None:
        draft = self.now.classifier.copy().set_params(**settings)
        if not self.now.fault and (fault := Revision.of(0, draft).fault):
            raise Refusal(409, fault, "setting")
        self._publish(draft)

    def original(self, example: Example) -> bytes | None:
        """The file of an image of the pile, if it is still at hand."""
        if example.path:
            return (
                Path(x).read_bytes() if isinstance(x := learning.source_of(example), str) else None
            )
        is_kept = self.file and example.in_pile and self.file.exists()
        return read_original(self.file, example) if self.file and is_kept else None

    def _publish(self, draft: Classifier, originals: Mapping[str, bytes] | None = None) -> None:
        if self.file:
            try:
                draft.save(self.file, originals=originals)
            except FewShotError as error:
                status = 507 if isinstance(error, DiskError) else 409
                raise Refusal(status, f"The edit was not made. {error}", "not_saved") from error
        self.now = Revision.of(self.now.number + 1, draft)

    def _stamp(self) -> object:
        with suppress(OSError):
            status = self.file and self.file.stat()
            return status and (status.st_ino, status.st_size, status.st_mtime_ns)
        return None


def _tried(encoder: Encoder, upload: Upload) -> Upload:
    """With its error, if it cannot be decoded."""
    try:
        if not upload.error:
            encoder.picture(upload.file)
    except FewShotError as error:
        return upload._replace(error=str(error))
    return upload

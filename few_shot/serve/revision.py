"""One state of the served classifier, and finding in it what a request names."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from few_shot.cache import key_of
from few_shot.datasets.labels import Label
from few_shot.errors import FewShotError
from few_shot.gallery.example import Example
from few_shot.gallery.gallery import Gallery
from few_shot.predict import heads
from few_shot.predict.classifier import Classifier
from few_shot.serve.limits import Refusal


@dataclass(frozen=True, eq=False)
class Revision:
    """It never changes. A request takes one, and answers from it alone."""

    number: int
    classifier: Classifier
    fault: str | None  # why it cannot answer yet

    @classmethod
    def of(cls, number: int, classifier: Classifier) -> "Revision":
        try:
            gallery = classifier.predictor().gallery
            if not (classifier.model.inspects or heads.is_shortlisted(gallery)):
                heads.state_of(gallery)  # Now, so that no prediction waits for it.
        except FewShotError as error:
            return cls(number, classifier, str(error))
        return cls(number, classifier, None)

    @property
    def gallery(self) -> Gallery:
        return self.classifier.gallery_

    @cached_property
    def members(self) -> dict[Label, list[Example]]:
        """Of each class, by file name."""
        members: dict[Label, list[Example]] = {label: [] for label in self.gallery.classes}
        for example in self.gallery.examples:
            members[example.label].append(example)
        return members

    @cached_property
    def by_name(self) -> dict[str, Example]:
        return {example.name: example for example in self.gallery.by_id.values()}

    def stamp_of(self, label: Label) -> str:
        """It changes when the class gains or loses an example."""
        return key_of(sorted(example.id for example in self.members[label]))[:12]

    def require_ready(self) -> None:
        if self.fault:
            raise Refusal(409, f"The classifier cannot answer yet. {self.fault}", "not_ready")

    def examples(self, names: Sequence[str] = (), ids: Sequence[str] = ()) -> list[Example]:
        """By name or by id. A Classifier would also take a path."""
        by_id, by_name = self.gallery.by_id, self.by_name if names else {}
        if missing := [x for x in names if x not in by_name] + [x for x in ids if x not in by_id]:
            raise Refusal(
                404, f"There is no example {missing[0]!r}. GET /examples lists them.", "gone"
            )
        return [*dict.fromkeys([*map(by_name.__getitem__, names), *map(by_id.__getitem__, ids)])]

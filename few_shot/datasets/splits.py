"""A data set's train, validation and test classes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from few_shot.datasets.class_set import ClassSet
from few_shot.datasets.class_split import ClassSplit
from few_shot.datasets.images import ImageSettings
from few_shot.errors import FewShotError

PARTS = ("train", "val", "test")


@dataclass(frozen=True)
class Splits:
    """Three sets of classes that share no origin.

    read_part: gives the unrotated classes of "train", "val" or "test".
    rotatable: whether a turned image counts as another class, as for characters and not for photos.
    class_split: for a user's data, the classes of each part, to be stored with a run.
    files: for data that users lay out themselves, the files of each class, to name in messages.
    """

    dataset: str
    split: str
    settings: ImageSettings
    read_part: Callable[[str], ClassSet] = field(repr=False)
    rotatable: bool = False
    class_split: ClassSplit = field(default_factory=dict, repr=False)
    files: Mapping[str, Sequence[str]] = field(default_factory=dict, repr=False)

    def part(self, name: str, rotate: bool = True) -> ClassSet:
        """Build the "train", "val" or "test" classes. `rotate` has no effect on photos."""
        if name not in PARTS:
            raise FewShotError(f"The part must be one of {', '.join(PARTS)}, not {name!r}.")
        classes = self.read_part(name)
        return classes.with_rotations() if rotate and self.rotatable else classes

"""Labelled examples, prepared and in one fixed order."""

import logging
import os
from collections.abc import Iterable
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np

from few_shot.datasets.decoding import FileSource, ImageSource, from_tensor, read_each
from few_shot.datasets.files import DataFile
from few_shot.datasets.images import ImageSettings, prepare_image
from few_shot.datasets.labelled import LabelledImages
from few_shot.datasets.likeness import BLANK, complaint
from few_shot.datasets.summary import warn_of_copies
from few_shot.errors import FewShotError
from few_shot.predict.sources import Images, each_image, read_layout

log = logging.getLogger(__name__)


class ImageReader:
    """Warns once, since such images get confident wrong answers and no error."""

    def __init__(self, settings: ImageSettings, invert: bool) -> None:
        self.settings, self.invert = settings, invert
        self._watching = True

    def read(self, source: ImageSource) -> np.ndarray:
        """float32 [C,H,W]"""
        image = prepare_image(source, self.settings, self.invert)
        if self._watching and (warning := complaint(image, self.settings, self.invert)):
            is_file = isinstance(source, FileSource)
            self._watching = is_file and warning == BLANK  # Each blank file is worth its name.
            log.warning(warning, source if is_file else "An image")
        return image


Label = str | int | float


class Example(NamedTuple):
    label: Label
    file: tuple[str, ...]  # its name and then its path, or nothing for an image in memory
    image: np.ndarray  # float32 [C,H,W]

    @property
    def path(self) -> str | None:
        return str(PurePath(*self.file[1:])) if self.file else None


class Support:
    """Sorted by class and then by file name, since a method may depend on the order."""

    def __init__(self, examples: Iterable[Example]) -> None:
        try:
            self.examples = sorted(examples, key=lambda example: (example.label, example.file))
        except TypeError as error:
            raise FewShotError("The labels mix text and numbers. Use one or the other.") from error
        self.classes = list(dict.fromkeys(example.label for example in self.examples))
        if len(self.classes) < 2:
            raise FewShotError(
                f"The examples must come from two or more classes, not {len(self.classes)}. "
                "Add examples of another class."
            )

    def images(self) -> np.ndarray:
        """float32 [S,C,H,W]"""
        return np.stack([example.image for example in self.examples])

    def one_hot(self) -> np.ndarray:
        """float32 [S,K]"""
        columns = {label: column for column, label in enumerate(self.classes)}
        indices = np.array([columns[example.label] for example in self.examples])
        return (indices[:, None] == np.arange(len(columns))).astype(np.float32)


def read_examples(
    images: Images | LabelledImages, labels: Iterable[Any] | None, reader: ImageReader
) -> list[Example]:
    """Without `labels`, `images` is a folder, a zip or a table that gives them."""
    if labels is None:
        if not isinstance(images, str | os.PathLike | LabelledImages):
            raise FewShotError("Give a folder of class folders, or images and their labels.")
        images, labels = read_layout(images)
    if isinstance(images, LabelledImages):
        raise FewShotError("These images have their labels already. Give no others.")
    labels = from_tensor(labels)
    if isinstance(labels, str | bytes) or not isinstance(labels, Iterable):
        raise FewShotError(f"Give a list of labels, one for each image, not {labels!r}.")
    sources, checked = list(each_image(images)), [_as_label(label) for label in labels]
    if len(sources) != len(checked):
        raise FewShotError(
            f"There are {len(sources)} image(s) and {len(checked)} label(s). Give one label for "
            "each image, and a batch of arrays as [N,H,W], [N,H,W,C] or [N,C,H,W]."
        )
    prepared = list(read_each(sources, reader.read))
    examples = [*map(Example, checked, map(_file_key, sources), prepared)]
    warn_of_copies(
        (example.path or f"image {number}", example.label, example.image)
        for number, example in enumerate(examples)
    )
    return examples


def _as_label(label: Any) -> Label:
    plain = from_tensor(label)
    if isinstance(plain, np.generic | np.ndarray) and plain.size == 1:  # Paddle's are [N,1].
        plain = plain.item()
    if not isinstance(plain, Label) or plain != plain:  # NaN is how tables mark a missing label.
        raise FewShotError(f"A label must be text or a number, not {label!r}.")
    return plain


def _file_key(source: ImageSource) -> tuple[str, ...]:
    if not isinstance(source, FileSource):
        return ()
    path = PurePath(str(source) if isinstance(source, DataFile) else source)
    return path.name, *path.parts

"""Labelled examples, prepared and in one fixed order."""

import logging
import os
from collections.abc import Iterable
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np

from few_shot.datasets.decoding import ImageSource
from few_shot.datasets.images import ImageSettings, prepare_image
from few_shot.errors import FewShotError
from few_shot.predict.sources import Images, each_image, read_layout

log = logging.getLogger(__name__)


class ImageReader:
    """Warns once, since such images get confident wrong answers and no error."""

    def __init__(self, settings: ImageSettings, invert: bool) -> None:
        self.settings, self.invert = settings, invert
        self._watching = settings.style == "glyph"

    def read(self, source: ImageSource) -> np.ndarray:
        """float32 [C,H,W]"""
        image = prepare_image(source, self.settings, self.invert)
        if self._watching and _is_light_on_dark(image):
            self._watching = False
            log.warning(self._complaint(), source if _is_path(source) else "An image")
        return image

    def _complaint(self) -> str:
        if self.invert:
            return (
                "%s looks dark on light already, so inverting it will spoil the answers. If all "
                "the images are like that, leave out --invert (invert=True in Python); if only "
                "some are, make them match."
            )
        return (
            "%s looks inverted: it is light on dark, and this model expects dark on light. If all "
            "the images are like that, add --invert (invert=True in Python); if only some are, "
            "make them match."
        )


def _is_path(source: ImageSource) -> bool:
    return isinstance(source, str | os.PathLike)


def _is_light_on_dark(image: np.ndarray) -> bool:
    """Both tests are needed: a bold shape has a light border, and a framed one a light inside."""
    if image.mean() >= 0.5:
        return False
    return bool(image[:, [0, -1]].mean() + image[:, :, [0, -1]].mean() < 1)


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
    images: Images, labels: Iterable[Any] | None, reader: ImageReader
) -> list[Example]:
    """Without `labels`, `images` is a folder of class folders."""
    if labels is None:
        if not isinstance(images, str | os.PathLike):
            raise FewShotError("Give a folder of class folders, or images and their labels.")
        images, labels = read_layout(images)
    if isinstance(labels, str | bytes) or not isinstance(labels, Iterable):
        raise FewShotError(f"Give a list of labels, one for each image, not {labels!r}.")
    sources, checked = list(each_image(images)), [_as_label(label) for label in labels]
    if len(sources) != len(checked):
        raise FewShotError(
            f"There are {len(sources)} image(s) and {len(checked)} label(s). Give one label for "
            "each image, and a batch of arrays as [N,H,W], [N,H,W,C] or [N,C,H,W]."
        )
    return [
        Example(label, _file_key(source), reader.read(source))
        for source, label in zip(sources, checked, strict=True)
    ]


def _as_label(label: Any) -> Label:
    plain = label.item() if isinstance(label, np.generic) else label
    if not isinstance(plain, Label) or plain != plain:  # NaN is how tables mark a missing label.
        raise FewShotError(f"A label must be text or a number, not {label!r}.")
    return plain


def _file_key(source: ImageSource) -> tuple[str, ...]:
    if not isinstance(source, str | os.PathLike):
        return ()
    path = PurePath(source)
    return path.name, *path.parts

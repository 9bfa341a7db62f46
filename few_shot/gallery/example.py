"""What a gallery keeps of an image, and of a class."""

import hashlib
import secrets
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np

from few_shot.datasets.labels import Label
from few_shot.embed.surface import Surface


def new_id() -> str:
    return secrets.token_hex(8)


@dataclass(frozen=True, eq=False)
class Example:
    """One image of a classifier.

    name: its own among the examples: its path within the folder that was fitted, or as given.
    label: None while it has none.
    path: where it was read from, or None for an image in memory.
    thumbnail: a JPEG file of at most 128×128.
    id: stays the same through every edit.
    """

    name: str
    label: Any
    path: str | None
    thumbnail: bytes = field(repr=False)
    features: np.ndarray = field(repr=False)
    pixel_hash: str = field(repr=False)  # of the prepared image, which copies share
    file_hash: str | None = field(default=None, repr=False)
    blank: bool = field(default=False, repr=False)
    id: str = field(default_factory=new_id, repr=False)
    number: int = field(default=0, repr=False)  # in the order of arrival
    # The label that a fit gave it; "" if that is not known, and None if an edit brought it.
    origin: Label | None = field(default=None, repr=False)
    in_pile: bool = field(default=False, repr=False)  # whether it came to be labelled
    size: tuple[int, int] | None = field(default=None, repr=False)  # its width and height
    surface: Surface | None = field(default=None, repr=False)  # for a model that inspects

    @cached_property
    def order(self) -> tuple[Any, ...]:
        """By class and then by file name, since a method may depend on the order."""
        path = PurePath(self.path or "")
        return self.label, path.name, path.parts, self.number

    @property
    def key(self) -> str:
        """What tells its image again, even under another model."""
        return self.file_hash or self.pixel_hash


class ExampleClass(NamedTuple):
    """One that has no examples gets no images, unless it is known `by_name`."""

    id: str
    label: Label
    by_name: bool = False
    description: str = ""  # what is read in place of its label
    name_vector: np.ndarray | None = None


class Neighbour(NamedTuple):
    example: Example
    similarity: float

    def to_json(self) -> dict[str, Any]:
        name, label, path = self.example.name, self.example.label, self.example.path
        return {"name": name, "label": label, "path": path, "similarity": self.similarity}


REMOVED = "removed/"


def removal_of(example: Example) -> str:
    """The name of the fact that this image was taken out, though its folder may still hold it."""
    return REMOVED + hashlib.sha256(example.key.encode()).hexdigest()[:16]

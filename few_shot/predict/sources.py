"""The many ways to give images and examples, turned into images one by one."""

import glob
import logging
import os
import unicodedata
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np

from few_shot.datasets.decoding import ImageSource, from_tensor
from few_shot.datasets.files import list_images
from few_shot.datasets.labelled import LabelledImages, read_labelled
from few_shot.errors import FewShotError
from few_shot.predict.names import as_text

log = logging.getLogger(__name__)

_MAX_NAME_LENGTH = 255

Label = str | int | float
Images = ImageSource | Iterable[ImageSource]


class Labelled(NamedTuple):
    """Images that are not read yet."""

    sources: Sequence[ImageSource]
    labels: Sequence[Label]
    named: Sequence[Label] = ()  # the classes that have no images
    root: Path | None = None  # the folder, zip or table that gave the labels
    tables: Sequence[Path] = ()


LabelledSource = Images | LabelledImages | Labelled


def each_image(images: Images, has_labels: bool = False) -> Iterable[ImageSource]:
    """`images` is a folder, one image, or many. An iterator is not read yet.

    has_labels: their number will be checked against that of the labels.
    """
    images = from_tensor(images)
    if isinstance(images, str | os.PathLike):
        return list_images(images) if Path(images).is_dir() else [images]
    if isinstance(images, np.ndarray):
        is_one = images.ndim in (0, 2) or (images.ndim == 3 and images.shape[-1] <= 4)
        if images.ndim == 3 and len(images) == 3 and not (is_one or has_labels):
            log.warning(
                "Taking the array of shape %s as three grey images. If it is one colour image, "
                "put it in a list. To mean three without this warning, give them as a list.",
                images.shape,
            )
        return [images] if is_one else images
    if isinstance(images, Iterable) and not (isinstance(images, bytes) or hasattr(images, "read")):
        return images
    return [cast(ImageSource, images)]


def find_queries(names: Sequence[str]) -> list[str]:
    """The files that a command line names. A missing one stays, to be reported in its row."""
    # Strings, which take a quarter of the memory of Paths.
    files: list[str] = []
    for path in (match for name in names for match in _expand(name)):
        found = [str(file) for file in list_images(path)] if os.path.isdir(path) else [path]  # noqa: PTH112
        if not found:
            log.warning("There are no images in %s.", path)
        files += found
    if not files:
        raise FewShotError(
            "There is nothing to label. Give image files, or folders that hold some."
        )
    if not any(map(os.path.lexists, files)):
        raise FewShotError(f"{files[0]} does not exist. Give image files, or folders of them.")
    return files


def _expand(name: str) -> list[str]:
    """The shells of Windows leave wildcards to the program."""
    return [name] if os.path.lexists(name) else sorted(glob.glob(name)) or [name]  # noqa: PTH207


def pair_up(images: LabelledSource, labels: Iterable[Any] | None, part: str = "train") -> Labelled:
    """Without `labels`, `images` is a folder, a zip or a table that gives them."""
    if isinstance(images, Labelled):
        return images
    if labels is None:
        if not isinstance(images, str | os.PathLike | LabelledImages):
            raise FewShotError("Give a folder of class folders, or images and their labels.")
        return read_layout(images, part)
    if isinstance(images, LabelledImages):
        raise FewShotError("These images have their labels already. Give no others.")
    labels = from_tensor(labels)
    if isinstance(labels, str | bytes) or not isinstance(labels, Iterable):
        raise FewShotError(f"Give a list of labels, one for each image, not {labels!r}.")
    sources, checked = list(each_image(images, has_labels=True)), [*map(as_label, labels)]
    if len(sources) != len(checked):
        raise FewShotError(
            f"There are {len(sources)} image(s) and {len(checked)} label(s). Give one label for "
            "each image, and a batch of arrays as [N,H,W], [N,H,W,C] or [N,C,H,W]."
        )
    return Labelled(sources, checked)


def as_label(label: Any) -> Label:
    plain = from_tensor(label)
    if isinstance(plain, np.generic | np.ndarray) and plain.size == 1:  # Paddle's are [N,1].
        plain = plain.item()
    if not isinstance(plain, Label) or plain != plain:  # NaN is how tables mark a missing label.
        raise FewShotError(f"A label must be text or a number, not {label!r}.")
    return plain


def typed_label(given: Label, classes: Sequence[Label]) -> Label:
    """The class that a person means, or a new one. Classes from Python may be numbers."""
    text = unicodedata.normalize("NFC", str(given)).strip()
    known = {unicodedata.normalize("NFC", str(each)): each for each in classes}
    for spelling in (str(given), text):
        if spelling in known:
            return known[spelling]
    is_plain = not any(unicodedata.category(char) in ("Cc", "Cs") for char in text)
    if not (0 < len(text) <= _MAX_NAME_LENGTH and is_plain):
        raise FewShotError(f"A class's name is one line of 1 to {_MAX_NAME_LENGTH} characters.")
    for kind in {type(each) for each in classes} & {int, float}:
        with suppress(ValueError):
            return kind(text)
    return text


def find_support(support: str | os.PathLike[str], encoding: str | None = None) -> LabelledImages:
    if not os.path.exists(support):  # noqa: PTH110  It never raises.
        raise wrong_layout(Path(support), f"{support} does not exist")
    return read_labelled(support, encoding)


def read_layout(support: str | os.PathLike[str] | LabelledImages, part: str = "train") -> Labelled:
    """The images in a folder, a zip or a table."""
    if not isinstance(support, LabelledImages):
        support = find_support(support)
    root, classes = support.path, support.part(part)
    # Among a few examples, one that is left out matters.
    if support.strays and not (support.tables or support.has_parts):
        stray = support.strays[0]
        raise wrong_layout(root, f"{stray} lies directly in {root}, so it has no class")
    support.warn_of_strays()
    if not classes:
        raise wrong_layout(root, f"{root} has no class folders")
    files = [file for each in classes.values() for file in each]
    labels = [as_text(name) for name, each in classes.items() for _ in each]
    named = [as_text(name) for name, each in classes.items() if not each]
    return Labelled(files, labels, named, root, [table.path for table in support.tables])


def wrong_layout(root: Path, cause: str) -> FewShotError:
    top = "examples" if root.is_file() else root.name or "examples"
    return FewShotError(
        f"{cause}. Give a table with the columns filename and label, or a folder of images for "
        "each of two or more classes:\n\n"
        f"  {top}/\n"
        "    cat/\n"
        "      1.png\n"
        "      2.jpg\n"
        "    dog/\n"
        "      1.png"
    )

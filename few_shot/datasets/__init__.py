"""Images and data sets. Only the reference's three classes import Paddle."""

from typing import TYPE_CHECKING

from few_shot.lazy import lazy_names

if TYPE_CHECKING:
    from few_shot.datasets.catalogue import load_splits
    from few_shot.datasets.class_set import ClassSet
    from few_shot.datasets.images import ImageSettings, prepare_image
    from few_shot.datasets.labelled import LabelledImages, read_labelled
    from few_shot.datasets.splits import Splits
    from few_shot.datasets.strokes import draw_glyph
    from few_shot.reference.datasets import DummyDataset, MiniImageNet, OmniglotDataset

__all__ = [
    "ClassSet",
    "DummyDataset",
    "ImageSettings",
    "LabelledImages",
    "MiniImageNet",
    "OmniglotDataset",
    "Splits",
    "draw_glyph",
    "load_splits",
    "prepare_image",
    "read_labelled",
]

__getattr__ = lazy_names(
    __name__,
    {
        "ClassSet": ".class_set",
        "DummyDataset": "few_shot.reference.datasets",
        "ImageSettings": ".images",
        "MiniImageNet": "few_shot.reference.datasets",
        "OmniglotDataset": "few_shot.reference.datasets",
        "LabelledImages": ".labelled",
        "Splits": ".splits",
        "draw_glyph": ".strokes",
        "load_splits": ".catalogue",
        "prepare_image": ".images",
        "read_labelled": ".labelled",
    },
)

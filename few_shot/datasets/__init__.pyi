from .catalogue import load_splits as load_splits
from .class_set import ClassSet as ClassSet
from .labelled import LabelledImages as LabelledImages, read_labelled as read_labelled
from .loaders import (
    DummyDataset as DummyDataset,
    MiniImageNet as MiniImageNet,
    OmniglotDataset as OmniglotDataset,
)
from .preparing import ImageSettings as ImageSettings, prepare_image as prepare_image
from .splits import Splits as Splits
from .strokes import draw_glyph as draw_glyph

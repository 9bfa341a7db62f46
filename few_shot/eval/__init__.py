"""Scores: of a model on episodes, of a classifier on labelled images, and on a loader's batches."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

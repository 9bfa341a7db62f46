"""Paddle against PyTorch, stage by stage."""

import lazy_loader

from few_shot.installation import explain_missing

explain_missing("torch")

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

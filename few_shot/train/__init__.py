"""Training: `train` for a whole run in a folder, and `fit` for a loop of your own."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

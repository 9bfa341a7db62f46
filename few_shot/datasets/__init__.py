"""Images and data sets. Only the reference's three classes import Paddle."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

"""Episodes, the interface of a few-shot method, and what serves both."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

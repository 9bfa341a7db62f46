"""A classifier's examples: their edits, their neighbours, and the file that keeps them."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

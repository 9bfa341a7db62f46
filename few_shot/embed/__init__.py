"""From images to features: `few-shot embed`, and the start of every other verb on images."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

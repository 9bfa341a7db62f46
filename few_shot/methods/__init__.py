"""One method a file. Its name, with dashes for underscores, is that of `--method`."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

"""Few-shot image classification in PaddlePaddle."""

import warnings

import lazy_loader

from few_shot.installation import explain_missing

__version__ = "0.2.0"
# Each package lists its public names in its stub, and imports them on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

explain_missing("paddle")

# Paddle says this on import, about C++ extensions, which this package never builds.
warnings.filterwarnings("ignore", message="No ccache found")
# And this on every pass through its own BatchNorm.
warnings.filterwarnings("ignore", message="When training, we now always track")

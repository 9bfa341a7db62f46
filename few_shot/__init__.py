"""Few-shot image classification in PaddlePaddle."""

import warnings

from few_shot.errors import FewShotError

__version__ = "0.1.0"
__all__ = ["FewShotError", "__version__"]

# Paddle says this on import, about C++ extensions, which this package never builds.
warnings.filterwarnings("ignore", message="No ccache found")

"""Few-shot image classification in PaddlePaddle."""

import warnings

from few_shot.core.registry import register_backbone, register_method
from few_shot.errors import FewShotError
from few_shot.installation import explain_missing_paddle

__version__ = "0.1.0"
__all__ = ["FewShotError", "__version__", "register_backbone", "register_method"]

explain_missing_paddle()

# Paddle says this on import, about C++ extensions, which this package never builds.
warnings.filterwarnings("ignore", message="No ccache found")
# And this on every pass through its own BatchNorm.
warnings.filterwarnings("ignore", message="When training, we now always track")

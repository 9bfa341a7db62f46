"""The settings, for scripts run from a checkout.

The package does not read this file, so editing it moves nothing. To keep the data elsewhere, set
FEW_SHOT_DATA or pass `--data DIR`. Derived files go to FEW_SHOT_CACHE.
"""

from pathlib import Path

from few_shot.settings import EPSILON, data_path

__all__ = ["DATA_PATH", "EPSILON", "PATH"]

PATH = str(Path(__file__).resolve().parent)
DATA_PATH = str(data_path())

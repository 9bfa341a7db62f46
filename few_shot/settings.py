"""Paths, constants and the limits on input."""

import os
from pathlib import Path

import platformdirs

EPSILON = 1e-8

MAX_CHANNELS = 2048
MAX_WAYS = 10_000
MAX_STEPS = 1000
MAX_LSTM_LAYERS = 16
MAX_THREADS = 256
# In the episodes of one epoch or one evaluation, whose indices are held in memory together.
MAX_IMAGES_DRAWN = 50_000_000
# In one training pass: its images, times their pixels, times the backbone's width. 8 GiB as floats.
MAX_ACTIVATIONS = 1 << 31
# How long the first of several processes waits for another.
MAX_RANK_WAIT_SECONDS = 3600
# Training images that are larger than this stay off the GPU, and are sent step by step.
MAX_PIXEL_BYTES_ON_GPU = 2 << 30
# A set of prepared images that is larger than this stays on disk.
MAX_PIXEL_BYTES_IN_MEMORY = 512 << 20

_APPLICATION = "few-shot-paddle"


def data_path(given: str | os.PathLike[str] | None = None) -> Path:
    """DATA_PATH: the folder given, else FEW_SHOT_DATA, else the platform's data folder."""
    folder = given or os.environ.get("FEW_SHOT_DATA") or platformdirs.user_data_dir(_APPLICATION)
    return Path(folder).expanduser()


def cache_path() -> Path:
    """Where derived files go: FEW_SHOT_CACHE, else the platform's cache folder."""
    folder = os.environ.get("FEW_SHOT_CACHE") or platformdirs.user_cache_dir(_APPLICATION)
    return Path(folder).expanduser()

import os

import pytest

from few_shot.core.runtime import Runtime

os.environ.setdefault("NVIDIA_TF32_OVERRIDE", "0")  # TF32 keeps only three digits of float32.


@pytest.fixture(autouse=True)
def device():
    """Paddle's side runs on the GPU with FEW_SHOT_GPU=1. The twins stay on the CPU."""
    name = "gpu" if os.environ.get("FEW_SHOT_GPU") == "1" else "cpu"
    with Runtime(device=name).applied():
        yield name

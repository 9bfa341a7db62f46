"""Paddle is no requirement of this package, since its CPU build would overwrite a GPU build."""

import re
import sys
from importlib.util import find_spec

from few_shot.errors import FewShotError

GPU_INSTALL = (
    "`pip install paddlepaddle-gpu==3.3.1 -i https://www.paddlepaddle.org.cn/packages/stable/cu126/`"
    " (for CUDA 12.6)"
)
_REMEDY = (
    f'For a CPU, run `pip install "paddlepaddle>=3.3,<3.4"`. For a GPU, run {GPU_INSTALL}. '
    "Paddle 3.3 has no wheels for Python 3.14, Linux on ARM or Intel Macs."
)


class UnusablePaddle(FewShotError, ModuleNotFoundError):
    pass


class _LastFinder:
    """Python's own message would send people to `pip install paddle`, which is another project."""

    @staticmethod
    def find_spec(name: str, *_: object) -> None:
        if name == "paddle":
            raise UnusablePaddle(f"PaddlePaddle is not installed. {_REMEDY}")


def explain_missing_paddle() -> None:
    """If Paddle is missing, have every import of it say what to install."""
    if "paddle" not in sys.modules and not find_spec("paddle"):
        sys.meta_path.append(_LastFinder)


def require_paddle_version(version: str) -> None:
    # A build from source calls itself 0.0.0.
    if (0, 0) < tuple(map(int, re.findall(r"\d+", version)[:2])) < (3, 3):
        raise UnusablePaddle(
            f"This needs PaddlePaddle 3.3, and {version} is installed. Uninstall it. {_REMEDY}"
        )

"""Paddle is no requirement of this package, since its CPU build would overwrite a GPU build."""

import re
import sys
from importlib.util import find_spec
from typing import NamedTuple

from few_shot.errors import FewShotError

GPU_INSTALL = (
    "`pip install paddlepaddle-gpu==3.3.1 -i https://www.paddlepaddle.org.cn/packages/stable/cu126/`"
    " (for CUDA 12.6)"
)
_REMEDY = (
    f'For a CPU, run `pip install "paddlepaddle>=3.3,<3.4"`. For a GPU, run {GPU_INSTALL}. '
    "Paddle 3.3 has no wheels for Python 3.14, Linux on ARM or Intel Macs."
)


_MISSING = {
    # Python's own message would send people to `pip install paddle`, which is another project.
    "paddle": f"PaddlePaddle is not installed. {_REMEDY}",
    "torch": 'Parity needs torch. In the few-shot-paddle folder, run: pip install ".[parity]"',
}


class MissingPackage(FewShotError, ModuleNotFoundError):
    pass


class _LastFinder(NamedTuple):
    package: str

    def find_spec(self, name: str, *_: object) -> None:
        if name == self.package:
            raise MissingPackage(_MISSING[name])


def explain_missing(package: str) -> None:
    """If it is missing, have every import of it say what to install."""
    if package not in sys.modules and not find_spec(package):
        sys.meta_path.append(_LastFinder(package))


def require_paddle_version(version: str) -> None:
    # A build from source calls itself 0.0.0.
    if (0, 0) < tuple(map(int, re.findall(r"\d+", version)[:2])) < (3, 3):
        raise MissingPackage(
            f"This needs PaddlePaddle 3.3, and {version} is installed. Uninstall it. {_REMEDY}"
        )

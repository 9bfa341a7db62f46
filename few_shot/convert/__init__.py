"""Convert weights between a model file, `.pdparams` and `.pth`."""

import os
from pathlib import Path
from typing import Any

from few_shot import checkpoints
from few_shot.checkpoints.foreign import foreign_format
from few_shot.errors import FewShotError

__all__ = ["convert"]


def convert(
    model: str | os.PathLike[str],
    out: str | os.PathLike[str],
    method: str | None = None,
    **options: Any,
) -> Path:
    """Write the weights of `model` to `out`, in the layout that its suffix names, bit for bit.

    `model`, `method` and `options` are as in `few_shot.checkpoints.load_model`.
    """
    from few_shot.checkpoints.loading import find_model  # It imports Paddle.

    out = Path(out)
    if out.suffix.lower() != ".safetensors" and not foreign_format(out):
        raise FewShotError(f"{out} names no format. End it in .safetensors, .pdparams or .pth.")
    if (source := find_model(model)) and out.exists() and out.samefile(source):
        raise FewShotError(f"{out} is the file being converted. Choose another name for the copy.")
    checkpoints.save_model(checkpoints.load_model(model, method, None, **options), out)
    return out

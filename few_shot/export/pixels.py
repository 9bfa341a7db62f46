"""Preparing images inside a graph, as `images.preparing` does with Pillow."""

import numpy as np
import paddle
from paddle import Tensor

from few_shot.errors import FewShotError
from few_shot.images.preparing import ImageSettings
from few_shot.ops.stock import rint


def require_plain(settings: ImageSettings) -> None:
    is_plain = settings.style != "reference-photo" and settings.filter != "lanczos"
    if settings.tidy or not is_plain:
        what = "tidies drawings" if settings.tidy else "crops or filters in a way of its own"
        raise FewShotError(
            f"This model {what}, which a graph cannot do. Export it without --pixels and prepare "
            "its images in Python, or use `few-shot distill` first."
        )


def prepared(pixels: Tensor, settings: ImageSettings, invert: bool) -> Tensor:
    """RGB uint8 [N,H,W,3], of any size -> float32 [N,C,h,w]."""
    x = pixels.astype("float32").transpose([0, 3, 1, 2])
    if settings.channels == 1:
        x = (x[:, :1] * 0.299 + x[:, 1:2] * 0.587 + x[:, 2:] * 0.114 + 0.5).floor()
    x = 255 - x if invert else x
    # A traced graph does not know the sides as numbers, so they are counted.
    rows, columns = (paddle.ones_like(each).cumsum() for each in (x[0, 0, :, 0], x[0, 0, 0]))
    short = paddle.minimum(rows.max(), columns.max())
    down, across = (
        _resizing(places, side, short, settings)
        for places, side in zip((rows, columns), settings.shape[1:], strict=True)
    )
    x = _whole(paddle.matmul(down, _whole(paddle.matmul(x, across, transpose_y=True))))
    if settings.style == "glyph":
        low, high = x.min([1, 2, 3], keepdim=True), x.max([1, 2, 3], keepdim=True)
        is_blank = (high == low).astype("float32")
        x = rint((x - low) * 255 / (high - low + is_blank)) + x * is_blank
    mean, deviation = (
        paddle.assign(np.array(each, "f").reshape(-1, 1, 1)) for each in settings.scaling
    )
    return ((x / 255 - mean) / deviation).reshape([-1, *settings.shape])


def _resizing(places: Tensor, side: int, short: Tensor, settings: ImageSettings) -> Tensor:
    """From the numbers 1 to L along an axis -> [side,L]: Pillow's filter, and any crop."""
    length, centres = places.max(), paddle.arange(side, dtype="float32") + 0.5
    scale = length / side
    if settings.style == "photo":
        whole = ((length * side + 0.5) / short).floor()
        scale, centres = length / whole, centres + rint((whole - side) / 2)
    gap = ((places - 0.5) - (centres * scale).unsqueeze(1)).abs() / scale.clip(min=1)
    if settings.style == "glyph" or (settings.style, settings.filter) == ("frame", "bilinear"):
        shares = (1 - gap).clip(min=0)
    else:
        near, far = gap.clip(max=1), gap.clip(1, 2)
        shares = (1.5 * near - 2.5) * near * near + 1 - 0.5 * (far - 1) * (far - 2) * (far - 2)
    return shares / shares.sum(1, keepdim=True)


def _whole(x: Tensor) -> Tensor:
    """Pillow keeps bytes between its two passes."""
    return (x + 0.5).floor().clip(0, 255)

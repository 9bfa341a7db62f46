"""Training images that stay on the device: a GPU's form of `ClassSet.images` and `distort`."""

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle import Tensor

from few_shot.datasets.class_set import ClassSet
from few_shot.images.preparing import normalise

_BORDER = 4  # As wide as the filter, so that it can lie wholly outside the image.
_GRID = 5


class DeviceImages:
    """Making one copies the pixels to the device. Its methods touch nothing on the host."""

    def __init__(self, classes: ClassSet) -> None:
        channels, height, width = classes.settings.shape
        self._pixels = paddle.to_tensor(np.asarray(classes.pixels))
        # A table of each channel's 256 levels gives exactly the host's numbers.
        levels = np.broadcast_to(np.arange(256, dtype=np.uint8), (channels, 1, 256))
        self._levels = paddle.to_tensor(normalise(levels, classes.settings).ravel())
        self._first_levels = paddle.arange(0, 256 * channels, 256, "int32").reshape([-1, 1, 1])
        self._down, self._across = (paddle.to_tensor(_spread(side)) for side in (height, width))

    def take(self, indices: Tensor) -> Tensor:
        """int64 [...] -> float32 [...,C,H,W]"""
        pixels = paddle.gather(self._pixels, indices.flatten()).astype("int32")
        images = paddle.gather(self._levels, (pixels + self._first_levels).flatten())
        return images.reshape([*indices.shape, *self._pixels.shape[1:]])

    def distort(self, images: Tensor, distortions: Tensor) -> Tensor:
        """Drawings [...,C,H,W] in [0, 1] on white, each under its distortion [...,5,5,2]."""
        channels, height, width = images.shape[-3:]
        padded = F.pad(images.reshape([-1, channels, height, width]), [_BORDER] * 4, value=1.0)
        grids = distortions.reshape([-1, _GRID, _GRID, 2]).unbind(-1)
        down, right = (self._down @ grid @ self._across.T for grid in grids)
        y = down * (height / 2) + paddle.arange(height, dtype="float32").unsqueeze(1)
        x = right * (width / 2) + paddle.arange(width, dtype="float32")
        (top, row_shares), (left, column_shares) = _taps(y, height), _taps(x, width)
        line = width + 2 * _BORDER
        planes, corner = padded.flatten(2), (top * line + left).tile([1, channels, 1])
        total = paddle.zeros(corner.shape, "float32")
        for i, row_share in enumerate(row_shares):
            for j, column_share in enumerate(column_shares):
                tap = planes.take_along_axis(corner + (i * line + j), 2, broadcast=False)
                total += tap * (row_share * column_share)
        return total.clip(0, 1).reshape(images.shape)


def _spread(side: int) -> np.ndarray:
    """[side,5]: each pixel's share in the points of a distortion's grid."""
    positions = (np.arange(side) + 0.5) * (_GRID - 1) / side
    return np.maximum(1 - np.abs(positions[:, None] - np.arange(_GRID)), 0).astype(np.float32)


def _taps(positions: Tensor, side: int) -> tuple[Tensor, list[Tensor]]:
    """[N,H,W] -> the first of four padded pixels to read, and Catmull-Rom's shares, [N,1,H*W]."""
    positions = (positions + _BORDER).clip(1, side + _BORDER + 1).flatten(1).unsqueeze(1)
    whole = positions.floor()
    t = positions - whole
    s = 1 - t
    inner = [1 + u * u * (1.5 * u - 2.5) for u in (t, s)]
    return whole.astype("int64") - 1, [-0.5 * t * s * s, *inner, -0.5 * s * t * t]

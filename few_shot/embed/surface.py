"""An image as patches, for inspection. The functions on tensors are part of exported graphs too."""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import paddle
import paddle.nn.functional as F
import safetensors.numpy
from paddle import Tensor

from few_shot.checkpoints.model import Model
from few_shot.core.features import unit
from few_shot.ops.tensors import to_tensor
from few_shot.utils import evaluating

# In patches. Attention's cost grows with the square of their number, so a large frame is tiled.
_MOST_IN_A_TILE, _LONGEST_SIDE, _OVERLAP = 1200, 36, 4


class Surface(NamedTuple):
    """Only the direction of a patch counts.

    patches: [h,w,D]
    contrast: [h,w], how far a patch's colours lie from that of the frame's rim, from 0 to 1.
    turned: [n,D], the patches of the image turned by each right angle, or none.
    """

    patches: np.ndarray
    contrast: np.ndarray
    turned: np.ndarray

    def for_keeping(self) -> "Surface":
        return self._replace(patches=in_bytes(self.patches), turned=in_bytes(self.turned))

    def packed(self) -> bytes:
        return safetensors.numpy.save(self._asdict())

    @classmethod
    def unpacked(cls, data: bytes) -> "Surface":
        return cls(**safetensors.numpy.load(data))


def in_bytes(patches: np.ndarray) -> np.ndarray:
    """[..., D] -> int8, in the same directions."""
    x = patches.astype(np.float32)
    return np.rint(x * (127 / abs(x).max(-1, keepdims=True, initial=1e-9))).astype(np.int8)


def surface_of(model: Model, image: np.ndarray, turned: bool) -> tuple[np.ndarray, Surface]:
    """A prepared image [C,H,W] -> its vector [F], and its surface."""
    views = [to_tensor(np.rot90(image, x, (1, 2))[None].copy()) for x in range(4 if turned else 1)]
    with evaluating(model.learner):
        found = [patches_of(model, view) for view in views]
        contrast = contrast_of(model, views[0]).numpy()[0]
    own, *others = (unit(np.ascontiguousarray(x.numpy()[0])).astype(np.float16) for _, x in found)
    rest = np.array([x.reshape(-1, own.shape[2]) for x in others], own.dtype)
    return found[0][0].numpy()[0], Surface(own, contrast, rest.reshape(-1, own.shape[2]))


def patches_of(model: Model, images: Tensor) -> tuple[Tensor, Tensor]:
    """[N,C,H,W] -> vectors [N,F], and patches [N,h,w,D]."""
    patch, backbone = model.card.images.patch or 1, model.learner.encoder
    height, width = (side // patch for side in images.shape[2:])
    if height * width <= _MOST_IN_A_TILE:
        vectors, maps = backbone.vectors_and_maps(images)
        return vectors, maps.transpose([0, 2, 3, 1])
    rows, total, down, across = [], 0, _tiles(height), _tiles(width)
    for top, bottom, *kept_rows in down:
        row = []
        for left, right, *kept in across:
            tile = images[:, :, top * patch : bottom * patch, left * patch : right * patch]
            vectors, maps = backbone.vectors_and_maps(tile)
            row.append(maps[:, :, slice(*kept_rows), slice(*kept)].transpose([0, 2, 3, 1]))
            total = vectors + total
        rows.append(paddle.concat(row, axis=2))
    return total / (len(down) * len(across)), paddle.concat(rows, axis=1)


def _tiles(length: int) -> list[tuple[int, int, int, int]]:
    """Along one side: where each starts and ends, and the part of it that is kept."""
    count = max(math.ceil((length - _OVERLAP) / (_LONGEST_SIDE - _OVERLAP)), 1)
    side = math.ceil((length + _OVERLAP * (count - 1)) / count)
    starts = [round(x) for x in np.linspace(0, length - side, count)]
    seams = [0, *((one + side + other) // 2 for one, other in pairwise(starts)), length]
    spans = zip(starts, pairwise(seams), strict=True)
    return [(start, start + side, low - start, high - start) for start, (low, high) in spans]


def contrast_of(model: Model, images: Tensor) -> Tensor:
    """[N,C,H,W] -> [N,h,w]"""
    settings = model.card.images
    half = (settings.patch or 2) // 2
    x = F.avg_pool2d(images, 2) * float(np.mean(settings.scaling[1]))  # One pixel is noise.
    x = x - x[:, :, :1, :1]  # Near zero, a plain rim's long sums lose nothing to rounding.
    sides = x[:, :, :half], x[:, :, -half:], x[:, :, :, :half], x[:, :, :, -half:]
    rim = sum(side.mean([2, 3], keepdim=True) for side in sides) / len(sides)
    return F.max_pool2d((x - rim).abs(), half).max(1)

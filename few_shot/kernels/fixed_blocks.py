"""Conv4's blocks with given statistics, for inference.

No image then depends on another. So a thread takes some images through all the blocks, and the
threads meet once a batch, not after every layer.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from few_shot.kernels import threads
from few_shot.kernels.convolution import convolve
from few_shot.kernels.first_block import Patches
from few_shot.kernels.normalisation import NormalisedPool


class FixedBlock(NamedTuple):
    """ReLU(max pool((convolution − centre)·gain + shift)), for a convolution without a bias."""

    kernel: np.ndarray  # [O,I,3,3]
    centre: np.ndarray  # [O], as the two below
    gain: np.ndarray
    shift: np.ndarray


def run_blocks(images: np.ndarray, blocks: Sequence[FixedBlock]) -> np.ndarray:
    """[N,C,H,W] -> [N,O,h,w]"""
    first, *later = blocks
    taps = first.kernel.transpose(2, 3, 1, 0).reshape(-1, len(first.gain))
    folded = np.vstack([taps * first.gain, first.shift - first.centre * first.gain])[None]
    folded = np.ascontiguousarray(folded)
    sides = (side >> len(blocks) for side in images.shape[2:])
    maps = np.empty((len(images), len(blocks[-1].gain), *sides), np.float32)

    def through_all(start: int, stop: int) -> None:
        x = Patches(images[None, start:stop], np.zeros(1, np.float32)).forward(folded)
        for kernel, centre, gain, shift in later:
            pool = NormalisedPool(centre[None], gain[None], counted=0)
            x = pool.forward(convolve(x, kernel[None]), np.ones_like(pool.r), shift[None])
        maps[start:stop] = x[0].transpose(0, 3, 1, 2)

    threads.run(through_all, len(images), images[:, 0].size * len(first.gain), slow_start=True)
    return maps

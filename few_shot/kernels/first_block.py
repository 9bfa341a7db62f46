"""The first block, whose large map never exists.

A pixel's *patch* is its 3×3×C neighbourhood followed by a 1, so the convolution with its bias is
patches · weights. Its batch statistics follow from the patches' mean and covariance, so the caller
can fold BatchNorm into the weights beforehand. What is left runs two rows at a time, in cache.
"""

from collections.abc import Callable

import numpy as np

from few_shot.kernels import buffers, threads
from few_shot.kernels.compiler import inline, kernel, routine
from few_shot.kernels.matmul import matmul
from few_shot.kernels.simd import LANES, load, splat, store
from few_shot.kernels.windows import choose, chosen, corners, share


class Patches:
    """The patches of images [T,N,C,H,W], each task's less a constant `centre` [T].

    Weights are [T,9C+1,O], in the order row, column, channel, bias. O is a multiple of LANES.
    """

    def __init__(self, images: np.ndarray, centre: np.ndarray) -> None:
        self.images, self.centre = images, centre
        self.length = 9 * images.shape[2] + 1
        self.stride = -(-self.length // LANES) * LANES

    def moments(self, counted: int) -> tuple[np.ndarray, np.ndarray]:
        """Mean [T,9C] and covariance [T,9C,9C], in float64, over each task's first images."""
        sums = buffers.empty((len(self.images), counted, self.length, self.stride))
        self._run(_gram, counted, self.stride, sums)
        gram = sums.sum(1, np.float64)[..., : self.length]
        gram = gram / gram[:, -1:, -1:]
        mean = gram[:, -1, :-1]
        return mean, gram[:, :-1, :-1] - mean[:, :, None] * mean[:, None]

    def forward(self, weights: np.ndarray) -> np.ndarray:
        """ReLU(max pool(patches · weights)) as [T,N,H/2,W/2,O]. It remembers its choices."""
        tasks, images, _, height, width = self.images.shape
        shape = tasks, images, height // 2, width // 2, weights.shape[2]
        self.choices = buffers.empty(shape, np.uint8)
        return self._project(weights, decide=True)

    def repeat(self, weights: np.ndarray) -> np.ndarray:
        """`forward` with its earlier choices: linear in the weights, and `backward`'s transpose."""
        return self._project(weights, decide=False)

    def backward(self, g: np.ndarray) -> np.ndarray:
        """The output's gradient -> the weights'."""
        sums = buffers.empty((*g.shape[:2], self.length, g.shape[-1]))
        self._run(_backward, g.shape[1], g.shape[-1], g, self.choices, sums)
        return sums.sum(1)

    def _project(self, weights: np.ndarray, decide: bool) -> np.ndarray:
        out = buffers.empty(self.choices.shape)
        self._run(_forward, out.shape[1], out.shape[-1], weights, self.choices, decide, out)
        return out

    def _run(
        self, function: Callable[..., None], images: int, outputs: int, *arguments: object
    ) -> None:
        tasks, _, channels, height, width = self.images.shape
        # Scratch holds a padded image, two rows of patches and two rows of the map.
        patches_at = ((height + 2) * (width + 2) * channels // LANES + 2) * LANES
        band_at = patches_at + (2 * width + 1) * self.stride
        cost = 2 * tasks * images * height * width * outputs
        source = self.images, self.centre, self.stride, patches_at, band_at
        scratch = band_at + 2 * width * outputs
        threads.run(function, tasks * images, cost, source, *arguments, scratch=scratch)


# The images, their centres, the floats from patch to patch, and two offsets into the scratch array.
Source = tuple[np.ndarray, np.ndarray, int, int, int]


@routine
def _pad(source: Source, task: int, image: int, scratch: np.ndarray) -> None:
    """One image, centred and channels-last, inside a border that stands for zero."""
    pixels, centre = source[0][task, image], source[1][task]
    channels, height, width = pixels.shape
    for at in range(0, source[3], LANES):
        store(scratch, at, splat(-centre))
    for channel in range(channels):
        for row in range(height):
            at = ((row + 1) * (width + 2) + 1) * channels + channel
            for column in range(width):
                scratch[np.uintp(at + column * channels)] = pixels[channel, row, column] - centre


@inline
def _unfold(source: Source, first_row: int, rows: int, scratch: np.ndarray) -> None:
    """The patches of some rows of the padded image. Each copy overwrites the last one's excess."""
    _, _, channels, _, width = source[0].shape
    run, line, at = 3 * channels, (width + 2) * channels, source[3]
    for row in range(first_row, first_row + rows):
        for column in range(width):
            corner = row * line + column * channels
            for done in range(0, run, LANES):
                store(scratch, at + done, load(scratch, corner + done))
            for done in range(0, run, LANES):
                store(scratch, at + run + done, load(scratch, corner + line + done))
            for done in range(0, run, LANES):
                store(scratch, at + 2 * run + done, load(scratch, corner + 2 * line + done))
            store(scratch, at + 3 * run, splat(1))
            at += source[2]


@kernel
def _gram(start: int, stop: int, source: Source, sums: np.ndarray, scratch: np.ndarray) -> None:
    _, counted, length, stride = sums.shape
    height, width = source[0].shape[3:]
    patches, transposed = (scratch, source[3], stride), (scratch, source[3], 1)
    for item in range(start, stop):
        _pad(source, item // counted, item % counted, scratch)
        for row in range(0, height, 2):
            rows = min(2, height - row)
            _unfold(source, row, rows, scratch)
            total = sums, item * length * stride, stride
            matmul(transposed, stride, patches, total, length, rows * width, stride, row)


@kernel
def _forward(
    start: int,
    stop: int,
    source: Source,
    weights: np.ndarray,
    choices: np.ndarray,
    decide: bool,
    out: np.ndarray,
    scratch: np.ndarray,
) -> None:
    _, images, rows, columns, outputs = out.shape
    width, length = source[0].shape[4], weights.shape[1]
    patches, band = (scratch, source[3], source[2]), (scratch, source[4], outputs)
    for item in range(start, stop):
        task, image = divmod(item, images)
        _pad(source, task, image, scratch)
        own_weights = weights, task * length * outputs, outputs
        for row in range(rows):
            _unfold(source, 2 * row, 2, scratch)
            matmul(patches, 1, own_weights, band, 2 * width, length, outputs, 0)
            for column in range(columns):
                full = band[1] + 2 * column * outputs
                pooled = ((item * rows + row) * columns + column) * outputs
                for channel in range(0, outputs, LANES):
                    window = corners(scratch, full + channel, outputs, width * outputs)
                    if decide:
                        value, choice = choose(window)
                        store(choices, pooled + channel, choice)
                    else:
                        value = chosen(load(choices, pooled + channel), window)
                    store(out, pooled + channel, value)


@kernel
def _backward(
    start: int,
    stop: int,
    source: Source,
    g: np.ndarray,
    choices: np.ndarray,
    sums: np.ndarray,
    scratch: np.ndarray,
) -> None:
    _, images, rows, columns, outputs = g.shape
    width, length = source[0].shape[4], sums.shape[2]
    transposed, band, line = (scratch, source[3], 1), (scratch, source[4], outputs), width * outputs
    for at in range(0, 2 * line, LANES):  # An odd width's last column stays zero.
        store(scratch, band[1] + at, splat(0))
    for item in range(start, stop):
        _pad(source, item // images, item % images, scratch)
        for row in range(rows):
            _unfold(source, 2 * row, 2, scratch)
            for column in range(columns):
                pooled = ((item * rows + row) * columns + column) * outputs
                for channel in range(0, outputs, LANES):
                    choice, value = load(choices, pooled + channel), load(g, pooled + channel)
                    at = band[1] + 2 * column * outputs + channel
                    store(scratch, at, share(choice, 0, value))
                    store(scratch, at + outputs, share(choice, 1, value))
                    store(scratch, at + line, share(choice, 2, value))
                    store(scratch, at + line + outputs, share(choice, 3, value))
            total = sums, item * length * outputs, outputs
            matmul(transposed, source[2], band, total, length, 2 * width, outputs, row)

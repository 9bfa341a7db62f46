"""Kernels or stock operations."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

import paddle
from paddle import Tensor

from few_shot.errors import FewShotError
from few_shot.kernels import threads
from few_shot.ops import fused, stock
from few_shot.ops.stock import Block, Moments, Statistics
from few_shot.settings import MAX_THREADS

# The widest vector of any CPU, so that a model takes the same path on every machine.
_WIDTH_MULTIPLE = 32
_MAX_IMAGE_CHANNELS = 4

_kernels = ContextVar("kernels", default="auto")


@contextmanager
def use_kernels(kernels: str) -> Iterator[None]:
    """Inside, "auto" takes the fast kernels where they apply, and "stock" never does."""
    if kernels not in ("auto", "stock"):
        raise FewShotError(f"--kernels must be auto or stock, not {kernels!r}.")
    token = _kernels.set(kernels)
    try:
        yield
    finally:
        _kernels.reset(token)


def kernels_are_on() -> bool:
    return _kernels.get() == "auto"


def do_without_kernels() -> None:
    """Until the present `use_kernels` ends."""
    _kernels.set("stock")


def set_threads(count: int | None) -> None:
    """Threads for the kernels. None means one for each core that the process may use."""
    if count is not None and not 1 <= count <= MAX_THREADS:
        raise FewShotError(f"--threads must be from 1 to {MAX_THREADS}, not {count}.")
    threads.set_thread_count(count)


def conv_blocks(
    images: Tensor, blocks: Sequence[Block], statistics: Statistics = None
) -> tuple[Tensor, list[Moments]]:
    """Blocks of 3×3 convolution, BatchNorm, ReLU and 2×2 max pooling, one after the other.

    Images [N,C,H,W] -> maps [N,O,h,w], and the moments that each block normalised by. With a
    leading axis T on the images and on all weights, each task is a batch of its own.
    """
    engine = fused if _kernels_apply(images, blocks) else stock
    return engine.conv_blocks(images, blocks, statistics)


def _kernels_apply(images: Tensor, blocks: Sequence[Block]) -> bool:
    return (
        runs_on_kernels(images)
        and images.stop_gradient  # The first block's kernel has no gradient for the images.
        and images.size > 0
        and images.shape[-3] <= _MAX_IMAGE_CHANNELS
        and all(block.bias.shape[-1] % _WIDTH_MULTIPLE == 0 for block in blocks)
    )


def runs_on_kernels(tensor: Tensor) -> bool:
    return (
        kernels_are_on()
        and paddle.in_dynamic_mode()
        and tensor.place.is_cpu_place()
        and tensor.dtype == paddle.float32
    )

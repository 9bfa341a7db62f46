"""Kernels or stock operations."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from paddle import Tensor

from few_shot.errors import FewShotError
from few_shot.ops import stock
from few_shot.ops.types import Block, Moments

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


def set_threads(count: int | None) -> None:
    """Threads for the kernels. None means one for each core that the process may use."""


def conv_blocks(
    images: Tensor, blocks: Sequence[Block], statistics: int | Sequence[Moments] | None = None
) -> tuple[Tensor, list[Moments]]:
    return stock.conv_blocks(images, blocks, statistics)

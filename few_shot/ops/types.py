"""What the two ways of running Conv4's blocks share."""

from typing import NamedTuple

from paddle import Tensor

NORM_EPSILON = 1e-5


class Block(NamedTuple):
    """One block's weights. Each has a leading axis T when the images have one."""

    kernel: Tensor  # [O,I,3,3]
    bias: Tensor  # [O]
    scale: Tensor  # [O]
    shift: Tensor  # [O]


class Moments(NamedTuple):
    """What a block normalises by, again with a leading T or without. No gradient reaches them."""

    mean: Tensor  # [O]
    variance: Tensor  # [O], biased

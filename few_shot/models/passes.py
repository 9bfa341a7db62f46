"""One pass through a backbone: which weights it uses, what it normalises by, and on which engine.

Layers compute through a pass, so one definition serves training, MAML and the inference kernels.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import paddle
from paddle import Tensor, nn

from few_shot.kernels import planes
from few_shot.kernels.planes import Window
from few_shot.models.layers import Affine, BatchNormWeights, Kernel
from few_shot.ops import channels_last, inference, layers
from few_shot.ops.types import Moments

# As in `ops.conv_blocks`: the whole batch, that many of its first images, or given moments.
Statistics = int | Sequence[Moments] | None

HALVING = Window(2, 2, 0)
_SAME = Window(3, 1, 1)


class Pass:
    """In Paddle's operations, with gradients."""

    def __init__(
        self,
        weights: Mapping[int, list[Tensor]],
        norms: Sequence[BatchNormWeights],
        statistics: Statistics,
    ) -> None:
        """`weights` stand in for the own parameters of the layers with those ids."""
        self._weights, self._norms = weights, norms
        given = statistics if isinstance(statistics, Sequence) else [statistics] * len(norms)
        self._statistics: dict[int, Any] = dict(zip(map(id, norms), given, strict=True))
        self._used: dict[int, Moments] = {}
        self._counts: dict[int, int] = {}

    def weight(self, layer: nn.Layer) -> Tensor:
        return self.weights(layer)[0]

    def weights(self, layer: nn.Layer) -> list[Tensor]:
        return self._weights[id(layer)]

    def convolve(
        self, x: Any, conv: Kernel, norm: BatchNormWeights, slope: float, residual: Any = None
    ) -> Any:
        """Convolution, BatchNorm, plus `residual`, and a ReLU that leaks by `slope`."""
        x = layers.convolve(x, self.weight(conv), conv.window)
        self._counts[id(norm)] = x.shape[0] * math.prod(x.shape[2:])
        scale, shift = self.weights(norm)
        x, self._used[id(norm)] = layers.batch_norm(x, scale, shift, self._statistics[id(norm)])
        return layers.leaky_relu(x if residual is None else x + residual, slope)

    def group_block(self, x: Any, conv: nn.Conv2D, norm: Affine, groups: int) -> Any:
        """3×3 convolution, GroupNorm, 2×2 max pooling and ReLU."""
        kernel, bias = self.weights(conv)
        x = layers.group_norm(layers.convolve(x, kernel, _SAME, bias), groups, *self.weights(norm))
        return layers.leaky_relu(self.max_pool(x, HALVING), 0)

    def max_pool(self, x: Any, window: Window) -> Any:
        return layers.max_pool(x, window)

    def enter(self, maps: Tensor) -> Any:
        """Maps [N,C,H,W] in the form that `convolve` and `max_pool` take."""
        return maps

    def leave(self, x: Any) -> Tensor:
        return x

    def moments(self) -> list[Moments]:
        """What each BatchNorm normalised by."""
        used = (self._used[id(norm)] for norm in self._norms)
        return [Moments(*(vector.reshape([-1]) for vector in each)) for each in used]

    @staticmethod
    def track(passes: Sequence["Pass"]) -> None:
        """Move the running statistics towards the mean of those of `passes` of one shape."""
        first = passes[0]
        for norm, *seen in zip(first._norms, *(each.moments() for each in passes), strict=True):
            stacked = Moments(*(paddle.stack(each) for each in zip(*seen, strict=True)))
            norm.track(stacked, first._counts[id(norm)])


class ChannelsLastPass(Pass):
    """On the training kernels, with gradients."""

    def convolve(
        self, x: Any, conv: Kernel, norm: BatchNormWeights, slope: float, residual: Any = None
    ) -> Any:
        x = channels_last.convolve(x, self.weight(conv), conv.window)
        self._counts[id(norm)], given = math.prod(x.shape[:3]), self._statistics[id(norm)]
        scale, shift = self.weights(norm)
        x, self._used[id(norm)] = channels_last.batch_norm(x, scale, shift, given)
        return channels_last.leaky_relu(x, slope, residual)

    def group_block(self, x: Any, conv: nn.Conv2D, norm: Affine, groups: int) -> Any:
        kernel, bias = self.weights(conv)
        x = channels_last.convolve(x, kernel, _SAME)
        x = channels_last.group_norm(x, bias, groups, *self.weights(norm))
        return channels_last.leaky_relu(self.max_pool(x, HALVING), 0)

    def max_pool(self, x: Any, window: Window) -> Any:
        return channels_last.max_pool(x, window)

    def enter(self, maps: Tensor) -> Any:
        return maps.transpose([0, 2, 3, 1])

    def leave(self, x: Any) -> Tensor:
        return x.transpose([0, 3, 1, 2])


class KernelPass(Pass):
    """On the inference kernels, by given moments."""

    def convolve(
        self, x: Any, conv: Kernel, norm: BatchNormWeights, slope: float, residual: Any = None
    ) -> Any:
        moments = self._used[id(norm)] = self._statistics[id(norm)]
        return inference.convolve_and_normalise(
            x, self.weight(conv), conv.window, self.weights(norm), moments, slope, residual
        )

    def max_pool(self, x: Any, window: Window) -> Any:
        return planes.max_pool(x, window)

    def enter(self, maps: Tensor) -> Any:
        return inference.to_planes(maps)

    def leave(self, x: Any) -> Tensor:
        return inference.from_planes(x)

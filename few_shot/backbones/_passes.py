"""One pass through a backbone: which weights it uses, what it normalises by, and on which engine.

Layers compute through a pass, so one definition serves training, MAML and the inference kernels.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from typing import Any

import paddle
from paddle import Tensor, nn

from few_shot.backbones._weights import Affine, BatchNormWeights, Kernel
from few_shot.core.backbone import Backbone, Outcome, checked_images
from few_shot.kernels import planes
from few_shot.kernels.planes import Window
from few_shot.ops import channels_last, conv_blocks, forward_only, stock
from few_shot.ops.precision import Products
from few_shot.ops.stock import HALVING, Block, Moments, Statistics

_SAME = Window(3, 1, 1)


class Pass:
    """In Paddle's operations, with gradients."""

    tokens: ModuleType = stock  # has the lighter operations of a transformer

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
        x = stock.convolve(x, self.weight(conv), conv.window)
        self._counts[id(norm)] = x.shape[0] * math.prod(x.shape[2:])
        scale, shift = self.weights(norm)
        x, self._used[id(norm)] = stock.batch_norm(x, scale, shift, self._statistics[id(norm)])
        return stock.leaky_relu(x if residual is None else x + residual, slope)

    def conv_blocks(self, images: Tensor, layers: Sequence[tuple[Any, ...]]) -> Any:
        """Conv4's fused blocks, each a convolution and a BatchNorm, on images [N,C,H,W]."""
        blocks = []
        for conv, norm in layers:
            (kernel, *bias), (scale, shift) = self.weights(conv), self.weights(norm)
            blocks.append(
                Block(kernel, bias[0] if bias else paddle.zeros_like(shift), scale, shift)
            )
        given = [self._statistics[id(norm)] for _, norm in layers]
        maps, used = conv_blocks(
            images, blocks, given if isinstance(given[0], Moments) else given[0]
        )
        for depth, (_, norm) in enumerate(layers):
            sides = (side >> depth for side in images.shape[2:])
            self._used[id(norm)] = used[depth]
            self._counts[id(norm)] = images.shape[0] * math.prod(sides)
        return self.enter(maps)

    def group_block(self, x: Any, conv: nn.Conv2D, norm: Affine, groups: int) -> Any:
        """3×3 convolution, GroupNorm, 2×2 max pooling and ReLU."""
        kernel, bias = self.weights(conv)
        x = stock.group_norm(stock.convolve(x, kernel, _SAME, bias), groups, *self.weights(norm))
        return stock.leaky_relu(self.max_pool(x, HALVING), 0)

    def max_pool(self, x: Any, window: Window) -> Any:
        return stock.max_pool(x, window)

    def enter(self, maps: Tensor) -> Any:
        """Maps [N,C,H,W] in the form that `convolve` and `max_pool` take."""
        return maps

    def leave(self, x: Any) -> Tensor:
        return x

    def moments(self) -> list[Moments]:
        """What each BatchNorm normalised by."""
        used = (self._used[id(norm)] for norm in self._norms)
        return [Moments(*(vector.reshape([-1]) for vector in each)) for each in used]

    def track(self, batch: Sequence[Moments]) -> None:
        """Move the running statistics towards the moments of passes of this one's shape."""
        for norm, moments in zip(self._norms, batch, strict=True):
            norm.track(moments, self._counts[id(norm)])


class ChannelsLastPass(Pass):
    """On the training kernels, with gradients."""

    def convolve(
        self, x: Any, conv: Kernel, norm: BatchNormWeights, slope: float, residual: Any = None
    ) -> Any:
        weights, given = [self.weight(conv), *self.weights(norm)], self._statistics[id(norm)]
        x, self._used[id(norm)] = channels_last.unit(
            x, weights, conv.window, given, slope, residual
        )
        self._counts[id(norm)] = math.prod(x.shape[:3])
        return x

    def group_block(self, x: Any, conv: nn.Conv2D, norm: Affine, groups: int) -> Any:
        kernel, bias = self.weights(conv)
        x = channels_last.convolve(x, kernel, _SAME)
        x = channels_last.group_norm(x, bias, groups, *self.weights(norm))
        return channels_last.leaky_relu(self.max_pool(x, HALVING), 0)

    def max_pool(self, x: Any, window: Window) -> Any:
        return channels_last.max_pool(x, window)

    def enter(self, maps: Tensor) -> Any:
        return channels_last.enter(maps)

    def leave(self, x: Any) -> Tensor:
        return channels_last.leave(x)


class KernelPass(Pass):
    """On the inference kernels, by given moments."""

    tokens = forward_only
    products = Products()

    def convolve(
        self, x: Any, conv: Kernel, norm: BatchNormWeights, slope: float, residual: Any = None
    ) -> Any:
        moments = self._used[id(norm)] = self._statistics[id(norm)]
        return forward_only.convolve_and_normalise(
            x, self.weight(conv), conv.window, self.weights(norm), moments, slope, residual
        )

    def max_pool(self, x: Any, window: Window) -> Any:
        return planes.max_pool(x, window)

    def enter(self, maps: Tensor) -> Any:
        return forward_only.to_planes(maps)

    def leave(self, x: Any) -> Tensor:
        return forward_only.from_planes(x)


class Chain(nn.Sequential):
    def forward(self, x: Any, run: Pass) -> Any:
        for layer in self.children():
            x = layer(x, run)
        return x


class LayeredBackbone(Backbone):
    least_size: int
    has_inference_kernels = True
    has_training_kernels = True
    products: Products | None = None  # of a backbone that can work in reduced precision

    def use_precision(self, precision: str) -> None:
        if self.products is None:
            return super().use_precision(precision)
        self.products = Products(precision)

    def forward(self, images: Tensor) -> Tensor:
        return self._on_own_weights(self._features, images)

    def feature_map(self, images: Tensor) -> Tensor:
        return self._on_own_weights(self._map, images)

    def block_outputs(self, images: Tensor) -> list[Tensor]:
        return self._outputs(*self._begin(images, self.parameters(), self._own_statistics()))

    def _run_task(self, images: Tensor, weights: Sequence[Tensor], given: Statistics) -> Outcome:
        images, run = self._begin(images, weights, given)
        return Outcome(self._features(images, run), run.moments(), run.track)

    def norms(self) -> list[BatchNormWeights]:
        return [layer for layer in self.sublayers() if isinstance(layer, BatchNormWeights)]

    def _features(self, images: Tensor, run: Pass) -> Tensor:
        return self._map(images, run).mean([2, 3])

    def _enter(self, images: Tensor, run: Pass) -> Any:
        return run.enter(images)

    def _map(self, images: Tensor, run: Pass) -> Tensor:
        x = self._enter(images, run)
        for block in self.children():
            x = block(x, run)
        return run.leave(x)

    def _outputs(self, images: Tensor, run: Pass) -> list[Tensor]:
        outputs = [self._enter(images, run)]
        for block in self.children():
            outputs.append(block(outputs[-1], run))
        return [run.leave(x) for x in outputs[1:]]

    def _on_own_weights(self, compute: Callable[[Tensor, Pass], Tensor], images: Tensor) -> Tensor:
        weights = self.parameters()
        if not paddle.in_dynamic_mode():  # A parameter's own operators crash on a traced value.
            weights = [paddle.assign(weight) for weight in weights]
        images, run = self._begin(images, weights, self._own_statistics())
        if self.products and isinstance(run, KernelPass):
            run.products = self.products
        result = compute(images, run)
        if self.learning:
            run.track(run.moments())
        return result

    def _own_statistics(self) -> Statistics:
        return None if self.learning else [norm.running() for norm in self.norms()]

    def _begin(
        self, images: Tensor, weights: Sequence[Tensor], statistics: Statistics
    ) -> tuple[Tensor, Pass]:
        images, norms = checked_images(images, weights[0], self.least_size), self.norms()
        fixed = isinstance(statistics, Sequence) or not norms
        kernels = (weight for weight in weights if weight.ndim == 4)
        engine = Pass
        if self.has_inference_kernels and fixed and forward_only.applies(images, weights):
            engine = KernelPass
        elif self.has_training_kernels and channels_last.applies(images, kernels):
            engine = ChannelsLastPass
        by_id = dict(zip(map(id, self.parameters()), weights, strict=True))
        # By layer, because tracing swaps a layer's parameters for other objects while it runs.
        by_layer = {
            id(layer): [by_id[id(own)] for own in layer._parameters.values() if own is not None]
            for layer in self.sublayers()
        }
        return images, engine(by_layer, norms, statistics)

"""One pass through a backbone: which weights it uses, what it normalises by, and on which engine.

Layers compute through a pass, so one definition serves training, MAML and the inference kernels.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import chain, islice
from types import ModuleType
from typing import Any

import paddle
from paddle import Tensor, nn

from few_shot.backbones._weights import BatchNormWeights, Kernel
from few_shot.core.backbone import Backbone, Outcome, checked_images, sample_of
from few_shot.kernels.planes import Window
from few_shot.ops import channels_last, conv_blocks, forward_only, stock
from few_shot.ops.precision import Products
from few_shot.ops.stock import HALVING, Block, Moments, Statistics

_SAME = Window(3, 1, 1)


class Pass:
    """In Paddle's operations, with gradients."""

    tokens: ModuleType = stock  # has the lighter operations of a transformer
    products = Products()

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
        x = norm(conv(x, run=self), run=self)
        return stock.leaky_relu(x if residual is None else x + residual, slope)

    def normalise(self, x: Tensor, norm: BatchNormWeights) -> Tensor:
        self._counts[id(norm)] = x.shape[0] * math.prod(x.shape[2:])
        (scale, shift), given = self.weights(norm), self._statistics[id(norm)]
        x, self._used[id(norm)] = stock.batch_norm(x, scale, shift, given, norm.epsilon)
        return x

    def conv_blocks(self, images: Tensor, layers: Sequence[Any]) -> Any:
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

    def group_block(self, x: Any, conv: nn.Conv2D, norm: Any) -> Any:
        """3×3 convolution, GroupNorm, 2×2 max pooling and ReLU."""
        x = norm(self._by(conv, x), run=self)
        return stock.leaky_relu(self.max_pool(x, HALVING), 0)

    def _by(self, conv: nn.Conv2D, x: Tensor) -> Tensor:
        kernel, *bias = self.weights(conv)
        return stock.convolve(x, kernel, _SAME, *bias)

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


class HookedPass(Pass):
    """On the backbone's own weights, calling every layer, so that its hooks are called too."""

    def conv_blocks(self, images: Tensor, layers: Sequence[Any]) -> Any:
        for block in layers:
            images = block(images, run=self)
        return images

    def _by(self, conv: nn.Conv2D, x: Tensor) -> Tensor:
        return conv(x)


def is_hooked(layers: Sequence[nn.Layer]) -> bool:
    return any(layer._forward_pre_hooks or layer._forward_post_hooks for layer in layers)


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

    def group_block(self, x: Any, conv: nn.Conv2D, norm: Any) -> Any:
        kernel, bias = self.weights(conv)
        x = channels_last.convolve(x, kernel, _SAME)
        x = channels_last.group_norm(x, bias, norm.groups, *self.weights(norm))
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

    def convolve(
        self, x: Any, conv: Kernel, norm: BatchNormWeights, slope: float, residual: Any = None
    ) -> Any:
        moments = self._used[id(norm)] = self._statistics[id(norm)]
        return forward_only.convolve_and_normalise(
            x, self.weight(conv), conv.window, self.weights(norm), moments, slope, residual
        )

    def max_pool(self, x: Any, window: Window) -> Any:
        return forward_only.max_pool(x, window)

    def enter(self, maps: Tensor) -> Any:
        return forward_only.enter(maps)

    def leave(self, x: Any) -> Tensor:
        return forward_only.leave(x)


class Chain(nn.Sequential):
    def forward(self, x: Any, run: Pass) -> Any:
        for layer in self.children():
            x = layer(x, run=run)
        return x


class LayeredBackbone(Backbone):
    least_size: int
    is_flat = False  # whether its features are the whole last map, and not its average
    has_inference_kernels = True
    has_training_kernels = True
    products: Products | None = None  # of a backbone that can work in reduced precision

    def use_precision(self, precision: str) -> None:
        if self.products is None:
            return super().use_precision(precision)
        self.products = Products(precision)
        if self.known_hash and self.known_hash[0] == sample_of(self):
            self.know_hash(self.known_hash[1])

    def know_hash(self, digest: str) -> None:
        super().know_hash(digest)
        if self.products and self.products.precision != "float32":
            self.products.know({f"{digest} {name}": x for name, x in self.named_parameters()})

    def forward(self, images: Tensor) -> Tensor:
        return self._on_own_weights(self._features, images)

    def feature_map(self, images: Tensor) -> Tensor:
        return self._on_own_weights(self._map, images)

    def vectors_and_maps(self, images: Tensor) -> tuple[Tensor, Tensor]:
        return self._on_own_weights(self._both, images)

    def block_outputs(self, images: Tensor) -> list[Tensor]:
        return self._outputs(*self._begin(images, None, self._own_statistics()))

    def _run_task(self, images: Tensor, weights: Sequence[Tensor], given: Statistics) -> Outcome:
        images, run = self._begin(images, weights, given)
        return Outcome(self._features(images, run), run.moments(), run.track)

    def norms(self) -> list[BatchNormWeights]:
        return [layer for layer in self.sublayers() if isinstance(layer, BatchNormWeights)]

    def _features(self, images: Tensor, run: Pass) -> Tensor:
        return self._both(images, run)[0]

    def _both(self, images: Tensor, run: Pass) -> tuple[Tensor, Tensor]:
        maps = self._map(images, run)
        if self.is_flat:  # Not by flatten, which has no second derivative.
            return maps.reshape([0, math.prod(maps.shape[1:])]), maps
        return maps.mean([2, 3]), maps

    def _enter(self, images: Tensor, run: Pass) -> Any:
        return run.enter(images)

    def _map(self, images: Tensor, run: Pass) -> Tensor:
        x = self._enter(images, run)
        for block in self.children():
            x = block(x, run=run)
        return run.leave(x)

    def _outputs(self, images: Tensor, run: Pass) -> list[Tensor]:
        outputs = [self._enter(images, run)]
        for block in self.children():
            outputs.append(block(outputs[-1], run=run))
        return [run.leave(x) for x in outputs[1:]]

    def _on_own_weights(self, compute: Callable[[Tensor, Pass], Any], images: Tensor) -> Any:
        images, run = self._begin(images, None, self._own_statistics())
        result = compute(images, run)
        if self.learning:
            run.track(run.moments())
        return result

    def _own_statistics(self) -> Statistics:
        return None if self.learning else [norm.running() for norm in self.norms()]

    def _engine(self, images: Tensor, weights: Sequence[Tensor], given: Statistics) -> type[Pass]:
        is_fixed = isinstance(given, Sequence) or not self.norms()
        if self.has_inference_kernels and is_fixed and forward_only.applies(images, weights):
            return KernelPass
        kernels = (weight for weight in weights if weight.ndim == 4)
        is_taken = self.has_training_kernels and channels_last.applies(images, kernels)
        return ChannelsLastPass if is_taken else Pass

    def _begin(
        self, images: Tensor, weights: Sequence[Tensor] | None, given: Statistics
    ) -> tuple[Tensor, Pass]:
        """Without `weights`, on its own."""
        layers = self.sublayers()
        first = next(x for layer in layers for x in layer._parameters.values() if x is not None)
        images = checked_images(images, first, self.least_size)
        run = start_pass(layers, weights, given, partial(self._engine, images))
        if self.products and weights is None:
            run.products = self.products
        return images, run


def start_pass(
    layers: Sequence[nn.Layer],
    weights: Sequence[Tensor] | None,
    given: Statistics,
    choose: Callable[[Sequence[Tensor], Statistics], type[Pass]],
) -> Pass:
    """`weights` stand in for the layers' parameters, in their order. `choose` gives the engine."""
    own = [[x for x in layer._parameters.values() if x is not None] for layer in layers]
    is_own, weights = weights is None, weights or [*chain.from_iterable(own)]
    if is_own and not paddle.in_dynamic_mode():  # A parameter's operators crash on a traced value.
        weights = [paddle.assign(weight) for weight in weights]
    is_watched = is_own and paddle.in_dynamic_mode() and is_hooked(layers)
    engine, rest = HookedPass if is_watched else choose(weights, given), iter(weights)
    # By layer, because tracing swaps a layer's parameters for other objects while it runs.
    by_layer = {id(layer): [*islice(rest, len(x))] for layer, x in zip(layers, own, strict=True)}
    return engine(by_layer, [x for x in layers if isinstance(x, BatchNormWeights)], given)

"""MobileNetV3 (Howard et al. 2019)."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle import Tensor, nn

from few_shot.backbones._passes import Chain, LayeredBackbone, Pass
from few_shot.backbones._weights import BatchNormWeights, Dense, Kernel
from few_shot.errors import FewShotError
from few_shot.kernels import mobile
from few_shot.kernels.planes import Window
from few_shot.ops import forward_only, shortcut
from few_shot.ops.choice import runs_on_kernels
from few_shot.ops.stock import Statistics
from few_shot.ops.tensors import as_array, as_tensor

_ACTIVATIONS = {"linear": lambda x: x, "relu": F.relu, "hardswish": F.hardswish}


class Bottleneck(NamedTuple):
    expands: bool  # whether a pointwise convolution comes before the depthwise one
    width: int
    size: int
    stride: int
    squeezed: int  # the hidden width of its squeeze and excitation, or 0
    outputs: int
    activation: str


class MobileNetForm(NamedTuple):
    stem: int
    blocks: Sequence[Bottleneck]
    last: int
    head: int = 0  # the width of a linear layer after the pooling, or 0
    epsilon: float = 1e-5
    gate_slope: float = 1 / 6

    def activations(self) -> float:
        return 6 * len(self.blocks)

    def build(self, size: int) -> "MobileNet":
        return MobileNet(self._replace(blocks=[Bottleneck(*x) for x in self.blocks]), size)


class _Unit(nn.Sequential):
    """Convolution, BatchNorm, an activation, and then plus any residual."""

    def __init__(self, conv: Kernel, form: MobileNetForm, activation: str) -> None:
        super().__init__(conv, BatchNormWeights(conv.weight.shape[0], form.epsilon))
        self.activation = activation

    def forward(self, x: Any, run: Pass, residual: Any = None) -> Any:
        conv, norm = self.children()
        if isinstance(run, _MobilePass):
            return run.unit(x, conv, norm, self.activation, *[residual] * (residual is not None))
        x = _ACTIVATIONS[self.activation](norm(conv(x, run=run), run=run))
        return x if residual is None else x + residual


class _Excite(nn.Layer):
    def __init__(self, width: int, squeezed: int, slope: float) -> None:
        super().__init__()
        self.squeeze, self.expand, self.slope = (
            Dense(width, squeezed),
            Dense(squeezed, width),
            slope,
        )

    def forward(self, x: Any, run: Pass) -> Any:
        if isinstance(run, _MobilePass):
            return run.excite(x, self.slope, *run.weights(self.squeeze), *run.weights(self.expand))
        hidden = F.relu(self.squeeze(x.mean([2, 3]), run=run))
        gates = (self.expand(hidden, run=run) * self.slope + 0.5).clip(0, 1)
        return x * gates.unsqueeze([2, 3])


class _Block(nn.Layer):
    def __init__(self, inputs: int, own: Bottleneck, form: MobileNetForm) -> None:
        super().__init__()
        depthwise = Kernel(
            own.width, own.width, Window(own.size, own.stride, own.size // 2), own.width
        )
        self.expand = (
            _Unit(_pointwise(inputs, own.width), form, own.activation) if own.expands else None
        )
        self.depthwise = _Unit(depthwise, form, own.activation)
        self.excite = _Excite(own.width, own.squeezed, form.gate_slope) if own.squeezed else None
        self.project = _Unit(_pointwise(own.width, own.outputs), form, "linear")
        self.is_residual = own.stride == 1 and inputs == own.outputs

    def forward(self, x: Any, run: Pass) -> Any:
        *first, last = self.children()
        residual = x if self.is_residual else None
        for layer in first:
            x = layer(x, run=run)
        return last(x, run=run, residual=residual)


def _pointwise(inputs: int, outputs: int) -> Kernel:
    return Kernel(inputs, outputs, Window(1, 1, 0))


class _MobilePass(Pass):
    """On the kernels, with first derivatives. Its maps are [N,H,W,C], with padded channels."""

    def unit(
        self, x: Any, conv: Kernel, norm: BatchNormWeights, activation: str, *residual: Any
    ) -> Any:
        if conv.groups == 1 and conv.window.size > 1:  # The first, which takes the images.
            x = as_tensor(mobile.patches(as_array(x), conv.window))
        given, window = self._statistics[id(norm)], conv.window if conv.groups > 1 else None
        form = window, activation, norm.epsilon, given and [*map(as_array, given)]
        weights = self.weight(conv), *self.weights(norm)
        out, (moments,) = shortcut.shortcut(partial(mobile.unit, *form), x, *weights, *residual)
        self._used[id(norm)], self._counts[id(norm)] = moments, out.size // out.shape[3]
        return out

    def excite(self, x: Any, slope: float, *weights: Tensor) -> Any:
        return shortcut.shortcut(partial(mobile.excite, slope), x, *weights)[0]

    def maps(self, x: Any, width: int) -> Tensor:
        return x[..., :width].transpose([0, 3, 1, 2])

    def means(self, x: Any, width: int) -> Tensor:
        return x.mean([1, 2])[:, :width]


class _FixedMobilePass(_MobilePass):
    """With no gradients, on arrays."""

    tokens = forward_only

    def unit(
        self, x: Any, conv: Kernel, norm: BatchNormWeights, activation: str, *residual: Any
    ) -> Any:
        if conv.groups == 1 and conv.window.size > 1:
            x = mobile.patches(as_array(x), conv.window)
        moments = self._used[id(norm)] = self._statistics[id(norm)]
        scale, shift, mean, variance = map(as_array, (*self.weights(norm), *moments))
        gain, window = (
            scale / np.sqrt(variance + norm.epsilon),
            conv.window if conv.groups > 1 else None,
        )
        weight = as_array(self.weight(conv))
        return mobile.fixed_unit(
            window, activation, gain, shift - mean * gain, x, weight, *residual
        )

    def excite(self, x: Any, slope: float, *weights: Tensor) -> Any:
        return mobile.excite(slope, x, *map(as_array, weights))[0]

    def maps(self, x: Any, width: int) -> Tensor:
        return as_tensor(x[..., :width].transpose(0, 3, 1, 2))

    def means(self, x: Any, width: int) -> Tensor:
        return as_tensor(x.mean((1, 2))[:, :width])


class MobileNet(LayeredBackbone):
    least_size, lightness = 32, 4

    def __init__(self, form: MobileNetForm, size: int) -> None:
        widths = [form.stem, *(block.outputs for block in form.blocks)]
        super().__init__(
            _Unit(Kernel(3, form.stem, Window(3, 2, 1)), form, "hardswish"),
            *(_Block(*pair, form) for pair in zip(widths, form.blocks, strict=False)),
            _Unit(_pointwise(widths[-1], form.last), form, "hardswish"),
            Chain(*[Dense(form.last, form.head)] * bool(form.head)),
        )
        side = -(-size // 32)
        self.num_features, self.map_shape = form.head or form.last, (form.last, side, side)
        places = (round(share * len(form.blocks)) for share in (0.25, 0.5, 0.75))
        self._inner_widths = {place: widths[place] for place in places}

    @property
    def num_inner(self) -> int:
        return sum(self._inner_widths.values())

    def vectors_and_inner(self, images: Tensor) -> tuple[Tensor, Tensor]:
        def both(x: Any, run: Pass) -> tuple[Tensor, Tensor]:
            inner = []
            for place, block in enumerate([*self.children()][:-1]):
                x = block(x, run=run)
                if width := self._inner_widths.get(place):
                    inner.append(_means(x, width, run))
            return self._pooled(x, run), paddle.concat(inner, axis=1)

        return self._on_own_weights(both, images)

    def require_second_derivatives(self) -> None:
        raise FewShotError(
            "Paddle has no second derivative for MobileNet's depthwise convolutions. Use --order 1."
        )

    def _engine(self, images: Tensor, weights: Sequence[Tensor], given: Statistics) -> type[Pass]:
        if isinstance(given, Sequence) and forward_only.applies(images, weights):
            return _FixedMobilePass
        is_first_order = shortcut.allowed() or not paddle.is_grad_enabled()
        is_plain = runs_on_kernels(images) and images.stop_gradient and images.size > 0
        return _MobilePass if is_first_order and is_plain and not isinstance(given, int) else Pass

    def _features(self, images: Tensor, run: Pass) -> Tensor:
        return self._pooled(self._steps(images, run)[-1], run)

    def _map(self, images: Tensor, run: Pass) -> Tensor:
        return self._both(images, run)[1]

    def _both(self, images: Tensor, run: Pass) -> tuple[Tensor, Tensor]:
        x = self._steps(images, run)[-1]
        return self._pooled(x, run), _maps(x, self.map_shape[0], run)

    def _outputs(self, images: Tensor, run: Pass) -> list[Tensor]:
        widths = [block.sublayers()[-1].weight.shape[0] for block in [*self.children()][:-1]]
        return [*map(_maps, self._steps(images, run, keep=True), widths, [run] * len(widths))]

    def _steps(self, x: Any, run: Pass, keep: bool = False) -> list[Any]:
        """The last block's output, or with `keep` each one's."""
        outputs: list[Any] = []
        for block in [*self.children()][:-1]:
            outputs = [*outputs * keep, x := block(x, run=run)]
        return outputs

    def _pooled(self, x: Any, run: Pass) -> Tensor:
        means = _means(x, self.map_shape[0], run)
        return F.hardswish(self[-1](means, run=run)) if len(self[-1]) else means


def _means(x: Any, width: int, run: Pass) -> Tensor:
    return run.means(x, width) if isinstance(run, _MobilePass) else x.mean([2, 3])


def _maps(x: Any, width: int, run: Pass) -> Tensor:
    return run.maps(x, width) if isinstance(run, _MobilePass) else x

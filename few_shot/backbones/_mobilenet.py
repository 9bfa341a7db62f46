"""MobileNetV3 (Howard et al. 2019)."""

from collections.abc import Sequence
from functools import partial
from itertools import chain, islice
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle import Tensor, nn

from few_shot.backbones._passes import Chain, LayeredBackbone, Pass
from few_shot.backbones._weights import BatchNormWeights, Dense, Kernel
from few_shot.errors import FewShotError
from few_shot.kernels import mobile
from few_shot.kernels.first_order import Backward, Done
from few_shot.kernels.planes import Window
from few_shot.ops import forward_only, shortcut, stock
from few_shot.ops.choice import runs_on_kernels
from few_shot.ops.stock import Moments, Statistics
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
    """On the kernels, with no gradients. Its maps are arrays [N,H,W,C], with padded channels."""

    tokens: ModuleType = forward_only

    def through(self, blocks: Sequence[nn.Layer], x: Any) -> Any:
        return _in_turn(blocks, x if isinstance(x, np.ndarray) else as_array(x), self)

    def unit(
        self, x: Any, conv: Kernel, norm: BatchNormWeights, activation: str, *residual: Any
    ) -> Any:
        moments = self._used[id(norm)] = self._statistics[id(norm)]
        scale, shift, mean, variance = map(as_array, (*self.weights(norm), *moments))
        gain, weight = scale / np.sqrt(variance + norm.epsilon), as_array(self.weight(conv))
        return mobile.fixed_unit(
            conv.window, activation, gain, shift - mean * gain, x, weight, *residual
        )

    def excite(self, x: Any, slope: float, *weights: Tensor) -> Any:
        return mobile.excite(slope, x, *map(as_array, weights))[0]

    def maps(self, x: Any, width: int) -> Tensor:
        return as_tensor(x[..., :width].transpose(0, 3, 1, 2))

    def means(self, x: Any, width: int) -> Tensor:
        return as_tensor(x.mean((1, 2))[:, :width])


class _TapedPass(_MobilePass):
    """With first derivatives. A row of blocks is one step of autograd, between tensors."""

    tokens = stock

    def through(self, blocks: Sequence[nn.Layer], x: Any) -> Any:
        weights = (self.weights(layer) for block in blocks for layer in block.sublayers())
        return shortcut.shortcut(partial(self._taped, blocks), x, *chain.from_iterable(weights))[0]

    def _taped(self, blocks: Sequence[nn.Layer], x: np.ndarray, *weights: np.ndarray) -> Done:
        """Each layer takes its `weights`, and leaves its input, its residual and its way back."""
        tape: list[tuple[np.ndarray, tuple, Backward]] = []
        self._tape, self._arrays = tape, iter(weights)

        def backward(g: np.ndarray) -> list[np.ndarray]:
            found: list[np.ndarray] = []
            skipping: dict[int, np.ndarray] = {}
            for taken, residual, back in reversed(tape):
                skipping |= {id(each): g for each in residual}
                g, *own = back(g)
                if id(taken) in skipping:
                    g += skipping.pop(id(taken))
                found[:0] = own
            return [g, *found]

        return _in_turn(blocks, x, self), [], backward

    def unit(
        self, x: Any, conv: Kernel, norm: BatchNormWeights, activation: str, *residual: Any
    ) -> Any:
        given = self._statistics[id(norm)]
        form = conv.window, activation, norm.epsilon, given and [*map(as_array, given)]
        out, moments, back = mobile.unit(*form, x, *islice(self._arrays, 3), *residual)
        self._used[id(norm)] = Moments(*map(as_tensor, moments))
        self._counts[id(norm)] = out.size // out.shape[3]
        self._tape.append((x, residual, back))
        return out

    def excite(self, x: Any, slope: float, *weights: Tensor) -> Any:
        out, _, back = mobile.excite(slope, x, *islice(self._arrays, len(weights)))
        self._tape.append((x, (), back))
        return out

    def maps(self, x: Any, width: int) -> Tensor:
        return x[..., :width].transpose([0, 3, 1, 2])

    def means(self, x: Any, width: int) -> Tensor:
        return x.mean([1, 2])[:, :width]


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
            for place, block in enumerate(self._blocks()):
                x = _through([block], x, run)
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
            return _MobilePass
        is_first_order = shortcut.allowed() or not paddle.is_grad_enabled()
        is_plain = runs_on_kernels(images) and images.stop_gradient and images.size > 0
        return _TapedPass if is_first_order and is_plain and not isinstance(given, int) else Pass

    def _features(self, images: Tensor, run: Pass) -> Tensor:
        return self._pooled(_through(self._blocks(), images, run), run)

    def _map(self, images: Tensor, run: Pass) -> Tensor:
        return self._both(images, run)[1]

    def _both(self, images: Tensor, run: Pass) -> tuple[Tensor, Tensor]:
        x = _through(self._blocks(), images, run)
        return self._pooled(x, run), _maps(x, self.map_shape[0], run)

    def _outputs(self, images: Tensor, run: Pass) -> list[Tensor]:
        outputs, x = [], images
        for block in self._blocks():
            x = _through([block], x, run)
            outputs.append(_maps(x, block.sublayers()[-1].weight.shape[0], run))
        return outputs

    def _blocks(self) -> list[nn.Layer]:
        return [*self.children()][:-1]

    def _pooled(self, x: Any, run: Pass) -> Tensor:
        means = _means(x, self.map_shape[0], run)
        return F.hardswish(self[-1](means, run=run)) if len(self[-1]) else means


def _in_turn(blocks: Sequence[nn.Layer], x: Any, run: Pass) -> Any:
    for block in blocks:
        x = block(x, run=run)
    return x


def _through(blocks: Sequence[nn.Layer], x: Any, run: Pass) -> Any:
    return run.through(blocks, x) if isinstance(run, _MobilePass) else _in_turn(blocks, x, run)


def _means(x: Any, width: int, run: Pass) -> Tensor:
    return run.means(x, width) if isinstance(run, _MobilePass) else x.mean([2, 3])


def _maps(x: Any, width: int, run: Pass) -> Tensor:
    return run.maps(x, width) if isinstance(run, _MobilePass) else x

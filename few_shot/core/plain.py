"""Any Paddle layer as a backbone, on Paddle's own operations."""

import math
import re
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import paddle
from paddle import Tensor, nn
from paddle.nn.layer.norm import _BatchNormBase

from few_shot.core.backbone import Backbone, Outcome
from few_shot.errors import FewShotError
from few_shot.kernels.planes import Window
from few_shot.ops import stock
from few_shot.ops.stock import Moments, Statistics
from few_shot.utils import evaluating, set_training

_STANDING_IN = threading.RLock()  # A layer holds one set of weights at a time.


class PlainBackbone(Backbone):
    """The features of a layer that gives a map are the map's average."""

    def __init__(self, network: nn.Layer, channels: int, size: int) -> None:
        super().__init__(("network", network))
        kernel = next((weight for weight in network.parameters() if weight.ndim == 4), None)
        self._tiles = channels == 1 and kernel is not None and kernel.shape[1] == 3
        self._image_shape, self._first_type = [channels, size, size], paddle.get_default_dtype()
        try:
            with evaluating(self):
                output = self._output(paddle.zeros([2, *self._image_shape]))
        except (ValueError, RuntimeError, OSError) as error:
            raise FewShotError(
                f"The backbone fails on images {self._image_shape}: {_first_line(error)} "
                "Build it for those, or give another --image-size."
            ) from error
        shape: Any = list(output.shape) if isinstance(output, Tensor) else type(output).__name__
        if len(shape) not in (2, 4) or shape[0] != 2 or 0 in shape:
            raise FewShotError(
                "A backbone must return one tensor, [N,F] or [N,F,h,w]. For two images "
                f"{self._image_shape} this one gives {shape}. Change it, or the --image-size."
            )
        self.num_features, self.map_shape = shape[1], tuple(shape[1:]) if shape[2:] else None

    @property
    def _type(self) -> Any:
        return next((weight.dtype for weight in self.parameters()), self._first_type)

    def forward(self, images: Tensor) -> Tensor:
        output = self._output(images)
        return output.mean([2, 3]) if output.ndim == 4 else output

    def feature_map(self, images: Tensor) -> Tensor:
        self.shape_of(as_map=True)
        return self._output(images)

    def norms(self) -> list[nn.Layer]:
        kinds = (_BatchNormBase, nn.BatchNorm)
        return [x for x in self.sublayers() if isinstance(x, kinds) and not x._use_global_stats]

    def adaptable_weights(self) -> list[Tensor]:
        # Paddle keeps BatchNorm's statistics among the parameters.
        return [weight for weight in self.parameters() if not weight.stop_gradient]

    def require_second_derivatives(self) -> None:
        weights = [weight.detach() for weight in self.adaptable_weights()]
        for weight in weights:
            weight.stop_gradient = False
        try:
            with evaluating(self), paddle.enable_grad():
                features = self._run_task(paddle.ones([2, *self._image_shape]), weights, 2).features
                slopes = paddle.grad(
                    features.square().sum(), weights, create_graph=True, allow_unused=True
                )
                paddle.add_n([x.square().sum() for x in slopes if x is not None]).backward()
        except (ValueError, RuntimeError, OSError) as error:
            named = re.search(r"(\w+?)(?:_double)?_grad\b", str(error))
            raise FewShotError(
                "Paddle has no second derivative for this backbone's "
                f"{named[1] if named else 'operations (' + _first_line(error) + ')'}. "
                "Use --order 1, or replace that operation."
            ) from error

    def _output(self, images: Tensor) -> Tensor:
        if self.frozen:
            set_training(self.network, False)
        images = images.astype(self._type)
        with _STANDING_IN:
            return self.network(paddle.concat([images] * 3, axis=1) if self._tiles else images)

    def _run_task(self, images: Tensor, weights: Sequence[Tensor], given: Statistics) -> Outcome:
        used: list[tuple[nn.Layer, Moments]] = []

        def normalise(norm: nn.Layer, x: Tensor) -> Tensor:
            own = given[len(used)] if isinstance(given, Sequence) else given
            x, moments = _batch_norm(norm, x, own)
            used.append((norm, moments))
            return x

        def track(batch: Sequence[Moments]) -> None:
            for (norm, _), moments in zip(used, batch, strict=True):
                for old, new in zip((norm._mean, norm._variance), moments, strict=True):
                    new = new.reshape([-1, *old.shape]).mean(0)
                    old.set_value(old * norm._momentum + new * (1 - norm._momentum))

        with _STANDING_IN, self._standing_in(weights, normalise):
            features = self(stock.tie(images.astype(self._type), weights[0]))
        return Outcome(features, [moments for _, moments in used], track)

    @contextmanager
    def _standing_in(self, weights: Sequence[Tensor], normalise: Callable) -> Iterator[None]:
        """Inside, the layers have `weights`, and twice differentiable forms where we have one."""
        by_name = {own.name: x for own, x in zip(self.adaptable_weights(), weights, strict=True)}
        forms: dict[nn.Layer, Any] = {x: _twice_differentiable(x) for x in self.sublayers()}
        forms |= {norm: partial(normalise, norm) for norm in self.norms()}
        before = {layer: (dict(layer._parameters), vars(layer).get("forward")) for layer in forms}
        try:
            for layer, (parameters, _) in before.items():
                own = {key: x.name for key, x in parameters.items() if x is not None}
                layer._parameters.update({k: by_name[n] for k, n in own.items() if n in by_name})
                vars(layer).update({"forward": forms[layer]} if forms[layer] else {})
            yield
        finally:
            for layer, (parameters, forward) in before.items():
                layer._parameters.update(parameters)
                vars(layer).pop("forward", None)
                vars(layer).update({"forward": forward} if forward else {})


def _twice_differentiable(layer: nn.Layer) -> Callable[[Tensor], Tensor] | None:
    if type(layer) is nn.Flatten and (layer.start_axis, layer.stop_axis) == (1, -1):
        return lambda x: x.reshape([0, math.prod(x.shape[1:])])
    if type(layer) is nn.MaxPool2D and layer.data_format == "NCHW" and not layer.ceil_mode:
        window = Window(layer.ksize, layer.stride or layer.ksize, layer.padding)
        return None if layer.return_mask else partial(stock.max_pool, window=window)
    return None


def _batch_norm(norm: nn.Layer, x: Tensor, given: Any) -> tuple[Tensor, Moments]:
    layout = vars(norm).get("_data_format") or vars(norm).get("_data_layout", "NC")
    if not layout.startswith("NC") or getattr(norm, "_act", None):
        raise FewShotError("MAML takes BatchNorm with channels first and no `act`. Build it so.")
    scale = paddle.ones_like(norm._mean) if norm.weight is None else norm.weight
    shift = paddle.zeros_like(norm._mean) if norm.bias is None else norm.bias
    planes = x if x.ndim == 4 else x.reshape([0, 0, math.prod(x.shape[2:]), 1])
    planes, moments = stock.batch_norm(planes, scale, shift, given, norm._epsilon)
    moments = Moments(*(vector.reshape([-1]) for vector in moments))
    return planes if x.ndim == 4 else planes.reshape([0, *x.shape[1:]]), moments


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]

"""Backbones whose layers compute through a `Pass`."""

from collections.abc import Callable, Sequence
from typing import Any

import paddle
from paddle import Tensor, nn

from few_shot.models.backbone import Backbone, checked_images
from few_shot.models.layers import BatchNormWeights
from few_shot.models.passes import ChannelsLastPass, KernelPass, Pass, Statistics
from few_shot.ops import channels_last, inference


class Chain(nn.Sequential):
    def forward(self, x: Any, run: Pass) -> Any:
        for layer in self.children():
            x = layer(x, run)
        return x


class LayeredBackbone(Backbone):
    least_size: int
    has_inference_kernels = True
    has_training_kernels = True

    def forward(self, images: Tensor) -> Tensor:
        return self._on_own_weights(self._features, images)

    def feature_map(self, images: Tensor) -> Tensor:
        return self._on_own_weights(self._map, images)

    def block_outputs(self, images: Tensor) -> list[Tensor]:
        return self._outputs(*self._begin(images, self.parameters(), self._own_statistics()))

    def features_with(
        self, images: Tensor, weights: Sequence[Tensor], statistics: Statistics
    ) -> tuple[Tensor, Pass]:
        """[N,C,H,W] -> [N,F], with `weights` in place of the parameters; and the pass."""
        images, run = self._begin(images, weights, statistics)
        return self._features(images, run), run

    def norms(self) -> list[BatchNormWeights]:
        return [layer for layer in self.sublayers() if isinstance(layer, BatchNormWeights)]

    def _features(self, images: Tensor, run: Pass) -> Tensor:
        return self._map(images, run).mean([2, 3])

    def _map(self, images: Tensor, run: Pass) -> Tensor:
        x = run.enter(images)
        for block in self.children():
            x = block(x, run)
        return run.leave(x)

    def _outputs(self, images: Tensor, run: Pass) -> list[Tensor]:
        outputs = [run.enter(images)]
        for block in self.children():
            outputs.append(block(outputs[-1], run))
        return [run.leave(x) for x in outputs[1:]]

    def _on_own_weights(self, compute: Callable[[Tensor, Pass], Tensor], images: Tensor) -> Tensor:
        weights = self.parameters()
        if not paddle.in_dynamic_mode():  # A parameter's own operators crash on a traced value.
            weights = [paddle.assign(weight) for weight in weights]
        images, run = self._begin(images, weights, self._own_statistics())
        result = compute(images, run)
        if self.learning:
            Pass.track([run])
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
        if self.has_inference_kernels and fixed and inference.applies(images, weights):
            engine = KernelPass
        elif self.has_training_kernels and channels_last.applies(images, kernels):
            engine = ChannelsLastPass
        by_id = dict(zip(map(id, self.parameters()), weights, strict=True))
        # By layer, because tracing swaps a layer's parameters for other objects while it runs.
        by_layer = {
            id(layer): [by_id[id(own)] for own in layer.parameters(include_sublayers=False)]
            for layer in self.sublayers()
        }
        return images, engine(by_layer, norms, statistics)

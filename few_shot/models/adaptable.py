"""A backbone and a linear head as MAML runs them: on weights other than their own.

Images are [N,C,H,W] and logits [N,K]; or they and all the weights have a leading axis of tasks.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import paddle
from paddle import Tensor, nn

from few_shot.models.classifier import classify_with, linear_head
from few_shot.models.conv4 import track_moments
from few_shot.models.layered import LayeredBackbone
from few_shot.models.passes import Pass, Statistics
from few_shot.ops.types import Moments


class Outcome(NamedTuple):
    logits: Tensor
    moments: list[Moments]  # what each BatchNorm normalised by, if there is no axis of tasks
    track: Callable[[], None]  # moves the running statistics towards this batch's


class Adaptable:
    """Conv4, whose tasks run side by side."""

    def __init__(self, encoder: nn.Layer) -> None:
        self.encoder = encoder

    def uses_batch_statistics(self) -> bool:
        return True

    def weights(self) -> list[Tensor]:
        """Those of the backbone that the inner steps change."""
        return self.encoder.parameters()

    def inputs(self, images: Tensor) -> Tensor:
        """What `run` takes: the images, after any work that the inner steps cannot change."""
        return images

    def run(self, x: Tensor, weights: Sequence[Tensor], statistics: Statistics = None) -> Outcome:
        """`weights` stand in for `self.weights()`, and end with the head's weight and bias."""
        logits, moments = classify_with(x, weights, statistics)
        blocks = list(self.encoder.children())
        return Outcome(logits, moments, partial(track_moments, blocks, moments, x.shape))


class _TaskByTask(Adaptable):
    def uses_batch_statistics(self) -> bool:
        return bool(self.encoder.norms())

    def run(self, x: Tensor, weights: Sequence[Tensor], statistics: Statistics = None) -> Outcome:
        *body, head, bias = weights
        if x.ndim == 4:
            features, run = self.encoder.features_with(x, body, statistics)
            passes = [run]
        else:
            tasks = zip(*map(_each_task, (x, *body)), strict=True)
            results = [self.encoder.features_with(own[0], own[1:], statistics) for own in tasks]
            features = paddle.concat([each for each, _ in results]).reshape([*x.shape[:2], -1])
            passes = [run for _, run in results]
        logits = linear_head(features, head, bias)
        return Outcome(logits, passes[0].moments(), partial(Pass.track, passes))


class _HeadAlone(Adaptable):
    """A frozen backbone, which makes MAML into ANIL (Raghu et al. 2020)."""

    def uses_batch_statistics(self) -> bool:
        return False

    def weights(self) -> list[Tensor]:
        return []

    def inputs(self, images: Tensor) -> Tensor:
        if images.ndim == 4:
            return self.encoder(images)
        return self.encoder(images.flatten(0, 1)).reshape([*images.shape[:2], -1])

    def run(self, x: Tensor, weights: Sequence[Tensor], statistics: Statistics = None) -> Outcome:
        return Outcome(linear_head(x, *weights), [], lambda: None)


def adaptable(encoder: nn.Layer) -> Adaptable:
    if getattr(encoder, "frozen", False):
        return _HeadAlone(encoder)
    return _TaskByTask(encoder) if isinstance(encoder, LayeredBackbone) else Adaptable(encoder)


def _each_task(tensor: Tensor) -> list[Tensor]:
    # Neither unbind nor slices: split and reshape are twice differentiable.
    parts = tensor.split(tensor.shape[0]) if tensor.shape[0] > 1 else [tensor]
    return [part.reshape(tensor.shape[1:]) for part in parts]

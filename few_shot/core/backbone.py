"""What every backbone offers."""

import hashlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import paddle
from paddle import Tensor, nn

from few_shot.core.weights import stored_tensors
from few_shot.errors import FewShotError
from few_shot.ops.stock import Moments, Statistics
from few_shot.ops.tensors import as_array

_SAMPLED = 1 << 16  # Of a smaller tensor, every value is in the sample.


class Outcome(NamedTuple):
    """Of a pass on other weights than the backbone's own."""

    features: Tensor
    moments: list[Moments]  # what each BatchNorm normalised by, with the images' axis of tasks
    track: Callable[[Sequence[Moments]], None]  # moves the running statistics towards such moments


class Backbone(nn.Sequential):
    """A row of blocks. `forward` takes images [N,C,H,W] to features [N, num_features]."""

    num_features: int
    map_shape: Any = None  # (C, h, w), for images of the size that it was made for, if it has a map
    frozen = False
    lightness = 1  # how many times the usual batch it takes, if Python's share of a pass is large
    known_hash: tuple[str, str] | None = None  # a sample of the weights, and the hash of all
    text_features = 0  # how many of the first features `embed_texts` can be compared with
    text_offset = 0.0  # what its cosines between images and texts have over SigLIP's
    reads_any_script = False
    embed_texts: Callable[[Sequence[str]], np.ndarray]  # -> [K, text_features]

    def shape_of(self, as_map: bool) -> tuple[int, ...]:
        if as_map and not self.map_shape:
            raise FewShotError(
                "This method needs a map of features, and this backbone gives a vector. "
                "Have the backbone return [N,F,h,w], or use another method."
            )
        return self.map_shape if as_map else (self.num_features,)

    def feature_map(self, images: Tensor) -> Tensor:
        """[N,C,H,W] -> the last map [N, *map_shape]."""
        raise NotImplementedError

    def vectors_and_maps(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """What `forward` and `feature_map` give, from one pass."""
        channels, *_ = self.shape_of(as_map=True)
        maps = self.feature_map(images)
        return maps.mean([2, 3]) if channels == self.num_features else maps.flatten(1), maps

    @property
    def num_inner(self) -> int:
        return self.num_features

    def vectors_and_inner(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """What `forward` gives, and [N, num_inner] that depend less on what it was trained for."""
        return (features := self(images)), features

    def block_outputs(self, images: Tensor) -> list[Tensor]:
        """Each block's output, leaving the running statistics alone."""
        return []

    def use_precision(self, precision: str) -> None:
        """For the products of passes that record no gradients."""
        if precision != "float32":
            raise FewShotError(
                f"--precision {precision} is for transformers, such as photos and dinov2-small. "
                "Leave it out for this model."
            )

    def know_hash(self, digest: str) -> None:
        """What `hash_of` gives for the present weights, which need then not be read."""
        self.known_hash = sample_of(self), digest

    def freeze(self) -> None:
        """From now on, take no gradients, and compute as in evaluation mode."""
        self.frozen = True
        for weight in self.parameters():
            weight.stop_gradient = True

    @property
    def learning(self) -> bool:
        return self.training and not self.frozen

    def norms(self) -> Sequence[nn.Layer]:
        """The layers that normalise by the statistics of a batch."""
        raise NotImplementedError

    def adaptable_weights(self) -> list[Tensor]:
        return self.parameters()

    def require_second_derivatives(self) -> None:
        """Raise FewShotError if `run_with` cannot be differentiated twice."""

    def run_with(self, images: Tensor, weights: Sequence[Tensor], given: Statistics) -> Outcome:
        """[N,C,H,W] -> [N,F], with `weights` in place of `adaptable_weights()`.

        With a leading axis of tasks on the images and the weights, each task is its own batch.
        """
        if images.ndim == 4:
            return self._run_task(images, weights, given)
        tasks = zip(*map(_each_task, (images, *weights)), strict=True)
        done = [self._run_task(own[0], own[1:], given) for own in tasks]
        features = paddle.concat([each.features for each in done])
        by_norm = zip(*(each.moments for each in done), strict=True)
        moments = [Moments(*map(paddle.stack, zip(*norm, strict=True))) for norm in by_norm]
        return Outcome(features.reshape([*images.shape[:2], -1]), moments, done[0].track)

    def _run_task(self, images: Tensor, weights: Sequence[Tensor], given: Statistics) -> Outcome:
        raise NotImplementedError


def hash_of(backbone: Backbone) -> str:
    """The SHA-256 of its weights, by sorted name and in float32."""
    sample = sample_of(backbone)
    if not (backbone.known_hash and backbone.known_hash[0] == sample):
        digest = hashlib.sha256()
        for name, tensor in sorted(stored_tensors(backbone).items()):
            digest.update(name.encode())
            digest.update(np.ascontiguousarray(tensor.numpy(), "<f4").data)
        backbone.known_hash = sample, digest.hexdigest()
    return backbone.known_hash[1]


def sample_of(backbone: Backbone) -> str:
    """It changes when the weights are trained or replaced, which Paddle keeps no count of."""
    digest = hashlib.sha256()
    for tensor in stored_tensors(backbone).values():
        values = (as_array(tensor) if tensor.place.is_cpu_place() else tensor.numpy()).ravel()
        digest.update(values[: None if values.size < _SAMPLED else 256].tobytes())
    return digest.hexdigest()


def _each_task(tensor: Tensor) -> list[Tensor]:
    # Neither unbind nor slices: split and reshape are twice differentiable.
    parts = tensor.split(tensor.shape[0]) if tensor.shape[0] > 1 else [tensor]
    return [part.reshape(tensor.shape[1:]) for part in parts]


def checked_images(images: Tensor, kernel: Tensor, least: int) -> Tensor:
    """Images [..., C, H, W] in the dtype of the first `kernel`, if it can take them."""
    shape = list(images.shape)
    if len(shape) != kernel.ndim or shape[-3] != kernel.shape[-3] or min(shape[-2:]) < least:
        raise FewShotError(
            f"The network takes images [N,{kernel.shape[-3]},H,W] of at least {least}×{least}, "
            f"but got the shape {shape}. Prepare the images as the model was trained."
        )
    return images if images.dtype == kernel.dtype else images.astype(kernel.dtype)

"""DINOv2's ViT-S/14 (Oquab et al. 2023). Its features are the class token after the last norm."""

import functools
import math

import numpy as np
import paddle
from paddle import Tensor, nn

from few_shot.backbones._passes import Chain, LayeredBackbone, Pass
from few_shot.backbones._transformer import HEAD_WIDTH, Attention, Mlp, Norm, Patches, transform
from few_shot.core.registry import Published, register_backbone
from few_shot.errors import FewShotError
from few_shot.images.preparing import ImageSettings
from few_shot.ops.precision import Products
from few_shot.ops.tensors import to_tensor

_PATCH = 14
_GRID = 37  # Patches along a side in pretraining.

# The names in Hugging Face's transformers, for ours within a layer and outside the layers.
_LAYER_NAMES = {
    "0.norm": "norm1",
    "0.query": "attention.attention.query",
    "0.key": "attention.attention.key",
    "0.value": "attention.attention.value",
    "0.output": "attention.output.dense",
    "0.scale.weight": "layer_scale1.lambda1",
    "1.norm": "norm2",
    "1.expand": "mlp.fc1",
    "1.contract": "mlp.fc2",
    "1.scale.weight": "layer_scale2.lambda1",
}
_PUBLISHED_NAMES = {
    "0.0": "embeddings.patch_embeddings.projection",
    "0.1.class_token": "embeddings.cls_token",
    "0.1.positions": "embeddings.position_embeddings",
    **{
        f"{index + 1}.{ours}": f"encoder.layer.{index}.{theirs}"
        for index in range(12)
        for ours, theirs in _LAYER_NAMES.items()
    },
}


class _Tokens(nn.Layer):
    def __init__(self, width: int) -> None:
        super().__init__()
        start = nn.initializer.Uniform(-0.03, 0.03)
        self.class_token, self.positions = (
            self.create_parameter([1, count, width], start, paddle.get_default_dtype())
            for count in (1, 1 + _GRID**2)
        )

    def forward(self, patches: Tensor, run: Pass) -> Tensor:
        """[N,D,h,w] -> [N,1+h·w,D]"""
        (class_token, positions), (_, width, rows, columns) = run.weights(self), patches.shape
        first, grid = positions.split([1, _GRID**2], axis=1)
        down, across = (to_tensor(_bicubic(side), grid.dtype) for side in (rows, columns))
        grid = paddle.matmul(down, grid.reshape([_GRID, -1])).reshape([rows, _GRID, width])
        grid = paddle.matmul(across, grid).reshape([1, -1, width])
        patches = patches.reshape([0, width, rows * columns]).transpose([0, 2, 1])
        # The zeros give the class token a batch axis, whose size a traced graph does not know.
        first = paddle.zeros_like(patches[:, :1]) + (class_token + first)
        return paddle.concat([first, patches + grid], axis=1)


@functools.cache
def _bicubic(size: int) -> np.ndarray:
    """[size,_GRID]: PyTorch's bicubic resizing as a matrix, which exports and differentiates."""
    centres = (np.arange(size) + 0.5) * _GRID / size - 0.5
    sources = np.floor(centres).astype(int)[:, None] + np.arange(-1, 3)
    gap = abs(sources - centres[:, None])
    near, far = (1.25 * gap - 2.25) * gap**2 + 1, -0.75 * (gap - 1) * (gap - 2) ** 2
    one_hot = np.eye(_GRID)[sources.clip(0, _GRID - 1)]
    return (np.where(gap <= 1, near, far)[..., None] * one_hot).sum(1)


def _published_name(ours: str) -> str:
    layer, _, kind = ours.rpartition(".")
    if layer.endswith(".0") and layer != "0.0":  # After the layers comes only the last norm.
        return f"layernorm.{kind}"
    return _PUBLISHED_NAMES.get(ours) or f"{_PUBLISHED_NAMES[layer]}.{kind}"


_PUBLISHED = Published(
    "facebook/dinov2-small",
    "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    ImageSettings.imagenet(224, draft=True),
    heads={"baseline": {"temperature": 0.113}},  # As benchmarks/backbone_accuracy.py chooses it.
    key=_published_name,
    telltale="embeddings.cls_token",
    unused="mask_token$",
    megabytes=88,
    hashes={
        "model.safetensors": "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1"
    },
)


@register_backbone(
    "dinov2-small", title="DINOv2", least_size=_PATCH, activations=300, published=_PUBLISHED
)
class Dinov2(LayeredBackbone):
    least_size = _PATCH
    has_training_kernels = False
    products = Products()

    def __init__(self, channels: int = 3, size: int = 224, heads: int = 6, depth: int = 12) -> None:
        if size % _PATCH:
            raise FewShotError(
                f"DINOv2 cuts images into patches of {_PATCH}×{_PATCH}, which do not fill a side "
                f"of {size}. Give a multiple as --image-size, such as 224."
            )
        width = heads * HEAD_WIDTH
        super().__init__(
            Chain(Patches(channels, width, _PATCH), _Tokens(width)),
            *(Chain(Attention(width, scaled=True), Mlp(width, scaled=True)) for _ in range(depth)),
            Chain(Norm(width)),
        )
        self.num_features, self.map_shape = width, (width, size // _PATCH, size // _PATCH)

    def _features(self, images: Tensor, run: Pass) -> Tensor:
        return self._tokens(images, run, 1).reshape([0, self.num_features])

    def _map(self, images: Tensor, run: Pass) -> Tensor:
        sides = [side // _PATCH for side in images.shape[2:]]
        patches = self._tokens(images, run, 1 + math.prod(sides))[:, 1:]
        return patches.transpose([0, 2, 1]).reshape([0, self.num_features, *sides])

    def _outputs(self, images: Tensor, run: Pass) -> list[Tensor]:
        embedding, *blocks, norm = self.children()
        outputs = [embedding(images, run)]
        for block in blocks:
            outputs.append(transform(outputs[-1], [block], run))
        return [*outputs, norm(outputs[-1], run)]

    def _tokens(self, images: Tensor, run: Pass, wanted: int) -> Tensor:
        """The first `wanted` tokens after the last norm, [N,wanted,D]."""
        embedding, *blocks, norm = self.children()
        return norm(transform(embedding(images, run), blocks, run, wanted), run)

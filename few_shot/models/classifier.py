"""Conv4 with a linear head, run on weights other than its own, as MAML needs."""

from collections.abc import Mapping, Sequence

import paddle
from paddle import Tensor, nn

from few_shot import ops
from few_shot.models.conv4 import ConvBlock, fit_images, run_blocks
from few_shot.models.layers import linear
from few_shot.ops.types import Block, Moments


def classify_with(
    images: Tensor, weights: Sequence[Tensor], statistics: int | Sequence[Moments] | None = None
) -> tuple[Tensor, list[Moments]]:
    """Images [N,C,H,W] -> logits [N,K], and each block's moments; or all with a leading T.

    `weights` are the blocks' parameters in order, then the head's weight [F,K] and bias [K].
    `statistics` is as in `ops.conv_blocks`.
    """
    *body, head, bias = weights
    blocks = [Block(*body[start : start + 4]) for start in range(0, len(body), 4)]
    maps, moments = ops.conv_blocks(fit_images(images, blocks), blocks, statistics)
    # Neither flatten nor unsqueeze: reshape is known to be twice differentiable.
    features = maps.reshape([*[0] * (maps.ndim - 3), head.shape[-2]])
    return linear_head(features, head, bias), moments


def linear_head(features: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """[..., N, F], [..., F, K] and [..., K] -> [..., N, K]"""
    return paddle.matmul(features, weight) + bias.reshape([*bias.shape[:-1], 1, -1])


class FewShotClassifier(nn.Layer):
    """The reference's network for MAML."""

    def __init__(self, num_input_channels: int, k_way: int, final_layer_size: int = 64) -> None:
        super().__init__()
        self.conv1 = ConvBlock(num_input_channels, 64)
        self.conv2 = ConvBlock(64, 64)
        self.conv3 = ConvBlock(64, 64)
        self.conv4 = ConvBlock(64, 64)
        self.logits = linear(final_layer_size, k_way)

    def blocks(self) -> list[ConvBlock]:
        return [self.conv1, self.conv2, self.conv3, self.conv4]

    def forward(self, x: Tensor) -> Tensor:
        """[N,C,H,W] -> logits [N,K]"""
        return self.logits(run_blocks(self.blocks(), x).flatten(1))

    def functional_forward(self, x: Tensor, weights: Mapping[str, Tensor]) -> Tensor:
        """As `forward`, on `weights` by name, and always on the batch's own statistics."""
        return classify_with(x, [weights[name] for name, _ in self.named_parameters()])[0]

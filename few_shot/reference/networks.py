"""The reference's networks and layers, under its names."""

import math
from collections.abc import Mapping

import paddle
import paddle.nn.functional as F
from paddle import Tensor, nn

from few_shot.backbones._weights import linear
from few_shot.backbones.conv4 import Conv4, ConvBlock, ConvBlocks, run_blocks
from few_shot.methods.matching import QueryContext, SupportContext
from few_shot.ops import stock


class Flatten(nn.Layer):
    def forward(self, input: Tensor) -> Tensor:
        """[N, ...] -> [N,F]"""
        return input.reshape([0, math.prod(input.shape[1:])])


class GlobalMaxPool1d(nn.Layer):
    def forward(self, input: Tensor) -> Tensor:
        """[N,C,L] -> [N,C]"""
        return F.adaptive_max_pool1d(input, 1).squeeze(2)


class GlobalAvgPool2d(nn.Layer):
    def forward(self, input: Tensor) -> Tensor:
        """[N,C,H,W] -> [N,C]"""
        return input.mean([2, 3])


def conv_block(in_channels: int, out_channels: int) -> ConvBlock:
    """3×3 convolution, BatchNorm, ReLU and 2×2 max pooling."""
    return ConvBlock(in_channels, out_channels)


def functional_conv_block(
    x: Tensor, weights: Tensor, biases: Tensor, bn_weights: Tensor | None, bn_biases: Tensor | None
) -> Tensor:
    """As `conv_block`, on given weights and the batch's statistics. Twice differentiable."""
    scale = paddle.ones_like(biases) if bn_weights is None else bn_weights
    shift = paddle.zeros_like(biases) if bn_biases is None else bn_biases
    return stock.conv_blocks(x, [stock.Block(weights, biases, scale, shift)], x.shape[0])[0]


def get_few_shot_encoder(num_input_channels: int = 1) -> Conv4:
    """Conv4: 64 features at 28×28, and 1600 at 84×84."""
    return Conv4(num_input_channels)


class BidrectionalLSTM(SupportContext):
    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """[S,B,F], with the set along the first axis -> the same shape, and the last h and c."""
        outputs, (hidden, cell) = self.lstm(inputs.transpose([1, 0, 2]))
        forwards, backwards = outputs.transpose([1, 0, 2]).split(2, axis=-1)
        return inputs + forwards + backwards, hidden, cell


class AttentionLSTM(QueryContext):
    pass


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
        *body, head, bias = (weights[name] for name, _ in self.named_parameters())
        features = ConvBlocks(*self.blocks()).run_with(x, body, None).features
        return paddle.matmul(features, head) + bias


class MatchingNetwork(nn.Layer):
    """The reference's network for MatchingNet: `encoder`, and with FCE also `g` and `f`."""

    def __init__(
        self,
        n: int,
        k: int,
        q: int,
        fce: bool,
        num_input_channels: int,
        lstm_layers: int,
        lstm_input_size: int,
        unrolling_steps: int,
        device: object = None,
    ) -> None:
        super().__init__()
        self.n, self.k, self.q, self.fce = n, k, q, fce
        self.encoder = get_few_shot_encoder(num_input_channels)
        if fce:
            self.g = SupportContext(lstm_input_size, lstm_layers)
            self.f = QueryContext(lstm_input_size, unrolling_steps)

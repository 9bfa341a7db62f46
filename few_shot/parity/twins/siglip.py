"""SigLIP B/16's two towers in PyTorch."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from few_shot.checkpoints.card import Card
from few_shot.parity.twins.dinov2 import Attention, Mlp


def _mlp(width: int) -> nn.Module:
    return _unscaled(Mlp(width, approximate="tanh"))


def _unscaled(branch: nn.Module) -> nn.Module:
    branch.scale = nn.Identity()
    return branch


def _blocks(heads: int, depth: int) -> list[nn.Module]:
    return [
        nn.Sequential(_unscaled(Attention(64 * heads, heads)), _mlp(64 * heads))
        for _ in range(depth)
    ]


class Positions(nn.Embedding):
    def forward(self, patches: Tensor) -> Tensor:
        return patches.flatten(2).mT + self.weight


class Pooling(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.probe, self.norm = nn.Parameter(torch.zeros(1, 1, width)), nn.LayerNorm(width, 1e-6)
        self.inputs, self.output = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = _mlp(width)

    def forward(self, x: Tensor) -> Tensor:
        query = self.inputs(self.probe).chunk(3, 2)[0]
        _, key, value = self.inputs(self.norm(x)).chunk(3, 2)
        query, key, value = (y.unflatten(2, (-1, 64)).transpose(1, 2) for y in (query, key, value))
        return self.mlp(self.output(((query @ key.mT / 8).softmax(3) @ value).flatten(1)))


class ImageTower(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        depth, inner = len(self) - 2, []
        for number, block in enumerate(self):
            x = block(x)
            if number in (2 * depth // 3, depth - 1):
                standard = F.layer_norm(x, x.shape[2:], eps=1e-6)
                deviation = (standard.var(1, correction=0) + 1e-12).sqrt()
                inner += [F.normalize(standard.mean(1)) / 2, F.normalize(deviation)]
        return torch.cat([x, torch.cat(inner, 1) * x.norm(dim=1, keepdim=True)], 1)

    def feature_map(self, images: Tensor) -> Tensor:
        *blocks, pooling = self
        return pooling.norm(nn.Sequential(*blocks)(images)).mT.unflatten(2, (14, 14))


class TextTower(nn.Module):
    def __init__(self, heads: int = 12, depth: int = 12) -> None:
        super().__init__()
        width = 64 * heads
        self.token_embedding = nn.Embedding(32_000, width)
        self.position_embedding = nn.Embedding(64, width)
        self.blocks = nn.Sequential(*_blocks(heads, depth))
        self.final_layer_norm, self.head = nn.LayerNorm(width, 1e-6), nn.Linear(width, width)

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.blocks(self.token_embedding(tokens) + self.position_embedding.weight)
        return self.head(self.final_layer_norm(x)[:, -1])


def siglip(card: Card, heads: int = 12, depth: int = 12) -> tuple[nn.Module, int]:
    width = 64 * heads
    embedding = nn.Sequential(nn.Conv2d(3, width, 16, stride=16), Positions(196, width))
    return ImageTower(embedding, *_blocks(heads, depth), Pooling(width)), 5 * width

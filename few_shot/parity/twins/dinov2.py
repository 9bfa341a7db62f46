"""DINOv2's ViT-S/14 in PyTorch."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from few_shot.checkpoints.card import Card

_GRID = 37


class Tokens(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.class_token = nn.Parameter(torch.zeros(1, 1, width))
        self.positions = nn.Parameter(torch.zeros(1, 1 + _GRID**2, width))

    def forward(self, patches: Tensor) -> Tensor:
        grid = self.positions[:, 1:].mT.unflatten(2, (_GRID, _GRID))
        patches = patches + F.interpolate(grid, patches.shape[2:], mode="bicubic")
        first = (self.class_token + self.positions[:, :1]).expand(patches.shape[0], -1, -1)
        return torch.cat([first, patches.flatten(2).mT], dim=1)


class LayerScale(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))

    def forward(self, x: Tensor) -> Tensor:
        return x * self.weight


class Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads, self.norm = heads, nn.LayerNorm(width, 1e-6)
        self.query, self.key, self.value, self.output = (nn.Linear(width, width) for _ in range(4))
        self.scale = LayerScale(width)

    def forward(self, x: Tensor) -> Tensor:
        normed, linears = self.norm(x), (self.query, self.key, self.value)
        parts = [each(normed).unflatten(2, (self.heads, -1)).transpose(1, 2) for each in linears]
        # The quick form has no second derivative.
        with sdpa_kernel(SDPBackend.MATH if parts[0].requires_grad else SDPBackend.FLASH_ATTENTION):
            mixed = F.scaled_dot_product_attention(*parts)
        return x + self.scale(self.output(mixed.transpose(1, 2).flatten(2)))


class Mlp(nn.Module):
    def __init__(self, width: int, approximate: str = "none") -> None:
        super().__init__()
        self.norm, self.gelu = nn.LayerNorm(width, 1e-6), nn.GELU(approximate)
        self.expand, self.contract = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.scale = LayerScale(width)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.scale(self.contract(self.gelu(self.expand(self.norm(x)))))


class ClassToken(nn.Module):
    def forward(self, tokens: Tensor) -> Tensor:
        return tokens[:, 0]


class Transformer(nn.Sequential):
    def feature_map(self, images: Tensor) -> Tensor:
        patches = nn.Sequential(*list(self)[:-1])(images)[:, 1:]
        return patches.mT.unflatten(2, [side // 14 for side in images.shape[2:]])


def dinov2(card: Card, heads: int = 6, depth: int = 12) -> tuple[nn.Module, int]:
    width = 64 * heads
    network = Transformer(
        nn.Sequential(nn.Conv2d(3, width, 14, stride=14), Tokens(width)),
        *(nn.Sequential(Attention(width, heads), Mlp(width)) for _ in range(depth)),
        nn.Sequential(nn.LayerNorm(width, 1e-6)),
        ClassToken(),
    )
    return network, width

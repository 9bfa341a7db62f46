"""RelationNet in PyTorch, which joins the two maps of each pair."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from few_shot.parity.twins.base import MapTwin, Tasks


class RelationTwin(MapTwin):
    def __init__(self, encoder: nn.Module, features: int, options: Any) -> None:
        super().__init__(encoder)
        network = self.network
        network.first = nn.LazyConv2d(64, 3, padding=1, bias=False)
        network.second = nn.Conv2d(64, 64, 3, padding=1, bias=False)
        network.norms = nn.ModuleList([nn.BatchNorm2d(64), nn.BatchNorm2d(64)])
        network.hidden, network.output = nn.LazyLinear(8), nn.Parameter(torch.zeros(8, 1))

    def score(self, support: Tensor, labels: Tensor, query: Tensor) -> Tensor:
        """The pairs [Q,K,2C,h,w]."""
        means = torch.stack([support[labels == label].mean(0) for label in labels.unique()])
        return torch.cat(torch.broadcast_tensors(means[None], query[:, None]), dim=2)

    def logits(self, tasks: Tasks) -> Tensor:
        network, pairs = self.network, super().logits(tasks)
        x = pairs.flatten(0, 2)
        for convolution, norm in zip((network.first, network.second), network.norms, strict=True):
            x = norm(convolution(x)).relu()
            x = F.max_pool2d(x, 2) if min(x.shape[2:]) > 1 else x
        return (network.hidden(x.flatten(1)).relu() @ network.output).reshape(pairs.shape[:3])

"""FRN in PyTorch, which rebuilds each map."""

from typing import Any

import torch
from torch import Tensor, nn

from few_shot.parity.twins.base import MapTwin


class FRNTwin(MapTwin):
    def __init__(self, encoder: nn.Module, features: int, options: Any) -> None:
        super().__init__(encoder)
        for name in "log_scale", "log_ridge", "log_gain":
            self.network.register_parameter(name, nn.Parameter(torch.zeros(1)))

    def score(self, support: Tensor, labels: Tensor, query: Tensor) -> Tensor:
        network, cells, errors = self.network, query.flatten(2).mT, []
        for label in labels.unique():
            rows = support[labels == label].flatten(2).mT.flatten(0, 1)
            ridge = len(rows) / rows.shape[1] * network.log_ridge.exp()
            hat = rows.T @ torch.linalg.solve(rows @ rows.T + ridge * torch.eye(len(rows)), rows)
            errors.append((cells @ hat * network.log_gain.exp() - cells).square().mean((1, 2)))
        return -torch.stack(errors, dim=1) * network.log_scale.exp()

"""R2D2 in PyTorch, solved in the space of the features."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from few_shot.parity.twins.base import FeatureTwin


class R2D2Twin(FeatureTwin):
    def __init__(self, encoder: nn.Module, features: int, options: Any) -> None:
        super().__init__(encoder)
        self.network.log_scale, self.network.log_ridge = (
            nn.Parameter(torch.zeros(1)) for _ in "ab"
        )

    def score(self, support: Tensor, labels: Tensor, query: Tensor) -> Tensor:
        counts = labels.bincount().double()
        weighted = support.T * (counts.min() / counts[labels])
        penalty = self.network.log_ridge.exp() * torch.eye(support.shape[1])
        weights = torch.linalg.solve(
            weighted @ support + penalty, weighted @ F.one_hot(labels).double()
        )
        return query @ weights * self.network.log_scale.exp()

"""Ridge regression in PyTorch, without names."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from few_shot.methods.ridge import RidgeOptions
from few_shot.parity.twins.base import FeatureTwin


class RidgeTwin(FeatureTwin):
    def __init__(self, encoder: nn.Module, features: int, options: RidgeOptions) -> None:
        super().__init__(encoder)
        self.options = options

    def score(self, support: Tensor, labels: Tensor, query: Tensor) -> Tensor:
        support, query = F.normalize(support, dim=1), F.normalize(query, dim=1)
        targets = F.one_hot(labels).to(support.dtype)
        shots = targets.sum(0)
        targets = targets * (shots.prod() ** (1 / len(shots)) / shots).sqrt()
        variance = support.var(0, correction=0).sum()
        penalty = self.options.ridge * variance + 1e-7
        # The bias is the multiplier of the constraint that the dual weights sum to zero.
        kernel = support @ support.T + penalty * torch.eye(len(support), dtype=support.dtype)
        bordered = F.pad(F.pad(kernel, (0, 1), value=1.0), (0, 0, 0, 1), value=1.0)
        bordered[-1, -1] = 0
        duals = torch.linalg.solve(bordered, F.pad(targets, (0, 0, 0, 1)))
        fitted = F.pad(query @ support.T, (0, 1), value=1.0) @ duals
        faintness = 0.02 * (len(shots) - 1) / (variance * len(support))
        return fitted * 8.5 * len(shots) ** 0.24 / (1 + faintness) / self.options.temperature

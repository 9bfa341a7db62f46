"""The Mahalanobis head in PyTorch, with whole covariance matrices as in its paper."""

import torch
from torch import Tensor, nn

from few_shot.methods import MahalanobisOptions
from few_shot.parity.twins.base import FeatureTwin


class MahalanobisTwin(FeatureTwin):
    def __init__(self, encoder: nn.Module, features: int, options: MahalanobisOptions) -> None:
        super().__init__(encoder)
        self.options = options

    def score(self, support: Tensor, labels: Tensor, query: Tensor) -> Tensor:
        distances = []
        for label in labels.unique():
            own = support[labels == label]
            share = len(own) / (len(own) + 1)
            covariance = (1 - share) * support.T.cov() + torch.eye(support.shape[1])
            if len(own) > 1:
                covariance = covariance + share * own.T.cov()
            offsets = (query - own.mean(0)).T
            distances.append((offsets * torch.linalg.solve(covariance, offsets)).sum(0))
        return -torch.stack(distances, dim=1) / self.options.temperature

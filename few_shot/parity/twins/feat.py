"""FEAT in PyTorch, with one attention for each class in the extra loss."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from few_shot.parity.twins.base import DistanceTwin, FeatureTwin, Tasks


class FEATTwin(FeatureTwin):
    def __init__(self, encoder: nn.Module, features: int, options: Any) -> None:
        super().__init__(encoder)
        self.plain, self.balance = DistanceTwin(self.network, encoder, options), options.balance
        self.network.mixing = nn.Linear(features, 3 * features)
        self.network.output, self.network.norm = (
            nn.Linear(features, features),
            nn.LayerNorm(features),
        )

    def score(self, support: Tensor, labels: Tensor, query: Tensor) -> Tensor:
        means = torch.stack([support[labels == label].mean(0) for label in labels.unique()])
        return self.plain.similarity(query, self._attend(means))

    def loss(self, tasks: Tasks) -> tuple[Tensor, Tensor]:
        features, shots = self.features(tasks), tasks.support.shape[1]
        parts = features[:, :shots], tasks.support_labels, features[:, shots:]
        logits = torch.stack(list(map(self.score, *parts)))
        loss = F.cross_entropy(logits.flatten(0, 1), tasks.query_labels.flatten())
        labels = torch.cat([tasks.support_labels, tasks.query_labels], dim=1)
        for x, y in zip(features, labels, strict=True) if self.network.training else ():
            own = [self._attend(x[y == label]) for label in y.unique()]
            near = self.plain.similarity(
                torch.cat(own), torch.stack([each.mean(0) for each in own])
            )
            loss = loss + self.balance / len(labels) * F.cross_entropy(near, y.sort().values)
        return loss, logits

    def _attend(self, x: Tensor) -> Tensor:
        mixed = F.scaled_dot_product_attention(*self.network.mixing(x).chunk(3, dim=1))
        return self.network.norm(x + self.network.output(mixed))

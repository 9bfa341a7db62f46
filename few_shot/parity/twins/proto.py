"""ProtoNet in PyTorch."""

import math

import torch
from torch import Tensor, nn

from few_shot.methods import ProtoOptions
from few_shot.parity.twins.base import SteadyTwin


class ProtoTwin(SteadyTwin):
    options: ProtoOptions

    def __init__(self, encoder: nn.Module, features: int, options: ProtoOptions) -> None:
        super().__init__(encoder, encoder, options)

    def embed(self, images: Tensor) -> Tensor:
        count = 1 if self.network.training else self.options.views
        turned = [images.rot90(turns, dims=(2, 3)) for turns in range(4)]
        views = [*turned, *(view.flip(3) for view in turned)][:count]
        return torch.cat([*map(super().embed, views)], 1) / math.sqrt(count)

    def score(self, support: Tensor, labels: Tensor, query: Tensor) -> Tensor:
        logits = self._by_means(support, labels, query)
        if self.network.training or not self.options.neighbours:
            return logits
        own = (self.similarity(query, support[labels == label]) for label in labels.unique())
        near = torch.stack([x.logsumexp(1) - math.log(x.shape[1]) for x in own], 1)
        return logits.lerp(near, self.options.neighbours)

    def _by_means(self, support: Tensor, labels: Tensor, query: Tensor) -> Tensor:
        prototypes = torch.stack([support[labels == label].mean(0) for label in labels.unique()])
        counts = labels.bincount().to(support)
        if self.network.training or counts.min() == counts.max():
            return self.similarity(query, prototypes)
        # One more coordinate stands for the noise that a larger class's mean lacks.
        variance = (support - prototypes[labels]).square().sum() / (len(labels) - len(counts))
        extra = variance.sqrt() * (0.7 * (1 / counts.min() - 1 / counts)).sqrt()
        prototypes = torch.cat([prototypes, extra[:, None]], 1)
        return self.similarity(nn.functional.pad(query, (0, 1)), prototypes)

"""ProtoNet in PyTorch."""

import math

import torch
from torch import Tensor, nn

from few_shot.methods import ProtoOptions
from few_shot.parity.twins.base import DistanceTwin


class ProtoTwin(DistanceTwin):
    options: ProtoOptions

    def __init__(self, encoder: nn.Module, features: int, options: ProtoOptions) -> None:
        super().__init__(encoder, encoder, options)

    def embed(self, images: Tensor) -> Tensor:
        count = 1 if self.network.training else self.options.views
        turned = [images.rot90(turns, dims=(2, 3)) for turns in range(4)]
        views = [*turned, *(view.flip(3) for view in turned)][:count]
        return torch.cat([self.encoder(view).flatten(1) for view in views], 1) / math.sqrt(count)

    def score(self, support: Tensor, labels: Tensor, query: Tensor) -> Tensor:
        prototypes = [support[labels == label].mean(0) for label in labels.unique()]
        return self.similarity(query, torch.stack(prototypes))

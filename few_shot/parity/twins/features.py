"""What the twins of methods without a network in the reference share."""

import torch
from torch import Tensor, nn

from few_shot.parity.twins.base import Tasks, Twin


class FeatureTwin(Twin):
    """Its weights have a Learner's names, and it scores one task at a time."""

    def __init__(self, encoder: nn.Module) -> None:
        super().__init__(nn.ModuleDict({"encoder": encoder}), encoder)

    def score(self, support: Tensor, labels: Tensor, query: Tensor) -> Tensor:
        """One task's features [S,F], labels [S] and features [Q,F] -> its scores [Q,K,...]."""
        raise NotImplementedError

    def features(self, tasks: Tasks) -> Tensor:
        """[T,S+Q,F]"""
        images = torch.cat([tasks.support, tasks.query], dim=1)
        return self.embed(images.flatten(0, 1)).unflatten(0, images.shape[:2])

    def logits(self, tasks: Tasks) -> Tensor:
        parts = self.features(tasks).tensor_split([tasks.support.shape[1]], dim=1)
        return torch.stack(list(map(self.score, parts[0], tasks.support_labels, parts[1])))

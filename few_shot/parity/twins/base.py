"""What the twins of all methods offer."""

import copy
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from few_shot.core.learner import DistanceOptions
from few_shot.methods._steadying import SteadyOptions


class Tasks(NamedTuple):
    support: Tensor  # [T,S,C,H,W]
    support_labels: Tensor  # int64 [T,S]
    query: Tensor  # [T,Q,C,H,W]
    query_labels: Tensor  # int64 [T,Q]


class Twin:
    """`network` holds all the weights, under the reference's names; `encoder` is part of it."""

    def __init__(self, network: nn.Module, encoder: nn.Module) -> None:
        self.network, self.encoder = network, encoder

    def block_outputs(self, images: Tensor) -> list[Tensor]:
        """[N,C,H,W] -> each block's map, leaving the running statistics alone."""
        maps = [images]
        for block in self.encoder.children():
            maps.append(copy.deepcopy(block)(maps[-1]))
        return maps[1:]

    def embed(self, images: Tensor) -> Tensor:
        """[N,C,H,W] -> [N,F]"""
        return self.encoder(images).flatten(1)

    def logits(self, tasks: Tasks) -> Tensor:
        """[T,Q,K]"""
        raise NotImplementedError

    def predict(self, tasks: Tasks) -> Tensor:
        """Logits [T,Q,K] in which no query depends on another."""
        return self.logits(tasks)

    def loss(self, tasks: Tasks) -> tuple[Tensor, Tensor]:
        """The loss, and the logits [T,Q,K]."""
        logits = self.logits(tasks)
        return F.cross_entropy(logits.flatten(0, 1), tasks.query_labels.flatten()), logits


class DistanceTwin(Twin):
    def __init__(self, network: nn.Module, encoder: nn.Module, options: DistanceOptions) -> None:
        super().__init__(network, encoder)
        self.options = options
        if options.learn_scale:
            network.log_scale = nn.Parameter(-torch.tensor([options.temperature]).double().log())

    def score(self, support: Tensor, labels: Tensor, query: Tensor) -> Tensor:
        """One task's features [S,F], labels [S] and features [Q,F] -> logits [Q,K]."""
        raise NotImplementedError

    def logits(self, tasks: Tasks) -> Tensor:
        images = torch.cat([tasks.support, tasks.query], dim=1)
        features = self.embed(images.flatten(0, 1)).unflatten(0, images.shape[:2])
        pairs = zip(features, tasks.support_labels, strict=True)
        return torch.stack([self.score(f[: len(y)], y, f[len(y) :]) for f, y in pairs])

    def similarity(self, x: Tensor, y: Tensor) -> Tensor:
        """[X,F] and [Y,F] -> [X,Y]"""
        x, y = x[:, None], y[None]
        if self.options.distance == "l2":
            distances = (x - y).pow(2).sum(2)
        elif self.options.distance == "cosine":
            x, y = (each / (each.norm(dim=2, keepdim=True) + 1e-8) for each in (x, y))
            distances = 1 - (x * y).sum(2)
        else:
            distances = -(x * y).sum(2)
        if self.options.learn_scale:
            return -distances * self.network.log_scale.exp()
        return -distances / self.options.temperature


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


class MapTwin(FeatureTwin):
    """Its features are the backbone's last map."""

    def features(self, tasks: Tasks) -> Tensor:
        images = torch.cat([tasks.support, tasks.query], dim=1)
        maps = getattr(self.encoder, "feature_map", self.encoder)(images.flatten(0, 1))
        return maps.unflatten(0, images.shape[:2])


class _FixedBatchNorm(nn.BatchNorm2d):
    def train(self, mode: bool = True) -> "_FixedBatchNorm":
        return super().train(False)


def freeze(backbone: nn.Module) -> None:
    """No gradients, and BatchNorm by its running statistics in either mode."""
    backbone.requires_grad_(False)
    for module in backbone.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.__class__ = _FixedBatchNorm
            module.eval()


class SteadyTwin(DistanceTwin):
    options: SteadyOptions

    def embed(self, images: Tensor) -> Tensor:
        found = self.encoder(images)
        if self.options.mirror and not self.network.training:
            found = torch.stack([found, self.encoder(images.flip(3))]).mean(0)
        if self.options.blend:
            found = found + self.options.blend * found.mean((2, 3), keepdim=True)
        return found.flatten(1)

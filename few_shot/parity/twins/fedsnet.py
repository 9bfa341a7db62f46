"""FEDSNet in PyTorch, with a real Fourier transform, and residuals in place of Woodbury."""

import numpy as np
import torch
from torch import Tensor, nn

from few_shot.methods import FEDSNetOptions
from few_shot.parity.twins.base import DistanceTwin, FeatureTwin, Tasks


class FEDSNetTwin(FeatureTwin):
    def __init__(self, encoder: nn.Module, features: int, options: FEDSNetOptions) -> None:
        super().__init__(encoder)
        self.options, self.width = options, features
        self.plain = DistanceTwin(self.network, encoder, options)
        if options.frequency:
            layers = [each for each in encoder.modules() if isinstance(each, nn.Conv2d)]
            channels = layers[-1].out_channels
            self.network.frequency = nn.ModuleDict({"gate": nn.Conv2d(channels, channels, 1)})
        if options.subspaces:
            self.network.mix = nn.Parameter(torch.zeros(1))
            self.network.register_buffer("running_distances", torch.ones(2))
            self.network.register_buffer("running_steps", torch.zeros(1))

    def embed(self, images: Tensor) -> Tensor:
        if not self.options.frequency:
            return super().embed(images)
        x = getattr(self.encoder, "feature_map", self.encoder)(images)
        rows, columns = (torch.fft.fftfreq(side, dtype=x.dtype) for side in x.shape[2:])
        high = torch.hypot(rows[:, None], columns) > 0.1 + 1e-9
        spectrum = torch.fft.fft2(x)
        enhanced = torch.fft.ifft2(torch.where(high, 1.8 * spectrum, spectrum)).real
        gate = self.network.frequency.gate(x).sigmoid()
        x = gate * enhanced + (1 - gate) * x
        return x.flatten(1) if x[0].numel() == self.width else x.mean((2, 3))

    def score(self, support: Tensor, labels: Tensor, query: Tensor) -> Tensor:
        """With the two views, their distances [Q,K,2]."""
        classes = [support[labels == label] for label in labels.unique()]
        if not self.options.subspaces:
            return self.plain.similarity(query, torch.stack([own.mean(0) for own in classes]))
        return torch.stack([self._views(own, query) for own in classes], dim=1)

    def logits(self, tasks: Tasks) -> Tensor:
        network, views = self.network, super().logits(tasks)
        if not self.options.subspaces:
            return views
        if network.training:
            network.running_steps += 1
            share = max(0.1, 1 / network.running_steps.item())
            seen = views.detach().mean((0, 1, 2))
            network.running_distances = network.running_distances.lerp(seen, share)
        to_mean, to_span = (views / network.running_distances).unbind(-1)
        mixed = to_span.lerp(to_mean, network.mix.sigmoid())
        if self.options.learn_scale:
            return -mixed * network.log_scale.exp()
        return -mixed / self.options.temperature

    def _views(self, own: Tensor, query: Tensor) -> Tensor:
        """A class's features [n,F] and queries [Q,F] -> [Q,2]."""
        if len(own) == 1:
            seed = int(self.network.running_steps) + 1 if self.network.training else 0
            noise = torch.tensor(np.random.RandomState(seed).randn(5, own.shape[1]))
            own = own + noise * self.options.noise * own.square().mean().sqrt()
        mean = own.mean(0)
        to_mean = _residual((own - mean) / (len(own) - 1) ** 0.5, query - mean, 1e-4)
        to_span = _residual(own, query, 1e-12 * own.square().sum().item())
        return torch.stack([to_mean, to_span], dim=1)


def _residual(rows: Tensor, x: Tensor, ridge: float) -> Tensor:
    """The root of the least |x − a·rows|² + ridge·|a|², which is ridge·x(rowsᵀrows + ridge)⁻¹xᵀ."""
    padded = torch.cat([rows.T, ridge**0.5 * torch.eye(len(rows), dtype=rows.dtype)])
    basis, x = torch.linalg.qr(padded).Q, nn.functional.pad(x, (0, len(rows)))
    return (x - x @ basis @ basis.T).norm(dim=1)

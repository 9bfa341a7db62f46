"""The head of a distilled classifier, in PyTorch."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from few_shot.methods.ridge import RidgeOptions
from few_shot.parity.twins.mobilenet import MobileNet
from few_shot.parity.twins.ridge import RidgeTwin


class StudentTwin(RidgeTwin):
    def __init__(self, encoder: nn.Module, features: int, options: RidgeOptions) -> None:
        super().__init__(encoder, features, options)
        self.places = []
        if isinstance(encoder, MobileNet):
            self.places = [round((len(encoder) - 3) * quarters / 4) for quarters in (1, 2, 3)]
        size = sum(encoder[place].project[0].out_channels for place in self.places) or features
        self.network.register_buffer("usual", torch.zeros(size))
        self.network.register_buffer("whitening", torch.zeros(size, size))

    def embed(self, images: Tensor) -> Tensor:
        outputs = [images]
        for block in self.encoder.children() if self.places else [self.encoder]:
            outputs.append(block(outputs[-1]))
        features = outputs[-1].flatten(1)
        inner = torch.cat([outputs[x + 1].mean((2, 3)) for x in self.places] or [features], 1)
        offsets = (inner - self.network.usual) @ self.network.whitening
        excess = (offsets.norm(dim=1, keepdim=True) - 1).clamp(0, 1)
        return torch.cat([F.normalize(features), 10 * excess * F.normalize(offsets)], 1)

"""The twins that plug-ins register."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from few_shot.checkpoints.card import Card
from few_shot.core.registry import Part
from few_shot.errors import FewShotError
from few_shot.options import Options
from few_shot.parity.twins.base import FeatureTwin, Twin
from few_shot.parity.twins.convolutional import Averaged


def backbone_twin(card: Card) -> tuple[nn.Module, int]:
    part, images = card.backbone.part, card.images
    module = _made(part, images.channels, images.size, options=card.backbone.chosen)
    with torch.no_grad():
        output = module.eval()(torch.zeros(2, *images.shape))
    return (Averaged if output.ndim == 4 else nn.Sequential)(module), output.shape[1]


class MethodTwin(FeatureTwin):
    def __init__(self, part: Part, encoder: nn.Module, features: int, options: Any) -> None:
        Twin.__init__(self, _made(part, features, options=options), encoder)
        self.network.encoder = encoder

    def score(self, support: Tensor, labels: Tensor, query: Tensor) -> Tensor:
        return self.network(support, F.one_hot(labels).to(support), query)


def _made(part: Part, *arguments: int, options: Any) -> nn.Module:
    if not part.twin:
        raise FewShotError(
            f"{part.name} has no twin in PyTorch. Give it one with `few_shot.register_twin`, or "
            "compare it with a module of your own by `few_shot.parity.compare`."
        )
    module = part.twin(*arguments, *[options] * (part.options is not Options))
    if not isinstance(module, nn.Module):
        raise FewShotError(f"The twin of {part.name} must be a torch.nn.Module, not {module!r}.")
    return module

"""A frozen backbone in PyTorch."""

from torch import nn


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

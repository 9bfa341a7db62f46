"""MobileNetV3 in PyTorch."""

from collections import OrderedDict

from torch import Tensor, nn

from few_shot.backbones._mobilenet import Bottleneck, MobileNetForm

_ACTIVATIONS = {"linear": nn.Identity, "relu": nn.ReLU, "hardswish": nn.Hardswish}


class Excite(nn.Module):
    def __init__(self, width: int, squeezed: int, slope: float) -> None:
        super().__init__()
        self.squeeze, self.expand = nn.Linear(width, squeezed), nn.Linear(squeezed, width)
        self.slope = slope

    def forward(self, x: Tensor) -> Tensor:
        gates = self.expand(self.squeeze(x.mean((2, 3))).relu()) * self.slope + 0.5
        return x * gates.clamp(0, 1)[..., None, None]


class Block(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        y = super().forward(x)
        return x + y if x.shape == y.shape and self.depthwise[0].stride == (1, 1) else y


class Head(nn.Sequential):
    def forward(self, maps: Tensor) -> Tensor:
        return super().forward(maps.mean((2, 3)))


class MobileNet(nn.Sequential):
    def feature_map(self, images: Tensor) -> Tensor:
        return nn.Sequential(*list(self)[:-1])(images)


def mobilenet(form: MobileNetForm) -> tuple[nn.Module, int]:
    def unit(inputs: int, outputs: int, activation: str, *window: int) -> nn.Module:
        size, stride, groups = window or (1, 1, 1)
        convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
        norm = nn.BatchNorm2d(outputs, form.epsilon)
        return nn.Sequential(convolution, norm, _ACTIVATIONS[activation]())

    network, inputs = MobileNet(unit(3, form.stem, "hardswish", 3, 2, 1)), form.stem
    for own in map(Bottleneck._make, form.blocks):
        width = own.width
        layers = {
            "expand": own.expands and unit(inputs, width, own.activation),
            "depthwise": unit(width, width, own.activation, own.size, own.stride, width),
            "excite": own.squeezed and Excite(width, own.squeezed, form.gate_slope),
            "project": unit(width, inputs := own.outputs, "linear"),
        }
        network.append(Block(OrderedDict((name, x) for name, x in layers.items() if x)))
    head = [nn.Linear(form.last, form.head), nn.Hardswish()] if form.head else []
    network.extend([unit(inputs, form.last, "hardswish"), Head(*head)])
    return network, form.head or form.last

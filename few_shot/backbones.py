"""The options of the backbones. It imports no Paddle, so that `--help` is quick."""

from dataclasses import dataclass

from few_shot.options import Options, option
from few_shot.settings import MAX_CHANNELS


@dataclass(frozen=True)
class BackboneOptions(Options):
    backbone: str = option(
        "conv4", "the network that turns images into features", choices=("conv4",)
    )
    width: int = option(64, "channels in each block of Conv4", minimum=1, maximum=MAX_CHANNELS)

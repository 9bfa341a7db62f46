"""How other people's files name and arrange the weights of a Learner."""

import itertools
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

# Weights that the reference lacks, and the options that add them.
ADDED_WEIGHTS = {"log_scale": "learn_scale", "inner_rates": "learn_inner_lr"}

# The ways to name a layer of a block, and the method whose files use each.
_BLOCK_NAMES = {
    "{block}.{layer}": "proto",
    "encoder.{block}.{layer}": "matching",
    "conv{ordinal}.{layer}": "maml",
    "{flat}": "proto",
    "encoder.{flat}": "matching",
}
# What DataParallel, a Lightning module and torch.compile put before every name.
_PREFIXES = ("", "module.", "model.", "_orig_mod.")
_PADDLE_STATISTICS = {"running_mean": "_mean", "running_var": "_variance"}

# The weights of Conv4, in a Learner's names.
BLOCK_WEIGHTS = [
    f"encoder.{block}.{name}"
    for block in range(4)
    for name in ("0.weight", "0.bias", "1.weight", "1.bias", "1.running_mean", "1.running_var")
]


@dataclass(frozen=True)
class Layout:
    """The default is a Learner's own layout."""

    torch: bool = False  # a linear weight is [out,in], not [in,out]
    blocks: str = "encoder.{block}.{layer}"
    prefix: str = ""
    paddle_statistics: bool = False
    linears: frozenset[str] = frozenset({"logits.weight"})
    torch_statistics: bool = False  # for Paddle's own BatchNorm layers too

    def of_layers(self, learner: Any) -> "Layout":
        """Also for the layers of Paddle's own that a plug-in has."""
        from paddle.nn import Linear

        own = (name for name, x in learner.named_sublayers() if isinstance(x, Linear))
        linears = frozenset(f"{name}.weight" for name in own)
        return replace(self, linears=linears, torch_statistics=self.torch)

    @classmethod
    def of_reference(cls, method: str, torch: bool) -> "Layout":
        """The layout of the reference's network for `method`, if it has one."""
        names = (blocks for blocks, owner in _BLOCK_NAMES.items() if owner == method)
        return cls(torch, next(names, cls.blocks))

    @classmethod
    def detect(cls, names: Collection[str], torch: bool) -> "Layout":
        """The layout that explains most of `names`, so that one bad key does not mislead it."""
        forms = itertools.product(_BLOCK_NAMES, _PREFIXES, (False, True))
        layouts = (cls(torch, *form) for form in forms)
        return max(layouts, key=lambda each: sum(each.name(n) in names for n in BLOCK_WEIGHTS))

    @property
    def usual_method(self) -> str:
        return _BLOCK_NAMES[self.blocks]

    def name(self, ours: str) -> str:
        """This layout's name for a Learner's weight."""
        for theirs, paddles in _PADDLE_STATISTICS.items() if self.torch_statistics else ():
            ours = re.sub(rf"(?<=\.){paddles}$", theirs, ours)
        if not (match := re.fullmatch(r"encoder\.(\d+)\.(\w+)(\..+)?", ours)):
            return self.prefix + ours
        block, layer, kind = int(match[1]), match[2], (match[3] or "")[1:]
        flat = 4 * block + int(layer) if layer.isdigit() else f"{block}.{layer}"
        place = self.blocks.format(block=block, layer=layer, ordinal=block + 1, flat=flat)
        kind = _PADDLE_STATISTICS.get(kind, kind) if self.paddle_statistics else kind
        return f"{self.prefix}{place}.{kind}".removesuffix(".")

    @property
    def transposed(self) -> frozenset[str]:
        return self.linears if self.torch else frozenset()

    def export(self, weights: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """A Learner's weights, or their gradients, in this layout."""
        return {
            self.name(name): np.ascontiguousarray(array.T) if name in self.transposed else array
            for name, array in weights.items()
        }

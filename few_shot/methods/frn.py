"""FRN (Wertheimer et al. 2021): a class is as likely as its maps rebuild the query's well."""

import math
from dataclasses import dataclass
from typing import ClassVar

from paddle import Tensor, nn

from few_shot.core.learner import State
from few_shot.core.registry import register_method
from few_shot.core.shots import EvenHanded
from few_shot.methods._subspaces import Classes, products, whiten
from few_shot.options import Options, option


@dataclass(frozen=True)
class FRNOptions(Options):
    temperature: float = option(0.05, "logits are divided by this, at first", minimum=1e-6)


@register_method("frn", options=FRNOptions, title="FRN")
class FRN(EvenHanded):
    wants_map = True
    learnt_options: ClassVar = {"temperature": "log_scale"}
    lead_share, most_kept = 1.05, 256  # A span grows with each example, the held-out ones too.

    def __init__(self, encoder: nn.Layer, options: FRNOptions) -> None:
        super().__init__(encoder, options)
        self.log_scale, self.log_ridge, self.log_gain = (
            self.new_parameter([1], nn.initializer.Constant(start))
            for start in (-math.log(options.temperature), 0.0, 0.0)
        )

    def skip_training(self) -> list[str]:
        return [name for name in super().skip_training() if not name.startswith("log_")]

    def fit(self, features: Tensor, labels: Tensor) -> State:
        channels, cells = features.shape[-3], math.prod(features.shape[-2:])
        classes = Classes.of(_cells(features).flatten(-2).astype("float64"), labels)
        rows = classes.rows.reshape([*classes.rows.shape[:-2], -1, channels])
        ridge = classes.counts() * (cells / channels) * self.log_ridge.astype("float64").exp()
        bases = whiten(rows, ridge)  # [..., K, R, C]: a cell q is rebuilt as gain·q·Wᵀ·W.
        state = {"bases": bases, "overlaps": products(bases, bases)}
        return {name: tensor.astype(features.dtype) for name, tensor in state.items()}

    def judge(self, state: State, features: Tensor) -> Tensor:
        """The squared error is expanded, so that no rebuilt map is ever held."""
        x, gain, bases = _cells(features), self.log_gain.exp(), state["bases"]
        tasks, (ways, _, channels) = list(bases.shape[:-3]), bases.shape[-3:]
        parts = products(x.reshape([*tasks, 1, -1, channels]), bases)  # [..., K, Q·cells, R]
        change = (parts * (parts @ state["overlaps"] * gain - 2 * parts)).sum(-1) * gain
        change = change.reshape([*tasks, ways, -1, x.shape[-2]]).mean(-1).swapaxes(-1, -2)
        errors = (x * x).sum(-1).mean(-1, keepdim=True) + change
        return errors * (self.log_scale.exp() / -channels)


def _cells(maps: Tensor) -> Tensor:
    """[..., C, h, w] -> [..., h·w, C]"""
    return maps.flatten(-2).swapaxes(-1, -2)

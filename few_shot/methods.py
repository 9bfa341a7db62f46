"""The table of methods, and their options. It imports no Paddle, so that `--help` is quick."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from few_shot.backbones import BackboneOptions
from few_shot.errors import FewShotError
from few_shot.options import Options, OptionsT, flag_name, option
from few_shot.settings import MAX_LSTM_LAYERS, MAX_STEPS, MAX_WAYS

__all__ = [
    "BackboneOptions",
    "BaselineOptions",
    "FEDSNetOptions",
    "MAMLOptions",
    "MahalanobisOptions",
    "MatchingOptions",
    "ProtoOptions",
]

DISTANCES = ("l2", "cosine", "dot")

_MAX_TRAIN_CLASSES = 100_000


def _temperature() -> float:
    return option(1.0, "logits are divided by this", minimum=1e-6)


@dataclass(frozen=True)
class DistanceOptions(Options):
    distance: str = option("l2", "how features are compared", choices=DISTANCES)
    temperature: float = _temperature()
    learn_scale: bool = option(False, "learn the temperature, starting from --temperature")


@dataclass(frozen=True)
class ProtoOptions(DistanceOptions):
    views: int = option(
        1, "outside training, also compare 4 rotations, or 8 with their mirrors", choices=(1, 4, 8)
    )


@dataclass(frozen=True)
class MatchingOptions(DistanceOptions):
    distance: str = option("cosine", "how features are compared", choices=DISTANCES)
    fce: bool = option(False, "MatchingNet's full-context embeddings")
    lstm_layers: int = option(1, "layers of FCE's support LSTM", minimum=1, maximum=MAX_LSTM_LAYERS)
    unrolling_steps: int = option(2, "steps of FCE's query LSTM", minimum=1, maximum=MAX_STEPS)


@dataclass(frozen=True)
class MAMLOptions(Options):
    k: int = option(5, "ways of MAML's head", minimum=2, maximum=MAX_WAYS)
    order: int = option(1, "2 differentiates through MAML's inner steps", choices=(1, 2))
    inner_lr: float = option(0.4, "learning rate of the inner steps", minimum=0)
    inner_train_steps: int = option(1, "inner steps in training", minimum=1, maximum=MAX_STEPS)
    inner_val_steps: int = option(3, "inner steps outside training", minimum=1, maximum=MAX_STEPS)
    inductive: bool = option(False, "normalise queries by the support set's statistics")
    learn_inner_lr: bool = option(False, "learn an inner rate for each tensor of weights")
    step_losses: bool = option(False, "train on the query loss after every inner step")


@dataclass(frozen=True)
class BaselineOptions(Options):
    temperature: float = _temperature()
    train_classes: int = option(
        0,
        "outputs of the baseline's pretraining head; train counts them itself",
        minimum=0,
        maximum=_MAX_TRAIN_CLASSES,
    )


@dataclass(frozen=True)
class MahalanobisOptions(Options):
    temperature: float = _temperature()


@dataclass(frozen=True)
class FEDSNetOptions(DistanceOptions):
    frequency: bool = option(True, "FEDSNet's gate on the fine detail of the feature map")
    subspaces: bool = option(True, "FEDSNet's two views of a class, in place of its prototype")
    noise: float = option(
        0.1, "deviation of FEDSNet's copies of a lone example, over its own", minimum=0, maximum=10
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.subspaces and self.distance != "l2":
            raise FewShotError(
                "FEDSNet's two views have distances of their own. "
                "Leave --distance out, or add --subspaces False."
            )


class Method(NamedTuple):
    title: str
    options: type[Options]
    learner: str  # "module:class". The class takes a backbone and the options.


METHODS = {
    "proto": Method("ProtoNet", ProtoOptions, "few_shot.proto:ProtoNet"),
    "matching": Method("MatchingNet", MatchingOptions, "few_shot.matching:MatchingNet"),
    "maml": Method("MAML", MAMLOptions, "few_shot.maml:MAML"),
    "baseline": Method("Baseline", BaselineOptions, "few_shot.baseline:Baseline"),
    "mahalanobis": Method("Mahalanobis", MahalanobisOptions, "few_shot.mahalanobis:Mahalanobis"),
    "fedsnet": Method("FEDSNet", FEDSNetOptions, "few_shot.fedsnet:FEDSNet"),
}

OPTION_CLASSES = [method.options for method in METHODS.values()]


def method_options(method: str, values: Mapping[str, Any]) -> Options:
    """The options of `method` among `values`. An option of another method is an error."""
    if method not in METHODS:
        raise FewShotError(f"--method must be one of {', '.join(METHODS)}, not {method!r}.")
    for name in values:
        owners = [key for key, entry in METHODS.items() if name in entry.options.names()]
        if owners and method not in owners:
            raise FewShotError(
                f"{flag_name(name)} belongs to --method {' and '.join(owners)}, not to {method}. "
                "Leave it out, or change the method."
            )
    return METHODS[method].options.pick(values)


def for_training(options: OptionsT, classes: int) -> OptionsT:
    """`options`, for a model that is to be trained on that many classes."""
    sized: dict[str, Any] = {"train_classes": classes}
    return replace(options, **sized) if "train_classes" in options.names() else options

"""The baseline (Chen et al. 2019, Tian et al. 2020): pretraining, then logistic regression."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import paddle
from paddle import Tensor, nn

from few_shot.core.episode import Episode
from few_shot.core.learner import (
    State,
    temperature_option,
)
from few_shot.core.logistic import best_temperature, fit_logistic
from few_shot.core.recipes import Occasion
from few_shot.core.registry import register_method
from few_shot.core.shots import EvenHanded
from few_shot.errors import FewShotError
from few_shot.ops.losses import cross_entropy
from few_shot.ops.tensors import to_tensor
from few_shot.options import Options, option

_FIRST_SCALE = 10.0
_AS_CLASSIFIER = {
    "k_train": 32,
    "q_train": 1,
    "optimiser": "adam",
    "lr": 5e-3,
    "weight_decay": 5e-4,
    "schedule": "cosine",
    "epochs": 40,
    "val_episodes": 200,
}
# Not for drawings: among their thousands of classes, its loss stays at that of a guess.
_SGD = {"optimiser": "sgd", "lr": 0.1}


@dataclass(frozen=True)
class BaselineOptions(Options):
    temperature: float = temperature_option()
    train_classes: int = option(
        0, "outputs of the pretraining head; train counts them itself", minimum=0, maximum=100_000
    )


@register_method("baseline", options=BaselineOptions, title="Baseline")
class Baseline(EvenHanded):
    recipes: ClassVar = {
        "reference": _AS_CLASSIFIER,
        "tuned": _AS_CLASSIFIER | {"distortion": 1.0, "mirrors": True, "epochs": 100},
    }
    takes_turns = False
    needs_classes = trains_on_features = True
    lead_share = 0.65

    def __init__(self, encoder: nn.Layer, options: BaselineOptions) -> None:
        super().__init__(encoder, options)
        if options.train_classes:
            self.class_weights = self.new_parameter(
                [options.train_classes, encoder.num_features],
                nn.initializer.Normal(std=encoder.num_features**-0.5),
            )
            start = nn.initializer.Constant(math.log(_FIRST_SCALE))
            self.class_log_scale = self.new_parameter([1], start)
            self.register_buffer("calibration", paddle.ones([1]))

    @classmethod
    def training_defaults(cls, occasion: Occasion) -> dict[str, Any]:
        usual = "sgd" if occasion.photos or "lr" in occasion.given else "adam"
        by_sgd = occasion.given.get("optimiser", usual) == "sgd" and not occasion.fine_tuning
        return super().training_defaults(occasion) | (_SGD if by_sgd else {})

    def fit(self, features: Tensor, labels: Tensor) -> State:
        """No gradient passes through the fit."""
        features = features.detach()
        centre = features.mean(-2, keepdim=True)
        weights, bias = fit_logistic(_unit(features - centre).numpy(), labels.numpy())
        fitted = {"weights": to_tensor(weights), "bias": to_tensor(bias)}
        return {"centre": centre, **fitted}

    def judge(self, state: State, features: Tensor) -> Tensor:
        logits = paddle.matmul(_unit(features - state["centre"]), state["weights"]) + state["bias"]
        if self.options.train_classes:
            logits = logits / self.calibration
        return logits * (1 / self.options.temperature)

    def loss(self, episode: Episode) -> tuple[Tensor, Tensor]:
        """On training classes, that of an ordinary classifier on all of the episode's images."""
        if episode.classes is None:
            return super().loss(episode)
        self._require_head()
        features = _unit(self.embed_episode(episode)) * self.class_log_scale.exp()
        logits = paddle.matmul(features, _unit(self.class_weights), transpose_y=True)
        ways = paddle.concat([episode.support_labels.argmax(-1), episode.query_labels], axis=1)
        loss = cross_entropy(logits, episode.classes.take_along_axis(ways, 1, broadcast=False))
        queries = logits.detach()[:, episode.support.shape[1] :]
        own = episode.classes.unsqueeze(1).tile([1, queries.shape[1], 1])
        return loss, queries.take_along_axis(own, 2, broadcast=False)

    def calibrate(self, logits: Iterable[Tensor], labels: np.ndarray) -> Iterable[Tensor]:
        self._require_head()
        joined = paddle.concat(list(logits))
        # Chosen for a --temperature of 1, so that the flag still softens or sharpens the answers.
        change = best_temperature(joined.numpy() * self.options.temperature, labels)
        paddle.assign(self.calibration * change, self.calibration)
        return [joined * (1 / change)]

    def _require_head(self) -> None:
        if not self.options.train_classes:
            raise FewShotError(
                "This baseline was built for use, and not for training. "
                "Set train_classes in its options to the number of training classes."
            )


def _unit(x: Tensor) -> Tensor:
    return x / ((x * x).sum(-1, keepdim=True) + 1e-30).sqrt()

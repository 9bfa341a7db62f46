"""Model-Agnostic Meta-Learning (Finn et al. 2017): weights that adapt in a few steps."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle import Tensor, nn

from few_shot.backbones._weights import linear
from few_shot.backbones.conv4 import Conv4
from few_shot.core.backbone import Backbone, Outcome
from few_shot.core.episode import Episode, FeatureEpisode
from few_shot.core.learner import Learner, State
from few_shot.core.recipes import Occasion
from few_shot.core.registry import BACKBONES, register_method
from few_shot.core.shots import are_equal, class_sizes, pulls, repeats_for
from few_shot.errors import FewShotError
from few_shot.methods._maml_graph import adapted_logits
from few_shot.ops.adaptation import inner_steps
from few_shot.ops.losses import balanced, cross_entropy, summed_cross_entropy
from few_shot.ops.stock import Moments, Statistics
from few_shot.ops.tensors import to_tensor
from few_shot.options import Options, option
from few_shot.settings import MAX_STEPS, MAX_WAYS

_REFERENCE = {
    "meta_batch_size": 32,
    "q_train": 1,
    "q_val": 1,
    "epochs": 50,
    "schedule": "loss-plateau",
    "halve_after": 10,
    "val_episodes": 320,
}
_REFERENCE_FROM_20_WAYS = {
    "inner_lr": 0.1,
    "inner_train_steps": 5,
    "inner_val_steps": 5,
    "meta_batch_size": 16,
    "val_episodes": 160,
}
# A photo has 25 times a drawing's features, and a step at the drawings' rate overshoots as much.
_GENTLE_RATE = 0.01
_TUNED = {
    "order": 2,
    "inner_train_steps": 2,
    "inner_val_steps": 2,
    "learn_inner_lr": True,
    "step_losses": True,
    "meta_batch_size": 16,
    "q_train": 1,
    "q_val": 1,
    "distortion": 1.0,
    "mirrors": True,
    "alphabet_ways": 3,
    "lr": 2e-3,
    "schedule": "cosine",
    "epochs": 10,
    "episodes_per_epoch": 200,
    "val_episodes": 2000,
}


@dataclass(frozen=True)
class MAMLOptions(Options):
    k: int = option(5, "ways of the head", minimum=2, maximum=MAX_WAYS)
    order: int = option(1, "2 differentiates through the inner steps", choices=(1, 2))
    inner_lr: float = option(0.4, "learning rate of the inner steps", minimum=0)
    inner_train_steps: int = option(1, "inner steps in training", minimum=1, maximum=MAX_STEPS)
    inner_val_steps: int = option(3, "inner steps outside training", minimum=1, maximum=MAX_STEPS)
    inductive: bool = option(False, "normalise queries by the support set's statistics")
    learn_inner_lr: bool = option(False, "learn an inner rate for each tensor of weights")
    step_losses: bool = option(False, "train on the query loss after every inner step")
    zero_head: bool = option(False, "start each task's head from zeros, and do not train it")


@register_method("maml", options=MAMLOptions, title="MAML")
class MAML(Learner):
    """On a frozen backbone only the head adapts, which is ANIL (Raghu et al. 2020)."""

    recipes: ClassVar = {"reference": _REFERENCE, "tuned": _TUNED}
    ways_option = "k"
    learnt_options: ClassVar = {"inner_lr": "inner_rates"}
    expects_even_queries = True
    takes_features = trains_on_features = True

    def __init__(
        self, encoder: Backbone, options: MAMLOptions, head: nn.Linear | None = None
    ) -> None:
        if not isinstance(encoder, Backbone):
            raise FewShotError(BACKBONES.unregistered(encoder))
        super().__init__(encoder, options)
        self._adapts_backbone = bool(self._backbone_weights())
        self._normalises = self._adapts_backbone and bool(encoder.norms())
        self.takes_features = self.takes_features and not self._adapts_backbone
        self.adapts_in_graph = not self._adapts_backbone or type(encoder) is Conv4
        self.adapts_in_graph &= type(self) is MAML  # A subclass's steps may be others.
        self.transductive = self._normalises and not options.inductive
        if options.order == 2 and self._adapts_backbone:
            encoder.require_second_derivatives()
        self.logits = linear(encoder.num_features, options.k) if head is None else head
        # Also in the file, for a program that knows nothing of the option.
        for weight in self.logits.parameters() if options.zero_head and head is None else ():
            weight.set_value(paddle.zeros_like(weight))
        if options.learn_inner_lr:
            count = len(self._backbone_weights()) + len(self.logits.parameters())
            self.inner_rates = self.new_parameter(
                [count], nn.initializer.Constant(options.inner_lr)
            )

    @classmethod
    def training_defaults(cls, occasion: Occasion) -> dict[str, Any]:
        many = occasion.recipe == "reference" and occasion.given.get("k", 0) >= 20
        values = super().training_defaults(occasion) | (_REFERENCE_FROM_20_WAYS if many else {})
        if occasion.photos or occasion.fine_tuning:
            values["inner_lr"] = _GENTLE_RATE
        return values | ({"meta_batch_size": 2} if occasion.fine_tuning else {})

    def require_ways(self, ways: int) -> None:
        if ways > self.options.k:
            raise FewShotError(
                f"This MAML model has a head for {self.options.k} classes, and cannot tell {ways} "
                f"apart. Use fewer classes, or train a model with --k {ways}."
            )

    def adapt(self, support: Tensor, labels: Tensor) -> State:
        return self.summarise(self._inputs(support), labels)

    def classify(self, state: State, query: Tensor) -> Tensor:
        return self.score(state, self._inputs(query))

    def summarise(self, features: Tensor, labels: Tensor) -> State:
        """One task. Where the backbone adapts, the "features" are images, here and in `score`."""
        features, weights = self._adapted_to_one(features, labels)
        weights = [weight[0] for weight in weights]
        state = {f"weight{index}": weight for index, weight in enumerate(weights)}
        for index, moments in enumerate(
            self._run(features, weights)[1].moments if self._normalises else ()
        ):
            state[f"mean{index}"], state[f"variance{index}"] = moments
        return state

    def score(self, state: State, features: Tensor) -> Tensor:
        def series(name: str) -> list[Tensor]:
            return [state[f"{name}{i}"] for i in range(len(state)) if f"{name}{i}" in state]

        moments = [Moments(*pair) for pair in zip(series("mean"), series("variance"), strict=True)]
        return self._run(features, series("weight"), moments)[0]

    def traced_logits(self, support: Tensor, labels: Tensor, query: Tensor) -> Tensor:
        """What `adapt` and then `classify` give, in forward operations alone."""
        weights = [*self._backbone_weights(), *self._head()]
        task = self._inputs(support), labels, self._inputs(query)
        return adapted_logits(
            weights, self._rates(len(weights)), self.options.inner_val_steps, task
        )

    def forward_alone(self, episode: Episode) -> Tensor:
        return self.forward(episode, alone=True)

    def forward(self, episode: Episode, alone: bool = False) -> Tensor:
        episode = self._as_inputs(episode)
        if self.training or are_equal(episode.support_labels):
            *_, weights = self._adapted(episode.support, episode.support_labels)
            return self._query_logits(episode.support, episode.query, weights, alone)
        logits = []
        for support, labels, query in zip(*(x.unbind() for x in episode[:3]), strict=True):
            support, weights = self._adapted_to_one(support, labels)
            logits.append(self._query_logits(support[None], query[None], weights, alone))
        return paddle.concat(logits)

    def loss(self, episode: Episode) -> tuple[Tensor, Tensor]:
        if not (self.training and self.options.step_losses):
            return super().loss(episode)
        episode = self._as_inputs(episode)
        steps = self._adapted(episode.support, episode.support_labels)
        logits = [self._query_logits(episode.support, episode.query, weights) for weights in steps]
        losses = [cross_entropy(each, episode.query_labels) for each in logits]
        return paddle.stack(losses).mean(), logits[-1]

    def _adapted_to_one(self, support: Tensor, labels: Tensor) -> tuple[Tensor, list[Tensor]]:
        """One task of any shots -> its inputs as BatchNorm counts them, and the weights [1,…]."""
        sizes = None if self.training or are_equal(labels) else class_sizes(labels)
        if sizes is not None and self._normalises:
            repeats = repeats_for(sizes).numpy()[:, 0].astype(np.int64)
            order = to_tensor(np.arange(len(labels)).repeat(repeats))
            support, labels, sizes = (x.index_select(order) for x in (support, labels, sizes))
        *_, weights = self._adapted(support[None], labels[None], sizes)
        return support, weights

    def _head(self) -> list[Tensor]:
        return [0 * p if self.options.zero_head else p for p in self.logits.parameters()]

    def _backbone_weights(self) -> list[Tensor]:
        return [] if self.encoder.frozen else self.encoder.adaptable_weights()

    def _inputs(self, images: Tensor) -> Tensor:
        """Images [..., C, H, W], after any work that the inner steps cannot change."""
        if self._adapts_backbone:
            return images
        if images.ndim == 4:
            return self.encoder(images)
        return self.encoder(images.flatten(0, 1)).reshape([*images.shape[:2], -1])

    def _as_inputs(self, episode: Episode) -> Episode:
        if isinstance(episode, FeatureEpisode):
            return episode
        support, query = map(self._inputs, (episode.support, episode.query))
        return episode._replace(support=support, query=query)

    def _run(
        self, x: Tensor, weights: list[Tensor], statistics: Statistics = None
    ) -> tuple[Tensor, Outcome]:
        """Logits [..., N, K], on the backbone's `weights` and then the head's weight and bias."""
        *body, head, bias = weights
        done = (
            self.encoder.run_with(x, body, statistics) if body else Outcome(x, [], lambda _: None)
        )
        return paddle.matmul(done.features, head) + bias.reshape([*bias.shape[:-1], 1, -1]), done

    def _adapted(
        self, support: Tensor, labels: Tensor, sizes: Tensor | None = None
    ) -> Iterator[list[Tensor]]:
        """The weights [T,…] after each inner step on inputs [T,S,…] and labels [T,S,K].

        `sizes` [S,1] is for one task of unequal shots: its classes' sizes before any repeats.
        """
        options, ways = self.options, labels.shape[-1]
        self.require_ways(ways)
        # With fewer classes than the head has, its spare outputs take no part.
        head = [p if ways == options.k else p[..., :ways] for p in self._head()]
        weights = [*self._backbone_weights(), *head]
        labels = labels.astype(head[0].dtype)
        targets = balanced(labels)
        track, order = self.training, options.order if self.training else 1
        # Counting the images spares stock Paddle's BatchNorm, whose second derivative is very slow.
        statistics = support.shape[1] if order == 2 else None

        def loss_of(weights: list[Tensor]) -> Tensor:
            nonlocal track
            logits, outcome = self._run(support, weights, statistics)
            if track:  # Only the first pass runs on the weights that `embed` will use.
                outcome.track(outcome.moments)
                track = False
            if sizes is None:
                return summed_cross_entropy(logits, targets)
            shares = F.softmax(logits.detach())[0]
            return summed_cross_entropy(logits, targets * pulls(shares, labels[0], sizes))

        steps = options.inner_train_steps if self.training else options.inner_val_steps
        return inner_steps(
            loss_of, weights, support.shape[0], self._rates(len(weights)), steps, order
        )

    def _rates(self, count: int) -> list[Any]:
        learnt = self.options.learn_inner_lr
        return self.inner_rates.split(count) if learnt else [self.options.inner_lr] * count

    def _query_logits(
        self, support: Tensor, query: Tensor, weights: list[Tensor], alone: bool = False
    ) -> Tensor:
        if (self.transductive and not alone) or not self._normalises:
            return self._run(query, weights)[0]
        shots = support.shape[1]
        images = paddle.concat([support, query], axis=1)
        return self._run(images, weights, shots)[0][:, shots:]

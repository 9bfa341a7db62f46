"""Model-Agnostic Meta-Learning (Finn et al. 2017): weights that adapt in a few steps."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import paddle
import paddle.nn.functional as F
from paddle import Tensor, nn

from few_shot.core.episode import Episode
from few_shot.core.learner import Learner, State
from few_shot.core.reference_step import descend
from few_shot.errors import FewShotError
from few_shot.methods import MAMLOptions
from few_shot.models.adaptable import adaptable
from few_shot.models.classifier import FewShotClassifier
from few_shot.models.layers import linear
from few_shot.ops.adaptation import inner_steps
from few_shot.ops.losses import cross_entropy, summed_cross_entropy
from few_shot.ops.stock import tie
from few_shot.ops.types import Moments

__all__ = ["meta_gradient_step"]

LossFunction = Callable[[Tensor, Tensor], Tensor]


class MAML(Learner):
    def __init__(
        self, encoder: nn.Layer, options: MAMLOptions, head: nn.Linear | None = None
    ) -> None:
        super().__init__(encoder)
        self.options = options
        self._network = adaptable(encoder)
        self.transductive = self._network.uses_batch_statistics() and not options.inductive
        self.logits = linear(encoder.num_features, options.k) if head is None else head
        if options.learn_inner_lr:
            self.inner_rates = self.create_parameter(
                [len(self._network.weights()) + len(self.logits.parameters())],
                dtype=paddle.get_default_dtype(),
                default_initializer=nn.initializer.Constant(options.inner_lr),
            )

    def require_ways(self, ways: int) -> None:
        if ways > self.options.k:
            raise FewShotError(
                f"This MAML model has a head for {self.options.k} classes, and cannot tell {ways} "
                f"apart. Use fewer classes, or train a model with --k {ways}."
            )

    def adapt(self, support: Tensor, labels: Tensor) -> State:
        support = self._network.inputs(support)
        *_, weights = self._adapted(support[None], labels[None])
        weights = [weight[0] for weight in weights]
        state = {f"weight{index}": weight for index, weight in enumerate(weights)}
        if self._network.uses_batch_statistics():
            for index, moments in enumerate(self._network.run(support, weights).moments):
                state[f"mean{index}"], state[f"variance{index}"] = moments
        return state

    def classify(self, state: State, query: Tensor) -> Tensor:
        def series(name: str) -> list[Tensor]:
            return [state[f"{name}{i}"] for i in range(len(state)) if f"{name}{i}" in state]

        moments = [Moments(*pair) for pair in zip(series("mean"), series("variance"), strict=True)]
        return self._network.run(self._network.inputs(query), series("weight"), moments).logits

    def forward(self, episode: Episode) -> Tensor:
        episode = self._as_inputs(episode)
        *_, weights = self._adapted(episode.support, episode.support_labels)
        return self._query_logits(episode, weights)

    def loss(self, episode: Episode) -> tuple[Tensor, Tensor]:
        if not (self.training and self.options.step_losses):
            return super().loss(episode)
        episode = self._as_inputs(episode)
        steps = self._adapted(episode.support, episode.support_labels)
        logits = [self._query_logits(episode, weights) for weights in steps]
        losses = [cross_entropy(each, episode.query_labels) for each in logits]
        return paddle.stack(losses).mean(), logits[-1]

    def _as_inputs(self, episode: Episode) -> Episode:
        support, query = map(self._network.inputs, (episode.support, episode.query))
        return episode._replace(support=support, query=query)

    def _adapted(self, support: Tensor, labels: Tensor) -> Iterator[list[Tensor]]:
        """The weights [T,…] after each inner step on inputs [T,S,…] and labels [T,S,K]."""
        options, ways = self.options, labels.shape[-1]
        self.require_ways(ways)
        # With fewer classes than the head has, its spare outputs take no part.
        head = [p if ways == options.k else p[..., :ways] for p in self.logits.parameters()]
        weights = [*self._network.weights(), *head]
        labels = labels.astype(head[0].dtype)
        track, order = self.training, options.order if self.training else 1
        # Counting the images spares stock Paddle's BatchNorm, whose second derivative is very slow.
        statistics = support.shape[1] if order == 2 else None

        def loss_of(weights: list[Tensor]) -> Tensor:
            nonlocal track
            outcome = self._network.run(support, weights, statistics)
            if track:  # Only the first pass runs on the weights that `embed` will use.
                outcome.track()
                track = False
            return summed_cross_entropy(outcome.logits, labels)

        learnt = options.learn_inner_lr
        rates = (
            self.inner_rates.split(len(weights)) if learnt else [options.inner_lr] * len(weights)
        )
        steps = options.inner_train_steps if self.training else options.inner_val_steps
        return inner_steps(loss_of, weights, support.shape[0], rates, steps, order)

    def _query_logits(self, episode: Episode, weights: list[Tensor]) -> Tensor:
        if self.transductive or not self._network.uses_batch_statistics():
            return self._network.run(episode.query, weights).logits
        shots = episode.support.shape[1]
        images = paddle.concat([episode.support, episode.query], axis=1)
        return self._network.run(images, weights, statistics=shots).logits[:, shots:]


def meta_gradient_step(
    model: nn.Layer,
    optimiser: paddle.optimizer.Optimizer,
    loss_fn: LossFunction,
    x: Tensor,
    y: Tensor,
    n_shot: int,
    k_way: int,
    q_queries: int,
    order: int,
    inner_train_steps: int,
    inner_lr: float,
    train: bool,
    device: object = None,
) -> tuple[Tensor, Tensor]:
    """Tasks x [T,k*(n+q),C,H,W] -> the loss, and the queries' probabilities [T*k*q,k].

    It is transductive, and the labels follow from the order of `x`, so `y` is not read. `model` is
    a FewShotClassifier, or any layer with `functional_forward`, whose tasks then run one by one.
    """
    steps = inner_train_steps
    options = MAMLOptions(k_way, order, float(inner_lr), steps, inner_val_steps=steps)
    episode = Episode.from_batch(x, n_shot, k_way, q_queries)
    network: Callable[[Episode], Tensor]
    if _is_plain_cross_entropy(loss_fn) and _is_plain_classifier(model, k_way):
        network = learner = MAML(nn.Sequential(*model.blocks()), options, model.logits)
        learner.train() if train else learner.eval()
    else:
        network = partial(_task_by_task, model, loss_fn, options)
    with paddle.set_grad_enabled(train):
        logits = network(episode)
        pairs = zip(logits.unbind(), episode.query_labels.unbind(), strict=True)
        loss = paddle.stack([loss_fn(*pair) for pair in pairs]).mean()
        if train:
            descend(optimiser, loss)
    return loss.detach(), F.softmax(logits.detach().flatten(0, 1))


def _is_plain_classifier(model: nn.Layer, ways: int) -> bool:
    return type(model) is FewShotClassifier and model.logits.weight.shape[1] == ways


def _is_plain_cross_entropy(loss_fn: Any) -> bool:
    if type(loss_fn) is not nn.CrossEntropyLoss:
        return loss_fn is F.cross_entropy
    plain = loss_fn.weight is None and loss_fn.use_softmax and not loss_fn.label_smoothing
    return plain and loss_fn.reduction == "mean"


def _task_by_task(
    model: nn.Layer, loss_fn: LossFunction, options: MAMLOptions, episode: Episode
) -> Tensor:
    """The queries' logits [T,Q,K], for a network or a loss of the caller's own."""
    names, start = zip(*model.named_parameters(), strict=True)
    labels = episode.support_labels[0].argmax(-1)

    def run(images: Tensor, weights: list[Tensor]) -> Tensor:
        own = [weight.reshape(weight.shape[1:]) for weight in weights]
        return model.functional_forward(tie(images, own[0]), dict(zip(names, own, strict=True)))

    def loss_of(images: Tensor, weights: list[Tensor]) -> Tensor:
        logits = run(images, weights)
        if not _is_plain_cross_entropy(loss_fn):
            return loss_fn(logits, labels)
        one_hot = F.one_hot(labels, logits.shape[-1]).astype(logits.dtype)
        return summed_cross_entropy(logits.reshape([1, *logits.shape]), one_hot)

    rates, logits = [options.inner_lr] * len(start), []
    for support, query in zip(episode.support.unbind(), episode.query.unbind(), strict=True):
        steps = options.inner_train_steps
        *_, weights = inner_steps(partial(loss_of, support), start, 1, rates, steps, options.order)
        logits.append(run(query, weights))
    return paddle.stack(logits)

"""One step of a run, in the forms that `fit` takes."""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import paddle
from paddle import Tensor
from paddle.optimizer import Optimizer

from few_shot.callbacks.base import Callback, Logs
from few_shot.core.drawing import places_by_way
from few_shot.core.episode import Episode
from few_shot.core.learner import Learner, MetricLearner, checked_loss, total_of
from few_shot.core.weights import stored_tensors
from few_shot.errors import FewShotError
from few_shot.metrics import categorical_accuracy
from few_shot.ops.losses import cross_entropy
from few_shot.ops.shortcut import first_order_only
from few_shot.ops.tensors import to_tensor
from few_shot.train.flags import TrainOptions
from few_shot.train.ranks import Ranks


def with_labels(episode: Episode) -> tuple[Episode, Tensor]:
    """`fit`'s `prepare_batch`."""
    return episode, episode.query_labels


class LossParts(Callback):
    """Logs the epoch's mean of each named part of the loss, as `loss_NAME`."""

    def on_epoch_begin(self, epoch: int, logs: Logs) -> None:
        self._values: dict[str, list[Tensor]] = defaultdict(list)

    def add(self, parts: Mapping[str, Tensor]) -> None:
        for name, value in parts.items():
            self._values[f"loss_{name}"].append(value.detach())

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        logs.update({name: paddle.stack(each).mean().item() for name, each in self._values.items()})


def episode_step(
    learner: Learner,
    optimiser: Optimizer,
    loss_fn: Any,
    episode: Episode,
    labels: Tensor,
    *,
    options: TrainOptions,
    ranks: Ranks,
    parts: LossParts | None = None,
) -> tuple[Tensor, Tensor]:
    """`fit`'s `fit_function`: one step on the learner's own loss. Returns it and logits [T,Q,K]."""

    def loss_of(episode: Episode) -> tuple[Tensor, Tensor]:
        found = loss_in_turns(learner, episode) if options.take_turns else learner.loss(episode)
        loss, logits = checked_loss(found, options.method)
        if parts and isinstance(loss, Mapping):
            parts.add(loss)
        return total_of(loss), logits

    # A head that sees only features cannot differentiate the backbone a second time.
    with first_order_only(learner.takes_features and learner.trains_on_features):
        if options.shards > 1:
            loss, logits = backward_in_shards(learner, loss_of, episode, options.shards, ranks)
        else:
            loss, logits = loss_of(episode)
            loss.backward()
    if loss.stop_gradient and options.shards == 1:
        raise FewShotError(
            f"No gradient reaches the weights from the loss of {options.method}. Train with "
            f"another method, and give that model --method {options.method}."
        )
    optimiser.step()
    optimiser.clear_grad(set_to_zero=False)
    # Detached, so that this step's activations are free before the next step makes its own.
    return loss.detach(), logits.detach()


def loss_in_turns(learner: MetricLearner, episode: Episode) -> tuple[Tensor, Tensor]:
    """As `learner.loss`, averaged over n+q episodes in which the images take turns as examples.

    They share one pass through the backbone. The logits [T,Q,K] are those of `episode` itself.
    """
    tasks, shots, ways = episode.support_labels.shape
    features = learner.embed_episode(episode)
    turns = features.shape[1] // ways
    support, query = (
        features.index_select(order, 1).reshape([tasks * turns, -1, *features.shape[2:]])
        for order in _orders_in_turns(ways, shots // ways, turns, paddle.get_device())
    )
    state = learner.summarise(support, episode.support_labels.repeat_interleave(turns, 0))
    logits = learner.score(state, query)
    loss = cross_entropy(logits, episode.query_labels.repeat_interleave(turns, 0))
    return loss, logits.detach()[::turns]


@functools.lru_cache(maxsize=1)
def _orders_in_turns(ways: int, shots: int, turns: int, device: str) -> list[Tensor]:
    """Where every turn's examples, and its queries, lie in an episode. Kept on the `device`."""
    by_class = places_by_way(ways, shots, turns)
    rolled = np.stack([np.roll(by_class, -turn, axis=1) for turn in range(turns)])
    return [to_tensor(part.ravel()) for part in np.split(rolled, [shots], axis=-1)]


def accuracy(labels: Tensor, logits: Tensor) -> float:
    """`fit`'s metric: `categorical_accuracy`, under the name of its column in the log."""
    return categorical_accuracy(labels, logits)


LossOf = Callable[[Episode], tuple[Tensor, Tensor]]


def backward_in_shards(
    learner: Learner, loss_of: LossOf, episode: Episode, shards: int, ranks: Ranks
) -> tuple[Tensor, Tensor]:
    """Leave in `learner` the gradients and running statistics, averaged over all `shards`.

    `episode` holds this rank's tasks. Returns their mean loss and their logits [T,Q,K].
    """
    own, stored = shards // ranks.size, stored_tensors(learner)
    moving = [
        x
        for name, x in stored.items()
        if not (learner.encoder.frozen and name.startswith("encoder."))
    ]
    statistics = [x for x in moving if x.stop_gradient and x.is_floating_point()]
    before = [buffer.clone() for buffer in statistics]
    changes = [paddle.zeros_like(buffer) for buffer in statistics]
    losses, logits = [], []
    for shard in _split(episode, own):
        loss, answers = loss_of(shard)
        (loss / own).backward()
        losses.append(loss.detach())
        logits.append(answers.detach())
        for index, (buffer, start) in enumerate(zip(statistics, before, strict=True)):
            changes[index] += (buffer - start) / own
            paddle.assign(start, buffer)

    weights = [weight for weight in learner.parameters() if weight.grad is not None]
    means = ranks.average([*changes, *(weight.grad for weight in weights)])
    for buffer, change in zip(statistics, means[: len(changes)], strict=True):
        paddle.assign(buffer + change, buffer)
    for weight, gradient in zip(weights, means[len(changes) :], strict=True):
        weight.grad = gradient
    return paddle.stack(losses).mean(), paddle.concat(logits)


def _split(episode: Episode, parts: int) -> Iterator[Episode]:
    columns = ([field] * parts if field is None else field.split(parts) for field in episode)
    return (type(episode)(*fields) for fields in zip(*columns, strict=True))

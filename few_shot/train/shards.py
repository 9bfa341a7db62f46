"""A step whose episodes are split into shards, each with a pass and batch statistics of its own.

The result depends on the number of shards, and not on how many processes share them.
"""

from collections.abc import Callable, Iterator

import paddle
from paddle import Tensor

from few_shot.core.episode import Episode
from few_shot.core.learner import Learner
from few_shot.train.ranks import Ranks

LossOf = Callable[[Episode], tuple[Tensor, Tensor]]


def backward_in_shards(
    learner: Learner, loss_of: LossOf, episode: Episode, shards: int, ranks: Ranks
) -> tuple[Tensor, Tensor]:
    """Leave in `learner` the gradients and running statistics, averaged over all `shards`.

    `episode` holds this rank's tasks. Returns their mean loss and their logits [T,Q,K].
    """
    own, stored = shards // ranks.size, learner.state_dict()
    statistics = [buffer for name, buffer in learner.named_buffers() if name in stored]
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
    return (Episode(*fields) for fields in zip(*columns, strict=True))

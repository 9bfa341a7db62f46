"""What the reference's step functions share."""

from collections.abc import Callable

import paddle
from paddle import Tensor, nn

from few_shot.core.episode import Episode
from few_shot.core.learner import Learner
from few_shot.ops.losses import log_softmax


def descend(
    optimiser: paddle.optimizer.Optimizer, loss: Tensor, clipped: list[Tensor] | None = None
) -> None:
    """One optimiser step, with the joint gradient norm of `clipped` held to 1."""
    optimiser.clear_grad()
    loss.backward()
    if clipped:
        nn.utils.clip_grad_norm_(clipped, 1.0)
    optimiser.step()


def metric_step(
    learner: Learner,
    optimiser: paddle.optimizer.Optimizer,
    loss_fn: Callable[[Tensor, Tensor], Tensor],
    episode: Episode,
    labels: Tensor,
    train: bool,
    clip: bool = False,
) -> tuple[Tensor, Tensor]:
    """The loss on the queries' log-probabilities, and their probabilities [Q,K]."""
    learner.train() if train else learner.eval()
    with paddle.set_grad_enabled(train):
        log_probabilities = log_softmax(learner(episode).flatten(0, 1))
        loss = loss_fn(log_probabilities, labels)
        if train:
            descend(optimiser, loss, learner.parameters() if clip else None)
    return loss.detach(), log_probabilities.detach().exp()

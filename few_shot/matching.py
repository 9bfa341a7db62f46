"""Matching Networks (Vinyals et al. 2016): a class's probability is the attention on its images."""

from collections.abc import Callable

import paddle
from paddle import Tensor, nn

from few_shot.core.episode import Episode
from few_shot.core.learner import DistanceLearner, State
from few_shot.core.reference_step import metric_step
from few_shot.errors import FewShotError
from few_shot.methods import MatchingOptions
from few_shot.models.context import MatchingNetwork, QueryContext, SupportContext
from few_shot.settings import MAX_CHANNELS

__all__ = ["matching_net_episode", "matching_net_predictions"]

_EMPTY_SLOT = -1e30


class MatchingNet(DistanceLearner):
    options: MatchingOptions

    def __init__(
        self,
        encoder: nn.Layer,
        options: MatchingOptions,
        context: tuple[SupportContext, QueryContext] | None = None,
    ) -> None:
        """With FCE, `context` gives existing layers g and f in place of new ones."""
        super().__init__(encoder, options)
        if options.fce:
            self.g, self.f = context or _new_context(encoder.num_features, options)

    def summarise(self, features: Tensor, labels: Tensor) -> State:
        if self.options.fce:
            features = self.g(features)
        # Each class gets n slots, as many as the largest has images, so that a class's attention
        # can be summed in the log domain, where a confident mistake keeps its gradient.
        labels = labels.astype(features.dtype)
        counts = labels.sum(-2).unsqueeze(-1)  # [..., K, 1]
        slots = paddle.arange(counts.max().astype("int64")).astype(features.dtype) + 1  # [n]
        ranks = (labels.cumsum(-2) * labels).unsqueeze(-1)  # [..., S, K, 1]
        placement = (ranks == slots).astype(features.dtype).flatten(-2)  # [..., S, K*n]
        return {
            "support": features,
            "slots": paddle.matmul(placement, features, transpose_x=True),
            "log_shares": (slots > counts).astype(features.dtype) * _EMPTY_SLOT - counts.log(),
        }

    def score(self, state: State, features: Tensor) -> Tensor:
        if self.options.fce:
            features = self.f(state["support"], features)
        log_shares = state["log_shares"].unsqueeze(-3)  # [..., 1, K, n]
        logits = self.similarity(features, state["slots"])
        # While a graph is traced, `.shape` gives -1 for a free size.
        ways = (log_shares.shape if paddle.in_dynamic_mode() else paddle.shape(log_shares))[-2]
        logits = logits.reshape([*[0] * (logits.ndim - 1), ways, -1]) + log_shares
        peak = logits.detach().max(-1, keepdim=True)
        return (logits - peak).exp().sum(-1).log() + peak.squeeze(-1)


def _new_context(size: int, options: MatchingOptions) -> tuple[SupportContext, QueryContext]:
    if size > MAX_CHANNELS:
        raise FewShotError(
            f"FCE takes at most {MAX_CHANNELS} features, and this backbone gives {size}. "
            "Use smaller images or a smaller --width, or leave --fce out."
        )
    return SupportContext(size, options.lstm_layers), QueryContext(size, options.unrolling_steps)


def matching_net_predictions(attention: Tensor, n: int, k: int, q: int) -> Tensor:
    """Attention [k*q,k*n] on a support set sorted by class -> probabilities [k*q,k]."""
    if list(attention.shape) != [k * q, k * n]:
        raise FewShotError(
            f"The attention must have the shape {[k * q, k * n]}, not {list(attention.shape)}."
        )
    return attention.reshape([k * q, k, n]).sum(-1)


def matching_net_episode(
    model: MatchingNetwork,
    optimiser: paddle.optimizer.Optimizer,
    loss_fn: Callable[[Tensor, Tensor], Tensor],
    x: Tensor,
    y: Tensor,
    n_shot: int,
    k_way: int,
    q_queries: int,
    distance: str,
    fce: bool,
    train: bool,
) -> tuple[Tensor, Tensor]:
    """One episode x [k*(n+q),C,H,W] -> the loss, and the queries' probabilities [k*q,k]."""
    if fce and not hasattr(model, "g"):
        raise FewShotError("fce=True needs a MatchingNetwork that was also built with fce=True.")
    context = (model.g, model.f) if fce else None
    learner = MatchingNet(model.encoder, MatchingOptions(distance, fce=bool(fce)), context)
    episode = Episode.from_batch(x, n_shot, k_way, q_queries)
    return metric_step(learner, optimiser, loss_fn, episode, y, train, clip=True)

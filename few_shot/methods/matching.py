"""Matching Networks (Vinyals et al. 2016): a class's probability is the attention on its images."""

from dataclasses import dataclass
from typing import ClassVar

import paddle
from paddle import Tensor, nn

from few_shot.core.learner import State, distance_option
from few_shot.core.recipes import TUNED_COSINE
from few_shot.core.registry import register_method
from few_shot.errors import FewShotError
from few_shot.methods._steadying import SteadyLearner, SteadyOptions
from few_shot.options import option
from few_shot.settings import MAX_CHANNELS, MAX_LSTM_LAYERS, MAX_STEPS

_EMPTY_SLOT = -1e30
_REFERENCE = {
    "distance": "cosine",
    "k_train": 5,
    "q_train": 15,
    "epochs": 100,
    "schedule": "accuracy-plateau",
    "halve_after": 20,
    "clip_norm": 1.0,
}


@dataclass(frozen=True)
class MatchingOptions(SteadyOptions):
    distance: str = distance_option("cosine")
    fce: bool = option(False, "full-context embeddings")
    lstm_layers: int = option(1, "layers of FCE's support LSTM", minimum=1, maximum=MAX_LSTM_LAYERS)
    unrolling_steps: int = option(2, "steps of FCE's query LSTM", minimum=1, maximum=MAX_STEPS)


class SupportContext(nn.Layer):
    """FCE's g: each support feature gains the two outputs of a bidirectional LSTM over the set."""

    def __init__(self, size: int, layers: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(size, size, layers, direction="bidirectional")

    def forward(self, support: Tensor) -> Tensor:
        """[S,F] or [T,S,F] -> the same shape"""
        outputs = self.lstm(support)[0] if support.ndim == 3 else self.lstm(support[None])[0][0]
        forwards, backwards = outputs.split(2, axis=-1)
        return support + forwards + backwards


class QueryContext(nn.Layer):
    """FCE's f: an LSTM cell that refines each query while attending to the support set."""

    def __init__(self, size: int, unrolling_steps: int) -> None:
        super().__init__()
        self.unrolling_steps = unrolling_steps
        self.lstm_cell = nn.LSTMCell(size, size)

    def forward(self, support: Tensor, queries: Tensor) -> Tensor:
        """[..., S, F] and [..., Q, F] -> [..., Q, F]"""
        rows = queries.flatten(0, -2)
        refined, cell = queries, paddle.zeros_like(rows)
        for _ in range(self.unrolling_steps):
            attention = nn.functional.softmax(paddle.matmul(refined, support, transpose_y=True))
            # The paper concatenates the readout. The reference adds it, and its weights must load.
            hidden = refined + paddle.matmul(attention, support)
            _, (hidden, cell) = self.lstm_cell(rows, (hidden.flatten(0, -2), cell))
            refined = queries + (hidden if queries.ndim == 2 else hidden.reshape(queries.shape))
        return refined


@register_method("matching", options=MatchingOptions, title="MatchingNet")
class MatchingNet(SteadyLearner):
    recipes: ClassVar = {"reference": _REFERENCE, "tuned": TUNED_COSINE}
    classes_apart = True

    def __init__(
        self,
        encoder: nn.Layer,
        options: MatchingOptions,
        context: tuple[SupportContext, QueryContext] | None = None,
    ) -> None:
        """With FCE, `context` gives existing layers g and f in place of new ones."""
        super().__init__(encoder, options)
        self.reads_order = options.fce
        if options.fce:
            self.classes_apart = False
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

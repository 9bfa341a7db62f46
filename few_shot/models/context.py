"""MatchingNet's full-context embeddings (FCE), and the reference's network that holds them."""

import paddle
from paddle import Tensor, nn

from few_shot.models.conv4 import get_few_shot_encoder


class SupportContext(nn.Layer):
    """g: each support feature gains the two outputs of a bidirectional LSTM over the set."""

    def __init__(self, size: int, layers: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(size, size, layers, direction="bidirectional")

    def forward(self, support: Tensor) -> Tensor:
        """[S,F] or [T,S,F] -> the same shape"""
        outputs = self.lstm(support)[0] if support.ndim == 3 else self.lstm(support[None])[0][0]
        forwards, backwards = outputs.split(2, axis=-1)
        return support + forwards + backwards


class QueryContext(nn.Layer):
    """f: an LSTM cell that refines each query while attending to the support set."""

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


class MatchingNetwork(nn.Layer):
    """The reference's network for MatchingNet: `encoder`, and with FCE also `g` and `f`."""

    def __init__(
        self,
        n: int,
        k: int,
        q: int,
        fce: bool,
        num_input_channels: int,
        lstm_layers: int,
        lstm_input_size: int,
        unrolling_steps: int,
        device: object = None,
    ) -> None:
        super().__init__()
        self.n, self.k, self.q, self.fce = n, k, q, fce
        self.encoder = get_few_shot_encoder(num_input_channels)
        if fce:
            self.g = SupportContext(lstm_input_size, lstm_layers)
            self.f = QueryContext(lstm_input_size, unrolling_steps)

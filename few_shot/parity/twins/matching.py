"""MatchingNet in PyTorch."""

import torch
from torch import Tensor, nn

from few_shot.methods import MatchingOptions
from few_shot.parity.twins.base import SteadyTwin


class MatchingTwin(SteadyTwin):
    options: MatchingOptions

    def __init__(self, encoder: nn.Module, features: int, options: MatchingOptions) -> None:
        network = nn.ModuleDict({"encoder": encoder})
        if options.fce:
            lstm = nn.LSTM(features, features, options.lstm_layers, bidirectional=True)
            network["g"] = nn.ModuleDict({"lstm": lstm})
            network["f"] = nn.ModuleDict({"lstm_cell": nn.LSTMCell(features, features)})
        super().__init__(network, encoder, options)

    def score(self, support: Tensor, labels: Tensor, query: Tensor) -> Tensor:
        if self.options.fce:
            forwards, backwards = self.network.g.lstm(support)[0].chunk(2, dim=1)
            support = support + forwards + backwards
            query = self._in_context(query, support)
        scores = self.similarity(query, support)
        # The logarithm of each class's mean attention, up to a constant for each query.
        classes = [scores[:, labels == label] for label in labels.unique()]
        return torch.stack([c.logsumexp(1) - torch.ones_like(c).sum(1).log() for c in classes], 1)

    def _in_context(self, query: Tensor, support: Tensor) -> Tensor:
        output, cell = torch.zeros_like(query), torch.zeros_like(query)
        for _ in range(self.options.unrolling_steps):
            hidden = output + query
            readout = (hidden @ support.T).softmax(1) @ support
            output, cell = self.network.f.lstm_cell(query, (hidden + readout, cell))
        return output + query

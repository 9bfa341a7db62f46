"""The baseline in PyTorch. Its logistic regression takes Newton's steps on the weights."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from few_shot.methods import BaselineOptions
from few_shot.parity.twins.base import FeatureTwin, Tasks


class BaselineTwin(FeatureTwin):
    def __init__(self, encoder: nn.Module, features: int, options: BaselineOptions) -> None:
        super().__init__(encoder)
        self.options = options
        if options.train_classes:
            self.network.class_weights = nn.Parameter(torch.randn(options.train_classes, features))
            self.network.class_log_scale = nn.Parameter(torch.tensor([10.0]).log())
            self.network.register_buffer("calibration", torch.ones(1))

    def score(self, support: Tensor, labels: Tensor, query: Tensor) -> Tensor:
        support = support.detach()
        support, query = (F.normalize(x - support.mean(0), dim=1) for x in (support, query))
        # The penalty keeps the weights in the span of the examples.
        basis = torch.linalg.qr(support.T).Q
        support, query = (F.pad(x @ basis, (0, 1), value=1.0) for x in (support, query))
        logits = query @ _newton(support, F.one_hot(labels).to(support.dtype))
        return logits / self.options.temperature / getattr(self.network, "calibration", 1.0)

    def pretraining_loss(self, tasks: Tasks, classes: Tensor) -> Tensor:
        """`classes` [T,K] numbers each task's ways among the training classes."""
        cosines = F.cosine_similarity(
            self.features(tasks).flatten(0, 1)[:, None], self.network.class_weights[None], dim=2
        )
        labels = classes.gather(1, torch.cat([tasks.support_labels, tasks.query_labels], dim=1))
        return F.cross_entropy(cosines * self.network.class_log_scale.exp(), labels.flatten())


def _newton(x: Tensor, targets: Tensor) -> Tensor:
    """Rows [S,R] that end in a 1, and one-hot targets [S,K] -> weights [R,K]."""
    weights = x.new_zeros(x.shape[1], targets.shape[1])
    penalised = torch.ones_like(weights)
    penalised[-1] = 0
    is_bias = 1 - penalised.flatten()
    # A shift of all biases changes nothing, so their sum is held at zero.
    fixed = torch.diag(penalised.flatten()) + torch.outer(is_bias, is_bias)
    shares = targets @ (len(x) / targets.shape[1] / targets.sum(0))  # Every class counts alike.
    weighted = x * shares[:, None]
    for number in range(30):
        p = (x @ weights).softmax(1)
        gradient = weighted.T @ (p - targets) + penalised * weights
        curvature = torch.diag_embed(p) - p[:, :, None] * p[:, None]
        hessian = torch.einsum("sa,sb,skl->akbl", weighted, x, curvature).reshape(fixed.shape)
        step = torch.linalg.solve(hessian + fixed, gradient.flatten()).view_as(weights)
        weights = weights - step * min(1.0, (number + 1) / 8)  # Short steps while far away.
    return weights

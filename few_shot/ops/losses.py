"""Cross-entropy. Paddle's own stops at 64 for a confident mistake, and has no second derivative."""

from paddle import Tensor


def log_softmax(logits: Tensor) -> Tensor:
    """Over the last axis."""
    logits = logits - logits.detach().max(-1, keepdim=True)
    return logits - logits.exp().sum(-1, keepdim=True).log()


def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """The mean loss of logits [..., K] with class numbers [...]."""
    return -log_softmax(logits).take_along_axis(labels.unsqueeze(-1), -1, broadcast=False).mean()


def summed_cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """Logits and one-hot labels [T,N,K] -> each task's mean loss, summed. Twice differentiable."""
    return (log_softmax(logits) * labels).sum() * (-1 / logits.shape[1])


def balanced(labels: Tensor) -> Tensor:
    """One-hot labels [..., N, K], weighted so that each class has the same total."""
    counts = labels.sum(-2, keepdim=True)
    return labels * (counts.mean(-1, keepdim=True) / counts.clip(min=1))

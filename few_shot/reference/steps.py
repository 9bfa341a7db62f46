"""The reference's step functions, each of which trains or evaluates on one batch."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import paddle
import paddle.nn.functional as F
from paddle import Tensor, nn
from paddle.optimizer import Optimizer

from few_shot.backbones.conv4 import ConvBlocks
from few_shot.core.episode import Episode
from few_shot.core.learner import Learner
from few_shot.errors import FewShotError
from few_shot.methods.maml import MAML, MAMLOptions
from few_shot.methods.matching import MatchingNet, MatchingOptions
from few_shot.methods.proto import ProtoNet, ProtoOptions
from few_shot.ops.adaptation import inner_steps
from few_shot.ops.losses import log_softmax, summed_cross_entropy
from few_shot.ops.stock import tie
from few_shot.reference.networks import FewShotClassifier, MatchingNetwork

LossFunction = Callable[[Tensor, Tensor], Tensor]


def compute_prototypes(support: Tensor, k: int, n: int) -> Tensor:
    """Features [k*n,F], class by class -> [k,F]."""
    return support.reshape([k, n, -1]).mean(1)


def proto_net_episode(
    model: nn.Layer,
    optimiser: Optimizer,
    loss_fn: LossFunction,
    x: Tensor,
    y: Tensor,
    n_shot: int,
    k_way: int,
    q_queries: int,
    distance: str,
    train: bool,
) -> tuple[Tensor, Tensor]:
    """One episode x [k*(n+q), ...] -> the loss, and the queries' probabilities [k*q,k]."""
    learner = ProtoNet(model, ProtoOptions(distance))
    episode = Episode.from_tasks(x if x.ndim == 5 else x[None], n_shot, k_way, q_queries)
    return _metric_step(learner, optimiser, loss_fn, episode, y, train)


def matching_net_predictions(attention: Tensor, n: int, k: int, q: int) -> Tensor:
    """Attention [k*q,k*n] on a support set sorted by class -> probabilities [k*q,k]."""
    if list(attention.shape) != [k * q, k * n]:
        raise FewShotError(
            f"The attention must have the shape {[k * q, k * n]}, not {list(attention.shape)}."
        )
    return attention.reshape([k * q, k, n]).sum(-1)


def matching_net_episode(
    model: MatchingNetwork,
    optimiser: Optimizer,
    loss_fn: LossFunction,
    x: Tensor,
    y: Tensor,
    n_shot: int,
    k_way: int,
    q_queries: int,
    distance: str,
    fce: bool,
    train: bool,
) -> tuple[Tensor, Tensor]:
    """One episode x [k*(n+q), ...] -> the loss, and the queries' probabilities [k*q,k]."""
    if fce and not hasattr(model, "g"):
        raise FewShotError("fce=True needs a MatchingNetwork that was also built with fce=True.")
    context = (model.g, model.f) if fce else None
    learner = MatchingNet(model.encoder, MatchingOptions(distance, fce=bool(fce)), context)
    episode = Episode.from_tasks(x if x.ndim == 5 else x[None], n_shot, k_way, q_queries)
    return _metric_step(learner, optimiser, loss_fn, episode, y, train, clip=True)


def meta_gradient_step(
    model: nn.Layer,
    optimiser: Optimizer,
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
    """Tasks x [T, k*(n+q), ...] -> the loss, and the queries' probabilities [T*k*q,k].

    It is transductive, and the labels follow from the order of `x`, so `y` is not read. `model` is
    a FewShotClassifier, or any layer with `functional_forward`, whose tasks then run one by one.
    """
    steps = inner_train_steps
    options = MAMLOptions(k_way, order, float(inner_lr), steps, inner_val_steps=steps)
    is_one_task = x.ndim == 4 and x.shape[1] != x.shape[0] == k_way * (n_shot + q_queries)
    episode = Episode.from_tasks(x[None] if is_one_task else x, n_shot, k_way, q_queries)
    network: Callable[[Episode], Tensor]
    if _is_plain_cross_entropy(loss_fn) and _is_plain_classifier(model, k_way):
        network = learner = MAML(ConvBlocks(*model.blocks()), options, model.logits)
        learner.train() if train else learner.eval()
    else:
        network = partial(_task_by_task, model, loss_fn, options)
    with paddle.set_grad_enabled(train):
        logits = network(episode)
        pairs = zip(logits.unbind(), episode.query_labels.unbind(), strict=True)
        loss = paddle.stack([loss_fn(*pair) for pair in pairs]).mean()
        if train:
            _descend(optimiser, loss)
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


def replace_grad(
    parameter_gradients: Mapping[str, Tensor], parameter_name: str
) -> Callable[[Tensor], Tensor]:
    """A hook for `Tensor.register_hook` that puts the named gradient in place of the real one."""
    return lambda _: parameter_gradients[parameter_name]


def _descend(optimiser: Optimizer, loss: Tensor, clipped: list[Tensor] | None = None) -> None:
    """One optimiser step, with the joint gradient norm of `clipped` held to 1."""
    optimiser.clear_grad()
    loss.backward()
    if clipped:
        nn.utils.clip_grad_norm_(clipped, 1.0)
    optimiser.step()


def _metric_step(
    learner: Learner,
    optimiser: Optimizer,
    loss_fn: LossFunction,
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
            _descend(optimiser, loss, learner.parameters() if clip else None)
    return loss.detach(), log_probabilities.detach().exp()

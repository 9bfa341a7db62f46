"""What training, evaluation and prediction expect of a method and of a backbone."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import paddle

from few_shot.checkpoints import Card, Model, load_model, new_model, save_model
from few_shot.core.episode import Episode
from few_shot.core.learner import Learner, checked_loss, total_of
from few_shot.core.registry import METHODS
from few_shot.datasets import ImageSettings, draw_glyph, prepare_image
from few_shot.utils import evaluating, set_training

__all__ = ["check_contract"]

_SUPPORT, _QUERIES = np.array([0, 1, 2, 0, 2, 2]), np.array([2, 0, 1, 1])
_BACKWARDS = slice(None, None, -1)


def check_contract(
    method: str | type[Learner] = "proto",
    backbone: Any = "conv4",
    images: ImageSettings | None = None,
    **options: Any,
) -> None:
    """Raise AssertionError, with the rule, if a registered method or backbone breaks one.

    `options` are the method's. `backbone` may be a `BackboneOptions`. It needs no data.
    """
    part = METHODS[METHODS.name_of(method)]
    chosen = part.build.sized_for(METHODS.options_for(part.name, options), 6)
    model = settled_model(Card(part.name, chosen, backbone, images or ImageSettings(size=32)))
    episodes = [episode_of(model.card.images, *tasks) for tasks in ([0], [1], [0, 1])]
    with evaluating(model.learner):
        _check_answers(model.learner, *episodes)
        _check_order(model.learner, episodes[0])
        with tempfile.TemporaryDirectory() as folder:
            save_model(model, path := Path(folder, "model.safetensors"))
            found, wanted = (answers(x.learner, episodes[0]) for x in (load_model(path), model))
        _require(np.array_equal(found, wanted), "A model's weights must hold all that it learnt.")
    if model.learner.trainable:
        _check_training(model.learner, episodes[0])


def episode_of(images: ImageSettings, *tasks: int) -> Episode:
    """Three characters a task, with unequal shots in no order."""
    hands = list(enumerate([*_SUPPORT, *_QUERIES]))
    drawn = [
        [prepare_image(draw_glyph(3 * t + c, hand), images) for hand, c in hands] for t in tasks
    ]
    support, query = np.split(np.array(drawn), [len(_SUPPORT)], axis=1)
    one_hot = np.eye(3, dtype="float32")[[_SUPPORT] * len(tasks)]
    parts = support, one_hot, query, np.array([_QUERIES] * len(tasks), "int64")
    return Episode(*map(paddle.to_tensor, parts))


def settled_model(card: Card) -> Model:
    """Untrained, but with real statistics: without them, all images get the same features."""
    model, lively = new_model(card), new_model(card).learner
    for norm in lively.encoder.norms():
        norm.momentum, norm._momentum = 1.0, 0.0  # Ours, and Paddle's: keep only this batch's.
    with paddle.no_grad():
        episode = episode_of(card.images, 2)
        lively.encoder(paddle.concat([episode.support[0], episode.query[0]]))
    model.learner.load_weights(lively.weights())
    set_training(model.learner, False)
    return model


def answers(
    learner: Learner, episode: Episode, examples: slice = slice(None), classes: slice = slice(None)
) -> np.ndarray:
    """The first task's logits [Q,K], as `predict` computes them."""
    picked = episode.support.numpy()[0, examples], episode.support_labels.numpy()[0, examples]
    support, labels = (paddle.to_tensor(x.copy()) for x in (picked[0], picked[1][:, classes]))
    with paddle.no_grad():
        return learner.classify(learner.adapt(support, labels), episode.query[0]).numpy()


def are_alike(found: np.ndarray, wanted: np.ndarray) -> bool:
    """To a thousandth of the range of the logits."""
    return found.shape == wanted.shape and abs(found - wanted).max() < 1e-3 * np.ptp(wanted)


def _require(holds: Any, rule: str) -> None:
    if not holds:
        raise AssertionError(rule)


def _check_answers(learner: Learner, first: Episode, second: Episode, both: Episode) -> None:
    weights, state = learner.weights(), learner.adapt(first.support[0], first.support_labels[0])
    is_state = isinstance(state, dict) and all(map(paddle.is_tensor, state.values()))
    _require(is_state, "A state must be a dict of tensors.")
    together = learner.classify(state, first.query[0]).numpy()
    _require(together.shape == (4, 3), f"The logits must be [Q,K], not {together.shape}.")
    _require(np.isfinite(together).all(), "The logits must be finite.")
    _require(np.ptp(together) > 1e-4, "The logits must differ between classes and queries.")

    inductive = np.stack([together, answers(learner, second)])
    alone = [learner.classify(state, image[None]).numpy() for image in first.query[0].unbind()]
    _require(
        are_alike(np.concatenate(alone), together),
        "An answer must depend on the state and its own query alone. Keep nothing on the layer, "
        "and let the queries meet only in `refine`.",
    )
    logits = learner(both).numpy()
    _require(are_alike(logits[1:], learner(second).numpy()), "The tasks of a batch must not mix.")
    _require(
        are_alike(logits, inductive) != learner.sees_other_queries,
        "An episode must give the answers of `classify`, unless the method is transductive; and "
        "a transductive one must give others.",
    )
    blank = {name: paddle.ones_like(getattr(first, name)) for name in ("support", "query")}
    finite = np.isfinite(learner(first._replace(**blank)).numpy()).all()
    _require(finite, "Blank and repeated images must give finite answers.")
    kept = all(np.array_equal(x, weights[name]) for name, x in learner.weights().items())
    _require(kept, "Outside training, the weights must stay as they are.")


def _check_order(learner: Learner, episode: Episode) -> None:
    wanted = answers(learner, episode)
    if not learner.reads_order:
        alike = are_alike(answers(learner, episode, examples=_BACKWARDS), wanted)
        _require(alike, "The order of the examples must not matter, unless it has `reads_order`.")
    if not learner.ways_option:  # Each output of such a head starts from weights of its own.
        alike = are_alike(answers(learner, episode, classes=_BACKWARDS), wanted[:, _BACKWARDS])
        _require(alike, "The order of the classes must not matter.")


def _check_training(learner: Learner, episode: Episode) -> None:
    set_training(learner, True)
    if learner.needs_classes:
        episode = episode._replace(classes=paddle.to_tensor([[4, 0, 3]]))
    weights = {name: x for name, x in learner.named_parameters() if not x.stop_gradient}
    generator = paddle.get_rng_state()
    parts, logits = checked_loss(learner.loss(episode), type(learner).__name__)
    before = total_of(parts)
    _require(logits.shape == [1, 4, 3], f"`loss` must give logits [T,Q,K], not {logits.shape}.")
    if before.stop_gradient and not learner.skip_training():
        return  # A head that is only ever put on trained backbones.
    before.backward()
    for name, weight in weights.items():
        # A backbone may keep spare weights, and a bias that its BatchNorm undoes.
        slope = np.zeros(1) if weight.grad is None else weight.grad.numpy()
        _require(np.isfinite(slope).all(), f"The gradient of {name} must be finite.")
        _require(slope.any() or name.startswith("encoder."), f"Training must reach {name}.")
    paddle.optimizer.Adam(1e-5, parameters=list(weights.values())).step()
    paddle.set_rng_state(generator)  # The same dropout.
    after = total_of(learner.loss(episode)[0])
    _require(after.item() < before.item(), "A small step must lower the loss.")

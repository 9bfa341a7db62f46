"""A Learner with its card, and the model file that holds both."""

import os
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from weakref import WeakSet

import numpy as np
import paddle
from paddle import nn

from few_shot.checkpoints import pretrained
from few_shot.checkpoints.card import Card
from few_shot.checkpoints.foreign import foreign_format, write_foreign
from few_shot.core.backbone import Backbone
from few_shot.core.learner import Learner
from few_shot.core.plain import PlainBackbone
from few_shot.core.registry import METHODS, Part
from few_shot.core.weights import blank_weights, stored_tensors, unstored_tensors
from few_shot.errors import FewShotError
from few_shot.storage import read_tensors, write_tensors
from few_shot.utils import own_random_state, require_dynamic_mode

_EXTRA = "extra/"

_in_use: WeakSet[nn.Layer] = WeakSet()


class Model(NamedTuple):
    learner: Learner
    card: Card

    @property
    def method(self) -> Part:
        """That of the learner itself, which a card made by hand may misstate."""
        kind = type(self.learner)
        return METHODS.part_of(kind) or Part(kind.__name__, kind, title=kind.__name__)

    @property
    def inspects(self) -> bool:
        """Whether it looks for defects, patch by patch, in place of asking its head."""
        return bool(self.card.images.patch)


class ModelFile(NamedTuple):
    card: Card
    weights: dict[str, np.ndarray]
    extra_tensors: dict[str, np.ndarray]


def new_model(card: Card, seed: int | None = 0, dtype: str = "float32") -> Model:
    """An untrained model, whose weights follow from `seed`. Paddle's generator is left as it was.

    A pretrained backbone starts from its published weights. Without a seed, the model is only a
    frame for weights that the caller has, and nothing is fetched.
    """
    require_dynamic_mode()
    with own_random_state(), ExitStack() as stack:
        stack.callback(paddle.set_default_dtype, paddle.get_default_dtype())
        paddle.seed(seed or 0)
        paddle.set_default_dtype(dtype)
        with blank_weights(seed is None):
            backbone = _new_backbone(card)
        learner = _made(METHODS[card.method], backbone, options=card.options)
    learner.options = card.options if learner.options is None else learner.options
    learner.encoder.shape_of(learner.wants_map)
    if seed is not None and card.backbone.part.published:
        pretrained.load_published(learner.encoder, card.backbone.part)
        learner.mark_pretrained()
    return Model(learner, card)


def _new_backbone(card: Card) -> Backbone:
    part, images = card.backbone.part, card.images
    own = part.published.images if part.published else images
    if images.scaling != own.scaling:
        raise FewShotError(
            f"{part.title} was pretrained on colour photos, and cannot take {images.channels}-"
            f"channel images in the {images.style} style. Use --backbone conv4 or resnet12."
        )
    if images.size < part.least_size:
        raise FewShotError(
            f"{part.title} needs images of at least {part.least_size}×{part.least_size}, not "
            f"{images.size}. Give a larger --image-size."
        )
    layer = _made(part, images.channels, images.size, options=card.backbone.chosen)
    if not isinstance(layer, Backbone):
        layer = PlainBackbone(layer, images.channels, images.size)
    if part.published:
        layer.embed_texts = partial(pretrained.embed_texts, part, None)
    layer.use_precision(card.precision)
    if card.backbone.freeze:
        layer.freeze()
    return layer


def _made(part: Part, *arguments: Any, options: Any) -> Any:
    """The part's layer, unless a model file could not bring all of it back."""
    layer = part.make(*arguments, options=options)
    if not isinstance(layer, nn.Layer):
        raise FewShotError(f"The backbone {part.name} must return a Layer, not {layer!r}.")
    if part.source.startswith("few_shot."):
        return layer
    given = [x for each in arguments if isinstance(each, nn.Layer) for x in each.sublayers(True)]
    own = {x for x in layer.sublayers(True) if stored_tensors(x)}.difference(given)
    if not own.isdisjoint(_in_use):
        raise FewShotError(
            f"{part.name} gives one layer to several models, which would overwrite each other's "
            "weights. Make the layer inside the registered function or class."
        )
    _in_use.update(own)
    checked = {id(x) for each in given[:1] for x in unstored_tensors(each).values()}
    loose = {n: x for n, x in unstored_tensors(layer).items() if id(x) not in checked}
    again = unstored_tensors(part.make(*arguments, options=options)) if loose else {}
    for name, tensor in loose.items():
        if tensor.is_leaf and not tensor.stop_gradient:
            raise FewShotError(
                f"{name} of {part.name} would be neither trained nor saved. Keep layers in an "
                "nn.LayerList or nn.LayerDict, and make weights with `create_parameter`."
            )
        if not np.array_equal(tensor.numpy(), again[name].numpy(), equal_nan=True):
            raise FewShotError(
                f"{name} of {part.name} is random and would not be saved, so the model would "
                "change when it is loaded. Keep it with `self.register_buffer(name, tensor)`."
            )
    return layer


def save_model(
    model: Model,
    path: str | os.PathLike[str],
    extra_tensors: Mapping[str, np.ndarray] | None = None,
) -> None:
    """Write a model file atomically. `extra_tensors`, such as an optimiser's, ride along.

    A path that ends in `.pdparams` or `.pth` gets a state dict in the reference's layout.
    """
    require_true_card(model)
    if not (form := foreign_format(Path(path))):
        write_model_file(
            path, ModelFile(model.card, model.learner.weights(), {**(extra_tensors or {})})
        )
    elif extra_tensors:
        raise FewShotError(f"{path} can hold only weights. Use a .safetensors path.")
    else:
        write_foreign(Path(path), form, model.learner, model.card)


def require_true_card(model: Model) -> None:
    """Refuse a model that would come back from its file as another."""
    if not isinstance(model, Model):
        raise FewShotError(not_a_model(model))
    (learner, card), name = model, METHODS.name_of(type(model.learner))
    if name != card.method or learner.options not in (None, card.options):
        raise FewShotError(
            f"The card says {card.method} with {card.options}, but the learner is {name} with "
            f"{learner.options}. Make the model with `new_model`, from a card that says so."
        )
    ours, rebuilt = (_outline(each) for each in (learner, new_model(card, None).learner))
    if differing := [at for at in ours | rebuilt if ours.get(at) != rebuilt.get(at)]:
        raise FewShotError(
            f"The card would build another network than this one: they differ at {differing[0]}. "
            "Register yours with `few_shot.register_backbone` or `few_shot.register_method`, name "
            "it in the card, and make the model with `new_model`."
        )


def _outline(learner: Learner) -> dict[str, Any]:
    """Each layer's class and settings, and each weight's shape."""
    layers = {
        name: (type(layer).__qualname__, layer.extra_repr().replace("float64", "float32"))
        for name, layer in learner.named_sublayers()
    }
    return layers | {name: tensor.shape for name, tensor in stored_tensors(learner).items()}


def not_a_model(thing: object) -> str:
    return (
        f"A model is a name, a path or a Model, not a {type(thing).__name__}: its card says how to "
        'prepare images. Register your class with `@few_shot.register_method("mine")`, and use '
        '`train(method="mine")` or `new_model(Card("mine", options))`; or, without saving, '
        "`Model(learner, card)`."
    )


def write_model_file(path: str | os.PathLike[str], content: ModelFile) -> None:
    extras = {_EXTRA + name: array for name, array in content.extra_tensors.items()}
    write_tensors(path, content.weights | extras, content.card.to_json())


def read_model_file(path: str | os.PathLike[str]) -> ModelFile:
    tensors, header = read_tensors(path)
    return ModelFile(Card.from_json(header, path), *split_extras(tensors))


def split_extras(
    tensors: Mapping[str, np.ndarray],
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """A model file's tensors -> the weights, and those that ride along."""
    weights = {name: array for name, array in tensors.items() if not name.startswith(_EXTRA)}
    extras = {name.removeprefix(_EXTRA): tensors[name] for name in tensors if name not in weights}
    return weights, extras

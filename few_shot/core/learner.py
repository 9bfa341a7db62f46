"""What every method is: a state learnt from labelled examples, and a classifier that uses it."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import paddle
from paddle import Tensor, nn

from few_shot.core.episode import Episode, FeatureEpisode
from few_shot.core.names import as_words, prompt_for
from few_shot.core.recipes import COOLED, MANY_WAYS, TUNED, Occasion, Recipe
from few_shot.core.weights import load_weights, stored_tensors
from few_shot.errors import FewShotError
from few_shot.ops.losses import cross_entropy
from few_shot.options import Options, option
from few_shot.utils import pairwise_distances

State = dict[str, Tensor]
Loss = Any  # a Tensor, or a dict of them


class Learner(nn.Layer):
    """A backbone named `encoder`, and a way to learn new classes with it.

    A subclass that has `refine(state, queries) -> state` is transductive.
    """

    recipes: ClassVar[Mapping[str, Recipe]] = {}
    # The option that fixes how many classes the head tells apart, if there is one.
    ways_option: ClassVar[str | None] = None
    # Option -> the weight that starts from it. Given for a trained model, it sets that weight anew.
    learnt_options: ClassVar[Mapping[str, str]] = {}
    # Whether the head takes the backbone's map [F,h,w] in place of its vector [F].
    wants_map = False
    # Whether an overridden `forward` lets one query's answer depend on the others.
    transductive = False
    # Whether, when transductive, it expects about as many queries of each class.
    expects_even_queries = False
    # Whether the order of the examples may change the answers.
    reads_order = False
    # Whether a class's logit depends on its own examples alone, which makes leave-one-out quick.
    classes_apart = False
    # Whether `adapt` is plain enough to be part of an exported graph.
    adapts_in_graph = False
    # Whether `train` takes it. Otherwise it is only a head for a trained backbone.
    trainable = True
    # Whether `loss` needs `Episode.classes`, each way's number among the training classes.
    needs_classes = False
    # Whether `summarise` also takes what `embed_names` gives, and classes of no examples.
    reads_names = False
    # Whether its backbone learnt from a classifier's own examples, as a student's does.
    learnt_examples = False
    # Past so many examples, a classifier keeps a `running_fit`. 0 if the head has none.
    running_from = 0
    # Whether it has the `loss_in_turns` of `--take-turns`.
    takes_turns = False
    # The share of the learning rate that a backbone gets if it was trained before.
    pretrained_rate = 1.0
    # Whether `features_of` may stand in for the images: outside training; and in it, if frozen.
    takes_features = trains_on_features = False

    def __init_subclass__(cls, **keywords: Any) -> None:
        """A subclass with its own way of taking images gets images, unless it says otherwise."""
        super().__init_subclass__(**keywords)
        own = vars(cls).keys()
        if "takes_features" not in own and own & {"adapt", "classify", "forward"}:
            cls.takes_features = False
        if "trains_on_features" not in own and own & {"embed", "features_of", "loss"}:
            cls.trains_on_features = False
        if "classes_apart" not in own and own & {"summarise", "score", "adapt", "classify"}:
            cls.classes_apart = False
        if "running_from" not in own and own & {"summarise", "adapt"}:
            cls.running_from = 0
        if "takes_turns" not in own and own & {"loss", "forward", "adapt", "classify"}:
            cls.takes_turns = False  # Taking turns would pass over them.
        if hasattr(cls, "refine"):
            cls.transductive, cls.takes_turns = True, False

    def __init__(self, encoder: nn.Layer, options: Any = None) -> None:
        super().__init__()
        self.encoder, self.options = encoder, options
        self._name_directions: dict[str, np.ndarray] = {}

    @property
    def feature_shape(self) -> tuple[int, ...]:
        """Of one image's features: (F,), or (F, h, w) for a head that wants a map."""
        return self.encoder.shape_of(self.wants_map)

    @property
    def sees_other_queries(self) -> bool:
        """Whether `forward` is transductive. Saying so, with nothing that does it, is no use."""
        plain = type(self).forward in (Learner.forward, MetricLearner.forward)
        return hasattr(self, "refine") or (bool(self.transductive) and not plain)

    @property
    def embeds_plainly(self) -> bool:
        """Whether its features are the backbone's own."""
        return (type(self).embed, type(self).features_of) == (Learner.embed, Learner.features_of)

    def embed_names(self, classes: Sequence[Any]) -> np.ndarray | None:
        """Labels -> directions [K,D], with zeros for one that says nothing; or None for all.

        They compare with the first D of an image's features.
        """
        if not (self.reads_names and self.encoder.text_features):
            return None
        words = [as_words(label, self.encoder.reads_any_script) for label in classes]
        read = self._name_directions
        if new := sorted(set(words) - {"", *read}):
            found = self.encoder.embed_texts([*map(prompt_for, new)])
            read.update(zip(new, found / np.linalg.norm(found, axis=1, keepdims=True), strict=True))
        blank = np.zeros(self.encoder.text_features, np.float32)
        return np.stack([read.get(each, blank) for each in words]) if any(words) else None

    def are_strange(self, features: Iterable[np.ndarray]) -> Sequence[bool]:
        """For each, whether it is of an image that the model knows nothing of, if it can tell."""
        return ()

    def running_fit(self, sample: np.ndarray) -> Any:
        """A fit that an edit updates, for features like `sample` [N,F]. It has no examples yet.

        `add(features, classes, sign)` adds examples, or with -1 takes them out again.
        `state(classes, shown, names)` is what `summarise` would give, where `shown` [K] says which
        of the classes have examples.
        """
        raise NotImplementedError

    def leave_one_out(
        self, features: np.ndarray, labels: np.ndarray, names: np.ndarray | None = None
    ) -> np.ndarray | None:
        """Each example's logits [S,K] from all the others, if that is quicker than S fits."""
        return None

    def adapt(self, support: Tensor, labels: Tensor) -> State:
        """Learn from images [S,C,H,W] and their one-hot labels [S,K]."""
        raise NotImplementedError(f"{type(self).__name__} must define `adapt`.")

    def classify(self, state: State, query: Tensor) -> Tensor:
        """Images [Q,C,H,W] -> logits [Q,K]. No query's answer depends on the others."""
        raise NotImplementedError(f"{type(self).__name__} must define `classify`.")

    def forward(self, episode: Episode) -> Tensor:
        """The queries' logits [T,Q,K]."""
        return paddle.stack(
            [
                self.classify(self._refined(self.adapt(support, labels), query), query)
                for support, labels, query in zip(*(x.unbind() for x in episode[:3]), strict=True)
            ]
        )

    def forward_alone(self, episode: Episode) -> Tensor:
        """As `forward`, but with `predict`'s answers: no query's depends on the others."""
        is_embedded = isinstance(episode, FeatureEpisode)
        learn, answer = (self.summarise, self.score) if is_embedded else (self.adapt, self.classify)
        tasks = zip(*(x.unbind() for x in episode[:3]), strict=True)
        return paddle.stack([answer(learn(x, labels), query) for x, labels, query in tasks])

    def embed(self, images: Tensor) -> Tensor:
        """Images [N,C,H,W] -> vectors [N,F]."""
        return self.encoder(images)

    def features_of(self, images: Tensor) -> Tensor:
        """Images [N,C,H,W] -> what the head takes, [N, *feature_shape]."""
        return self.encoder.feature_map(images) if self.wants_map else self.embed(images)

    def summarise(self, features: Tensor, labels: Tensor) -> State:
        """Learn from features [..., S, F] and their one-hot labels [..., S, K]."""
        raise NotImplementedError(f"{type(self).__name__} must define `summarise`.")

    def score(self, state: State, features: Tensor) -> Tensor:
        """Features [..., Q, F] -> logits [..., Q, K]."""
        raise NotImplementedError(f"{type(self).__name__} must define `score`.")

    def loss(self, episode: Episode) -> tuple[Loss, Tensor]:
        """The training loss, or its parts by name; and the queries' logits [T,Q,K]."""
        logits = self(episode)
        return cross_entropy(logits, episode.query_labels), logits

    @classmethod
    def training_defaults(cls, occasion: Occasion) -> dict[str, Any]:
        values = occasion.suited(cls.recipes.get(occasion.recipe, {}))
        return values if cls.takes_turns else values | {"take_turns": False}

    @classmethod
    def sized_for(cls, options: Any, classes: int) -> Any:
        """`options`, for a model that is to be trained on that many classes."""
        return (
            replace(options, train_classes=classes)
            if hasattr(options, "train_classes")
            else options
        )

    def require_ways(self, ways: int) -> None:
        """Raise FewShotError if this learner cannot tell that many classes apart."""

    def calibrate(self, logits: Iterable[Tensor], labels: np.ndarray) -> Iterable[Tensor]:
        """Tune the confidence on validation classes, if the method does so.

        Batches of its logits [T,Q,K], and the queries' classes [Q] -> its logits from now on.
        """
        return logits

    def skip_training(self) -> list[str]:
        """Ready the head for use as it is, and name the weights that only training can give."""
        learnt = (name for name, weight in self.named_parameters() if not weight.stop_gradient)
        return [name for name in learnt if not name.startswith("encoder.")]

    def mark_pretrained(self) -> None:
        """Have every Paddle optimiser move the backbone at `pretrained_rate`."""
        for weight in self.encoder.parameters():
            weight.optimize_attr["learning_rate"] = self.pretrained_rate

    def new_parameter(self, shape: list[int], start: nn.initializer.Initializer) -> Tensor:
        """In the default dtype, which a plain layer's `create_parameter` ignores."""
        dtype = paddle.get_default_dtype()
        return self.create_parameter(shape, dtype=dtype, default_initializer=start)

    def weights(self) -> dict[str, np.ndarray]:
        """A copy of the parameters and running statistics."""
        return {name: tensor.numpy() for name, tensor in stored_tensors(self).items()}

    def load_weights(self, weights: Mapping[str, np.ndarray]) -> None:
        load_weights(self, weights, type(self).__name__, "Check the method and its options.")

    def _refined(self, state: State, queries: Tensor) -> State:
        if not hasattr(self, "refine"):
            return state
        if (refined := self.refine(state, queries)) is None:
            raise FewShotError(f"`refine` of {type(self).__name__} must return the new state.")
        return refined


class MetricLearner(Learner):
    """A method that works on the backbone's features alone, in `summarise` and `score`."""

    recipes: ClassVar[Mapping[str, Recipe]] = {"reference": MANY_WAYS, "tuned": TUNED}
    adapts_in_graph = takes_turns = takes_features = trains_on_features = True

    def adapt(self, support: Tensor, labels: Tensor) -> State:
        return self.summarise(self.features_of(support), labels)

    def classify(self, state: State, query: Tensor) -> Tensor:
        return self.score(state, self.features_of(query))

    def forward(self, episode: Episode) -> Tensor:
        support, query = episode.support, episode.query
        if not isinstance(episode, FeatureEpisode):
            support, query = self.embed_episode(episode).split([support.shape[1], -1], axis=1)
        state = self.summarise(support, episode.support_labels.astype(support.dtype))
        return self.score(self._refined(state, query), query)

    def forward_alone(self, episode: Episode) -> Tensor:
        if not isinstance(episode, FeatureEpisode):
            return super().forward_alone(episode)
        labels = episode.support_labels.astype(episode.support.dtype)
        return self.score(self.summarise(episode.support, labels), episode.query)

    def embed_episode(self, episode: Episode) -> Tensor:
        """[T, S+Q, ...], in one batch, so that support and queries share their batch statistics."""
        items = paddle.concat([episode.support, episode.query], axis=1)
        if isinstance(episode, FeatureEpisode):
            return items
        features = self.features_of(items.flatten(0, 1))
        return features.reshape([*items.shape[:2], *features.shape[1:]])


def checked_loss(found: Any, method: str) -> tuple[Loss, Tensor]:
    """What a learner's `loss` gave."""
    if not (isinstance(found, tuple | list) and len(found) == 2):
        raise FewShotError(f"The `loss` of {method} must return a pair: the loss, and the logits.")
    for name, part in (found[0] if isinstance(found[0], Mapping) else {"": found[0]}).items():
        if not (isinstance(part, Tensor) and part.size == 1):
            what = f"The part {name!r} of the loss" if name else "The loss"
            raise FewShotError(f"{what} of {method} must be a tensor of one number. Take its mean.")
    return found[0], found[1]


def total_of(loss: Loss) -> Tensor:
    return sum(loss.values()) if isinstance(loss, Mapping) else loss


def class_means(features: Tensor, labels: Tensor) -> Tensor:
    """[..., S, F] and one-hot [..., S, K] -> [..., K, F]"""
    labels = labels.astype(features.dtype)
    return paddle.matmul(labels / labels.sum(-2, keepdim=True), features, transpose_x=True)


def require_logits(learner: Learner, shape: Sequence[int], queries: int, ways: int) -> None:
    """One task's logits of another shape would pass for answers."""
    if list(shape) != [queries, ways]:
        raise FewShotError(
            f"{type(learner).__name__} must give a logit for each query and class, "
            f"{[queries, ways]}, not {list(shape)}. Test it with few_shot.testing.check_contract."
        )


def temperature_option() -> float:
    return option(1.0, "logits are divided by this", minimum=1e-6)


def distance_option(default: str) -> str:
    return option(default, "how features are compared", choices=("l2", "cosine", "dot"))


@dataclass(frozen=True)
class DistanceOptions(Options):
    distance: str = distance_option("l2")
    temperature: float = temperature_option()
    learn_scale: bool = option(False, "learn the temperature, starting from --temperature")


class DistanceLearner(MetricLearner):
    """A metric method that compares features by a distance over a temperature."""

    learnt_options: ClassVar = {"temperature": "log_scale"}

    def __init__(self, encoder: nn.Layer, options: DistanceOptions) -> None:
        super().__init__(encoder, options)
        if options.learn_scale:
            start = nn.initializer.Constant(-math.log(options.temperature))
            self.log_scale = self.new_parameter([1], start)

    @classmethod
    def training_defaults(cls, occasion: Occasion) -> dict[str, Any]:
        values = super().training_defaults(occasion)
        squares = {**values, **occasion.given}.get("distance", "l2") == "l2"
        return {**COOLED, **values} if occasion.photos and squares else values

    def skip_training(self) -> list[str]:
        return [name for name in super().skip_training() if name != "log_scale"]

    def similarity(self, x: Tensor, y: Tensor, handicaps: Tensor | None = None) -> Tensor:
        """[..., X, F] and [..., Y, F] -> [..., X, Y], on the scale of logits.

        `handicaps` [..., 1, Y] are added to the squared lengths of y, in a direction of their own.
        """
        distances = pairwise_distances(x, y, self.options.distance)
        if handicaps is not None and self.options.distance == "l2":
            distances = distances + handicaps
        elif handicaps is not None and self.options.distance == "cosine":
            squares = (y * y).sum(-1).unsqueeze(-2) + 1e-30
            distances = 1 - (1 - distances) * (squares / (squares + handicaps)).sqrt()
        return self.as_logits(distances)

    def as_logits(self, distances: Tensor) -> Tensor:
        if self.options.learn_scale:
            return distances * -self.log_scale.exp()
        return distances * (-1 / self.options.temperature)

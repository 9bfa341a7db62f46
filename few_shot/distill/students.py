"""The networks that are tried, and the classifier that a trained one becomes."""

from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from few_shot.checkpoints import load_model
from few_shot.checkpoints.card import FAMILIARITY_RATES
from few_shot.checkpoints.model import new_model
from few_shot.checkpoints.sources import is_checkpoint
from few_shot.core.registry import BACKBONES, METHODS
from few_shot.datasets.queries import name_of
from few_shot.distill.lesson import Lesson
from few_shot.embed.encoder import Encoder
from few_shot.errors import FewShotError
from few_shot.gallery import learning
from few_shot.gallery.gallery import Gallery
from few_shot.predict.classifier import Classifier
from few_shot.predict.unknown import low_quantile

NETWORKS = {
    "small": "hf:timm/mobilenetv3_small_100.lamb_in1k@76b303ec28c466e9df37f4745dfb7aef20ab87ae",
    "large": "hf:timm/mobilenetv3_large_100.ra_in1k@96f46a1c52932f27492dff66c72378eb99b443a7",
}

_STAND_INS = 5


class Student(NamedTuple):
    network: str  # one of NETWORKS, or a MODEL
    image_size: int

    def encoder(self, teacher: Encoder) -> Encoder:
        """Untrained, and reading images as the teacher does."""
        name = NETWORKS.get(self.network, self.network)
        refusal = FewShotError(
            f"{self.network} is no pretrained backbone for photos. As --student, give small, "
            "large, resnet18 or a checkpoint."
        )
        if not (is_checkpoint(name) or name in BACKBONES or Path(name).exists()):
            raise refusal
        learner, card = load_model(name, precision="float32")
        if card.images.channels != 3 or card.images.patch or not card.backbone.part.published:
            raise refusal
        own: dict[str, Any] = {"size": self.image_size, "bit_depth": teacher.settings.bit_depth}
        options = METHODS.options_for("student", {})
        card = replace(card, method="student", options=options, images=replace(card.images, **own))
        card = replace(card, centre=(), familiarity=())  # Those were of the untrained network.
        model = new_model(card, None)
        model.learner.encoder.set_state_dict(learner.encoder.state_dict())
        model.learner.eval()
        return Encoder(model, invert=teacher.invert, cache=False)


def ladder(network: str | None, image_size: int | None) -> list[Student]:
    """From the quickest to the most able."""
    rungs = [Student("small", 128), Student("small", 160), Student("large", 128)]
    chosen = (Student(network or x.network, image_size or x.image_size) for x in rungs)
    return [*dict.fromkeys(chosen)]


def megabytes_of(student: Encoder, examples: Gallery) -> float:
    """About those of its classifier file."""
    values = sum(int(each.size) for each in student.learner.state_dict().values())
    values += student.learner.feature_shape[0] * len(examples.rows)
    return (4 * values + sum(len(each.thumbnail) for each in examples.rows)) / 1e6


def as_classifier(student: Encoder, lesson: Lesson, teacher: Classifier) -> Classifier:
    """With the teacher's examples and settings. Its card has the kept-back images' familiarity."""
    old = teacher.gallery_
    settings = {x: getattr(teacher, x) for x in ("invert", "reject", "unknown", "unknown_rate")}
    places, labels = [*range(lesson.examples)], [each.label for each in old.rows]
    names = [each.name for each in old.rows]
    for label in old.without_examples:  # A student reads no names, so the surest images stand in.
        shares = lesson.targets[lesson.trained, old.labels.index(label)]
        surest = lesson.trained[np.argsort(-shares)[: min(_STAND_INS, np.sum(shares > 0.5))]]
        if not len(surest):
            raise FewShotError(
                f"The class {label!r} has no examples, nor images in the pile. Add some."
            )
        places, labels = [*places, *surest], labels + [label] * len(surest)
        names += [name_of(lesson.sources[place]) for place in surest]

    def fill(gallery: Gallery) -> Gallery:
        sources = [lesson.sources[place] for place in places]
        gallery, new = learning.new_examples(gallery, sources, labels, names)
        kept = (replace(x, origin=y.origin) for x, y in zip(new, old.rows, strict=False))
        return gallery.add([*kept, *new[len(old.rows) :]])

    kept_back = [lesson.sources[place] for place in lesson.checked if lesson.answers[place] >= 0]
    draft = Classifier(student.model, cache=False, **settings).edit(fill)
    scores = draft.familiarity(kept_back).astype(float)
    levels = tuple(round(low_quantile(scores, rate), 4) for rate in FAMILIARITY_RATES)
    model = student.model._replace(card=replace(student.model.card, familiarity=levels))
    return Classifier(model, cache=False, **settings).edit(fill)

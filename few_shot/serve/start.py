"""Which classifier a server starts with, and which file keeps it."""

import argparse
import logging
import re
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from few_shot.checkpoints.container import is_classifier_file, require_replaceable
from few_shot.checkpoints.flags import model_options
from few_shot.core.runtime import Runtime
from few_shot.errors import FewShotError
from few_shot.predict.flags import (
    classifier_from_arguments,
    examples_from_arguments,
    settings_from_arguments,
    with_described,
)
from few_shot.serve.image_warnings import image_warnings
from few_shot.storage import require_writable

if TYPE_CHECKING:
    from few_shot.predict.classifier import Classifier
    from few_shot.serve.service import Service

log = logging.getLogger(__name__)


def save_target(arguments: argparse.Namespace) -> Path | None:
    if arguments.read_only and arguments.save is not None:
        raise FewShotError("With --read-only there is nothing to save. Leave one of the two out.")
    if arguments.read_only:
        return None
    target = Path(_usual_target(arguments) if arguments.save is None else arguments.save)
    if target.is_dir() or (arguments.save or "").endswith("/"):
        raise FewShotError(
            f"--save {target} is a folder. Name a file, as in {target / 'my.classifier'}."
        )
    require_replaceable(target, "--save")
    try:
        require_writable(target)
    except FewShotError as error:
        raise FewShotError(f"{error} Give another --save FILE, or --read-only.") from error
    return target


def _usual_target(arguments: argparse.Namespace) -> str:
    if is_classifier_file(arguments.model):
        return arguments.model
    given = [arguments.model, *filter(None, [arguments.support])]
    words = [re.sub(r"[^\w.-]", "-", Path(each).absolute().stem) for each in given]
    return "-".join(["served", *words]) + ".classifier"


def open_service(arguments: argparse.Namespace, target: Path | None, stack: ExitStack) -> "Service":
    """`stack` holds the choice of hardware."""
    examples = examples_from_arguments(arguments)
    stack.enter_context(Runtime.pick(vars(arguments)).applied())
    warnings = stack.enter_context(image_warnings())

    from few_shot.core import features
    from few_shot.serve.service import Service

    if (
        target
        and is_classifier_file(target)
        and target.resolve() != Path(arguments.model).resolve()
    ):
        classifier = _resumed(classifier_from_arguments(arguments), target, arguments)
        if examples:
            with_described(classifier.refit(examples), arguments)
    else:
        classifier = classifier_from_arguments(arguments, examples)
    classifier.edit(lambda gallery: gallery)  # One with no examples gets an empty gallery.
    if target and (examples or not is_classifier_file(target)):
        classifier.save(target)
    # The kernels compile now, and not during the first request.
    model = classifier.model
    features.extract(model.learner, [np.zeros(model.card.images.shape, np.float32)])
    is_file = is_classifier_file(arguments.model)
    service = Service(classifier, target or (Path(arguments.model) if is_file else None), warnings)
    if arguments.read_only and (fault := service.now.fault):
        raise FewShotError(f"{fault} Give --support DIR, or leave --read-only out and teach it.")
    return service


def _resumed(asked: "Classifier", target: Path, arguments: argparse.Namespace) -> "Classifier":
    """The file has the edits of earlier runs, and the way in which their images were read."""
    from few_shot.checkpoints.packing import backbone_hash
    from few_shot.predict.classifier import Classifier

    def identity(model: Any) -> object:
        card = model.card
        return card.method, card.precision, card.images.tidy, model.inspects, backbone_hash(model)

    kept = Classifier.load(target, cache=not arguments.no_cache)
    given = {
        x: getattr(asked.model.card.options, x)
        for x in model_options(arguments)
        if hasattr(asked.model.card.options, x)
    }
    is_same = all(getattr(kept.model.card.options, name, None) == x for name, x in given.items())
    is_same &= arguments.bit_depth in (None, kept.encoder.settings.bit_depth)
    is_same &= not arguments.resolution or asked.model.card.images == kept.model.card.images
    if identity(kept.model) != identity(asked.model) or not is_same or asked.invert > kept.invert:
        raise FewShotError(
            f"{target} was made with another model than {arguments.model}, or with other flags. "
            "Give that file as MODEL to go on with it, or another --save FILE to start anew."
        )
    log.info("Going on from %s, which has %d example(s).", target, len(kept.gallery_.rows))
    return kept.set_params(**settings_from_arguments(arguments))

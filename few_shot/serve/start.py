"""Which classifier a server starts with, and which file keeps it."""

import argparse
import logging
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from few_shot.checkpoints.container import is_classifier_file, require_replaceable
from few_shot.core.runtime import Runtime
from few_shot.errors import FewShotError
from few_shot.predict.flags import (
    classifier_from_arguments,
    examples_from_arguments,
    settings_from_arguments,
)
from few_shot.serve.image_warnings import image_warnings
from few_shot.serve.saving import SaveFile
from few_shot.storage import require_writable

if TYPE_CHECKING:
    from few_shot.predict.classifier import Classifier
    from few_shot.serve.gallery import Gallery

log = logging.getLogger(__name__)


def save_target(arguments: argparse.Namespace) -> Path | None:
    if arguments.read_only and arguments.save is not None:
        raise FewShotError("With --read-only there is nothing to save. Leave one of the two out.")
    if arguments.read_only or (arguments.save is None and not is_classifier_file(arguments.model)):
        return None
    target = Path(arguments.model if arguments.save is None else arguments.save)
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


def open_gallery(arguments: argparse.Namespace, target: Path | None, stack: ExitStack) -> "Gallery":
    """`stack` holds the file's lock and the choice of hardware."""
    file = stack.enter_context(SaveFile(target)) if target else None
    is_kept = is_classifier_file(target)
    examples = None if is_kept and arguments.save else examples_from_arguments(arguments)
    stack.enter_context(Runtime.pick(vars(arguments)).applied())
    warnings = stack.enter_context(image_warnings())

    from few_shot.core import features
    from few_shot.serve.gallery import Gallery, fault_of

    classifier = classifier_from_arguments(arguments, examples)
    if target and is_kept and target.resolve() != Path(arguments.model).resolve():
        classifier = _resumed(classifier, target, arguments)
    if not hasattr(classifier, "classes_"):
        classifier.add([], [])
    if arguments.read_only and (fault := fault_of(classifier)):
        raise FewShotError(f"{fault} Give --support DIR, or leave --read-only out and teach it.")
    if file and not is_kept:
        file.write(classifier)
    # The kernels compile now, and not during the first request.
    model = classifier.model
    features.extract(model.learner, [np.zeros(model.card.images.shape, np.float32)])
    return Gallery(classifier, file, warnings)


def _resumed(asked: "Classifier", target: Path, arguments: argparse.Namespace) -> "Classifier":
    """The file has the edits of earlier runs, so it wins over MODEL's examples and --support."""
    from few_shot.checkpoints.packing import backbone_hash
    from few_shot.predict.classifier import Classifier

    def identity(classifier: Classifier) -> object:
        return classifier.model.card.to_json(), backbone_hash(classifier.model)

    kept = Classifier.load(target)
    if identity(kept) != identity(asked) or (asked.invert and not kept.invert):
        raise FewShotError(
            f"{target} was made with another model than {arguments.model}, or with other flags. "
            "Give that file as MODEL to go on with it, or another --save FILE to start anew."
        )
    log.info("Going on from %s, which has %d example(s).", target, len(kept.examples_))
    if arguments.support is not None:
        log.warning(
            "--support %s is not read, since the file has its own examples. "
            "`few-shot fit` replaces them with a folder's.",
            arguments.support,
        )
    return kept.set_params(**settings_from_arguments(arguments))

"""MODEL, its examples and the rules for "unknown", for every command that takes a classifier."""

import argparse
from typing import TYPE_CHECKING, Any

from few_shot import cli
from few_shot.checkpoints.container import header_of, is_classifier_file
from few_shot.checkpoints.flags import add_model_arguments, model_from_arguments
from few_shot.errors import FewShotError
from few_shot.options import flag_name
from few_shot.predict.rows import UNKNOWN_RATE, check_rate, check_threshold
from few_shot.predict.sources import Labelled, find_support, read_layout

if TYPE_CHECKING:
    from few_shot.predict.classifier import Classifier

# What features depend on, or a head, and so what a classifier file has fixed.
_MODEL_FLAGS = ("method", "bit_depth", "no_names", "tidy", "precision")
# Activations that Paddle's own operations get through in two seconds. Compiling takes longer.
_SMALL_JOB = 40_000_000


def add_classifier_arguments(parser: cli.Parser) -> None:
    parser.add_argument(
        "--support", metavar="DIR", help="the examples, as DIR/CLASS/IMAGE, a zip or a table"
    )
    cli.add_encoding_flag(parser)
    parser.add_argument("--invert", action="store_true", help="the images are white on black")
    parser.add_argument(
        "--unknown",
        action=argparse.BooleanOptionalAction,
        help='answer "unknown" for an image that is far from all the examples',
    )
    parser.add_argument(
        "--unknown-rate",
        metavar="R",
        type=float,
        help=f"the share of known images that --unknown may lose (default: {UNKNOWN_RATE})",
    )
    parser.add_argument(
        "--reject", metavar="P", type=float, help='answer "unknown" below this probability'
    )
    add_model_arguments(parser)


def settings_from_arguments(arguments: argparse.Namespace) -> dict[str, Any]:
    """Those of `Classifier`'s arguments that the flags give."""
    check_threshold(arguments.reject)
    given = {name: getattr(arguments, name) for name in ("reject", "unknown", "unknown_rate")}
    if arguments.unknown_rate is not None:
        check_rate(arguments.unknown_rate)
        given["unknown"] = arguments.unknown is not False
    switches = {name: True for name in ("invert", "transductive") if vars(arguments).get(name)}
    return {name: value for name, value in given.items() if value is not None} | switches


def examples_from_arguments(arguments: argparse.Namespace, needed: bool = False) -> Labelled | None:
    """Those of --support. This is quick, and does not load Paddle."""
    settings_from_arguments(arguments)
    if arguments.support is not None:
        return read_layout(find_support(arguments.support, vars(arguments).get("encoding") or None))
    if needed and not is_classifier_file(arguments.model):
        model_from_arguments(arguments)  # It may be a damaged one, or a wrong path.
        raise FewShotError(
            f"{arguments.model} has no examples. Give them as --support DIR, or give a classifier "
            "file from `few-shot fit` as MODEL."
        )
    return None


def classifier_from_arguments(
    arguments: argparse.Namespace,
    examples: Labelled | None = None,
    dtype: str = "float32",
    more_images: int | None = None,
) -> "Classifier":
    """That of a classifier file; or one of MODEL, fitted to `examples` if there are any.

    A command that knows how many `more_images` it will embed may be spared the kernels.
    """
    from few_shot.predict.classifier import Classifier

    settings, path = settings_from_arguments(arguments), arguments.model
    if not is_classifier_file(path):
        classifier = Classifier(model_from_arguments(arguments, dtype), **settings)
        if more_images is not None:
            _spare_kernels(classifier, more_images + len(examples.sources if examples else ()))
        return classifier.fit(examples) if examples else classifier
    if examples:
        raise FewShotError(
            f"{path} has examples of its own. Leave --support out, or replace them with "
            "`few-shot fit`."
        )
    fixed = [name for name in _MODEL_FLAGS if vars(arguments).get(name) not in (None, False)]
    fixed += [*arguments.own, *["dtype"] * (dtype != "float32")]
    if arguments.invert and not header_of(path)["settings"]["invert"]:
        fixed.append("invert")
    if fixed:
        raise FewShotError(
            f"{path} is a classifier file, and {flag_name(fixed[0])} cannot change "
            "it. Leave the flag out, or give it to `few-shot fit` with the model and the examples."
        )
    classifier = Classifier.load(path)
    if more_images is not None:
        _spare_kernels(classifier, more_images)
    return classifier.set_params(**settings)


def _spare_kernels(classifier: "Classifier", images: int) -> None:
    """By the job's size and not by the cache, so that a command gives the same bits every time."""
    from few_shot.ops.choice import do_without_kernels

    card = classifier.model.card
    work = images * getattr(card.options, "views", 1) * card.backbone.activations(card.images.size)
    if 0 < work <= _SMALL_JOB and card.precision == "float32":
        do_without_kernels()

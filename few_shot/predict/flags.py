"""MODEL, its examples and the rules for "unknown", for every command that takes a classifier."""

import argparse
import logging
from pathlib import Path
from typing import TYPE_CHECKING, Any

from few_shot import cli
from few_shot.checkpoints.container import is_classifier_file, reading
from few_shot.checkpoints.flags import model_from_arguments
from few_shot.core.registry import BACKBONES
from few_shot.datasets.examples import (
    ExampleSources,
    find_support,
    is_unlabelled,
    one_class,
    read_layout,
)
from few_shot.datasets.labels import typed_label
from few_shot.datasets.queries import find_queries
from few_shot.embed.flags import add_encoder_arguments, spare_kernels
from few_shot.errors import FewShotError, some_of
from few_shot.options import flag_name
from few_shot.predict.defects.settings import GOOD, Settings
from few_shot.predict.defects.threshold import FALSE_ALARMS
from few_shot.predict.unknown import UNKNOWN_RATE, check_rate, check_threshold, strays_of
from few_shot.storage import require_unedited
from few_shot.text import as_text

if TYPE_CHECKING:
    from few_shot.predict.classifier import Classifier

# What features depend on, or a head, and so what a classifier file has fixed.
_MODEL_FLAGS = ("method", "no_names", "tidy", "precision", "resolution")


def add_classifier_arguments(parser: cli.Parser) -> None:
    parser.add_argument(
        "--support", metavar="DIR", help="the examples, as DIR/CLASS/IMAGE, a zip or a table"
    )
    cli.add_encoding_flag(parser)
    parser.add_argument(
        "--empty-classes",
        action="store_true",
        help="take each empty folder of --support for a class that is known by its name alone",
    )
    parser.add_argument(
        "--describe",
        nargs=2,
        metavar=("CLASS", "TEXT"),
        action="append",
        default=[],
        help="what a model that reads names is to read in place of that class's; may be repeated",
    )
    add_encoder_arguments(parser)
    parser.add_argument(
        "--unknown",
        action=argparse.BooleanOptionalAction,
        help='answer "unknown" for any image that is far from the examples, or for none '
        "(default: for a plainly foreign one)",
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
    group = parser.add_argument_group("for the model defects")
    group.add_argument("--good", metavar="CLASS", help="the good parts, if no name says so")
    group.add_argument(
        "--false-alarms",
        metavar="R",
        type=float,
        help=f"the share of good parts that may be called defects (default: {FALSE_ALARMS})",
    )
    group.add_argument(
        "--threshold", metavar="A", type=float, help="the anomaly above which a part is a defect"
    )
    group.add_argument(
        "--turns",
        action=argparse.BooleanOptionalAction,
        help="whether parts may lie at any angle (default: as the good images show)",
    )


def settings_from_arguments(arguments: argparse.Namespace) -> dict[str, Any]:
    """Those of `Classifier`'s arguments that the flags give."""
    check_threshold(arguments.reject)
    names = "reject", "unknown", "unknown_rate", *Settings._fields
    given = {name: getattr(arguments, name) for name in names}
    if arguments.threshold is not None and arguments.false_alarms is not None:
        raise FewShotError("Give --threshold or --false-alarms, and not both.")
    Settings(**{name: given[name] for name in Settings._fields if given[name] is not None}).check()
    if arguments.unknown_rate is not None:
        check_rate(arguments.unknown_rate)
        given["unknown"] = arguments.unknown is not False
    switches = {name: True for name in ("invert", "transductive") if vars(arguments).get(name)}
    switches |= {"threshold": None} if arguments.false_alarms else {}  # type: ignore[dict-item]
    return {name: value for name, value in given.items() if value is not None} | switches


def examples_from_arguments(
    arguments: argparse.Namespace, needed: bool = False
) -> ExampleSources | None:
    """Those of --support. This is quick, and does not load Paddle."""
    settings_from_arguments(arguments)
    if arguments.support is not None:
        if is_unlabelled(arguments.support) and _may_inspect(arguments.model):
            return one_class(find_queries([arguments.support]), arguments.good or GOOD)
        found = find_support(arguments.support, vars(arguments).get("encoding") or None)
        return read_layout(found, empty_classes=arguments.empty_classes)
    if needed and not is_classifier_file(arguments.model):
        model_from_arguments(arguments)  # It may be a damaged one, or a wrong path.
        raise FewShotError(
            f"{arguments.model} has no examples. Give them as --support DIR, or give a classifier "
            "file from `few-shot fit` as MODEL."
        )
    return None


def _may_inspect(model: str) -> bool:
    """Without loading it."""
    if not is_classifier_file(model):
        published = BACKBONES[model].published if model in [*BACKBONES] else None
        return bool(published and published.images.patch)
    with reading(model) as store:
        return bool(store.entries("facts", ["model"])["model"]["card"]["images"].get("patch"))


def classifier_from_arguments(
    arguments: argparse.Namespace,
    examples: ExampleSources | None = None,
    dtype: str = "float32",
    more_images: int | None = None,
) -> "Classifier":
    """That of a classifier file; or one of MODEL, fitted to `examples` if there are any.

    A command that knows how many `more_images` it will embed may be spared the kernels.
    """
    from few_shot.predict.classifier import Classifier

    settings, path = settings_from_arguments(arguments), arguments.model
    if is_classifier_file(path):
        if examples:
            raise FewShotError(
                f"{path} has examples of its own. Leave --support out, or give them to "
                "`few-shot fit`."
            )
        classifier = _opened(path, arguments, dtype).set_params(**settings)
    else:
        model = model_from_arguments(arguments, dtype)
        classifier = Classifier(model, cache=not arguments.no_cache, **settings)
    if more_images is not None:
        spare_kernels(classifier.model, more_images + len(examples.sources if examples else ()))
    if examples:
        name_strays(classifier.fit(examples))
    return (
        with_described(classifier, arguments)
        if examples or is_classifier_file(path)
        else classifier
    )


def _opened(path: str, arguments: argparse.Namespace, dtype: str) -> "Classifier":
    from few_shot.predict.classifier import Classifier

    fixed = [name for name in _MODEL_FLAGS if vars(arguments).get(name) not in (None, False)]
    fixed += [*arguments.own, *["dtype"] * (dtype != "float32")]
    if not fixed:
        classifier, bits = Classifier.load(path, cache=not arguments.no_cache), arguments.bit_depth
        fixed += ["invert"] * (arguments.invert and not classifier.invert)
        fixed += ["bit_depth"] * bool(
            bits and classifier.encoder.settings.bit_depth not in (None, bits)
        )
    if fixed:
        raise FewShotError(
            f"{path} is a classifier file, and {flag_name(fixed[0])} cannot change "
            "it. Leave the flag out, or give it to `few-shot fit` with the model and the examples."
        )
    return classifier.edit(lambda x: x.with_facts({"bit_depth": bits})) if bits else classifier


def with_described(classifier: "Classifier", arguments: argparse.Namespace) -> "Classifier":
    from few_shot.gallery.learning import with_descriptions

    labels = classifier.gallery_.labels
    texts = {typed_label(as_text(label), labels): text for label, text in arguments.describe}
    return (
        classifier.edit(lambda gallery: with_descriptions(gallery, texts)) if texts else classifier
    )


def name_strays(classifier: "Classifier") -> None:
    if strays := [each.name for each in strays_of(classifier.gallery_)]:
        logging.getLogger(__name__).info(
            "Unlike all the other examples: %s. If one is in the right class, add more like it.",
            some_of(strays, 10),
        )


def check_csv_target(target: Path, examples: ExampleSources | None, overwrite: bool) -> None:
    if target.resolve() in (table.resolve() for table in (examples.tables if examples else ())):
        raise FewShotError(f"--csv would replace the examples' table {target}. Give another name.")
    # Without its file name, --csv takes the first image for it.
    if target.is_dir() or (target.exists() and target.suffix.lower() != ".csv"):
        raise FewShotError(
            f"--csv would replace {target}, which is not a .csv file. Give a name such as "
            "labels.csv."
        )
    require_unedited(target, overwrite)


def add_overwrite_flag(parser: cli.Parser, help: str) -> None:
    parser.add_argument("--overwrite", action="store_true", help=help)

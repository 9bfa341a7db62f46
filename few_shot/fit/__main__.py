"""Write a classifier file, which predict, eval and export take as MODEL; or edit one."""

import argparse
import json
import logging
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from few_shot import cli
from few_shot.checkpoints.container import is_classifier_file, require_replaceable
from few_shot.core.runtime import Runtime
from few_shot.datasets.examples import ExampleSources
from few_shot.datasets.labels import Label, typed_label
from few_shot.datasets.queries import find_queries
from few_shot.datasets.summary import with_counts
from few_shot.errors import FewShotError, some_of
from few_shot.predict.flags import (
    add_classifier_arguments,
    add_overwrite_flag,
    classifier_from_arguments,
    examples_from_arguments,
    name_strays,
    settings_from_arguments,
    with_described,
)
from few_shot.predict.unknown import strays_of
from few_shot.storage import require_writable
from few_shot.text import as_text, for_terminal

if TYPE_CHECKING:
    from few_shot.gallery.gallery import Gallery
    from few_shot.predict.classifier import Classifier

log = logging.getLogger("few_shot.fit")  # Under `python -m`, __name__ is "__main__".


def main(argv: Sequence[str] | None = None) -> int:
    parser = cli.Parser("fit", __doc__, argv)
    parser.usage = "%(prog)s MODEL --support DIR --out FILE [options]"
    parser.epilog = (
        "Example: few-shot fit photos --support examples/ --unknown --out parts.classifier. "
        "Run it again when the examples change: it embeds only those that are new, and keeps "
        "the file's edits."
    )
    add_classifier_arguments(parser)
    parser.add_argument(
        "--out",
        metavar="FILE",
        help="the file to write (default: MODEL, if it is a classifier file)",
    )
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    add_overwrite_flag(parser, "replace FILE with all its edits and settings")
    edits = parser.add_argument_group("edits, in this order; each may be repeated")
    for flag, words, help in [
        ("--remove", ("NAME",), "forget the example of that name or path"),
        ("--remove-class", ("CLASS",), "forget a class"),
        ("--relabel", ("NAME", "CLASS"), "move an example to a class"),
        ("--rename-class", ("CLASS", "NEW"), "rename a class, or merge it into another"),
    ]:
        edits.add_argument(
            flag, nargs=len(words), metavar=words, action="append", default=[], help=help
        )
    edits.add_argument(
        "--add",
        nargs="+",
        metavar=("CLASS IMAGE_OR_DIR", "IMAGE_OR_DIR"),
        action="append",
        default=[],
        help="add examples to a class, which may be new",
    )
    parser.add_options("hardware", Runtime)
    return cli.run(parser, _fit)


def _fit(arguments: argparse.Namespace) -> None:
    out = _target(arguments)
    if any(len(words) < 2 for words in arguments.add):
        raise FewShotError("--add takes a class and then its images, as in --add dent new/1.jpg.")
    examples = examples_from_arguments(arguments, needed=True)
    with Runtime.pick(vars(arguments)).applied():
        images = len(examples.sources) if examples else 0
        images += sum(len(find_queries(added)) for _, *added in arguments.add)
        classifier = classifier_from_arguments(arguments, more_images=images)
        if examples:
            _follow(classifier, examples, out, arguments)
        classifier.edit(partial(_edited, arguments=arguments))
        name_strays(with_described(classifier, arguments))
        embedded = classifier.encoder.embedded
        classifier.predictor()  # It refuses a classifier that could not answer.
        classifier.save(out, arguments.overwrite)
        result = _describe(classifier, out, embedded)
    print(json.dumps(result) if arguments.json else _summary(result))


def _follow(
    classifier: "Classifier", examples: ExampleSources, out: Path, arguments: argparse.Namespace
) -> None:
    """Fit on the examples, with the edits and the settings that the file has had."""
    from few_shot.predict.classifier import stored_settings

    if hasattr(classifier, "classes_"):
        classifier.refit(examples)
    elif is_classifier_file(out) and not arguments.overwrite:
        classifier.set_params(**stored_settings(out) | settings_from_arguments(arguments))
        classifier.refit(examples, earlier=out)
    else:
        classifier.fit(examples)


def _target(arguments: argparse.Namespace) -> Path:
    if arguments.out is None and not is_classifier_file(arguments.model):
        if arguments.support is None:
            examples_from_arguments(arguments, needed=True)  # It says what is wrong with MODEL.
        raise FewShotError("Name the file to write, as in --out parts.classifier.")
    out = Path(arguments.model if arguments.out is None else arguments.out)
    if out.is_dir() or (arguments.out or "").endswith("/"):
        raise FewShotError(f"--out {out} is a folder. Name a file, as in {out / 'my.classifier'}.")
    require_replaceable(out, "--out")
    require_writable(out)
    return out


def _edited(gallery: "Gallery", arguments: argparse.Namespace) -> "Gallery":
    from few_shot.gallery import learning

    def label(word: str) -> Label:
        return typed_label(as_text(word), [*gallery.classes])

    gallery = learning.forgetting(gallery, gallery.find([name for (name,) in arguments.remove]))
    for (old,) in arguments.remove_class:
        gallery = learning.forgetting(gallery, gallery.of_class(label(old))).without_classes(
            [label(old)]
        )
    for name, new in arguments.relabel:
        gallery = gallery.relabel(gallery.find(name), label(new))
    for old, new in arguments.rename_class:
        gallery = gallery.rename_class(label(old), label(new))
    added = [(path, label(new)) for new, *images in arguments.add for path in find_queries(images)]
    gallery, examples = learning.new_examples(gallery, [x for x, _ in added], [x for _, x in added])
    fresh = learning.without_repeats(gallery, examples)
    if repeats := [str(each.path) for each in {*examples} - {*fresh}]:
        log.info("Not added, as their classes have them already: %s.", some_of(sorted(repeats), 5))
    return learning.remembering(gallery, fresh)


def _describe(classifier: "Classifier", out: Path, embedded: int) -> dict[str, Any]:
    from few_shot.predict.defects.inspector import Inspector

    counts, predictor = classifier.gallery_.counts, classifier.predictor()
    return {
        "file": str(out),
        "method": classifier.model.method.name,
        "examples": counts.total(),
        "embedded": embedded,
        "classes": [{"label": x, "examples": counts[x]} for x in classifier.gallery_.labels],
        "threshold": classifier.threshold_,
        "strays": [example.name for example in strays_of(classifier.gallery_)],
        "unknown_rate": classifier.unknown_rate if classifier.unknown else None,
        "reject": classifier.reject,
    } | ({"good": predictor.good} if isinstance(predictor, Inspector) else {})


def _summary(result: dict[str, Any]) -> str:
    counts = {each["label"]: each["examples"] for each in result["classes"]}
    lines = [
        f"Wrote {result['file']}: {result['examples']} example(s), of which {result['embedded']} "
        "had to be embedded.",
        f"{len(counts)} class(es): {with_counts(counts, 20)}",
    ]
    if "good" in result:
        lines.append(f"A part is a defect above an anomaly of {result['threshold']:.4f}.")
    elif result["threshold"] is not None:
        rate = result["unknown_rate"]
        what = (
            f"about {100 * rate:g}% of known images are" if rate else "plainly foreign images are"
        )
        lines.append(
            f'The answer is "unknown" below a familiarity of {result["threshold"]:.4f}, as {what}.'
        )
    if result["reject"]:
        lines.append(f'The answer is "unknown" below a probability of {result["reject"]:g}.')
    return "\n".join(for_terminal(line, sys.stdout.encoding or "utf-8") for line in lines)


if __name__ == "__main__":
    sys.exit(main())

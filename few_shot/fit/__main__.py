"""Write a classifier file, which predict, eval and export take as MODEL; or edit one."""

import argparse
import json
import logging
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from few_shot import cli
from few_shot.checkpoints.container import header_of, is_classifier_file, require_replaceable
from few_shot.core.runtime import Runtime
from few_shot.datasets.summary import with_counts
from few_shot.errors import FewShotError, some_of
from few_shot.predict.flags import (
    add_classifier_arguments,
    classifier_from_arguments,
    examples_from_arguments,
)
from few_shot.predict.names import as_text, for_terminal
from few_shot.predict.sources import Label, find_queries, typed_label
from few_shot.storage import require_writable

if TYPE_CHECKING:
    from few_shot.predict.classifier import Classifier

log = logging.getLogger("few_shot.fit")  # Under `python -m`, __name__ is "__main__".


def main(argv: Sequence[str] | None = None) -> int:
    parser = cli.Parser("fit", __doc__, argv)
    parser.usage = "%(prog)s MODEL --support DIR --out FILE [options]"
    parser.epilog = (
        "Example: few-shot fit photos --support examples/ --unknown --out parts.classifier. "
        "Run it again when the examples change: it embeds only those that are new."
    )
    add_classifier_arguments(parser)
    parser.add_argument(
        "--out",
        metavar="FILE",
        help="the file to write (default: MODEL, if it is a classifier file)",
    )
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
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
        replaced = header_of(out) if examples and is_classifier_file(out) else None
        if examples:
            is_new = not hasattr(classifier, "classes_")
            classifier.refit(examples, earlier=out if is_new and replaced else None)
        _edit(classifier, arguments)
        result = _describe(classifier, out)
        if replaced:
            _refuse_loss(replaced, classifier, out)
        classifier.save(out)
    if replaced:
        _say_what_went(replaced, classifier, out)
    print(json.dumps(result) if arguments.json else _summary(result))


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


def _edit(classifier: "Classifier", arguments: argparse.Namespace) -> None:
    def label(word: str) -> Label:
        return typed_label(as_text(word), classifier.classes_.tolist())

    if arguments.remove:
        classifier.remove([name for (name,) in arguments.remove])
    for (old,) in arguments.remove_class:
        classifier.remove_class(label(old))
    for name, new in arguments.relabel:
        classifier.relabel(name, label(new))
    for old, new in arguments.rename_class:
        classifier.rename_class(label(old), label(new))
    for new, *images in arguments.add:
        _add(classifier, label(new), find_queries(images))


def _add(classifier: "Classifier", label: Label, images: list[str]) -> None:
    """A copy would weigh twice, and would answer for its twin when that is left out."""
    before = {each.name for each in classifier.examples_}
    classifier.add_class(label, images)
    seen, repeats = set(), []
    for each in sorted(classifier.examples_, key=lambda each: each.number):
        if each.label == label:
            if each.pixel_hash in seen and each.name not in before:
                repeats.append(each)
            seen.add(each.pixel_hash)
    if repeats:
        classifier.remove(repeats)
        paths = some_of([str(each.path) for each in repeats], 5)
        log.warning("Not added, as %r has them already: %s.", label, paths)


def _refuse_loss(header: dict[str, Any], classifier: "Classifier", out: Path) -> None:
    """An example from a camera or an upload has no path, and may exist nowhere else."""
    kept = {each.pixel_hash for each in classifier.examples_}
    lost = [x["name"] for x in header["examples"] if not x["path"] and x["pixel_hash"] not in kept]
    if lost:
        raise FewShotError(
            f"{out} has {len(lost)} example(s) that came from a browser or from memory, and "
            f"--support would drop them: {some_of(lost, 5)}. To keep them, add the new images with "
            f"`few-shot fit {out} --add CLASS DIR`. To do without them, give another --out."
        )


def _say_what_went(header: dict[str, Any], classifier: "Classifier", out: Path) -> None:
    """The earlier file may have had examples from --add or from a server, and other flags."""
    kept = {key for each in classifier.examples_ for key in (each.name, each.pixel_hash)}
    gone = [x["name"] for x in header["examples"] if not kept & {x["name"], x["pixel_hash"]}]
    if gone:
        log.warning("%d example(s) of the earlier %s are gone: %s.", len(gone), out, some_of(gone))
    earlier = {(x["name"], x["pixel_hash"]): x["label"] for x in header["examples"]}
    moved = [
        x.name
        for x in classifier.examples_
        if earlier.get((x.name, x.pixel_hash), x.label) != x.label
    ]
    if moved:
        log.warning(
            "%d example(s) had another class in the earlier %s: %s.",
            len(moved),
            out,
            some_of(moved),
        )
    for name in "unknown", "reject":
        if header["settings"][name] and not getattr(classifier, name):
            log.warning("The earlier %s had --%s, and this one does not.", out, name)


def _describe(classifier: "Classifier", out: Path) -> dict[str, Any]:
    """It refuses a classifier that could not answer."""
    counts = Counter(example.label for example in classifier.examples_)
    return {
        "file": str(out),
        "method": classifier.model.method.name,
        "examples": len(classifier.examples_),
        "embedded": classifier._fitted().embedder.embedded,
        "classes": [{"label": x, "examples": counts[x]} for x in classifier.classes_.tolist()],
        "threshold": classifier.threshold_,
        "unknown_rate": classifier.unknown_rate if classifier.unknown else None,
        "reject": classifier.reject,
    }


def _summary(result: dict[str, Any]) -> str:
    counts = {each["label"]: each["examples"] for each in result["classes"]}
    lines = [
        f"Wrote {result['file']}: {result['examples']} example(s), of which {result['embedded']} "
        "had to be embedded.",
        f"{len(counts)} class(es): {with_counts(counts, 20)}",
    ]
    if result["threshold"] is not None:
        lines.append(
            f'The answer is "unknown" below a familiarity of {result["threshold"]:.4f}, which '
            f"should lose about {100 * result['unknown_rate']:g}% of known images."
        )
        lone = [str(label) for label, count in counts.items() if count == 1]
        if 0 < len(lone) < len(counts):
            lines.append(
                "A class with one example lowers that threshold, and lets more foreign images "
                f"pass. Add examples to {some_of(lone, 5)}."
            )
    if result["reject"]:
        lines.append(f'The answer is "unknown" below a probability of {result["reject"]:g}.')
    if len(lines) == 2:
        lines.append("Every image gets one of these classes. --unknown tells other images apart.")
    return "\n".join(for_terminal(line, sys.stdout.encoding or "utf-8") for line in lines)


if __name__ == "__main__":
    sys.exit(main())

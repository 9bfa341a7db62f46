"""Write a graph for ONNX Runtime, Paddle Inference or a browser, once it agrees with the model."""

import argparse
import json
import os
import sys
from collections.abc import Sequence
from typing import Any

from few_shot import cli
from few_shot.core.runtime import Runtime
from few_shot.errors import FewShotError
from few_shot.export.targets import FORMATS, SIGNATURES, require_format, target_files
from few_shot.predict.flags import (
    add_classifier_arguments,
    classifier_from_arguments,
    examples_from_arguments,
)
from few_shot.text import for_terminal


def main(argv: Sequence[str] | None = None) -> int:
    parser = cli.Parser("export", __doc__, argv)
    parser.usage = "%(prog)s MODEL --out PATH [--support DIR] [options]"
    parser.epilog = "Example: few-shot export runs/proto --support examples/ --out signs.onnx"
    parser.add_argument(
        "--out",
        metavar="PATH",
        required=True,
        help="NAME.onnx; for Paddle, the NAME of NAME.json and two more files; for web, a folder",
    )
    parser.add_argument("--format", choices=FORMATS, default=FORMATS[0], help="default: onnx")
    parser.add_argument(
        "--graph",
        choices=SIGNATURES,
        help="encoder turns images into features; classifier (the default with examples) turns "
        "them into probabilities of those classes; episode (the default otherwise) takes "
        "labelled examples as inputs too; inspection, for defects, gives anomalies and maps",
    )
    parser.add_argument(
        "--int8",
        action="store_true",
        help="a smaller and faster ONNX graph, if it still answers the examples as before",
    )
    parser.add_argument(
        "--pixels",
        action="store_true",
        help="the graph takes RGB bytes [N,H,W,3] of any size, and prepares them itself",
    )
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    parser.add_argument("--threads", type=int, default=0, metavar="N", help="for the CPU kernels")
    add_classifier_arguments(parser)
    return cli.run(parser, _export)


def _export(arguments: argparse.Namespace) -> None:
    uses_examples = None, "classifier", "inspection", *["encoder"] * arguments.int8
    if arguments.support is not None and arguments.graph not in uses_examples:
        raise FewShotError(
            f"An {arguments.graph} graph holds no examples. Leave --support out, "
            "or use --graph classifier."
        )
    # Before Paddle loads, so that a wrong path is reported at once.
    target_files(arguments.out, arguments.format, arguments.pixels)
    require_format(arguments.format, arguments.int8)
    examples = examples_from_arguments(arguments)
    os.environ.setdefault("GLOG_minloglevel", "2")  # Tracing logs a false alarm.

    from few_shot.export.exporting import export_model

    with Runtime(device="cpu", threads=arguments.threads).applied():
        classifier = classifier_from_arguments(arguments, examples)
        result = export_model(
            classifier,
            arguments.out,
            format=arguments.format,
            graph=arguments.graph,
            int8=arguments.int8,
            pixels=arguments.pixels,
        )
    print(json.dumps(result) if arguments.json else _summary(result))


def _summary(result: dict[str, Any]) -> str:
    def ports(shapes: dict[str, list[Any]]) -> str:
        return ", ".join(f"{name} [{','.join(map(str, axes))}]" for name, axes in shapes.items())

    card, helper = result["card"], result.get("preparation")
    lines = [
        f"Wrote {', '.join(result['files'])}"
        + f", and {helper} to prepare its images" * bool(helper),
        f"{card['graph']} graph: {ports(card['inputs'])} -> {ports(card['outputs'])}",
        f"Largest difference from the model: {result['max_difference']:.1e}",
    ]
    if int8 := result.get("int8"):
        lines[-1] += ", before int8"
        lines.append(
            f"In int8, {int8['changed']} of {int8['examples']} examples' answers changed, and no "
            f"output by more than {int8['max_difference']:.1e}. "
            f"The file is {int8['size_ratio']:.0%} of the size."
        )
    if card["graph"] == "inspection":
        lines.append(
            f"A part is a defect above an anomaly of {card['threshold']:.4g}, as the card says."
        )
    lines += [
        f'The answer is "unknown" below a {what} of {card[key]:.4g}: the card says so, as "{key}".'
        for key, what in (("threshold", "familiarity"), ("reject", "probability"))
        if key in card and card["graph"] == "classifier"
    ]
    return "\n".join(for_terminal(line, sys.stdout.encoding or "utf-8") for line in lines)


if __name__ == "__main__":
    sys.exit(main())

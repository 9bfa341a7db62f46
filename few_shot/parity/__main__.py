"""Load the same weights into Paddle and PyTorch, and compare their numbers stage by stage.

Without MODEL, check every method on seeded weights. The exit status is 1 on a mismatch.
"""

import argparse
import json
import os
import sys
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from few_shot import cli, parity
from few_shot.checkpoints.card import Card
from few_shot.checkpoints.flags import add_model_arguments, model_from_arguments
from few_shot.core.registry import BACKBONES, METHODS, BackboneOptions
from few_shot.core.runtime import Runtime
from few_shot.errors import FewShotError
from few_shot.images.preparing import ImageSettings
from few_shot.options import names_in

if TYPE_CHECKING:
    from few_shot.checkpoints.model import Model

# Checked beside each method's defaults, since they run other code.
_VARIANTS: dict[str, list[dict[str, Any]]] = {"matching": [{"fce": True}], "maml": [{"order": 2}]}

# FEDSNet filters Conv4's last map, which is a single cell at 28×28.
_IMAGE_SIZES = {"fedsnet": 48}


def main(argv: Sequence[str] | None = None) -> int:
    parser = cli.Parser("parity", __doc__, argv)
    add_model_arguments(parser, optional=True)
    parser.add_choice(BACKBONES, "without MODEL")
    parser.add_options("the backbone, without MODEL", BackboneOptions)
    parser.add_argument("--image-size", type=int, metavar="N", help="without MODEL")
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="of the episode")
    parser.add_argument("--device", choices=("auto", "cpu", "gpu"), default="auto", help="Paddle's")
    parser.add_argument("--threads", type=int, default=0, metavar="N", help="for the CPU kernels")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    return cli.run(parser, _check)


def _check(arguments: argparse.Namespace) -> int:
    if not 0 <= arguments.seed < 2**32:
        raise FewShotError(f"--seed must be from 0 to {2**32 - 1}, not {arguments.seed}.")
    os.environ.setdefault("NVIDIA_TF32_OVERRIDE", "0")  # TF32 keeps only three digits of float32.
    runtime = Runtime(device=arguments.device, threads=arguments.threads)
    check_model, reports = parity.check_model, []  # First, so that a missing torch is told at once.
    with runtime.applied():
        models = _seeded_models(arguments) if arguments.model is None else [_opened(arguments)]
        for model in models:
            reports.append(check_model(model, arguments.seed))
            if not arguments.json:
                print(reports[-1], end="\n\n", flush=True)
    if arguments.json:
        print(json.dumps({"passed": all(reports), "models": [r.to_json() for r in reports]}))
    return 0 if all(reports) else 1


def _opened(arguments: argparse.Namespace) -> "Model":
    given = (
        cli.given_options(arguments, [BackboneOptions])
        or BackboneOptions().own.keys() & arguments.own
    )
    if given or arguments.image_size is not None:
        raise FewShotError("MODEL has its own backbone and image size. Leave those flags out.")
    return model_from_arguments(arguments, dtype=None)


def _seeded_models(arguments: argparse.Namespace) -> Iterator["Model"]:
    from few_shot.parity.samples import seeded_model
    from few_shot.parity.twins import METHOD_TWINS

    backbone = BackboneOptions.pick(cli.given_options(arguments, [BackboneOptions]) | arguments.own)
    given = {name: value for name, value in arguments.own.items() if name not in backbone.values()}
    if backbone.part.published:
        raise FewShotError(
            f"{backbone.backbone} has weights of its own. Run: few-shot parity {backbone.backbone}"
        )
    owners = [name for name in METHOD_TWINS if set(given) <= set(names_in(METHODS[name].options))]
    if not owners and not arguments.method:
        raise FewShotError("No method has all of those options. Choose one with --method.")
    for method in [arguments.method] if arguments.method else owners:
        size = arguments.image_size
        images = ImageSettings(size=_IMAGE_SIZES.get(method, 28) if size is None else size)
        for options in [given] if given else [{}, *_VARIANTS.get(method, [])]:
            card = Card(method, METHODS.options_for(method, options), backbone, images)
            yield seeded_model(card, arguments.seed)


if __name__ == "__main__":
    sys.exit(main())

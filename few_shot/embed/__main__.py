"""Write images' features to a NumPy file."""

import argparse
import json
import logging
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from few_shot import cli
from few_shot.checkpoints.flags import model_from_arguments
from few_shot.core.runtime import Runtime
from few_shot.datasets.queries import find_queries
from few_shot.embed.flags import add_encoder_arguments, spare_kernels
from few_shot.errors import FewShotError
from few_shot.storage import require_own, require_writable

log = logging.getLogger("few_shot.embed")  # Under `python -m`, __name__ is "__main__".


def main(argv: Sequence[str] | None = None) -> int:
    parser = cli.Parser("embed", __doc__, argv)
    parser.usage = "%(prog)s MODEL IMAGE_OR_DIR... --out FILE.npz [options]"
    parser.epilog = "The exit status is 1 if some images could not be read; the others are written."
    add_encoder_arguments(parser)
    parser.add_argument(
        "images", metavar="IMAGE_OR_DIR", nargs="+", help="images, or folders of them"
    )
    parser.add_argument(
        "--out",
        metavar="FILE.npz",
        type=Path,
        required=True,
        help="gets `paths` and `features` [N,F]",
    )
    parser.add_argument("--patches", action="store_true", help="also write `patches` [N,h,w,D]")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    parser.add_options("hardware", Runtime)
    return cli.run(parser, _embed)


def _embed(arguments: argparse.Namespace) -> int:
    if (out := arguments.out).suffix.lower() != ".npz" or out.is_dir():
        raise FewShotError(f"--out needs a file whose name ends in .npz, not {out}.")
    require_own(out, "--out", b"paths.npy")
    require_writable(out)
    paths = find_queries(arguments.images)

    from few_shot.embed.encoder import Encoder

    with Runtime.pick(vars(arguments)).applied():
        encoder = Encoder(
            model_from_arguments(arguments), invert=arguments.invert, cache=not arguments.no_cache
        )
        spare_kernels(encoder.model, len(paths))
        errors: list[dict[str, Any]] = []
        found = encoder.embed(paths, arguments.patches, errors)
    found.save(out)
    for each in errors:
        log.error("%s", each["error"])
    count, size = found.features.shape
    result = {"file": str(out), "images": count, "features": size, "embedded": encoder.embedded}
    summary = f"Wrote {out}: {size} features for each of {count} image(s)."
    print(json.dumps(result | {"errors": errors}) if arguments.json else summary)
    return 1 if errors else 0


if __name__ == "__main__":
    sys.exit(main())

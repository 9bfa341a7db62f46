"""Train a method, choose its best epoch on validation classes, and score it on test classes."""

import argparse
import functools
import json
import os
import shlex
import subprocess
import sys
from collections.abc import Sequence

from few_shot import cli
from few_shot.core.registry import BACKBONES, METHODS, BackboneOptions
from few_shot.core.runtime import Runtime
from few_shot.eval.protocol import describe_score, describe_seeds
from few_shot.train.flags import Outputs, Shorthands, TrainOptions


def main(argv: Sequence[str] | None = None) -> int:
    parser = cli.Parser("train", __doc__, argv)
    parser.add_argument(
        "--out", metavar="DIR", help="the run folder (default: runs/METHOD-DATASET)"
    )
    parser.add_argument(
        "--resume", action="store_true", help="go on with the run in that folder, if there is one"
    )
    parser.add_argument(
        "--seeds",
        type=int,
        nargs="+",
        metavar="N",
        help="one run for each seed, in DIR/seed-N, and their mean and deviation",
    )
    parser.add_argument("--data", metavar="DIR", help="DATA_PATH (default: FEW_SHOT_DATA)")
    parser.add_argument("--json", action="store_true", help="print the results as JSON")
    parser.add_choice(METHODS, "what to train, proto by default")
    parser.add_choice(BACKBONES, "what turns images into features, conv4 by default")
    parser.add_options("training (the recipe gives the defaults)", TrainOptions)
    parser.add_options("shorthands", Shorthands)
    parser.add_options("the backbone", BackboneOptions)
    parser.add_options("outputs", Outputs)
    parser.add_options("hardware", Runtime)
    return cli.run(parser, functools.partial(_train, parser.words))


def _train(words: list[str], arguments: argparse.Namespace) -> int:
    from paddle.distributed import get_rank, get_world_size

    from few_shot.train.callbacks import StopSignals
    from few_shot.train.job import train

    classes = TrainOptions, Shorthands, BackboneOptions, Outputs, Runtime
    settings = cli.given_options(arguments, classes) | arguments.own
    out = arguments.out or TrainOptions.pick(settings).default_folder
    signals = StopSignals()
    try:
        with signals:
            results = train(
                out=out,
                resume=arguments.resume,
                seeds=arguments.seeds,
                data=arguments.data,
                callbacks=[signals],
                **settings,
            )
    except KeyboardInterrupt:
        if get_rank() == 0:
            command = _resuming(words, get_world_size())
            print(f"Stopped. To go on from the last whole epoch:\n  {command}", file=sys.stderr)
        return 128 + (signals.received or 2)
    if get_rank() > 0:
        return 0
    if arguments.json:
        print(json.dumps(results))
    elif arguments.seeds:
        print(describe_seeds(results))
    else:
        print(f"Best epoch: {results['best_epoch']} of {results['epochs']}, saved in {out}")
        print(describe_score(results))
    return 0


def _resuming(words: list[str], processes: int) -> str:
    """The whole command again, since a run stopped in its first epoch has stored no settings."""
    command = ["python", "-m", "few_shot.train", *words]
    if processes > 1:
        here = os.environ.get("PADDLE_LOCAL_SIZE", str(processes))
        machines = os.environ.get("PADDLE_NNODES", "1")
        several = [] if machines == "1" else ["--nnodes", machines, "--master", "HOST:PORT"]
        launcher = ["python", "-m", "paddle.distributed.launch", *several]
        command = [*launcher, "--nproc_per_node", here, "--", *command]
    if "--resume" not in words:
        command.append("--resume")
    return subprocess.list2cmdline(command) if os.name == "nt" else shlex.join(command)


if __name__ == "__main__":
    sys.exit(main())

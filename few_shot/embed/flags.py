"""MODEL and its way of reading images, for every command that embeds some."""

from typing import TYPE_CHECKING

from few_shot import cli
from few_shot.checkpoints.flags import add_model_arguments

if TYPE_CHECKING:
    from few_shot.checkpoints.model import Model

# Activations that Paddle's own operations get through in two seconds. Compiling takes longer.
SMALL_JOB = 40_000_000


def add_encoder_arguments(parser: cli.Parser) -> None:
    add_model_arguments(parser)
    parser.add_argument("--invert", action="store_true", help="the images are white on black")
    parser.add_argument(
        "--no-cache",
        action="store_true",
        help="neither use nor keep the features of earlier commands",
    )


def spare_kernels(model: "Model", images: int) -> None:
    """By the job's size and not by the cache, so that a command gives the same bits every time."""
    from few_shot.ops.choice import do_without_kernels

    card = model.card
    passes = getattr(card.options, "views", 1) * (1 + getattr(card.options, "mirror", False))
    work = images * passes * card.backbone.activations(card.images.size)
    if 0 < work <= SMALL_JOB and card.precision == "float32":
        do_without_kernels()

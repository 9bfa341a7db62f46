"""The settings of a run, apart from the method's and the backbone's own.

A run stores all of them. A stored run that lacks one gets the default written here, so a new
setting's default must do what was done before it existed.
"""

import os
from dataclasses import dataclass
from pathlib import Path

from few_shot.core.drawing import EpisodeShape
from few_shot.core.recipes import RECIPE_NAMES
from few_shot.images.preparing import MAX_IMAGE_SIZE
from few_shot.options import BIT_DEPTH_HELP, ENCODING_HELP, TIDY_HELP, Options, option
from few_shot.settings import MAX_WAYS


def _count(default: int, help: str, *aliases: str) -> int:
    return option(default, help, minimum=1, aliases=aliases)


def _ways(default: int, help: str) -> int:
    return option(default, help, minimum=2, maximum=MAX_WAYS)


@dataclass(frozen=True)
class TrainOptions(Options):
    method: str = "proto"
    dataset: str = option(
        "omniglot",
        "omniglot (default), cifar-fs, fc100, glyphs, miniImageNet, or a folder, zip or table",
    )
    split: str = option("standard", "standard (default) or, for Omniglot, vinyals")
    encoding: str = option("", ENCODING_HELP)
    bit_depth: int = option(
        0, f"{BIT_DEPTH_HELP} (default: from the images)", minimum=0, maximum=16
    )
    split_seed: int = option(
        -1, "deals out the classes of a folder that has no parts (default: --seed)", minimum=-1
    )
    recipe: str = option(
        "reference", "the source of the other defaults (default: reference)", choices=RECIPE_NAMES
    )
    seed: int = option(
        0, "fixes the initial weights and the episodes (default: 0)", minimum=0, maximum=2**31 - 1
    )
    dtype: str = option("float32", "of the weights", choices=("float32", "float64"))
    image_size: int = option(
        0, "side of the images; 0 for the data set's usual one", minimum=0, maximum=MAX_IMAGE_SIZE
    )
    tidy: bool = option(False, TIDY_HELP)
    init: str = option("", "a MODEL whose backbone the run starts from")
    callback: str = option("", "callbacks that a --plugin registers, joined by commas")

    epochs: int = _count(40, "each ends with validation and a checkpoint")
    episodes_per_epoch: int = _count(100, "optimiser steps in an epoch", "--epoch-len")
    meta_batch_size: int = _count(1, "episodes in a step")
    shards: int = _count(
        1, "passes that a step's episodes are split into (default: one for each process)"
    )
    n_train: int = _count(1, "shots in training")
    k_train: int = _ways(5, "ways in training")
    q_train: int = _count(5, "queries a class in training")
    take_turns: bool = option(False, "let an episode's images take turns as its examples")
    augment: bool = option(True, "crop, flip and recolour photos at random (default: the recipe's)")
    distortion: float = option(
        0.0, "strength of random distortions of drawings; about 1 suits", minimum=0, maximum=10
    )
    mirrors: bool = option(False, "train on mirrored drawings too, as classes of their own")
    rotations: bool = option(False, "train on turned photos too, as classes of their own")
    alphabet_ways: int = option(
        0, "draw an episode's classes this many from each alphabet; 0 for any mix", minimum=0
    )
    dotted: int = option(
        0, "so many of an episode's drawn classes come with one, two and three dots too", minimum=0
    )

    optimiser: str = option(
        "adam",
        "sgd has a momentum of 0.9; muon is adam with orthogonal steps for convolutions",
        choices=("adam", "sgd", "muon"),
    )
    lr: float = option(1e-3, "the first learning rate", minimum=0, aliases=("--meta-lr",))
    schedule: str = option(
        "constant",
        "how the learning rate falls",
        choices=("constant", "step", "loss-plateau", "accuracy-plateau", "cosine"),
    )
    halve_after: int = _count(20, "epochs (for a plateau, without gain) before the rate is halved")
    weight_decay: float = option(
        0.0, "AdamW's decay of the weight matrices, or SGD's of all weights", minimum=0
    )
    clip_norm: float = option(0.0, "limit on the norm of all gradients; 0 for none", minimum=0)
    patience: int = option(
        0, "stop after this many epochs without a better validation accuracy; 0 never", minimum=0
    )

    n_val: int = _count(1, "shots in validation, which chooses the best epoch")
    k_val: int = _ways(20, "ways in validation")
    q_val: int = _count(5, "queries a class in validation")
    val_episodes: int = _count(500, "episodes in validation")

    n_test: int = _count(1, "shots in the final test")
    k_test: int = _ways(5, "ways in the final test")
    q_test: int = _count(5, "queries a class in the final test")
    test_episodes: int = _count(1000, "episodes in the final test")

    @property
    def default_folder(self) -> Path:
        name = Path(os.path.abspath(self.dataset)).name.removesuffix(".zip")  # noqa: PTH100
        return Path("runs", f"{self.method}-{name}")

    @property
    def forms_of_a_class(self) -> int:
        """How many classes training makes of each."""
        return (2 if self.mirrors else 1) * (4 if self.rotations else 1)

    @property
    def changes_drawings(self) -> bool:
        return bool(self.distortion or self.dotted)

    @property
    def train_shape(self) -> EpisodeShape:
        return EpisodeShape(self.n_train, self.k_train, self.q_train)

    @property
    def val_shape(self) -> EpisodeShape:
        return EpisodeShape(self.n_val, self.k_val, self.q_val)

    @property
    def schedule_depends_on_total(self) -> bool:
        return self.schedule == "cosine"


@dataclass(frozen=True)
class Outputs(Options):
    """What else a run writes. These are not stored, and may change when it resumes."""

    report: bool = option(True, "write report.html at the end (default: True)")
    visualdl: bool = option(False, "log the curves for `visualdl --logdir DIR`")


@dataclass(frozen=True)
class Shorthands(Options):
    """Flags of the reference's MAML script, each of which stands for some of the above."""

    n: int = _count(1, "sets --n-train, --n-val and --n-test")
    q: int = _count(1, "sets --q-train, --q-val and --q-test")
    eval_batches: int = _count(1, "sets --val-episodes to this many times --meta-batch-size")

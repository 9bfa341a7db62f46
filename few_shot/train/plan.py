"""From flags, a recipe and a stored run to the complete settings of a run."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

from few_shot.core.recipes import Occasion
from few_shot.core.registry import BACKBONES, METHODS, BackboneOptions
from few_shot.core.runtime import Runtime
from few_shot.errors import FewShotError
from few_shot.eval.protocol import EvalOptions, head_defaults, head_ways
from few_shot.options import flag_name, names_in, pick
from few_shot.settings import MAX_ACTIVATIONS
from few_shot.train.flags import Outputs, Shorthands, TrainOptions

_OF_EVERY_RUN = [*names_in(TrainOptions), *names_in(Shorthands), "backbone", "freeze"]
_UNSTORED = [
    *names_in(Runtime),
    *names_in(Outputs),
    "out",
    "resume",
    "seeds",
    "data",
    "json",
    "plugin",
]


@dataclass(frozen=True)
class Plan:
    """Every setting that the result of a run depends on."""

    training: TrainOptions
    method: Any
    backbone: BackboneOptions

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> "Plan":
        training, backbone = TrainOptions.pick(values), BackboneOptions.pick(values)
        options = METHODS[training.method].options
        names = [*_OF_EVERY_RUN, *names_in(options), *backbone.own]
        if twice := [name for name in names if (names + _UNSTORED).count(name) > 1]:
            raise FewShotError(
                f"{flag_name(twice[0])} would mean two things with {training.method} on "
                f"{backbone.backbone}. Give that option another name."
            )
        for name in sorted(set(values).difference(names, backbone.values())):
            raise FewShotError(
                METHODS.misplaced(name, training.method)
                or BACKBONES.misplaced(name, backbone.backbone)
                or f"There is no setting {name}. See `few-shot train --help`, also after --method "
                f"{training.method} or --backbone {backbone.backbone}."
            )
        return cls(training, pick(options, values), backbone)

    def values(self) -> dict[str, Any]:
        return asdict(self.training) | asdict(self.method) | self.backbone.values()

    @property
    def head_ways(self) -> int | None:
        return head_ways(self.training.method, self.method)

    @property
    def test(self) -> EvalOptions:
        """The final test, on the episodes that `eval` draws by default, whatever the run's seed."""
        shared = ("dataset", "split", "k_test", "n_test", "q_test")
        values = {name: getattr(self.training, name) for name in shared}
        return EvalOptions(**values, episodes=self.training.test_episodes)


def new_plan(given: Mapping[str, Any], photos: bool = False) -> Plan:
    """The `given` settings, on top of their recipe's."""
    asked = Plan.of(given)
    typed, learner = asked.values(), METHODS[asked.training.method].build
    if not learner.trainable:
        raise FewShotError(
            f"{asked.training.method} needs no training. Train with another method, and give that "
            f"model to `eval` or `predict` with --method {asked.training.method}."
        )
    given = {name: typed.get(name, value) for name, value in given.items()}
    if learner.ways_option and "k_train" in given:
        given = {learner.ways_option: given["k_train"], **given}
    fine_tuning = bool(asked.backbone.part.published) and not asked.backbone.freeze
    defaults = learner.training_defaults(
        Occasion(asked.training.recipe, given, photos, fine_tuning, asked.training.dataset)
    )
    plan = Plan.of(defaults | _without_shorthands(given, defaults))
    if ways := plan.head_ways:
        # A head suits one kind of task, so it is validated on the kind that it is trained on.
        alike = {"k_train": ways, "k_val": ways, "n_val": plan.training.n_train}
        defaults |= alike | head_defaults(ways)
    return _in_equal_shards(Plan.of(defaults | _without_shorthands(given, defaults)), given)


def _in_equal_shards(plan: Plan, given: Mapping[str, Any]) -> Plan:
    """Raise the episodes in a step, if they were left to a default, to a multiple of the shards."""
    tasks, shards = plan.training.meta_batch_size, plan.training.shards
    enough = tasks + -tasks % shards
    if enough != tasks and "meta_batch_size" in given:
        raise FewShotError(
            f"--meta-batch-size {tasks} cannot be split into {shards} equal shards. "
            f"Give a multiple of {shards}, such as {enough}."
        )
    return replace(plan, training=replace(plan.training, meta_batch_size=enough))


def require_room(plan: Plan, image_size: int) -> None:
    """Refuse a step that no machine could hold, before any image is read."""
    options, backbone = plan.training, plan.backbone
    if backbone.freeze and not options.changes_drawings:
        return  # It sees one image at a time.
    images = options.meta_batch_size // options.shards * options.train_shape.size
    values = images * backbone.activations(image_size)
    if values > MAX_ACTIVATIONS:
        width = "--width, " if hasattr(backbone.chosen, "width") else ""
        raise FewShotError(
            f"A pass over {images:,} images of {image_size}×{image_size} has about {values:,} "
            f"activations, past the limit of {MAX_ACTIVATIONS:,}. Lower --image-size, {width}"
            "--k-train, --q-train or --meta-batch-size, or raise --shards."
        )


def fixed_settings(plan: Plan, given: Mapping[str, Any]) -> set[str]:
    """The settings that must not shrink to fit the data."""
    fixed = set(_without_shorthands(given, plan.values()))
    if ways_option := METHODS[plan.training.method].build.ways_option:
        # Outputs that training left out would be of no use later.
        fixed |= {"k_train", "k_val", "k_test"} if ways_option in given else {"k_train"}
    return fixed


def resumed_plan(stored: Plan, given: Mapping[str, Any]) -> Plan:
    """The `stored` settings. Those `given` must agree with them, though the epochs may change."""
    before = stored.values()
    asked = _without_shorthands(given, before)
    if not any(asked.get(part, before[part]) != before[part] for part in ("method", "backbone")):
        typed = Plan.of(before | asked).values()
        asked = {name: typed[name] for name in asked}
    free = () if stored.training.schedule_depends_on_total else ("epochs",)
    changes = {
        name: f"{flag_name(name)} was {before[name]} and is now {value}"
        for name, value in asked.items()
        if name in before and name not in free and value != before[name]
    }
    if changes:
        if "epochs" in changes:
            changes["epochs"] += f" (the {stored.training.schedule} schedule depends on it)"
        raise FewShotError(
            f"Cannot resume with changed settings: {'; '.join(changes.values())}. "
            "Leave those flags out, or start a new run with another --out."
        )
    return Plan.of(before | asked)


def _without_shorthands(given: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    shorthands = Shorthands.pick(given)
    meant = {
        f"{letter}_{part}": given[letter]
        for letter in ("n", "q")
        for part in ("train", "val", "test")
        if letter in given
    }
    if "eval_batches" in given:
        tasks = TrainOptions.pick({**defaults, **given}).meta_batch_size
        meant["val_episodes"] = shorthands.eval_batches * tasks
    return meant | {
        name: value for name, value in given.items() if name not in names_in(Shorthands)
    }

"""From flags, a recipe and a stored run to the complete settings of a run."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

from few_shot.backbones import PRETRAINED
from few_shot.errors import FewShotError
from few_shot.eval.options import EvalOptions, head_defaults, head_ways
from few_shot.methods import OPTION_CLASSES, BackboneOptions, method_options
from few_shot.options import Options, flag_name
from few_shot.settings import MAX_ACTIVATIONS
from few_shot.train.options import Shorthands, TrainOptions
from few_shot.train.recipes import FOR_TWO_VIEWS, for_fine_tuning, for_photos, recipe_values

SETTING_CLASSES: list[type[Options]] = [TrainOptions, Shorthands, BackboneOptions, *OPTION_CLASSES]

# What a training pass keeps for each pixel of an image, roughly. For Conv4 it is the width.
_ACTIVATIONS_A_PIXEL = {"resnet12": 400, "resnet18": 48, "dinov2-small": 300}


@dataclass(frozen=True)
class Plan:
    """Every setting that the result of a run depends on."""

    training: TrainOptions
    method: Options
    backbone: BackboneOptions

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> "Plan":
        training = TrainOptions.pick(values)
        return cls(training, method_options(training.method, values), BackboneOptions.pick(values))

    def values(self) -> dict[str, Any]:
        return asdict(self.training) | asdict(self.method) | asdict(self.backbone)

    @property
    def test(self) -> EvalOptions:
        """The final test, on the episodes that `eval` draws by default, whatever the run's seed."""
        shared = ("dataset", "split", "k_test", "n_test", "q_test")
        values = {name: getattr(self.training, name) for name in shared}
        return EvalOptions(**values, episodes=self.training.test_episodes)


def unknown_settings(values: Mapping[str, Any]) -> list[str]:
    return sorted(set(values).difference(*(options.names() for options in SETTING_CLASSES)))


def new_plan(given: Mapping[str, Any], photos: bool = False) -> Plan:
    """The `given` settings, on top of their recipe's."""
    asked = Plan.of(given)
    method, recipe = asked.training.method, asked.training.recipe
    if head_ways(asked.method) and "k_train" in given:
        given = {"k": given["k_train"], **given}
    defaults = recipe_values(recipe, method, given.get("k"))
    if getattr(asked.method, "subspaces", False):
        defaults |= FOR_TWO_VIEWS
    if photos:
        defaults = for_photos(defaults, _squares_distances(Plan.of(defaults | dict(given))))
    if asked.backbone.backbone in PRETRAINED and not asked.backbone.freeze:
        defaults = for_fine_tuning(defaults)
    plan = Plan.of(defaults | _without_shorthands(given, defaults))
    if ways := head_ways(plan.method):
        # A head suits one kind of task, so it is validated on the kind that it is trained on.
        alike = {"k_train": ways, "k_val": ways, "n_val": plan.training.n_train}
        defaults |= alike | head_defaults(plan.method)
    return _in_equal_shards(Plan.of(defaults | _without_shorthands(given, defaults)), given)


def _squares_distances(plan: Plan) -> bool:
    return plan.training.method == "mahalanobis" or getattr(plan.method, "distance", "") == "l2"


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
    if backbone.freeze and not options.distortion:
        return  # It sees one image at a time.
    images = options.meta_batch_size // options.shards * options.train_shape.size
    each = _ACTIVATIONS_A_PIXEL.get(backbone.backbone, backbone.width)
    if (values := images * image_size**2 * each) > MAX_ACTIVATIONS:
        width = "--width, " if backbone.backbone == "conv4" else ""
        raise FewShotError(
            f"A pass over {images:,} images of {image_size}×{image_size} has about {values:,} "
            f"activations, past the limit of {MAX_ACTIVATIONS:,}. Lower --image-size, {width}"
            "--k-train, --q-train or --meta-batch-size, or raise --shards."
        )


def fixed_settings(plan: Plan, given: Mapping[str, Any]) -> set[str]:
    """The settings that must not shrink to fit the data."""
    fixed = set(_without_shorthands(given, plan.values()))
    if head_ways(plan.method):  # Outputs that training left out would be of no use later.
        fixed |= {"k_train", "k_val", "k_test"} if "k" in given else {"k_train"}
    return fixed


def resumed_plan(stored: Plan, given: Mapping[str, Any]) -> Plan:
    """The `stored` settings. Those `given` must agree with them, though the epochs may change."""
    before = stored.values()
    asked = _without_shorthands(given, before)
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
    return meant | {name: value for name, value in given.items() if name not in Shorthands.names()}

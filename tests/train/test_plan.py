import pytest

from few_shot import FewShotError
from few_shot.core.registry import METHODS
from few_shot.train.plan import Plan, fixed_settings, new_plan, resumed_plan
from tests.methods import TRAINED


def picked(plan, *names):
    return [plan.values()[name] for name in names]


@pytest.mark.parametrize("method", TRAINED)
def test_recipes_hold_only_settings_that_take_effect(method):
    for recipe, values in METHODS[method].build.recipes.items():
        assert values.items() <= new_plan({"recipe": recipe, "method": method}).values().items()


def test_no_flags_mean_the_reference_protonet():
    names = "method", "k_train", "n_train", "q_train", "epochs", "episodes_per_epoch", "k_val"
    assert picked(new_plan({}), *names) == ["proto", 60, 1, 5, 40, 100, 20]


@pytest.mark.parametrize(
    ("given", "augments"),
    [
        ({}, False),
        ({"method": "feat"}, False),
        ({"augment": True}, True),
        ({"recipe": "tuned"}, True),
        ({"dataset": "cifar-fs"}, True),
        ({"method": "matching"}, True),
    ],
)
def test_the_reference_protonet_does_not_augment_mini_imagenet(given, augments):
    plan = new_plan({"dataset": "miniImageNet", **given}, photos=True)
    assert plan.training.augment == augments


def test_a_head_sets_the_ways_and_flags_beat_the_recipe():
    plan = new_plan({"method": "maml", "k": 20, "inner_lr": 0.2, "n_train": 5})
    assert picked(plan, "k_train", "k_val", "k_test", "q_test", "n_val") == [20, 20, 20, 1, 5]
    assert picked(plan, "meta_batch_size", "inner_train_steps", "inner_lr") == [16, 5, 0.2]
    assert new_plan({"method": "maml", "k_train": 7}).method.k == 7


def test_shorthands_yield_to_the_flags_they_stand_for():
    plan = new_plan({"method": "maml", "n": 5, "q": 2, "n_test": 3, "eval_batches": 2})
    assert picked(plan, "n_train", "n_val", "n_test", "q_test", "val_episodes") == [5, 5, 3, 2, 64]


def test_given_settings_and_a_heads_ways_are_fixed():
    assert fixed_settings(new_plan({}), {"k_val": 9, "q": 2}) == {
        "k_val",
        "q_train",
        "q_val",
        "q_test",
    }
    assert fixed_settings(new_plan({"method": "maml"}), {}) == {"k_train"}


def test_resuming_keeps_what_is_left_out_and_names_what_changed():
    stored = new_plan({"lr": 0.01})
    assert picked(resumed_plan(stored, {"epochs": 50}), "lr", "epochs") == [0.01, 50]
    with pytest.raises(FewShotError, match=r"--lr was 0.01 and is now 0.1; --distance was l2"):
        resumed_plan(stored, {"lr": 0.1, "distance": "dot"})
    with pytest.raises(FewShotError, match=r"--epochs was 40 .* cosine"):
        resumed_plan(new_plan({"schedule": "cosine"}), {"epochs": 50})


def test_a_setting_that_a_stored_run_lacks_has_its_default():
    values = new_plan({}).values()
    del values["patience"], values["temperature"]
    assert Plan.of(values) == new_plan({})

"""A stranger's method and backbone, from Python."""

from dataclasses import dataclass, replace

import numpy as np
import paddle
import pytest
from paddle import nn

from few_shot import FewShotError, register_backbone, register_method
from few_shot.checkpoints import Card, Model, load_model, new_model, save_model
from few_shot.core import Learner, MetricLearner
from few_shot.datasets import ImageSettings, draw_glyph
from few_shot.eval import evaluate_model
from few_shot.export import export_model
from few_shot.methods import BackboneOptions, ProtoOptions
from few_shot.predict import Classifier
from few_shot.testing import check_contract
from few_shot.train import train
from few_shot.utils import pairwise_distances
from tests.train.tiny import TINY

NARROW = BackboneOptions(width=4)
FEW = {"dataset": "glyphs", "episodes": 10}


class Nearest(MetricLearner):
    def summarise(self, features, labels):
        return {"means": paddle.matmul(labels / labels.sum(-2, keepdim=True), features, True)}

    def score(self, state, features):
        return -pairwise_distances(features, state["means"], "l2")


class Learnt(Nearest):
    def __init__(self, encoder):
        super().__init__(encoder)
        self.project = nn.Linear(*self.feature_shape, 8)

    def embed(self, images):
        return self.project(self.encoder(images))


class Swapping(Nearest):
    """Transductive in a way that shows: it turns the classes round."""

    def refine(self, state, features):
        return {"means": state["means"].flip(-2) + 0 * features.mean(-2, keepdim=True)}


def drawings(hand):
    return [draw_glyph(600 + character, hand) for character in range(2)]


@pytest.mark.parametrize("given", [{"method": Nearest}, {"backbone": nn.Flatten()}])
def test_a_part_without_a_name_is_shown_how_to_get_one(given, tmp_path):
    with pytest.raises(FewShotError, match=f"@few_shot.register_{next(iter(given))}"):
        train(out=tmp_path / "run", **TINY | given)
    assert not any(tmp_path.iterdir())


def test_a_registered_class_stands_for_its_name(tmp_path):
    register_method("nearest")(Nearest)
    assert train(out=tmp_path, **TINY | {"method": Nearest})["method"] == "nearest"
    assert type(load_model(tmp_path).learner) is Nearest


@pytest.mark.parametrize(
    "use", [lambda x: Classifier(x).model, evaluate_model, lambda x: save_model(x, "unwritten")]
)
def test_a_learner_without_a_card_is_shown_how_to_get_one(use):
    with pytest.raises(FewShotError, match="register_method"):
        use(Nearest(nn.Flatten()))


def test_a_model_that_its_card_would_not_rebuild_is_scored_as_itself_and_not_saved(tmp_path):
    learner, card = new_model(Card("proto", None, NARROW))
    stranger = Model(Nearest(learner.encoder), card)
    assert evaluate_model(stranger, **FEW)["method"] == "Nearest"
    with pytest.raises(FewShotError, match="Nearest is not a registered method"):
        save_model(stranger, tmp_path / "model.safetensors")
    register_method("nearest")(Nearest)
    with pytest.raises(FewShotError, match="The card says proto"):
        save_model(stranger, tmp_path / "model.safetensors")
    with pytest.raises(FewShotError, match="The card says proto"):
        save_model(Model(learner, replace(card, options=ProtoOptions("dot"))), tmp_path / "x.pth")
    learner.encoder.add_sublayer("4", nn.Tanh())
    with pytest.raises(FewShotError, match=r"they differ at encoder\.4"):
        save_model(Model(learner, card), tmp_path / "model.safetensors")
    assert not any(tmp_path.iterdir())


def test_a_head_that_needs_training_is_refused_on_a_trained_backbone():
    register_method("learnt")(Learnt)
    with pytest.raises(FewShotError, match=r"project\.weight.*train .*--method learnt --init"):
        load_model("proto-omniglot", "learnt")


@pytest.mark.parametrize("method", ["baseline", "matching", "mahalanobis", "nearest"])
def test_a_head_without_weights_goes_on_any_models_backbone(method):
    register_method("nearest")(Nearest)
    score = evaluate_model(load_model("proto-omniglot", method), **FEW)
    assert score["method"] == method and score["accuracy"] > 0.9


def test_a_head_that_learns_in_embed_does_so_on_a_frozen_backbone(tmp_path):
    register_method("learnt")(Learnt)
    train(out=tmp_path, **TINY | {"method": "learnt", "freeze": True})
    learner, card = load_model(tmp_path)
    before = new_model(card).learner.weights()
    changed = [name for name, x in learner.weights().items() if (x != before[name]).any()]
    assert changed[0] == "project.weight"


def test_an_option_named_k_is_the_methods_own_business(tmp_path):
    @dataclass(frozen=True)
    class Options:
        k: int = 2

    register_method("nearest", options=Options)(Nearest)
    results = train(out=tmp_path, **TINY | {"method": "nearest", "k": 7})
    assert (results["ways"], results["settings"]["k_train"]) == (5, 3)
    assert load_model(tmp_path).learner.options.k == 7
    assert evaluate_model(tmp_path, episodes=2)["ways"] == 5


def test_an_option_named_as_a_setting_of_training_is_refused(tmp_path):
    @dataclass(frozen=True)
    class Options:
        lr: float = 0.5

    register_method("nearest", options=Options)(Nearest)
    with pytest.raises(FewShotError, match="--lr would mean two things"):
        train(out=tmp_path, **TINY | {"method": "nearest"})


def test_a_backbone_has_options_of_its_own_even_under_conv4s_names(tmp_path):
    @dataclass(frozen=True)
    class Options:
        width: int = 6
        slope: float = 0.1

    @register_backbone("flat", options=Options)
    def flat(channels, size, options):
        wide = nn.Linear(channels * size**2, options.width)
        return nn.Sequential(nn.Flatten(), wide, nn.LeakyReLU(options.slope))

    train(out=tmp_path, **TINY | {"backbone": flat, "width": 64, "slope": 0.3})
    train(out=tmp_path, resume=True, epochs=4, report=False)
    learner, card = load_model(tmp_path)
    assert (learner.feature_shape, card.backbone.own) == ((64,), {"width": 64, "slope": 0.3})


def test_refine_runs_in_eval_and_in_predict_only_when_asked(tmp_path):
    register_method("swapping")(Swapping)
    model = load_model("proto-omniglot", "swapping")
    score = evaluate_model(model, k_test=2, **FEW)
    assert score["transductive"] and score["accuracy"] < 0.1
    assert score["inductive_accuracy"] > 0.9
    classifier, others = Classifier(model).fit(drawings(0), ["a", "b"]), [draw_glyph(5, 0)]
    alone = classifier.predict_proba(others)
    together = classifier.set_params(transductive=True).predict_proba(others)
    np.testing.assert_allclose(together, alone[:, ::-1], atol=1e-6)
    assert abs(together - alone).max() > 0.1
    with pytest.raises(FewShotError, match=r"on its own|pip install"):
        export_model(classifier, tmp_path / "graph", format="paddle")


def test_eval_runs_an_overridden_forward_and_believes_no_bare_claim():
    class Claiming(Nearest):
        transductive = True

    class Overriding(Claiming):
        def forward(self, episode):
            assert episode.query.ndim == 5
            return -super().forward(episode)

    learner, card = load_model("proto-omniglot")
    claimed, run = (
        evaluate_model(Model(x(learner.encoder), card), **FEW) for x in (Claiming, Overriding)
    )
    assert (claimed["transductive"], run["transductive"]) == (False, True)
    assert claimed["accuracy"] > 0.9 and run["accuracy"] < 0.1


def test_a_head_may_want_a_map(tmp_path):
    @register_method("cells")
    class Cells(Nearest):
        wants_map = True

        def summarise(self, features, labels):
            assert tuple(features.shape[-3:]) == self.feature_shape == (4, 2, 2)
            return super().summarise(features.flatten(-3), labels)

        def score(self, state, features):
            return super().score(state, features.flatten(-3))

    check_contract("cells", NARROW)
    train(out=tmp_path, **TINY | {"method": "cells", "image_size": 32, "take_turns": True})
    register_backbone("pixels")(lambda channels, size: nn.Flatten())
    with pytest.raises(FewShotError, match="needs a map of features"):
        new_model(Card("cells", None, "pixels"))


def test_a_learner_needs_only_adapt_and_classify():
    @register_method("plain")
    class Plain(Learner):
        def adapt(self, support, labels):
            return Nearest.summarise(self, self.embed(support), labels)

        def classify(self, state, query):
            return Nearest.score(self, state, self.embed(query))

    check_contract("plain", NARROW)
    assert evaluate_model(load_model("proto-omniglot", "plain"), **FEW)["accuracy"] > 0.9


@pytest.mark.parametrize(
    ("register", "message"),
    [
        (lambda: register_method("proto")(Nearest), "exists in few_shot.methods.proto"),
        (lambda: register_method(Nearest), "Give the method a name"),
        (lambda: register_method("x", options=ImageSettings | int), "must be a dataclass"),
        (lambda: register_backbone("x")(nn.Flatten()), "return a_layer"),
    ],
)
def test_a_wrong_registration_is_refused(register, message):
    with pytest.raises(FewShotError, match=message):
        register()


def test_making_and_loading_leave_the_generator_and_the_training_flag_alone():
    tracer = paddle.base.framework._dygraph_tracer()
    nn.Identity().train()
    paddle.seed(5)
    expected = paddle.rand([3]).numpy()
    paddle.seed(5)
    new_model(Card("maml", None, NARROW), seed=1)
    Classifier("proto-omniglot").fit(drawings(0), ["a", "b"])
    assert tracer._train_mode
    np.testing.assert_array_equal(paddle.rand([3]).numpy(), expected)


def holding(make):
    class Holding(Nearest):
        def __init__(self, encoder):
            super().__init__(encoder)
            self.held = make()

    return Card(register_method("holding")(Holding), None, NARROW)


@pytest.mark.parametrize(
    ("make", "fault"),
    [
        (lambda: [nn.Linear(2, 2)], "held.0.weight of holding would be neither trained nor saved"),
        (lambda: {"a": nn.Linear(2, 2)}, "held.a.weight of holding would be neither"),
        (lambda: paddle.randn([2]), "held of holding is random and would not be saved"),
    ],
)
def test_weights_that_no_file_would_hold_are_refused(make, fault):
    with pytest.raises(FewShotError, match=fault):
        new_model(holding(make))


@pytest.mark.parametrize(
    "make",
    [
        lambda: paddle.arange(3),
        lambda: nn.LayerList([nn.Linear(2, 2)]),
        lambda: nn.LSTM(2, 2),
        lambda: nn.utils.weight_norm(nn.Linear(2, 2)),
    ],
)
def test_constants_and_paddles_own_scratch_space_are_not_refused(make, tmp_path):
    model = new_model(holding(make), seed=1)
    save_model(model, path := tmp_path / "model.safetensors")
    np.testing.assert_equal(load_model(path).learner.weights(), model.learner.weights())


def test_two_models_cannot_share_a_layer():
    shared = nn.Conv2D(1, 2, 3)
    register_backbone("shared")(lambda channels, size: nn.Sequential(shared, nn.Flatten()))
    with pytest.raises(FewShotError, match="gives one layer to several models"):
        check_contract("proto", "shared")


def test_a_part_with_the_wrong_arguments_is_told_the_right_ones():
    class Optionless(Nearest):
        def __init__(self, encoder, options):
            super().__init__(encoder, options)

    with pytest.raises(FewShotError, match=r"must take \(encoder\), not \(encoder, options\)"):
        new_model(Card(register_method("optionless")(Optionless), None, NARROW))
    with pytest.raises(FewShotError, match=r"must take \(channels, size\), not \(\)"):
        new_model(Card("proto", None, register_backbone("bare")(lambda: nn.Flatten())))


def test_transposed_logits_are_not_taken_for_answers():
    class Transposed(Nearest):
        def score(self, state, features):
            return -pairwise_distances(state["means"], features, "l2")

    model = new_model(Card(register_method("transposed")(Transposed), None, NARROW))
    with pytest.raises(FewShotError, match=r"\[25, 5\], not \[5, 25\]"):
        evaluate_model(model, **FEW)
    with pytest.raises(FewShotError, match=r"\[1, 2\], not \[2, 1\]"):
        Classifier(model).fit(drawings(0), ["a", "b"]).predict(drawings(1)[:1])


def test_a_refine_that_returns_nothing_is_named():
    class Forgetful(Nearest):
        def refine(self, state, features):
            state["means"] = state["means"] + features.mean(-2, keepdim=True)

    with pytest.raises(FewShotError, match="`refine` of Forgetful must return"):
        check_contract(register_method("forgetful")(Forgetful), NARROW)


def test_the_contract_names_a_loss_that_is_not_one_number():
    class Wide(Nearest):
        def loss(self, episode):
            logits = self(episode)
            return {"wide": logits}, logits

    with pytest.raises(FewShotError, match="part 'wide' of the loss of Wide"):
        check_contract(register_method("wide")(Wide), NARROW)


def test_a_plug_ins_own_loss_is_never_passed_over(tmp_path):
    calls = []

    @register_method("counting")
    class Counting(Nearest):
        def loss(self, episode):
            calls.append(1)
            return super().loss(episode)

    train(
        out=tmp_path / "a", **TINY | {"method": "counting", "recipe": "tuned", "alphabet_ways": 0}
    )
    assert calls
    with pytest.raises(FewShotError, match="--take-turns"):
        train(out=tmp_path / "b", **TINY | {"method": "counting", "take_turns": True})


def test_a_plug_ins_layers_reach_pytorch_in_its_own_layout(tmp_path):
    torch = pytest.importorskip("torch")

    @register_backbone("square")
    def square(channels, size):
        return nn.Sequential(nn.Flatten(), nn.Linear(size**2, size**2), nn.BatchNorm1D(size**2))

    model = new_model(Card("proto", None, "square"))
    model.learner.eval()
    save_model(model, file := tmp_path / "model.pth")
    twin = torch.nn.Sequential(
        torch.nn.Flatten(), torch.nn.Linear(784, 784), torch.nn.BatchNorm1d(784)
    )
    weights = torch.load(file)
    twin.eval().load_state_dict({x.partition("network.")[2]: weights[x] for x in weights})
    images = np.random.default_rng(0).random((2, 1, 28, 28), np.float32)
    ours = model.learner.embed(paddle.to_tensor(images)).numpy()
    np.testing.assert_allclose(twin(torch.tensor(images)).detach(), ours, atol=1e-4)
    np.testing.assert_equal(load_model(file).learner.weights(), model.learner.weights())


def test_training_leaves_the_callers_random_state(tmp_path):
    paddle.seed(5)
    expected = paddle.rand([3]).numpy()
    paddle.seed(5)
    train(out=tmp_path, **TINY)
    np.testing.assert_equal(paddle.rand([3]).numpy(), expected)

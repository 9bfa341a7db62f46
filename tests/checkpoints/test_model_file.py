"""Our own model file: what it keeps, and what is said of one that is damaged."""

import json
from dataclasses import replace

import numpy as np
import pytest
import safetensors.numpy

from few_shot import FewShotError
from few_shot.__main__ import main
from few_shot.checkpoints import Model, load_model, save_model
from few_shot.checkpoints.card import FORMAT_VERSION
from few_shot.storage import atomic_path, read_tensors, write_tensors
from tests.checkpoints.weights import assert_same_bits, small_model


@pytest.fixture
def path(tmp_path):
    save_model(small_model(), tmp_path / "model.safetensors")
    return tmp_path / "model.safetensors"


def refusal(path, capsys):
    out = path.with_name("out.pdparams")
    assert main(["convert", str(path), str(out)]) == 2 and not out.exists()
    message = capsys.readouterr().err
    assert message.startswith("error: ") and message.count("\n") == 1 and path.name in message
    return message


def test_the_card_and_the_weights_come_back(path):
    learner, card = small_model("matching", fce=True, learn_scale=True)
    card = replace(card, dataset="花", trained_on=("a/é",), command="x", notes={"n": [1]})
    save_model(Model(learner, card), path, extra_tensors={"moment": np.zeros(3)})
    loaded = load_model(path)
    assert loaded.card == card and not loaded.learner.training
    assert_same_bits(loaded.learner.weights(), learner.weights())


@pytest.mark.parametrize(
    ("method", "switches", "option", "weight", "value"),
    [
        ("proto", {"learn_scale": True}, "temperature", "log_scale", np.log(4)),
        ("feat", {"learn_scale": True}, "temperature", "log_scale", np.log(4)),
        ("frn", {}, "temperature", "log_scale", np.log(4)),
        ("r2d2", {}, "temperature", "log_scale", np.log(4)),
        ("r2d2", {}, "ridge", "log_ridge", -np.log(4)),
        ("maml", {"learn_inner_lr": True}, "inner_lr", "inner_rates", 0.25),
    ],
)
def test_an_option_replaces_the_value_that_was_learnt(
    path, method, switches, option, weight, value
):
    model = small_model(method, **switches, **{option: 0.25})
    learnt = getattr(model.learner, weight)
    learnt.set_value(learnt + 1)
    save_model(model, path)
    trained, changed = model.learner.weights(), load_model(path, **{option: 0.25}).learner.weights()
    assert_same_bits(load_model(path).learner.weights(), trained)
    np.testing.assert_allclose(changed.pop(weight), value, rtol=1e-6)
    assert_same_bits(changed, {name: x for name, x in trained.items() if name != weight})


@pytest.mark.parametrize("kept", [0, 5, 100, -1])
def test_a_truncated_file(path, kept, capsys):
    path.write_bytes(path.read_bytes()[:kept])
    assert "cut short" in refusal(path, capsys)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": FORMAT_VERSION + 1, "method": 7}, "Upgrade few-shot-paddle"),
        ({"format": "1"}, "no few-shot-paddle card"),
        ({"method": "nobodys"}, "no method 'nobodys' here"),
        ({"method": "maml", "options": {}}, "logits.weight is missing"),
        ({"options": {"distance": "l1"}}, "--distance must be one of"),
        ({"options": {"temperature": 10**400}}, "is wrong"),
        ({"options": {"sharpness": 1}}, "sharpness"),
        ({"backbone": {"width": 256}}, "has the shape [4], not [256]"),
        ({"backbone": {"width": 10**9}}, "--width must be at most"),
        ({"images": {"channels": 3}}, "has the shape [4, 1, 3, 3], not [4, 3, 3, 3]"),
        ({"trained_on": [1]}, "trained_on"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_or_newer_card(path, change, message, capsys):
    tensors, header = read_tensors(path)
    write_tensors(path, tensors, header | change)
    assert message in refusal(path, capsys)


def test_a_card_that_is_not_json(path, capsys):
    path.write_bytes(safetensors.numpy.save(read_tensors(path)[0], {"card": "{"}))
    assert "damaged" in refusal(path, capsys)


@pytest.mark.parametrize(("kind", "size"), [("BF16", 2), ("F8_E4M3", 1)])
def test_a_type_of_number_that_numpy_lacks(path, kind, size, capsys):
    header = json.dumps({"w": {"dtype": kind, "shape": [1], "data_offsets": [0, size]}}).encode()
    path.write_bytes(len(header).to_bytes(8, "little") + header + bytes(size))
    # Importing onnx teaches NumPy bfloat16, and the file is then refused for its keys.
    assert any(words in refusal(path, capsys) for words in ("Save it in float32", "Its keys"))


def test_a_failed_write_keeps_the_old_file(path):
    before = path.read_bytes()
    with pytest.raises(FewShotError, match="No space"), atomic_path(path) as partial:
        partial.write_bytes(b"half")
        raise OSError(28, "No space left on device")
    assert path.read_bytes() == before and list(path.parent.iterdir()) == [path]


def test_a_transposed_array_is_written_by_its_values(path):
    array = np.arange(6.0).reshape(2, 3).T
    write_tensors(path, {"array": array}, {})
    np.testing.assert_array_equal(read_tensors(path)[0]["array"], array)

"""State dicts, in the forms in which people save them."""

import argparse
import pickle
import re
from collections import OrderedDict
from pathlib import Path

import numpy as np
import paddle
import pytest

from few_shot import FewShotError
from few_shot.__main__ import main
from few_shot.checkpoints import load_model
from tests.checkpoints.weights import assert_same_bits

FILES = Path(__file__).parents[1] / "parity" / "files"


@pytest.fixture
def torch():
    return pytest.importorskip("torch", reason='.pth files need: pip install ".[parity]"')


def weights_of(path):
    return load_model(path).learner.weights()


def paddle_state(name):
    return paddle.load(str(FILES / f"{name}.pdparams"))


def renamed(state, rename):
    return OrderedDict((rename(name), tensor) for name, tensor in state.items())


def flat(name):
    return re.sub(r"\b(\d)\.(\d)\.", lambda match: f"{4 * int(match[1]) + int(match[2])}.", name)


TORCH_FORMS = {
    "flat": lambda state: renamed(state, flat),
    "DataParallel": lambda state: renamed(state, "module.{}".format),
    "compiled": lambda state: renamed(state, "_orig_mod.{}".format),
    "float64": lambda s: {n: t.double() if t.is_floating_point() else t for n, t in s.items()},
    "no counters": lambda state: {n: t for n, t in state.items() if t.is_floating_point()},
    "Lightning": lambda state: {"state_dict": renamed(state, "model.{}".format), "epoch": 3},
    "with scores and settings": lambda state: {
        "model": state,
        "best": np.float64(0.9),
        "history": np.arange(3.0),
        "args": argparse.Namespace(lr=0.1, out=Path("runs")),
    },
}


@pytest.mark.parametrize("form", TORCH_FORMS)
@pytest.mark.parametrize("name", ["proto_grey", "fce2_grey", "maml_colour"])
def test_each_form_of_pth_gives_the_same_weights(torch, name, form, tmp_path):
    state = torch.load(FILES / f"{name}.pth", weights_only=True)
    torch.save(TORCH_FORMS[form](state), tmp_path / "model.pth")
    assert_same_bits(weights_of(tmp_path / "model.pth"), weights_of(FILES / f"{name}.pdparams"))


@pytest.mark.parametrize("zipped", [True, False])
def test_a_pth_from_a_gpu_under_any_name(torch, zipped, tmp_path, monkeypatch):
    state, path = torch.load(FILES / "maml_colour.pth", weights_only=True), tmp_path / "a.pth.tar"
    monkeypatch.setattr(torch.serialization, "location_tag", lambda _: "cuda:3")
    torch.save(state, path, _use_new_zipfile_serialization=zipped)
    assert b"cuda:3" in path.read_bytes()
    assert_same_bits(weights_of(path), weights_of(FILES / "maml_colour.pdparams"))


@pytest.mark.parametrize("protocol", [2, 3, 4])
@pytest.mark.parametrize("wrapper", [None, "model", "state_dict"])
def test_each_form_of_pdparams_gives_the_same_weights(wrapper, protocol, tmp_path):
    state, path = paddle_state("fce1_grey"), tmp_path / "as_a_ported_script_names_it.pth"
    paddle.save({wrapper: state, "epoch": 3} if wrapper else state, str(path), protocol=protocol)
    assert_same_bits(weights_of(path), weights_of(FILES / "fce1_grey.pdparams"))


@pytest.mark.parametrize(
    ("name", "method", "shape", "options"),
    [
        ("proto_colour", "proto", (3, 84, 84), {}),
        ("matching_grey", "matching", (1, 28, 28), {"fce": False}),
        ("fce2_grey", "matching", (1, 28, 28), {"fce": True, "lstm_layers": 2}),
        ("maml_colour", "maml", (3, 84, 84), {"k": 3}),
    ],
)
def test_what_the_shapes_tell_is_inferred(name, method, shape, options):
    card = load_model(FILES / f"{name}.pdparams").card
    assert (card.method, card.images.shape) == (method, shape)
    assert vars(card.options).items() >= options.items()


def test_what_was_assumed_is_told_with_its_flag(tmp_path, capsys):
    command = ["convert", str(FILES / "fce1_grey.pdparams"), str(tmp_path / "model.safetensors")]
    assert main(command) == 0
    assert "Assumed --distance cosine --unrolling-steps 2." in capsys.readouterr().err
    assert main([*command, "--distance", "l2", "--unrolling-steps", "3"]) == 0
    assert "Assumed" not in capsys.readouterr().err
    options = load_model(tmp_path / "model.safetensors").card.options
    assert (options.distance, options.unrolling_steps) == ("l2", 3)


@pytest.mark.parametrize(
    ("key", "value", "fault"),
    [
        ("conv1.0.weight", None, "is missing"),
        ("conv3.1._variance", None, "is missing"),
        ("conv5.0.weight", np.ones(4, "float32"), "is not expected"),
        ("conv2.0.weight", np.ones((4, 4, 5, 5), "float32"), "has the shape [4, 4, 5, 5], not"),
        ("logits.bias", np.ones(3, "int64"), "has the type int64"),
        ("logits.bias", np.full(3, np.nan), "holds NaN"),
        ("conv1.1._variance", -np.ones(4), "holds a negative variance"),
    ],
)
def test_a_bad_key_is_named_as_the_file_names_it(key, value, fault, tmp_path):
    state = paddle_state("maml_grey" if key == "conv1.0.weight" else "maml_colour") | {key: value}
    paddle.save({n: t for n, t in state.items() if t is not None}, str(tmp_path / "bad.pdparams"))
    with pytest.raises(FewShotError, match=re.escape(f"MAML: {key} {fault}")):
        load_model(tmp_path / "bad.pdparams")


def test_another_network_is_refused(tmp_path):
    paddle.save(paddle.nn.Linear(2, 2).state_dict(), str(tmp_path / "linear.pdparams"))
    with pytest.raises(FewShotError, match=r"Its keys \(weight, bias"):
        load_model(tmp_path / "linear.pdparams")


class TouchesWhenLoaded:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_a_pdparams_file_runs_no_code(tmp_path):
    (path := tmp_path / "a.pdparams").write_bytes(pickle.dumps(TouchesWhenLoaded(tmp_path / "ran")))
    with pytest.raises(FewShotError, match=r"io\.open.*paddle\.save\(model\.state_dict"):
        load_model(path)
    path.write_bytes(pickle.dumps({"weight": np.array([None])}))
    with pytest.raises(FewShotError, match="an array of the type 'O8'"):
        load_model(path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_a_pth_file_runs_no_code(torch, tmp_path):
    module = torch.nn.Linear(2, 2)
    torch.save({"model": TouchesWhenLoaded(tmp_path / "ran")}, tmp_path / "code.pth")
    torch.save(module, tmp_path / "module.pth")
    torch.jit.save(torch.jit.script(module), tmp_path / "script.pth")
    for name in ("code", "module", "script"):
        with pytest.raises(FewShotError, match=r"run its code.*torch\.save\(model\.state_dict"):
            load_model(tmp_path / f"{name}.pth")
    assert not (tmp_path / "ran").exists()


def test_a_small_pth_cannot_claim_a_huge_tensor(torch, tmp_path):
    torch.save({"0.0.weight": torch.zeros(1).expand(10**6, 10**6)}, tmp_path / "huge.pth")
    with pytest.raises(FewShotError, match="damaged"):
        load_model(tmp_path / "huge.pth")

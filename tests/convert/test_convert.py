import itertools
import json
from pathlib import Path

import numpy as np
import paddle
import pytest

from few_shot.__main__ import main
from few_shot.checkpoints import Card, load_model, new_model, save_model
from few_shot.convert import convert
from few_shot.core.registry import METHODS
from few_shot.models import FewShotClassifier, MatchingNetwork, get_few_shot_encoder
from tests.checkpoints.weights import assert_same_bits, small_model
from tests.methods import TRAINED

FILES = Path(__file__).parents[1] / "parity" / "files"
SUFFIXES = (".safetensors", ".pdparams", ".pth")
MODELS = [
    *((method, {}) for method in TRAINED),
    ("proto", {"distance": "cosine", "learn_scale": True, "views": 8}),
    ("matching", {"fce": True, "lstm_layers": 2, "learn_scale": True}),
    ("maml", {"k": 3, "learn_inner_lr": True, "step_losses": True}),
]


@pytest.fixture
def torch():
    return pytest.importorskip("torch", reason='.pth files need: pip install ".[parity]"')


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("method", "options"), MODELS, ids=str)
def test_every_direction_keeps_the_bits_and_the_card(torch, method, options, dtype, tmp_path):
    model = new_model(small_model(method, size=32, **options).card, dtype=dtype)
    rng = np.random.default_rng(0)
    weights = {n: rng.random(w.shape).astype(dtype) for n, w in model.learner.weights().items()}
    model.learner.load_weights(weights)
    for suffix in SUFFIXES:
        save_model(model, tmp_path / f"in{suffix}")
    for source, target in itertools.permutations(SUFFIXES, 2):
        out = convert(tmp_path / f"in{source}", tmp_path / f"out{target}")
        learner, card = load_model(out, dtype=None)
        assert card == model.card
        assert_same_bits(learner.weights(), weights)


@pytest.mark.parametrize("name", ["proto_colour", "matching_grey", "fce2_grey", "maml_colour"])
def test_a_pth_comes_back_as_torch_wrote_it(torch, name, tmp_path):
    from tests.parity.make_files import NETWORKS, in_torch

    state = torch.load(FILES / f"{name}.pth", weights_only=True)
    for key in (key for key in state if key.endswith("num_batches_tracked")):
        state[key].fill_(4000)
    torch.save(state, path := tmp_path / "start.pth")
    for suffix in SUFFIXES:
        path = convert(path, tmp_path / f"model{suffix}")
    back = torch.load(path, weights_only=True)
    in_torch(NETWORKS[name]).load_state_dict(back, strict=True)
    assert_same_bits(*({key: t.numpy() for key, t in each.items()} for each in (back, state)))


def test_a_learnt_scale_does_not_spoil_a_strict_load(torch, tmp_path, caplog):
    from tests.parity.make_files import NETWORKS, in_torch

    save_model(small_model(width=32, learn_scale=True), tmp_path / "model.pth")
    assert "The reference has no --learn-scale" in caplog.text
    state = torch.load(tmp_path / "model.pth", weights_only=True)
    assert not any(in_torch(NETWORKS["proto_grey"]).load_state_dict(state, strict=True))


@pytest.mark.parametrize(
    ("method", "options", "network"),
    [
        ("proto", {}, get_few_shot_encoder),
        ("matching", {"fce": True}, lambda: MatchingNetwork(1, 5, 1, True, 1, 1, 64, 2)),
        ("maml", {}, lambda: FewShotClassifier(1, 5)),
    ],
)
def test_a_pdparams_file_fills_the_references_network(method, options, network, tmp_path):
    model, network = new_model(Card(method, METHODS.options_for(method, options))), network()
    save_model(model, path := tmp_path / "model.pdparams")
    assert network.set_state_dict(paddle.load(str(path))) == ([], [])
    paddle.save(network.state_dict(), str(path))
    assert_same_bits(load_model(path).learner.weights(), model.learner.weights())


@pytest.mark.slow
def test_eval_takes_foreign_files_directly(torch, omniglot_data, tmp_path, capsys):
    sources = [FILES / "fce1_grey.pth", FILES / "fce1_grey.pdparams"]
    scores = []
    for path in [*sources, convert(sources[0], tmp_path / "model.safetensors")]:
        flags = ["--data", str(omniglot_data), "--episodes", "3", "--json"]
        assert main(["eval", str(path), *flags]) == 0
        scores.append(json.loads(capsys.readouterr().out))
    assert scores[0] == scores[1] == scores[2]


@pytest.mark.parametrize(
    ("out", "message"),
    [
        ("model.onnx", "names no format"),
        ("model.safetensors", "is the file being converted"),
        ("folder.pdparams", "Cannot write"),
        ("model.safetensors/below.pdparams", "Cannot write"),
    ],
)
def test_a_bad_target_loses_nothing(out, message, tmp_path, capsys):
    save_model(small_model(), source := tmp_path / "model.safetensors")
    (tmp_path / "folder.pdparams").mkdir()
    before = source.read_bytes()
    assert main(["convert", str(source), str(tmp_path / out)]) == 2
    assert message in capsys.readouterr().err
    assert source.read_bytes() == before and len(list(tmp_path.iterdir())) == 2

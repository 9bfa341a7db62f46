import json

import pytest

pytest.importorskip("torch", reason='parity needs: pip install ".[parity]"')

from few_shot.__main__ import main
from few_shot.checkpoints import save_model
from few_shot.checkpoints.published import published_models
from few_shot.core.registry import METHODS
from few_shot.ops import stock
from tests.checkpoints.weights import small_model
from tests.methods import TRAINED


@pytest.fixture
def parity(device, capsys):
    def run(*words):
        status = main(["parity", *map(str, words), "--device", device])
        return status, *capsys.readouterr()

    return run


@pytest.fixture
def model(tmp_path):
    save_model(small_model(), tmp_path / "best.safetensors")
    return tmp_path


def test_the_table_has_every_stage_and_path(parity, model):
    status, out, _ = parity(model)
    assert status == 0 and "matches PyTorch at every stage" in out
    for words in ("float64, stock", "float32, stock", "float32, auto", "absolute relative"):
        assert words in out
    for stage in ("block 1", "block 4", "embeddings", "logits", "loss"):
        assert f"eval  {stage} " in out and f"train {stage} " in out
    for stage in ("gradients", "running statistics", "weights after 5 SGD steps"):
        assert f"train {stage} " in out


def test_a_mismatch_is_named_and_exits_with_1(parity, model, monkeypatch):
    monkeypatch.setattr(stock, "NORM_EPSILON", 1e-3)
    status, out, _ = parity(model, "--json")
    result = json.loads(out)
    assert status == 1 and not result["passed"]
    assert result["models"][0]["first_mismatch"]["stage"] == "block 1"
    limits = {
        (row["dtype"], row["stage"] == "gradients", row["tolerance"])
        for row in result["models"][0]["rows"]
    }
    assert limits == {
        ("float64", False, 1e-9),
        ("float64", True, 1e-9),
        ("float32", False, 1e-4),
        ("float32", True, 1e-2),
    }


@pytest.mark.parametrize("flags", ["--width 8", pytest.param("", marks=pytest.mark.slow)])
def test_without_a_model_every_method_is_checked(parity, flags):
    status, out, _ = parity(*flags.split())
    print(out)
    assert status == 0
    assert all(f"\n{METHODS[name].title} " in "\n" + out for name in TRAINED)


@pytest.mark.parametrize(
    "flags",
    [
        "--method proto --distance cosine --temperature 0.08 --learn-scale --views 8",
        "--method matching --fce --temperature 0.08 --learn-scale",
        "--method maml --k 3 --order 2 --inner-train-steps 2 --learn-inner-lr --step-losses",
        "--method maml --k 3 --order 2 --inner-train-steps 2 --zero-head",
        "--method maml --k 3 --order 2 --inductive",
    ],
)
def test_options_that_the_reference_lacks(parity, flags):
    status, out, _ = parity(*flags.split(), "--width", 8, "--image-size", 32)
    assert status == 0 and "1×32×32" in out, out


@pytest.mark.slow
@pytest.mark.parametrize("name", published_models())
def test_a_published_model_passes(parity, name):
    status, out, _ = parity(name)
    assert status == 0, out


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--seed -1", "--seed must be"),
        ("--fce --order 2", "No method has all"),
        ("--method proto --order 2", "belongs to --method maml"),
        ("--image-size 0", "image size must be"),
        ("--backbone resnet18", "Run: few-shot parity resnet18"),
        ("nowhere.pth", "does not exist"),
        ("some.pth --width 8", "its own backbone"),
    ],
)
def test_bad_input_gets_a_message(parity, flags, message):
    status, out, err = parity(*flags.split())
    assert (status, out) == (2, "") and message in err

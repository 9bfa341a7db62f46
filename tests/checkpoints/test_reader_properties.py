"""Seeded properties of the readers: any file gives a sound model or a FewShotError."""

import copy
import pickle
import random

import numpy as np
import pytest

from few_shot import FewShotError
from few_shot.checkpoints import Card, load_model, save_model
from few_shot.checkpoints.pdparams import read_pdparams
from tests.checkpoints.weights import small_model

ODD_VALUES = [None, True, -1, 0, 3, 10**400, 0.5, float("nan"), "", "l2", [], [[]], {}, {"a": 1}]


@pytest.fixture(scope="module")
def model():
    return small_model("maml", width=1, k=2)


@pytest.fixture(params=[".safetensors", ".pdparams", ".pth"])
def path(request, model, tmp_path):
    if request.param == ".pth":
        pytest.importorskip("torch", reason='.pth files need: pip install ".[parity]"')
    save_model(model, path := tmp_path / f"model{request.param}")
    return path


def test_a_file_cut_anywhere_is_refused(path):
    content = path.read_bytes()
    for length in [*range(12), *random.Random(0).sample(range(len(content)), 60)]:
        path.write_bytes(content[:length])
        with pytest.raises(FewShotError, match="cut short"):
            load_model(path)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("trials", [150, pytest.param(1500, marks=pytest.mark.slow)])
def test_changed_bytes_give_finite_weights_or_a_message(path, trials):
    content, rng, refused = path.read_bytes(), random.Random(trials), 0
    for _ in range(trials):
        changed, start = bytearray(content), rng.randrange(len(content))
        changed[start : start + rng.choice([0, 1, 1, 4])] = rng.randbytes(rng.choice([1, 1, 4]))
        path.write_bytes(changed)
        try:
            weights = load_model(path).learner.weights()
        except FewShotError as error:
            assert path.name in str(error)
            refused += 1
        else:
            assert all(np.isfinite(array).all() for array in weights.values())
    assert refused > trials / 2


def test_any_value_in_a_card_gives_a_card_or_a_message(model):
    header = model.card.to_json()
    places = [(None, key) for key in header]
    places += [(part, key) for part in ("options", "backbone", "images") for key in header[part]]
    for part, key in places:
        for value in ODD_VALUES:
            changed = copy.deepcopy(header)
            (changed[part] if part else changed)[key] = value
            try:
                card = Card.from_json(changed, "that file")
            except FewShotError as error:
                assert "that file" in str(error)
            else:
                assert Card.from_json(card.to_json(), "a copy") == card


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_our_unpickler_reads_the_arrays_that_pickle_wrote(protocol, tmp_path):
    rng, arrays = np.random.default_rng(protocol), {}
    for number in range(100):
        array = rng.uniform(0, 100, rng.integers(0, 4, rng.integers(0, 4)))
        kind = rng.choice(["<f2", "<f4", ">f4", "<f8", ">f8", "<i8", "u1", "?"])
        arrays[str(number)] = np.asarray(array).astype(kind, order=rng.choice(["C", "F"]))
    (tmp_path / "arrays.pdparams").write_bytes(pickle.dumps(arrays, protocol))
    found = read_pdparams(tmp_path / "arrays.pdparams").tensors
    assert found.keys() == arrays.keys()
    for name, array in arrays.items():
        np.testing.assert_array_equal(found[name], array, strict=True)

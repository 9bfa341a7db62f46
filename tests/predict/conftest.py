import pytest

from few_shot.__main__ import main as any_verb
from few_shot.checkpoints import save_model
from few_shot.core import features
from few_shot.predict.__main__ import main
from tests.predict.samples import small_model, write_queries, write_support


@pytest.fixture(scope="session")
def model_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "proto.safetensors"
    save_model(small_model(temperature=4.0), path)
    return path


@pytest.fixture
def support(tmp_path):
    return write_support(tmp_path / "examples")


@pytest.fixture
def queries(tmp_path):
    return write_queries(tmp_path / "pile")


@pytest.fixture
def predict(model_file, support, capsys):
    def run(*arguments):
        usual = () if "--support" in arguments else ("--support", support)
        status = main([str(word) for word in (model_file, *usual, *arguments)])
        return status, *capsys.readouterr()

    return run


@pytest.fixture
def command(capsys):
    return lambda *words: (any_verb([*map(str, words)]), *capsys.readouterr())


@pytest.fixture
def embedded(monkeypatch):
    """The sizes of the batches that go through a backbone."""
    sizes, extract = [], features.extract

    def counting(learner, images):
        sizes.append(len(images))
        return extract(learner, images)

    monkeypatch.setattr(features, "extract", counting)
    return sizes

import re
import sys

import paddle
import pytest

from few_shot import FewShotError
from few_shot.checkpoints import load_model, new_model, save_model
from few_shot.export import export_model
from few_shot.export.__main__ import main
from few_shot.export.child import ChildFailed, run_python
from few_shot.export.targets import put_in_place, target_files
from tests.predict.samples import small_model


def with_encoder_followed_by(step):
    model = small_model()
    model.learner.embed = lambda images: step(model.learner.encoder(images))
    return model


def assert_refused(model, out, format, message):
    """And an earlier export is left as it was."""
    out.parent.mkdir()
    earlier = dict.fromkeys(target_files(out, format), b'{"base_code": "earlier"}')
    for file, content in earlier.items():
        file.write_bytes(content)
    with pytest.raises(FewShotError, match=message):
        export_model(model, out, format=format, graph="encoder")
    assert {file: file.read_bytes() for file in out.parent.iterdir()} == earlier


def test_a_graph_that_is_slightly_off(format, out):
    model = with_encoder_followed_by(lambda x: x if paddle.in_dynamic_mode() else x + 2e-4)
    assert_refused(model, out, format, "differs from the model by 0.0002")


def test_a_graph_may_be_replaced_but_is_no_model(format, out):
    files = export_model(small_model(), out, format=format, graph="encoder")["files"]
    assert [str(file) for file in target_files(out, format)] == files
    for file in files:
        with pytest.raises(FewShotError, match="belongs to an exported graph"):
            load_model(file)


def test_a_gpus_tf32_does_not_count_against_the_graph(tmp_path):
    def as_on_a_gpu(x):
        rounds = paddle.in_dynamic_mode() and paddle.base.core.get_cudnn_switch()
        return x + 1e-3 if rounds else x

    model = with_encoder_followed_by(as_on_a_gpu)
    result = export_model(model, tmp_path / "graph", format="paddle", graph="encoder")
    assert result["max_difference"] < 1e-5
    assert paddle.base.core.get_cudnn_switch()


def test_a_graph_that_is_right_for_one_image_only(tmp_path):
    model = with_encoder_followed_by(lambda x: x if paddle.in_dynamic_mode() else x[:1])
    assert_refused(model, tmp_path / "out" / "graph", "paddle", "differs from the model by inf")


def test_a_converter_that_aborts(onnx_extra, tmp_path):
    def whiten(x):
        return x @ paddle.linalg.inv(paddle.eye(16) + paddle.matmul(x, x, transpose_x=True))

    message = "(?s)paddle2onnx stopped.*unsupported operators.*--format paddle"
    assert_refused(with_encoder_followed_by(whiten), tmp_path / "out" / "g.onnx", "onnx", message)


def test_a_child_that_succeeds_and_leaves_nothing(tmp_path):
    with pytest.raises(ChildFailed, match="status 0:\n  gave up"):
        run_python("It", ["-c", "print('gave up')"], tmp_path, "product")


def test_a_model_that_gives_nan(tmp_path):
    model = with_encoder_followed_by(lambda x: x * float("nan"))
    assert_refused(model, tmp_path / "out" / "graph", "paddle", "gives NaN")


def test_a_float64_model(tmp_path):
    model = new_model(small_model().card, dtype="float64")
    assert_refused(model, tmp_path / "out" / "graph", "paddle", "float32")


def test_without_the_onnx_extra(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "onnx", None)
    assert_refused(small_model(), tmp_path / "out" / "g.onnx", "onnx", r"pip install .*\[onnx\]")


def test_no_file_is_replaced_unless_all_can_be(tmp_path):
    new, first = tmp_path / "new", tmp_path / "first"
    new.write_text("new")
    first.write_text("earlier")
    with pytest.raises(FewShotError, match="Cannot write"):
        put_in_place([new, new], [first, new / "second"])
    assert first.read_text() == "earlier"
    assert sorted(tmp_path.iterdir()) == [first, new]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--format paddle --out g --graph classifier", "Give --support DIR"),
        ("--format paddle --out g --support examples", "--k 4"),
        ("--out g.onnx --graph encoder --support examples", "Leave --support out"),
        ("--out g.onnx --support examples/汉字", "a folder of images for each"),
        ("--out maml.safetensors", r"must end in \.onnx"),
        ("--out examples", "is a folder"),
        ("--format paddle --out new/", "is a folder"),
        ("--format paddle --out g.onnx", "a name for ONNX"),
        ("--out notes.onnx", "notes.onnx, which is not an ONNX graph"),
        ("--format paddle --out notes", "notes.card.json, which is not a Paddle graph"),
        ("--out g.onnx --threads 999", "--threads must be"),
        ("--format paddle --out results", "results.json, which is not a Paddle graph"),
    ],
)
def test_the_command_says_what_to_change(flags, message, support, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    save_model(small_model("maml", k=3), "maml.safetensors")
    for name in ("results.json", "notes.onnx", "notes.card.json"):
        (tmp_path / name).write_text("{}")
    before = sorted(tmp_path.iterdir())
    assert main(["maml.safetensors", *flags.split()]) == 2
    out, err = capsys.readouterr()
    assert out == ""
    assert re.search(message, err)
    assert sorted(tmp_path.iterdir()) == before

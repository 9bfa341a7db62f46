"""Machines with another Paddle or none, and output that nobody reads."""

import os
import re
import shutil
import subprocess
import sys
import zipfile

import paddle
import pytest

from few_shot import FewShotError
from few_shot.installation import require_paddle_version
from few_shot.train import train
from tests.pages import ROOT, text_of

_WITHOUT_PADDLE = """
from importlib.machinery import PathFinder
find = PathFinder.find_spec
PathFinder.find_spec = lambda name, *rest: None if name == "paddle" else find(name, *rest)

from few_shot.__main__ import main
drawings = "examples/drawings/"
predict = f"predict proto-omniglot --support {drawings}support {drawings}queries"
for command in ("train", "eval proto-omniglot", "export m --out g.onnx", predict):
    assert main(command.split()) == 2
import few_shot.proto
"""

_PRINTING = """
import sys
from few_shot import cli
sys.exit(cli.run(cli.Parser("eval", "", []), lambda _: print("x" * int(sys.argv[1]))))
"""


def python(*arguments, stdout=None):
    environment = os.environ | {"PYTHONUNBUFFERED": ""}
    command = [sys.executable, *arguments]
    return subprocess.run(
        command, cwd=ROOT, env=environment, stdout=stdout, stderr=subprocess.PIPE, text=True
    )


def test_only_the_cpu_extra_installs_paddle():
    lines = re.findall(r'^.*"paddlepaddle.*', text_of("pyproject.toml"), re.MULTILINE)
    assert [line.split()[0] for line in lines] == ["cpu"]
    assert "cpu" in re.search("pip install (.*?) ", text_of("README.md"))[1]


def test_without_paddle_every_error_says_what_to_install():
    said = python("-c", _WITHOUT_PADDLE).stderr
    assert said.count("error: PaddlePaddle is not installed") == 4, said
    assert 'pip install "paddlepaddle' in said.splitlines()[-1]


def test_an_old_paddle_is_refused():
    for version in ("3.3.0", "3.10.1", "0.0.0"):
        require_paddle_version(version)
    with pytest.raises(FewShotError, match=r"2\.6\.2 is installed"):
        require_paddle_version("2.6.2")  # What PyPI has under the name paddlepaddle-gpu.


def test_several_ranks_without_gloo_are_refused_at_once(monkeypatch, tmp_path):
    monkeypatch.delattr(paddle.base.core, "ProcessGroupGloo", raising=False)
    monkeypatch.setattr(paddle.distributed, "get_world_size", lambda: 2)
    monkeypatch.setattr(paddle.distributed, "init_parallel_env", pytest.fail)
    with pytest.raises(FewShotError, match=r"Gloo.*Windows and macOS.*--shards 2"):
        train(out=tmp_path / "run", dataset="glyphs", device="cpu")


@pytest.mark.skipif(os.name == "nt", reason="Windows reports a closed pipe in another way")
@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        (["-c", _PRINTING, "1"], 0),
        (["-c", _PRINTING, "100000"], 141),
        (["-m", "few_shot", "--help"], 0),
    ],
    ids=["finished", "stopped", "help"],
)
def test_a_closed_pipe_is_no_traceback(arguments, status):
    reader, writer = os.pipe()
    os.close(reader)
    done = python(*arguments, stdout=writer)
    os.close(writer)
    assert (done.returncode, done.stderr) == (status, "")


def test_the_files_that_the_dockerfile_copies_make_a_whole_wheel(tmp_path):
    pytest.importorskip("setuptools", "77")
    for line in re.findall(r"^COPY (?!--)(.*) /source/(\S*)", text_of("examples/Dockerfile"), re.M):
        for name in line[0].split():
            copy = shutil.copytree if (ROOT / name).is_dir() else shutil.copy
            copy(ROOT / name, tmp_path / (line[1] or name))
    build = "from setuptools.build_meta import build_wheel; build_wheel('dist')"
    subprocess.run([sys.executable, "-c", build], cwd=tmp_path, check=True, capture_output=True)
    (wheel,) = tmp_path.glob("dist/*.whl")
    wanted = {"pretrained/drawings.safetensors", "serve/page/index.html", "predict/__init__.pyi"}
    assert {f"few_shot/{name}" for name in wanted} <= {*zipfile.ZipFile(wheel).namelist()}
    assert wheel.stat().st_size < 50e6

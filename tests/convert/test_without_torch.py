import json
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
NEED_TORCH = [
    "parity",
    "parity fce1_grey.pdparams",
    "eval fce1_grey.pth",
    "convert fce1_grey.pth out.safetensors",
    "convert fce1_grey.pdparams out.pth",
]
NEED_NONE = [
    "convert fce1_grey.pdparams model.safetensors",
    "convert model.safetensors model.pdparams",
    "eval model.pdparams --dataset glyphs --part val --episodes 2 --kernels stock",
]

# A process of its own, in which torch cannot be imported.
SCRIPT = """
import contextlib, importlib, io, json, sys
from importlib.machinery import PathFinder
find = PathFinder.find_spec
PathFinder.find_spec = lambda name, *rest: None if name == "torch" else find(name, *rest)
sys.path.insert(0, sys.argv[1])
from few_shot.__main__ import VERBS, main
for verb in VERBS:
    importlib.import_module(f"few_shot.{verb}.__main__")
results = {}
for command in sys.argv[2:]:
    with contextlib.redirect_stderr(io.StringIO()) as errors:
        results[command] = main(command.split()), errors.getvalue()
print(json.dumps(results))
"""


def test_only_parity_and_pth_files_need_torch(tmp_path):
    for path in (ROOT / "tests" / "parity" / "files").glob("fce1_grey.*"):
        shutil.copy(path, tmp_path)
    command = [sys.executable, "-c", SCRIPT, str(ROOT), *NEED_TORCH, *NEED_NONE]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stderr
    results = json.loads(done.stdout.splitlines()[-1])
    for status, errors in map(results.get, NEED_TORCH):
        assert status == 2 and 'pip install ".[parity]"' in errors
    for status, errors in map(results.get, NEED_NONE):
        assert status == 0, errors
    assert not list(tmp_path.glob("out.*"))

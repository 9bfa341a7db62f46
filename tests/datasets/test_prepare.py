import functools
import hashlib
import http.server
import runpy
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from few_shot.datasets import load_splits
from few_shot.prepare import download
from few_shot.prepare.__main__ import main


@pytest.fixture
def mirror(small_omniglot, monkeypatch):
    """The address of a server on loopback, whose small archives count as the official ones."""
    folder = small_omniglot / "Omniglot_Raw"
    sums = {file.name: hashlib.sha256(file.read_bytes()).hexdigest() for file in folder.iterdir()}
    monkeypatch.setattr(download, "SHA256", sums)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_the_tree_holds_what_training_sees(small_omniglot):
    assert main(["--data", str(small_omniglot)]) == 0
    assert len(list((small_omniglot / "Omniglot").rglob("*.png"))) == 5 * 3 * 4
    test = load_splits("omniglot", data=small_omniglot).part("test")
    for angle in (0, 90, 180, 270):
        file = f"Omniglot/images_evaluation/Gurmukhi.{angle}/character42/0001_02.png"
        start = test.starts[test.names.index(f"Gurmukhi/character42@{angle}")]
        with Image.open(small_omniglot / file) as image:
            np.testing.assert_array_equal(image, test.pixels[start + 1, 0])


def test_a_second_run_mends_the_tree_and_leaves_the_rest(small_omniglot, capsys):
    main(["--data", str(small_omniglot)])
    files = sorted((small_omniglot / "Omniglot").rglob("*.png"))
    contents = [file.read_bytes() for file in files]
    files[0].unlink()
    files[1].write_bytes(b"")
    capsys.readouterr()
    assert main(["--data", str(small_omniglot)]) == 0
    assert [file.read_bytes() for file in files] == contents
    log = capsys.readouterr().err
    assert ", 2 files written" in log and ", 0 files written" in log


def test_missing_archives_are_downloaded_once(mirror, tmp_path, monkeypatch):
    data = tmp_path / "new"
    assert main(["--data", str(data), "--mirror", mirror, "--no-tree"]) == 0
    assert [path.name for path in data.iterdir()] == ["Omniglot_Raw"]
    assert main(["--data", str(data), "--mirror", f"{mirror}/nothing-here"]) == 0
    monkeypatch.setattr(download, "OFFICIAL_URL", f"{mirror}/")
    assert main(["--data", str(tmp_path / "other")]) == 0


def test_lakes_runs_are_downloaded_on_request(mirror, small_omniglot, tmp_path):
    (small_omniglot / "Omniglot_Raw/all_runs.zip").write_bytes(b"runs")
    download.SHA256["all_runs.zip"] = hashlib.sha256(b"runs").hexdigest()
    assert main(["--data", str(tmp_path / "new"), "--mirror", mirror, "--no-tree", "--runs"]) == 0
    assert (tmp_path / "new/Omniglot_Raw/all_runs.zip").read_bytes() == b"runs"


@pytest.mark.parametrize(("path", "cause"), [("", "SHA256"), ("/nothing-here", "404")])
def test_a_failed_download_leaves_no_file(mirror, small_omniglot, tmp_path, capsys, path, cause):
    (small_omniglot / "Omniglot_Raw" / "images_background.zip").write_text("a login page")
    assert main(["--data", str(tmp_path / "new"), "--mirror", mirror + path]) == 2
    message = capsys.readouterr().err.partition("error: Cannot download")[2]
    assert cause in message and "--mirror URL" in message
    assert not [path for path in (tmp_path / "new").rglob("*") if path.is_file()]


def test_unwritable_folders_get_a_remedy(mirror, small_omniglot, capsys):
    blocker = small_omniglot / "Omniglot"
    blocker.write_text("a file where a folder should be")
    for data in (small_omniglot, blocker):
        assert main(["--data", str(data), "--mirror", mirror]) == 2
        assert "Choose a writable folder" in capsys.readouterr().err


def test_a_damaged_archive_stops_before_any_writing(small_omniglot, capsys):
    (small_omniglot / "Omniglot_Raw" / "images_evaluation.zip").write_text("damaged")
    assert main(["--data", str(small_omniglot)]) == 2
    assert "images_evaluation.zip is damaged" in capsys.readouterr().err
    assert not (small_omniglot / "Omniglot").exists()


def test_the_script_is_the_same_command(small_omniglot, monkeypatch):
    script = str(Path(__file__).parents[2] / "prepare_omniglot.py")
    monkeypatch.setattr(sys, "argv", [script, "--data", str(small_omniglot)])
    with pytest.raises(SystemExit) as stop:
        runpy.run_path(script, run_name="__main__")
    assert stop.value.code == 0
    assert (small_omniglot / "Omniglot" / "images_background" / "Greek.270").is_dir()

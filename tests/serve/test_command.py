import random
import re
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress

import pytest

from few_shot.__main__ import main
from few_shot.predict import Classifier
from tests.serve.samples import MODEL, add, drawing, labels_in, labels_of


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    """The command, up to where it would wait for requests. Returns its status and its log."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("uvicorn.Server.run", lambda *_: None)
    monkeypatch.setattr("uvicorn.Config.configure_logging", lambda _: None)

    def status_and_log(*words):
        return main(["serve", "--port", "0", *map(str, words)]), capsys.readouterr().err

    return status_and_log


@pytest.mark.parametrize(
    ("flags", "remedy"),
    [
        ("--token short", "8 or more"),
        ("--port 70000", "65535"),
        ("--read-only", "--support"),
        ("--read-only --save kept", "nothing to save"),
        ("--save .", "is a folder"),
        ("--save notes.txt", "not a classifier file"),
    ],
)
def test_a_bad_start_is_refused(run, tmp_path, flags, remedy):
    (tmp_path / "notes.txt").write_text("Mine")
    status, log = run(MODEL, *flags.split())
    assert status == 2 and remedy in log
    assert (tmp_path / "notes.txt").read_text() == "Mine"


def test_a_busy_port_is_refused(run):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        status, log = run(MODEL, "--port", taken.getsockname()[1])
    assert status == 2 and "another --port" in log


def test_it_says_where_edits_go(run):
    assert f"saved to served-{MODEL}.classifier" in run(MODEL)[1]
    assert Classifier.load(f"served-{MODEL}.classifier").examples_ == ()
    assert "saved to kept" in run(MODEL, "--save", "kept")[1]
    assert "saved to kept" in run("kept")[1]


def test_the_same_command_goes_on_from_its_file(run, support, tmp_path):
    command = MODEL, "--support", support, "--save", "kept"
    assert run(*command)[0] == 0
    Classifier.load("kept").remove_class("c").save("kept")
    status, log = run(*command)
    assert status == 0 and len(Classifier.load("kept").examples_) == 6
    edited = (tmp_path / "kept").read_bytes()
    status, log = run("matching-omniglot", "--save", "kept")
    assert status == 2 and "another model" in log
    assert (tmp_path / "kept").read_bytes() == edited


def test_a_server_that_was_given_no_token_makes_one(tmp_path):
    with running(MODEL, "--save", tmp_path / "kept") as (_, client):
        assert add(client, "a", {"x.png": drawing(0, 0)}).is_success
        del client.headers["Authorization"]  # As a stranger behind a proxy, whose Host is ours.
        assert add(client, "b", {"x.png": drawing(1, 0)}).status_code == 401
        assert client.get("/examples").status_code == 401


@contextmanager
def running(*words):
    import httpx

    command = [sys.executable, "-m", "few_shot.serve", *map(str, words), "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            process.stdout.readline()
            url, token = re.search(
                r"(http://\S+)/\?token=(\S+)", process.stdout.readline()
            ).groups()
            with httpx.Client(base_url=url, timeout=120, trust_env=False) as client:
                client.headers["Authorization"] = f"Bearer {token}"
                yield process, client
        finally:
            process.kill()


@pytest.mark.slow
def test_a_restart_after_a_kill_has_every_acknowledged_edit(support, fitted, tmp_path):
    import httpx

    chance, made = random.Random(0), 0
    acknowledged = pending = labels_of(fitted)
    for _ in range(8):
        with running(MODEL, "--support", support, "--save", tmp_path / "kept") as (process, client):
            assert labels_in(client) in (acknowledged, pending)
            assert not list(tmp_path.glob("*.partial"))
            acknowledged = labels_in(client)
            threading.Timer(chance.uniform(0.2, 0.8), process.kill).start()
            with suppress(httpx.TransportError):
                for _ in range(5000):
                    made, label = made + 1, chance.choice("abc")
                    name, pending = chance.choice([*acknowledged]), dict(acknowledged)
                    if made % 2:
                        pending[f"{made}.png"] = label
                        done = add(client, label, {f"{made}.png": drawing(made, 5)})
                    elif made % 4:
                        pending[name] = label
                        body = {"names": [name], "label": label}
                        done = client.post("/examples/relabel", json=body)
                    else:
                        del pending[name]
                        done = client.post("/examples/remove", json={"names": [name]})
                    done.raise_for_status()
                    acknowledged = pending
    assert made > 24

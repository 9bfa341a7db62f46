"""Small jobs that do without the kernels, and files that are read ahead."""

import threading
from pathlib import Path

import pytest

from few_shot import FewShotError
from few_shot.embed import flags
from few_shot.embed.ahead import ahead
from few_shot.kernels import threads
from few_shot.predict.__main__ import main as predict

DRAWINGS = Path(__file__).parents[2] / "examples/drawings"


@pytest.fixture
def two_threads():
    before = threads.thread_count()
    threads.set_thread_count(2)
    yield
    threads.set_thread_count(before)


def test_only_a_small_job_does_without_the_kernels(monkeypatch):
    def run(*_, **__):
        raise FewShotError("A kernel ran.")

    monkeypatch.setattr(threads, "run", run)
    command = ["drawings", "--support", str(DRAWINGS / "support"), str(DRAWINGS / "queries")]
    command += ["--no-cache"]
    assert predict(command) == 0
    monkeypatch.setattr(flags, "SMALL_JOB", 1_000_000)
    assert predict(command) == 2


def test_files_are_read_ahead_but_not_far_and_come_in_order(two_threads):
    names, begun, second = [str(number) for number in range(100)], [], threading.Event()

    def read(name):
        begun.append(name)
        if name == "0":
            assert second.wait(60)
        second.set()
        if name == "7":
            raise FewShotError(name)
        return name

    for name, result in zip(names, ahead(read, names), strict=True):
        assert len(begun) <= int(name) + 10
        if name == "7":
            with pytest.raises(FewShotError):
                result()
        else:
            assert result() == name


@pytest.mark.parametrize("sources", [iter("abc"), [bytearray(1)] * 3], ids=["stream", "memory"])
def test_other_sources_are_read_on_the_callers_thread(two_threads, sources):
    readers = [result() for result in ahead(lambda _: threading.get_ident(), sources)]
    assert readers == [threading.get_ident()] * 3

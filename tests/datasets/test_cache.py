import multiprocessing

import numpy as np
import pytest

from few_shot.datasets import ClassSet, ImageSettings
from few_shot.datasets.cache import cached_classes
from tests.datasets.miniature import noise

SETTINGS = ImageSettings(size=4)
CLASSES = ClassSet.from_names(noise(5, 1, 4, 4), [2, 3], ["Greek/a", "Greek/b"], SETTINGS)


def was_built(source="files", while_building=lambda: None):
    calls = []

    def build():
        calls.append(while_building())
        return CLASSES

    assert cached_classes("test", source, SETTINGS, build).fingerprint() == CLASSES.fingerprint()
    return bool(calls)


def test_each_source_is_built_once(empty_cache):
    assert [was_built(source) for source in "abab"] == [True, True, False, False]


def test_a_damaged_cache_is_rebuilt(empty_cache, caplog):
    was_built()
    (file,) = empty_cache.rglob("*.safetensors")
    whole, rng = file.read_bytes(), np.random.default_rng(0)
    for place in [0, len(whole) - 1, *rng.integers(len(whole), size=40)]:
        flipped = whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :]
        for damaged in (whole[:place], flipped):
            file.write_bytes(damaged)
            assert was_built()
            assert not was_built()
    assert "damaged" in caplog.text


def test_a_cache_that_cannot_be_written_only_costs_time(empty_cache, caplog):
    empty_cache.write_text("a file where the folder should be")
    assert was_built()
    assert "FEW_SHOT_CACHE" in caplog.text


def test_a_failed_build_leaves_nothing(empty_cache):
    with pytest.raises(ZeroDivisionError):
        was_built(while_building=lambda: 1 / 0)
    assert not [file for file in empty_cache.rglob("*") if file.is_file()]


def fill_in_step(barrier):
    for source in range(10):
        assert was_built(source, lambda: barrier.wait(60))


def test_two_processes_may_fill_the_cache_at_once(empty_cache):
    context = multiprocessing.get_context("spawn")
    barrier = context.Barrier(2)
    workers = [context.Process(target=fill_in_step, args=[barrier]) for _ in range(2)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert [worker.exitcode for worker in workers] == [0, 0]
    assert not any(was_built(source) for source in range(10))
    assert len(list((empty_cache / "datasets").iterdir())) == 10

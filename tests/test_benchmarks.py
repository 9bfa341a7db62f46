"""The speed benchmark's steps still run. Nothing is timed here."""

import numpy as np
import pytest

from benchmarks.speed.workloads import WORKLOADS


@pytest.mark.parametrize("framework", ["paddle", "torch"])
@pytest.mark.parametrize("name", WORKLOADS)
def test_a_step_does_its_work(name, framework):
    pytest.importorskip(framework)
    steps = pytest.importorskip(f"benchmarks.speed.{framework}_steps")
    work = WORKLOADS[name]._replace(ways=3, tasks=min(WORKLOADS[name].tasks, 2))
    step = steps.build(work, {"paddle": "auto", "torch": "eager"}[framework], "cpu")
    first, second = np.asarray(step()), np.asarray(step())
    assert np.isfinite([first, second]).all()
    if name == "embed":
        assert first.shape == (3, 64)
    else:
        assert first != second

"""The benchmarks still run. Nothing is timed here."""

import os
import re
from pathlib import Path

import numpy as np
import pytest

from benchmarks.__main__ import BENCHMARKS, main
from benchmarks.speed.workloads import STUDENT, WORKLOADS
from few_shot import FewShotError
from few_shot.checkpoints import load_model
from few_shot.datasets import draw_glyph
from tests.pages import PAGES, text_of

SHORTEST = {
    "photos": "resnet18 --sets hand_signs --episodes 2",
    "unknown": "resnet18 --sets hand_signs textures --draws 2",
    "defects": "--only accuracy --parts pills --shots 2 --draws 1",
    "pile": "resnet18 --sets hand_signs --draws 1 --images 500",
    "gallery": "resnet18 --sets hand_signs --examples 20",
    "distill": "resnet18 --sets hand_signs --draws 1 --epochs 1",
    "published": "proto-omniglot --episodes 5",
    "speed families": "facebook/dinov2-small --rounds 1",
    "speed heads": "simpleshot --model proto-omniglot --episodes 5",
    "speed verbs": "drawings {examples} --images 8",
    "speed serving": "proto-omniglot --requests 16 --rounds 1 --pause 0.1",
}


@pytest.mark.slow
@pytest.mark.parametrize("name", SHORTEST)
def test_it_prints_a_table(name, omniglot_data, capsys, tmp_path):
    pytest.importorskip("torch")
    if not Path(os.environ["FEW_SHOT_DATA"], "hand_signs.zip").exists():
        pytest.skip("set FEW_SHOT_DATA to a folder that holds the benchmarks' zips")
    for character, hand in np.ndindex(2, 6):
        (tmp_path / str(character)).mkdir(exist_ok=True)
        draw_glyph(character, hand).save(tmp_path / f"{character}/{hand}.png")
    main([*name.split(), *SHORTEST[name].format(examples=tmp_path).split()])
    assert re.search(r"^\|.* \d+\.\d.*\|$", capsys.readouterr().out, re.MULTILINE)


def test_the_manual_names_each_benchmark_and_no_other():
    text = "".join(map(text_of, PAGES))
    assert {*re.findall(r"python -m benchmarks (\w+)", text)} == {*BENCHMARKS}
    assert not re.search(r"python (-m benchmarks\.|benchmarks/)", text)


@pytest.mark.parametrize("framework", ["paddle", "torch"])
@pytest.mark.parametrize("name", WORKLOADS)
def test_a_step_does_its_work(name, framework):
    pytest.importorskip(framework)
    steps = pytest.importorskip(f"benchmarks.speed.{framework}_steps")
    if name == "student":
        try:
            load_model(STUDENT)
        except FewShotError as error:
            pytest.skip(str(error))
    work = WORKLOADS[name]._replace(ways=3, tasks=min(WORKLOADS[name].tasks, 2))
    step = steps.build(work, {"paddle": "auto", "torch": "eager"}[framework], "cpu")
    first, second = np.asarray(step()), np.asarray(step())
    assert np.isfinite([first, second]).all()
    if name == "embed":
        assert first.shape == (3, 64)
    else:
        assert first != second

import json

import numpy as np
import pytest

from few_shot import FewShotError
from few_shot.callbacks import Callback
from few_shot.train import train
from few_shot.train.__main__ import main
from tests.train.tiny import TINY, VARIANTS, bits, flags


def test_each_seed_is_an_ordinary_run_and_the_summary_is_theirs(tmp_path, capsys):
    out = tmp_path / "seeds"
    assert main([*flags(out, epochs=1), "--seeds", "4", "1"]) == 0
    alone = [train(out=tmp_path / str(n), seed=n, **TINY | {"epochs": 1}) for n in (4, 1)]
    assert bits(out / "seed-1") == bits(tmp_path / "1") != bits(out / "seed-4")
    summary, accuracies = (
        json.loads((out / "seeds.json").read_text()),
        [x["accuracy"] for x in alone],
    )
    assert summary["accuracy"] == pytest.approx(np.mean(accuracies))
    assert 0 < summary["deviation"] == pytest.approx(np.std(accuracies, ddof=1))
    assert [run["seed"] for run in summary["runs"]] == [4, 1] and "ci95" not in summary
    assert f"2 seeds; standard deviation {summary['deviation']:.2%}" in capsys.readouterr().out


@pytest.mark.parametrize("variant", ["proto", "maml"])
def test_seeds_that_had_not_begun_resume_with_the_others_settings(tmp_path, variant):
    class Stop(Callback):
        def on_epoch_begin(self, epoch, logs):
            if epoch == 2:
                raise KeyboardInterrupt

    settings, out = TINY | VARIANTS[variant] | {"epochs": 2, "lr": 0.02}, tmp_path / "seeds"
    with pytest.raises(KeyboardInterrupt):
        train(out=out, seeds=[0, 1], callbacks=[Stop()], **settings)
    with pytest.raises(FewShotError, match="Add --resume"):
        train(out=out, seeds=[1, 2], **settings)
    with pytest.raises(FewShotError, match=r"--lr was 0\.02"):
        train(out=out, seeds=[1, 2], resume=True, lr=0.5)
    assert [path.name for path in out.iterdir()] == ["seed-0"]
    train(out=out, seeds=[0, 1], resume=True, report=False)
    for seed in 0, 1:
        train(out=tmp_path / str(seed), seed=seed, **settings)
        assert bits(out / f"seed-{seed}") == bits(tmp_path / str(seed))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("0", "two or more"),
        ("0 1 0", "different"),
        ("0 -1", "at least"),
        ("0 1 --seed 2", "exclude"),
    ],
)
def test_bad_seeds_are_refused_before_any_run(tmp_path, capsys, words, message):
    assert main([*flags(tmp_path / "run"), "--seeds", *words.split()]) == 2
    assert message in capsys.readouterr().err and not (tmp_path / "run").exists()

import json
import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

from few_shot import FewShotError
from few_shot.checkpoints import Card, load_model, new_model
from few_shot.checkpoints.model import read_model_file
from few_shot.core.episode import Episode
from few_shot.images.preparing import ImageSettings
from few_shot.train import ranks, train
from few_shot.train.plan import new_plan
from few_shot.train.steps import backward_in_shards
from tests.train.tiny import TINY, VARIANTS, bits, flags, read_log

EXACT = {"dtype": "float64", "epochs": 2, "device": "cpu"}
JOBS = {
    "proto": EXACT | {"distortion": 1.0, "take_turns": True},
    "maml": EXACT | VARIANTS["maml"] | {"meta_batch_size": 4},
}

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="Paddle has gloo only on Linux")


def launch(folder, *arguments):
    """Two ranks of `python ARGUMENTS` on loopback, with their output in `folder`."""
    launcher = [sys.executable, "-m", "paddle.distributed.launch", "--host", "127.0.0.1"]
    options = ["--nproc_per_node", "2", "--log_dir", str(folder), "--log_overwrite", "True"]
    return subprocess.Popen(
        [*launcher, *options, "--", sys.executable, *arguments],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )


def finish(job):
    try:
        return job.wait(600)
    finally:
        job.terminate()


def printed(folder, rank):
    return (folder / f"workerlog.{rank}").read_text()


def difference(first, second):
    a, b = (read_model_file(run / "last.safetensors").weights for run in (first, second))
    return max(np.abs(a[name] - b[name]).max() for name in a)


@pytest.fixture(scope="module")
def two_ranks(tmp_path_factory):
    """One job does several commands, since starting it is most of the cost."""
    root = tmp_path_factory.mktemp("ranks")
    commands = [
        *([*flags(root / name, **settings), "--json"] for name, settings in JOBS.items()),
        flags(root / "resumed", **JOBS["proto"] | {"epochs": 1}),
        [*flags(root / "resumed", **JOBS["proto"]), "--resume"],
        [*flags(root / "seeds", **JOBS["proto"]), "--seeds", "1", "0"],
    ]
    script = f"from few_shot.train.__main__ import main; exit(any(map(main, {commands!r})))"
    assert finish(launch(root, "-c", script)) == 0, printed(root, 0) + printed(root, 1)
    return root


@linux_only
@pytest.mark.parametrize("name", JOBS)
def test_two_ranks_equal_one_process_that_averages_the_same_episodes(two_ranks, tmp_path, name):
    train(out=tmp_path, shards=2, **TINY | JOBS[name])
    assert difference(two_ranks / name, tmp_path) < 1e-9
    for ours, theirs in zip(read_log(two_ranks / name), read_log(tmp_path), strict=True):
        assert ours == pytest.approx(theirs, abs=1e-9)


@pytest.mark.parametrize("variant", VARIANTS)
def test_shards_leave_the_mean_of_what_each_would_alone(variant):
    plan = new_plan(VARIANTS[variant] | {"width": 4})
    card = Card(plan.training.method, plan.method, plan.backbone, ImageSettings(size=16))
    images = np.random.default_rng(0).random((2, 6, 1, 16, 16))

    def outcome(images, shards):
        learner = new_model(card, 0, "float64").learner
        episode = Episode.from_batch(images, 1, 3, 1)
        if shards:
            backward_in_shards(learner, learner.loss, episode, shards, ranks.Ranks())
        else:
            learner.loss(episode)[0].backward()
        gradients = [weight.grad.numpy() for weight in learner.parameters()]
        return np.concatenate([x.ravel() for x in [*gradients, *learner.weights().values()]])

    mean = (outcome(images[0], None) + outcome(images[1], None)) / 2
    assert np.abs(outcome(images, 2) - mean).max() < 1e-9
    # MAML's tasks never share batch statistics, so for it the shards change nothing.
    assert (np.abs(outcome(images, None) - mean).max() < 1e-9) == (variant == "maml")


@linux_only
def test_ranks_resume_and_run_seeds(two_ranks):
    assert bits(two_ranks / "resumed") == bits(two_ranks / "proto")
    assert bits(two_ranks / "seeds" / "seed-0") == bits(two_ranks / "proto")
    assert "--shards 2" in load_model(two_ranks / "proto").card.command


@linux_only
def test_only_rank_0_prints(two_ranks):
    results = json.loads((two_ranks / "proto" / "results.json").read_text())
    for text in "Training ProtoNet", "Epoch 1/", json.dumps(results), "accuracy":
        assert text in printed(two_ranks, 0) and text not in printed(two_ranks, 1)


@linux_only
@pytest.mark.slow
@pytest.mark.parametrize("victim", [0, 1])
def test_a_dying_rank_ends_the_job_and_one_process_finishes_it(tmp_path, victim):
    run, settings = tmp_path / "run", JOBS["proto"] | {"epochs": 100_000}
    script = (
        "import os, pathlib; from few_shot.train.__main__ import main; "
        f"pathlib.Path({str(tmp_path)!r}, os.environ['PADDLE_TRAINER_ID'])"
        f".write_text(str(os.getpid())); exit(main({flags(run, **settings)!r}))"
    )
    job = launch(tmp_path, "-c", script)
    while not (run / "log.csv").exists():
        assert job.poll() is None, printed(tmp_path, 0)
        time.sleep(0.1)
    pids = [int((tmp_path / rank).read_text()) for rank in "01"]
    os.kill(pids[victim], signal.SIGKILL)
    assert finish(job) != 0
    with pytest.raises(ProcessLookupError):
        os.kill(pids[1 - victim], 0)
    assert "Traceback" not in printed(tmp_path, 1 - victim)

    epochs = len(read_log(run)) + 2
    train(out=run, resume=True, epochs=epochs, device="cpu", report=False)
    train(out=tmp_path / "whole", shards=2, **TINY | settings | {"epochs": epochs})
    assert difference(run, tmp_path / "whole") < 1e-9


@linux_only
@pytest.mark.slow
def test_a_rank_may_be_later_than_gloo_allows(tmp_path):
    script = (
        "import time, paddle; from few_shot.train.ranks import Ranks; paddle.set_device('cpu'); "
        "ranks = Ranks(); time.sleep(35 * ranks.leads); "
        "assert ranks.average([paddle.full([1], ranks.rank)])[0].item() == 0.5"
    )
    assert finish(launch(tmp_path, "-c", script)) == 0, printed(tmp_path, 1)


def test_a_default_step_grows_to_fill_the_shards_and_a_chosen_one_is_refused():
    assert new_plan({"shards": 3}).training.meta_batch_size == 3
    assert new_plan({"shards": 3, "method": "maml"}).training.meta_batch_size == 33
    with pytest.raises(FewShotError, match="multiple of 3, such as 6"):
        new_plan({"shards": 3, "meta_batch_size": 4})


def test_processes_that_cannot_share_the_shards_are_refused(tmp_path, monkeypatch):
    def first_of_two(self):
        self.rank, self.size, self.leads = 0, 2, True

    monkeypatch.setattr(ranks.Ranks, "__init__", first_of_two)
    with pytest.raises(FewShotError, match="--shards 3, which 2 processes"):
        train(out=tmp_path / "run", shards=3, threads=1, **TINY)
    assert not (tmp_path / "run").exists()


def test_shards_work_on_the_fast_kernels(tmp_path):
    settings = TINY | {"width": 32, "shards": 2, "epochs": 1, "episodes_per_epoch": 1}
    moments = []
    for kernels in "auto", "stock":
        train(out=tmp_path / kernels, kernels=kernels, **settings)
        extras = read_model_file(tmp_path / kernels / "last.safetensors").extra_tensors
        moments.append(np.concatenate([x.ravel() for k, x in extras.items() if "moment1" in k]))
    assert np.abs(moments[0] - moments[1]).max() < 1e-3 * np.abs(moments[1]).max()

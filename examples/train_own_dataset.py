"""ProtoNet with a data set and a callback of your own. It needs no download."""

import numpy as np
import paddle

from few_shot.callbacks import Callback
from few_shot.core import EvaluateFewShot, NShotTaskSampler, prepare_nshot_task
from few_shot.models import get_few_shot_encoder
from few_shot.proto import proto_net_episode
from few_shot.train import fit

n, k, q = 1, 5, 3  # shots, ways, and queries a class


class Stripes(paddle.io.Dataset):
    """Noisy stripes. A class is an angle, and its images differ in phase."""

    def __init__(self, degrees, images_a_class=20):
        self.angles = np.radians(degrees)
        self.labels = np.repeat(np.arange(len(degrees)), images_a_class)  # The sampler reads this.

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, item):
        rng, label = np.random.default_rng(item), self.labels[item]
        y, x = np.mgrid[:28, :28]
        along = x * np.cos(self.angles[label]) + y * np.sin(self.angles[label])
        image = np.sin(along + rng.uniform(0, 2 * np.pi)) + rng.normal(0, 1, x.shape)
        return image[None].astype("float32"), label


class StopAt(Callback):
    """Ends training once a logged figure reaches a target."""

    def __init__(self, monitor, target):
        self.monitor, self.target = monitor, target

    def on_epoch_end(self, epoch, logs):
        if logs[self.monitor] >= self.target:
            print(f"Epoch {epoch}: {self.monitor} has reached {self.target}.")
            self.params["stop_training"] = True


def episodes(dataset):
    sampler = NShotTaskSampler(dataset, 20, n, k, q, seed=0)
    return paddle.io.DataLoader(dataset, batch_sampler=sampler)


paddle.seed(0)
model = get_few_shot_encoder(num_input_channels=1)
training, validation = Stripes(range(0, 180, 15)), Stripes(range(7, 180, 30))
prepare = prepare_nshot_task(n, k, q)
history = fit(
    model,
    paddle.optimizer.Adam(1e-3, parameters=model.parameters()),
    paddle.nn.NLLLoss(),
    epochs=20,
    dataloader=episodes(training),
    prepare_batch=prepare,
    callbacks=[
        EvaluateFewShot(
            proto_net_episode, 20, n, k, q, episodes(validation), prepare, distance="l2"
        ),
        StopAt("val_1-shot_5-way_acc", 0.95),
    ],
    fit_function=proto_net_episode,
    fit_function_kwargs={"n_shot": n, "k_way": k, "q_queries": q, "distance": "l2", "train": True},
)

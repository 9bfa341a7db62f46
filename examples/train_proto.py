"""ProtoNet on Omniglot, in the reference's style. n is shots, k is ways, q is queries a class."""

import argparse

import paddle

from few_shot.callbacks import CSVLogger, LearningRateScheduler, ModelCheckpoint
from few_shot.core import EvaluateFewShot, NShotTaskSampler, prepare_nshot_task
from few_shot.datasets import OmniglotDataset
from few_shot.models import get_few_shot_encoder
from few_shot.proto import proto_net_episode
from few_shot.train import fit

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--epochs", type=int, default=40)
parser.add_argument("--epoch-len", type=int, default=100, help="episodes in an epoch")
args = parser.parse_args()
n, k_train, k_test, q = 1, 60, 5, 5


def episodes(subset, k):
    dataset = OmniglotDataset(subset)
    sampler = NShotTaskSampler(dataset, args.epoch_len, n, k, q, seed=0)
    return paddle.io.DataLoader(dataset, batch_sampler=sampler)


paddle.seed(0)
model = get_few_shot_encoder(num_input_channels=1)
history = fit(
    model,
    paddle.optimizer.Adam(1e-3, parameters=model.parameters()),
    paddle.nn.NLLLoss(),
    epochs=args.epochs,
    dataloader=episodes("background", k_train),
    prepare_batch=prepare_nshot_task(n, k_train, q),
    metrics=["categorical_accuracy"],
    callbacks=[
        # The evaluation classes are only watched: they choose neither rate nor checkpoint.
        EvaluateFewShot(
            eval_fn=proto_net_episode,
            num_tasks=args.epoch_len,
            n_shot=n,
            k_way=k_test,
            q_queries=q,
            taskloader=episodes("evaluation", k_test),
            prepare_batch=prepare_nshot_task(n, k_test, q),
            distance="l2",
        ),
        LearningRateScheduler(lambda epoch, lr: 1e-3 / 2 ** ((epoch - 1) // 20)),
        ModelCheckpoint("models/proto_nets/omniglot.pdparams"),
        CSVLogger("logs/proto_nets/omniglot.csv"),
    ],
    fit_function=proto_net_episode,
    fit_function_kwargs={
        "n_shot": n,
        "k_way": k_train,
        "q_queries": q,
        "distance": "l2",
        "train": True,
    },
)

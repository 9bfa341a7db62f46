"""MatchingNet on Omniglot, in the reference's style. n is shots, k is ways, q is queries."""

import argparse

import paddle

from few_shot.callbacks import CSVLogger, ModelCheckpoint, ReduceLROnPlateau
from few_shot.core import EvaluateFewShot, NShotTaskSampler, prepare_nshot_task
from few_shot.datasets import OmniglotDataset
from few_shot.matching import matching_net_episode
from few_shot.models import MatchingNetwork
from few_shot.train import fit

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--epochs", type=int, default=100)
parser.add_argument("--epoch-len", type=int, default=100, help="episodes in an epoch")
args = parser.parse_args()
n, k, q = 1, 5, 15
method = {"distance": "l2", "fce": True}


def episodes(subset):
    dataset = OmniglotDataset(subset)
    sampler = NShotTaskSampler(dataset, args.epoch_len, n, k, q, seed=0)
    return paddle.io.DataLoader(dataset, batch_sampler=sampler)


paddle.seed(0)
model = MatchingNetwork(
    n, k, q, method["fce"], 1, lstm_layers=1, lstm_input_size=64, unrolling_steps=2
)
prepare = prepare_nshot_task(n, k, q)
history = fit(
    model,
    paddle.optimizer.Adam(1e-3, parameters=model.parameters()),
    paddle.nn.NLLLoss(),
    epochs=args.epochs,
    dataloader=episodes("background"),
    prepare_batch=prepare,
    metrics=["categorical_accuracy"],
    callbacks=[
        # The evaluation classes are only watched: they choose neither rate nor checkpoint.
        EvaluateFewShot(
            matching_net_episode, args.epoch_len, n, k, q, episodes("evaluation"), prepare, **method
        ),
        ReduceLROnPlateau(monitor="loss", factor=0.5, patience=20),
        ModelCheckpoint("models/matching_nets/omniglot.pdparams"),
        CSVLogger("logs/matching_nets/omniglot.csv"),
    ],
    fit_function=matching_net_episode,
    fit_function_kwargs={"n_shot": n, "k_way": k, "q_queries": q, "train": True, **method},
)

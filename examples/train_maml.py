"""MAML on Omniglot, in the reference's style. n is shots, k is ways, q is queries a class."""

import argparse

import paddle

from few_shot.callbacks import CSVLogger, ModelCheckpoint, ReduceLROnPlateau
from few_shot.core import EvaluateFewShot, NShotTaskSampler, create_nshot_task_label
from few_shot.datasets import OmniglotDataset
from few_shot.maml import meta_gradient_step
from few_shot.models import FewShotClassifier
from few_shot.train import fit

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--epochs", type=int, default=50)
parser.add_argument("--epoch-len", type=int, default=100, help="meta-batches in an epoch")
parser.add_argument("--eval-batches", type=int, default=10)
args = parser.parse_args()
n, k, q, tasks = 1, 5, 1, 32
method = {"order": 2, "inner_lr": 0.4}


def meta_batches(subset, count):
    dataset = OmniglotDataset(subset)
    sampler = NShotTaskSampler(dataset, count, n, k, q, num_tasks=tasks, seed=0)
    return paddle.io.DataLoader(dataset, batch_sampler=sampler)


def prepare_meta_batch(batch):
    images = batch[0].reshape([tasks, k * (n + q), 1, 28, 28])
    return images, create_nshot_task_label(k, q).tile([tasks])


paddle.seed(0)
model = FewShotClassifier(num_input_channels=1, k_way=k)
history = fit(
    model,
    paddle.optimizer.Adam(1e-3, parameters=model.parameters()),
    paddle.nn.CrossEntropyLoss(),
    epochs=args.epochs,
    dataloader=meta_batches("background", args.epoch_len),
    prepare_batch=prepare_meta_batch,
    metrics=["categorical_accuracy"],
    callbacks=[
        # The evaluation classes are only watched: they choose neither rate nor checkpoint.
        EvaluateFewShot(
            eval_fn=meta_gradient_step,
            num_tasks=args.eval_batches,
            n_shot=n,
            k_way=k,
            q_queries=q,
            taskloader=meta_batches("evaluation", args.eval_batches),
            prepare_batch=prepare_meta_batch,
            inner_train_steps=3,
            **method,
        ),
        ReduceLROnPlateau(monitor="loss", factor=0.5, patience=10),
        ModelCheckpoint("models/maml/omniglot.pdparams"),
        CSVLogger("logs/maml/omniglot.csv"),
    ],
    fit_function=meta_gradient_step,
    fit_function_kwargs={
        "n_shot": n,
        "k_way": k,
        "q_queries": q,
        "inner_train_steps": 1,
        "train": True,
        **method,
    },
)

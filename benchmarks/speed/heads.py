"""Time the heads that need no training against a plain PyTorch loop over episodes.

Both sides start from stored features, on one thread, and the times are CPU seconds.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from few_shot.checkpoints import load_model
from few_shot.core.features import Features
from few_shot.core.runtime import Runtime
from few_shot.core.scoring import score_episodes
from few_shot.eval.trial import new_trial


def prepared(support: Tensor, query: Tensor) -> tuple[Tensor, Tensor]:
    """[K,n,F] and [Q,F], as the heads prepare them."""
    return F.normalize(support, dim=-1), F.normalize(query, dim=-1)


def cosines(x: Tensor, prototypes: Tensor) -> Tensor:
    return 10 * F.normalize(x) @ F.normalize(prototypes).T


def entropy(p: Tensor) -> Tensor:
    return -(p * (p + 1e-12).log()).sum(-1).mean()


def simpleshot(support: Tensor, query: Tensor) -> Tensor:
    support, query = prepared(support, query)
    return cosines(query, support.mean(1))


def tuned(
    support: Tensor, query: Tensor, logits: Callable, penalty: Callable | None, rate: float = 1e-3
) -> Tensor:
    support, query = prepared(support, query)
    labels = torch.arange(len(support)).repeat_interleave(support.shape[1])
    prototypes = support.mean(1).requires_grad_()
    optimiser = torch.optim.Adam([prototypes], rate)
    for _ in range(50):
        loss = F.cross_entropy(logits(support.flatten(0, 1), prototypes), labels)
        if penalty:
            loss = loss + penalty(logits(query, prototypes).softmax(1))
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    return logits(query, prototypes).detach()


def rectified(support: Tensor, query: Tensor) -> Tensor:
    x = torch.cat([support.flatten(0, 1), query + support.mean((0, 1)) - query.mean(0)])
    near = cosines(x, support.mean(1)) / 10
    own = torch.arange(len(support)).repeat_interleave(support.shape[1])
    weights = near.exp() * F.one_hot(torch.cat([own, near[len(own) :].argmax(1)]))
    return (weights / weights.sum(0)).T @ x


def bdcspn(support: Tensor, query: Tensor) -> Tensor:
    support, query = prepared(support, query)
    return cosines(query, rectified(support, query))


def laplacianshot(support: Tensor, query: Tensor) -> Tensor:
    support, query = prepared(support, query)
    costs = torch.cdist(query, rectified(support, query)) ** 2
    nearest = torch.cdist(query, query).topk(3, largest=False).indices[:, 1:]
    links = 0.7 * torch.zeros(len(query), len(query)).scatter(1, nearest, 1)
    p, before = (-costs).softmax(1), torch.inf
    for step in range(20):
        p = (links @ p - costs).softmax(1)
        bound = (p * (costs + (p + 1e-12).log() - links @ p)).sum()
        if step > 1 and abs(bound - before) <= 1e-6 * abs(before):
            break
        before = bound
    return p


def ptmap(support: Tensor, query: Tensor) -> Tensor:
    support, query = prepared(*(x.sign() * (x.abs() + 1e-6).sqrt() for x in (support, query)))
    prototypes = support.mean(1)
    for _ in range(11):
        shares, before = (-10 * torch.cdist(query, prototypes) ** 2).softmax(1), torch.inf
        for _ in range(1000):
            shares = shares * (len(query) / len(support) / shares.sum(0))
            if ((sums := shares.sum(1, keepdim=True)) - before).abs().max() < 1e-3:
                break
            shares, before = shares / sums, sums
        means = (support.sum(1) + shares.T @ query) / (support.shape[1] + shares.sum(0)[:, None])
        prototypes = prototypes + 0.2 * (means - prototypes)
    return shares


LOOPS = {
    "simpleshot": simpleshot,
    "finetune": partial(tuned, logits=cosines, penalty=None),
    "transductive-finetune": partial(
        tuned, logits=lambda x, centres: -10 * torch.cdist(x, centres), penalty=entropy, rate=3e-5
    ),
    "tim": partial(tuned, logits=cosines, penalty=lambda p: 0.1 * entropy(p) - entropy(p.mean(0))),
    "bdcspn": bdcspn,
    "laplacianshot": laplacianshot,
    "ptmap": ptmap,
}


def race(model: str, head: str, known: list[Features], data: Path, **settings: object) -> str:
    trial = new_trial(load_model(model, head), settings, data)
    if not known:
        known.append(Features(trial.model.learner, trial.classes))
        trial.run(features=known[0])
    features, shape = known[0].lent_to(trial.model.learner), trial.options.shape
    table = torch.from_numpy(features.of(np.arange(len(trial.classes.labels))))

    started = time.process_time()
    ours = score_episodes(features, trial.episodes, shape).predictions
    between = time.process_time()
    theirs = []
    for episode in torch.from_numpy(trial.episodes):
        support, query = table[episode].split([shape.k * shape.n, shape.k * shape.q])
        theirs.append(LOOPS[head](support.unflatten(0, (shape.k, shape.n)), query).argmax(1))
    own, loop = between - started, time.process_time() - between
    same = (np.stack(theirs) == ours).mean()
    return f"| `{head}` | {own:.3f} | {loop:.2f} | {loop / own:.1f}× | {same:.1%} |"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("heads", nargs="*", default=list(LOOPS))
    parser.add_argument("--model", default="proto-cifar-fs")
    parser.add_argument("--episodes", type=int, default=2000)


def run(arguments: argparse.Namespace) -> None:
    known: list[Features] = []
    torch.set_num_threads(1)
    print("| Head | Ours, s | PyTorch, s | Ratio | Same answers |\n|---|---|---|---|---|")
    with Runtime(threads=1).applied():
        for head in arguments.heads:
            line = race(
                arguments.model, head, known, arguments.data, episodes=arguments.episodes, q_test=15
            )
            print(line, flush=True)

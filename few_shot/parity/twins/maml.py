"""MAML in PyTorch, one task at a time."""

from contextlib import ExitStack
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.func import functional_call

from few_shot.methods import MAMLOptions
from few_shot.parity.twins.base import Tasks, Twin

Weights = dict[str, Tensor]


class Classifier(nn.Module):
    def __init__(self, encoder: nn.Module, features: int, ways: int) -> None:
        super().__init__()
        for number, block in enumerate(encoder.children(), start=1):
            self.add_module(f"conv{number}", block)
        self.logits = nn.Linear(features, ways)

    def forward(self, x: Tensor) -> Tensor:
        *blocks, head = self.children()
        for block in blocks:
            x = block(x)
        return head(x.flatten(1))


class MAMLTwin(Twin):
    def __init__(self, encoder: nn.Module, features: int, options: MAMLOptions) -> None:
        super().__init__(Classifier(encoder, features, options.k), encoder)
        self.options = options
        self.adapted_names = [
            name for name, p in self.network.named_parameters() if p.requires_grad
        ]
        if options.learn_inner_lr:
            rates = torch.full([len(self.adapted_names)], options.inner_lr, dtype=torch.float64)
            self.network.inner_rates = nn.Parameter(rates)

    def logits(self, tasks: Tasks) -> Tensor:
        return self._logits_by_step(tasks, self.options.inductive)[-1]

    def predict(self, tasks: Tasks) -> Tensor:
        return self._logits_by_step(tasks, inductive=True)[-1]

    def loss(self, tasks: Tasks) -> tuple[Tensor, Tensor]:
        steps, labels = self._logits_by_step(tasks, self.options.inductive), tasks.query_labels
        losses = [F.cross_entropy(logits.flatten(0, 1), labels.flatten()) for logits in steps]
        return sum(losses) / len(losses), steps[-1]

    def _logits_by_step(self, tasks: Tasks, inductive: bool) -> Tensor:
        """[steps,T,Q,K], for the steps whose query loss counts."""
        training, options = self.network.training, self.options
        steps = options.inner_train_steps if training else options.inner_val_steps
        results, statistics = [], []
        self.network.train()  # MAML normalises by the batch outside training too.
        for support, labels, query, _ in zip(*tasks, strict=True):
            weights = {name: self.network.get_parameter(name) for name in self.adapted_names}
            if options.zero_head:
                with torch.enable_grad():
                    weights |= {x: 0 * weights[x] for x in ("logits.weight", "logits.bias")}
            sizes = labels.bincount()
            if not training and any(isinstance(x, nn.BatchNorm2d) for x in self.network.modules()):
                repeats = (sizes.max() / sizes[labels]).round().long()
                support, labels = (x.repeat_interleave(repeats, 0) for x in (support, labels))
            counts, logits = labels.bincount(), []
            ways = len(counts)
            for step in range(steps):
                with torch.enable_grad():
                    outputs, buffers = self._run(weights, support)
                    outputs, shares = outputs[:, :ways], 1 / (ways * counts.to(outputs))
                    if not training and sizes.min() < sizes.max():
                        shares = shares * _pulls(outputs.detach(), labels, sizes == sizes.min())
                    loss = F.cross_entropy(outputs, labels, shares, reduction="sum")
                    weights = self._descend(weights, loss, training and options.order == 2)
                if step == 0:
                    statistics.append(buffers)
                if step == steps - 1 or (training and options.step_losses):
                    logits.append(self._answer(weights, support, query, inductive)[:, :ways])
            results.append(torch.stack(logits))
        self.network.train(training)
        if training:
            for name, buffer in self.network.named_buffers():
                buffer.copy_(sum(task[name] for task in statistics) / len(statistics))
        return torch.stack(results, dim=1)

    def _run(self, weights: Weights, images: Tensor) -> tuple[Tensor, Weights]:
        """The logits, and a copy of the running statistics that this pass has updated."""
        buffers = {name: buffer.clone() for name, buffer in self.network.named_buffers()}
        return functional_call(self.network, (weights, buffers), (images,)), buffers

    def _descend(self, weights: Weights, loss: Tensor, second_order: bool) -> Weights:
        gradients = torch.autograd.grad(loss, list(weights.values()), create_graph=second_order)
        learnt = self.options.learn_inner_lr
        rates = self.network.inner_rates if learnt else [self.options.inner_lr] * len(weights)
        steps = zip(weights, rates, gradients, strict=True)
        return {name: weights[name] - rate * gradient for name, rate, gradient in steps}

    def _answer(self, weights: Weights, support: Tensor, query: Tensor, inductive: bool) -> Tensor:
        if not inductive:
            return self._run(weights, query)[0]
        with ExitStack() as hooks:
            for module in self.network.modules():
                if isinstance(module, nn.BatchNorm2d) and module.training:
                    hook = partial(_normalise_by_first, len(support))
                    hooks.enter_context(module.register_forward_hook(hook))
            return self._run(weights, torch.cat([support, query]))[0][len(support) :]


def _pulls(outputs: Tensor, labels: Tensor, smallest: Tensor) -> Tensor:
    """[K]: what brings each class's mean error down to that of the smallest classes."""
    wrong = 1 - outputs.softmax(1).gather(1, labels[:, None])[:, 0]
    errors = labels.bincount(wrong) / labels.bincount() + 1e-6
    return (errors[smallest].mean() / errors).clamp(max=1)


def _normalise_by_first(
    count: int, norm: nn.BatchNorm2d, inputs: tuple[Tensor], _: Tensor
) -> Tensor:
    (x,) = inputs
    variance, mean = torch.var_mean(x[:count], dim=(0, 2, 3), correction=0, keepdim=True)
    standard = (x - mean) / torch.sqrt(variance + norm.eps)
    return standard * norm.weight[:, None, None] + norm.bias[:, None, None]

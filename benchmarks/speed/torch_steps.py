"""PyTorch's side, written for speed. Its batch is made beforehand, so it draws no episodes."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.func import functional_call, grad, vmap

from benchmarks.speed.workloads import EMBEDDING_BATCH, WIDTH, Workload

Weights = dict[str, Tensor]


def build(work: Workload, variant: str, device: str) -> Callable[[], object]:
    """`variant` is "float64", or any of "func" and "compile" joined by "+", or "eager"."""
    torch.manual_seed(0)
    plain = variant == "float64"
    form = {"device": "cuda" if device == "gpu" else "cpu"}
    form["dtype"] = torch.float64 if plain else torch.float32
    layout = torch.contiguous_format if plain else torch.channels_last
    network = _NETWORKS[work.method](work).to(**form, memory_format=layout)
    images = torch.rand(work.images, work.channels, work.size, work.size, **form)
    images = images.contiguous(memory_format=layout)
    forward = network.together if "func" in variant else network.forward
    if "compile" in variant:
        forward = torch.compile(
            forward, dynamic=False, options={"freezing": work.method == "embed"}
        )

    if work.method == "embed":
        network.eval()

        @torch.no_grad()
        def embed() -> Tensor:
            return torch.cat([forward(batch) for batch in images.split(EMBEDDING_BATCH)]).cpu()

        return embed

    optimiser = torch.optim.Adam(network.parameters(), fused=not plain)

    def step() -> float:
        optimiser.zero_grad()
        loss = forward(images)
        loss.backward()
        if work.method == "matching":
            nn.utils.clip_grad_norm_(network.parameters(), 1)
        optimiser.step()
        return loss.item()

    return step


def _conv4(work: Workload) -> nn.Sequential:
    layers = []
    for inputs in (work.channels, WIDTH, WIDTH, WIDTH):
        norm = nn.BatchNorm2d(WIDTH, track_running_stats=work.method != "maml")
        layers += [nn.Conv2d(inputs, WIDTH, 3, padding=1), norm, nn.ReLU(True), nn.MaxPool2d(2)]
    return nn.Sequential(*layers, nn.Flatten())


class _Metric(nn.Module):
    """With one shot, ProtoNet and MatchingNet differ in the distance and the context alone."""

    def __init__(self, work: Workload) -> None:
        super().__init__()
        self.work, self.encoder = work, _conv4(work)
        self.register_buffer("labels", torch.arange(work.ways).repeat_interleave(work.queries))
        if work.fce:
            self.g, self.f = nn.LSTM(WIDTH, WIDTH, bidirectional=True), nn.LSTMCell(WIDTH, WIDTH)

    def forward(self, images: Tensor) -> Tensor:
        features = self.encoder(images)
        support, query = features[: self.work.ways], features[self.work.ways :]
        if self.work.fce:
            support = support + sum(self.g(support)[0].chunk(2, dim=1))
            output, cell = torch.zeros_like(query), torch.zeros_like(query)
            for _ in range(2):
                hidden = output + query
                readout = (hidden @ support.T).softmax(1) @ support
                output, cell = self.f(query, (hidden + readout, cell))
            query = query + output
        if self.work.method == "proto":
            logits = 2 * query @ support.T - support.square().sum(1)
        else:
            logits = F.normalize(query) @ F.normalize(support).T
        return F.cross_entropy(logits, self.labels)


class _MAML(nn.Module):
    def __init__(self, work: Workload) -> None:
        super().__init__()
        self.work, self.network = work, nn.Sequential(_conv4(work), nn.Linear(WIDTH, work.ways))
        self.register_buffer("labels", torch.arange(work.ways))

    def forward(self, images: Tensor) -> Tensor:
        """The tasks in a loop."""
        weights, losses = dict(self.network.named_parameters()), []
        for support, query in images.unflatten(0, (self.work.tasks, 2, -1)):
            loss, exact = self._loss(weights, support), self.work.order == 2
            gradients = torch.autograd.grad(loss, list(weights.values()), create_graph=exact)
            losses.append(
                self._loss_after(weights, dict(zip(weights, gradients, strict=True)), query)
            )
        return torch.stack(losses).mean()

    def together(self, images: Tensor) -> Tensor:
        """The tasks under `vmap`."""
        weights = dict(self.network.named_parameters())
        start = weights if self.work.order == 2 else {k: w.detach() for k, w in weights.items()}

        def task(pair: Tensor) -> Tensor:
            return self._loss_after(weights, grad(self._loss)(start, pair[0]), pair[1])

        return vmap(task)(images.unflatten(0, (self.work.tasks, 2, -1))).mean()

    def _loss(self, weights: Weights, images: Tensor) -> Tensor:
        return F.cross_entropy(functional_call(self.network, weights, (images,)), self.labels)

    def _loss_after(self, weights: Weights, gradients: Weights, query: Tensor) -> Tensor:
        stepped = {name: w.add(gradients[name], alpha=-0.4) for name, w in weights.items()}
        return self._loss(stepped, query)


_NETWORKS = {"embed": _conv4, "proto": _Metric, "matching": _Metric, "maml": _MAML}

"""PyTorch's side, written for speed. Its batch is made beforehand, so it draws no episodes."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.func import functional_call, grad, vmap

from benchmarks.speed.workloads import EMBEDDING_BATCH, STUDENT, WIDTH, Workload

Weights = dict[str, Tensor]


def build(work: Workload, variant: str, device: str) -> Callable[[], object]:
    """`variant` is "float64", or any of "func" and "compile" joined by "+", or "eager"."""
    torch.manual_seed(0)
    plain = variant == "float64"
    form = {"device": "cuda" if device == "gpu" else "cpu"}
    form["dtype"] = torch.float64 if plain else torch.float32
    layout = torch.contiguous_format if plain else torch.channels_last
    network = _NETWORKS.get(work.method, _Metric)(work).to(**form, memory_format=layout)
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


def _unit(inputs: int, outputs: int, pool: bool = False, relu: bool = True) -> nn.Sequential:
    layers = [nn.Conv2d(inputs, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs)]
    return nn.Sequential(*layers, *[nn.MaxPool2d(2)] * pool, *[nn.ReLU(True)] * relu)


class _Residual(nn.Sequential):
    def __init__(self, width: int) -> None:
        super().__init__(_unit(width, width), _unit(width, width, relu=False))

    def forward(self, x: Tensor) -> Tensor:
        return (super().forward(x) + x).relu_()


def _resnet9(work: Workload) -> nn.Sequential:
    stem = _unit(work.channels, 32, pool=True), _unit(32, 64, pool=True)
    body = _Residual(64), _unit(64, 192, pool=True), _Residual(192)
    return nn.Sequential(*stem, *body, _unit(192, 128, pool=True, relu=False), nn.Flatten())


def _student(work: Workload) -> nn.Module:
    from few_shot.checkpoints import load_model
    from few_shot.parity.twins import new_backbone_twin

    return new_backbone_twin(load_model(STUDENT).card)[0]


class _Relation(nn.Module):
    """Like ours, it convolves each map once, and not each pair."""

    def __init__(self, work: Workload) -> None:
        super().__init__()
        pooled = _unit(work.channels, WIDTH, pool=True), _unit(WIDTH, WIDTH, pool=True)
        self.encoder = nn.Sequential(*pooled, _unit(WIDTH, WIDTH), _unit(WIDTH, WIDTH))
        self.halves = nn.ModuleList(_unit(WIDTH, WIDTH)[0] for _ in range(2))
        blocks = _unit(WIDTH, WIDTH, pool=True)[1:], _unit(WIDTH, WIDTH, pool=True)
        dense = nn.Linear(WIDTH, 8), nn.ReLU(True), nn.Linear(8, 1, bias=False)
        self.ways, self.relate = work.ways, nn.Sequential(*blocks, nn.Flatten(), *dense)
        self.register_buffer("labels", torch.arange(work.ways).repeat_interleave(work.queries))

    def forward(self, images: Tensor) -> Tensor:
        maps = self.encoder(images)
        support = self.halves[0](maps[: self.ways]).permute(0, 2, 3, 1)
        query = self.halves[1](maps[self.ways :]).permute(0, 2, 3, 1)
        pairs = (query[:, None] + support).flatten(0, 1).permute(0, 3, 1, 2)
        return F.cross_entropy(self.relate(pairs).view(-1, self.ways), self.labels)


class _Metric(nn.Module):
    """With one shot, ProtoNet, MatchingNet and R2D2 differ in little."""

    def __init__(self, work: Workload) -> None:
        super().__init__()
        self.work, self.encoder = work, _BACKBONES[work.backbone](work)
        if work.method == "r2d2":
            self.log_scale, self.log_ridge = (nn.Parameter(torch.tensor(x)) for x in (2.3, 3.9))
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
        elif self.work.method == "r2d2":
            ridge = self.log_ridge.exp() * torch.eye(len(support), device=support.device)
            weights = torch.linalg.solve(support @ support.T + ridge, support)
            logits = query @ weights.T * self.log_scale.exp()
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


_BACKBONES = {"conv4": _conv4, "resnet9": _resnet9, STUDENT: _student}
_NETWORKS = {"embed": _conv4, "maml": _MAML, "relation": _Relation}

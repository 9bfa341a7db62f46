"""The vision transformer in PyTorch."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from few_shot.backbones._transformer import Blocks
from few_shot.backbones._vision_transformer import TransformerForm

_ACTIVATIONS = {
    "gelu": F.gelu,
    "tanh_gelu": lambda x: F.gelu(x, approximate="tanh"),
    "quick_gelu": lambda x: x * (1.702 * x).sigmoid(),
}


class Tokens(nn.Module):
    def __init__(self, form: TransformerForm) -> None:
        super().__init__()
        self.form, width = form, form.blocks.width
        if form.pooling == "attention":
            self.weight = nn.Parameter(torch.zeros(form.grid**2, width))
            return
        self.class_token = nn.Parameter(torch.zeros(1, 1, width))
        self.positions = nn.Parameter(torch.zeros(1, 1 + form.grid**2, width))
        registers = torch.zeros(1, form.registers, width)
        self.registers = nn.Parameter(registers) if form.registers else registers

    def forward(self, patches: Tensor) -> Tensor:
        form, is_plain = self.form, self.form.pooling == "attention"
        grid = (self.weight[None] if is_plain else self.positions[:, 1:]).mT
        grid = grid.unflatten(2, (form.grid, form.grid))
        grid = F.interpolate(grid, patches.shape[2:], mode="bicubic", antialias=form.antialias)
        tokens = (patches + grid).flatten(2).mT
        if is_plain:
            return tokens
        first = torch.cat([self.class_token + self.positions[:, :1], self.registers.to(tokens)], 1)
        return torch.cat([first.expand(len(tokens), -1, -1), tokens], dim=1)


class LayerScale(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))

    def forward(self, x: Tensor) -> Tensor:
        return x * self.weight


class Attention(nn.Module):
    def __init__(self, form: Blocks) -> None:
        super().__init__()
        self.heads, self.norm, width = (
            form.heads,
            nn.LayerNorm(form.width, form.epsilon),
            form.width,
        )
        self.query, self.key, self.value, self.output = (nn.Linear(width, width) for _ in range(4))
        self.scale = LayerScale(width) if form.scaled else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        normed, linears = self.norm(x), (self.query, self.key, self.value)
        parts = [each(normed).unflatten(2, (self.heads, -1)).transpose(1, 2) for each in linears]
        # The quick form has no second derivative.
        with sdpa_kernel(SDPBackend.MATH if parts[0].requires_grad else SDPBackend.FLASH_ATTENTION):
            mixed = F.scaled_dot_product_attention(*parts)
        return x + self.scale(self.output(mixed.transpose(1, 2).flatten(2)))


class Mlp(nn.Module):
    def __init__(self, form: Blocks) -> None:
        super().__init__()
        self.norm, self.gelu = nn.LayerNorm(form.width, form.epsilon), _ACTIVATIONS[form.activation]
        self.expand = nn.Linear(form.width, form.hidden)
        self.contract = nn.Linear(form.hidden, form.width)
        self.scale = LayerScale(form.width) if form.scaled else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return x + self.scale(self.contract(self.gelu(self.expand(self.norm(x)))))


class Pooling(nn.Module):
    def __init__(self, form: Blocks) -> None:
        super().__init__()
        self.heads, self.norm, width = (
            form.heads,
            nn.LayerNorm(form.width, form.epsilon),
            form.width,
        )
        self.probe = nn.Parameter(torch.zeros(1, 1, width))
        self.inputs, self.output = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = Mlp(form)

    def forward(self, x: Tensor) -> Tensor:
        query = self.inputs(self.probe).chunk(3, 2)[0]
        parts = query, *self.inputs(self.norm(x)).chunk(3, 2)[1:]
        query, key, value = (y.unflatten(2, (self.heads, -1)).transpose(1, 2) for y in parts)
        attention = (query @ key.mT / key.shape[3] ** 0.5).softmax(3)
        return self.mlp(self.output((attention @ value).flatten(1)))


class ClassToken(nn.Module):
    def forward(self, tokens: Tensor) -> Tensor:
        return tokens[:, 0]


class Transformer(nn.Sequential):
    form: TransformerForm

    def forward(self, x: Tensor) -> Tensor:
        blocks, inner = self.form.blocks, []
        for number, block in enumerate(self):
            x = block(x)
            if self.form.taps and number in (2 * blocks.depth // 3, blocks.depth - 1):
                standard = F.layer_norm(x, x.shape[2:], eps=blocks.epsilon)
                deviation = (standard.var(1, correction=0) + 1e-12).sqrt()
                inner += [F.normalize(standard.mean(1)) / 2, F.normalize(deviation)]
        return torch.cat([x, *(part * x.norm(dim=1, keepdim=True) for part in inner)], 1)

    def feature_map(self, images: Tensor) -> Tensor:
        *blocks, end = list(self)[: self.form.blocks.depth + 2]
        rows, columns = (side // self.form.patch for side in images.shape[2:])
        tokens = next(end.children())(nn.Sequential(*blocks)(images))
        return tokens[:, -rows * columns :].mT.unflatten(2, (rows, columns))


def transformer(form: TransformerForm) -> tuple[nn.Module, int]:
    form = form._replace(blocks=(blocks := Blocks(*form.blocks)))
    width, features = blocks.width, form.projection or blocks.width
    start = nn.Sequential(nn.Conv2d(3, width, form.patch, form.patch), Tokens(form))
    start.extend([nn.LayerNorm(width, blocks.epsilon)] * form.first_norm)
    end = nn.Sequential(nn.LayerNorm(width, blocks.epsilon))
    end.extend([nn.Linear(width, features)] * bool(form.projection))
    ends = [end, ClassToken(), *[nn.Tanh()] * (form.pooling == "tanh")]
    network = Transformer(
        start,
        *(nn.Sequential(Attention(blocks), Mlp(blocks)) for _ in range(blocks.depth)),
        *([Pooling(blocks)] if form.pooling == "attention" else ends),
    )
    network.form = form
    return network, features + 4 * width * form.taps

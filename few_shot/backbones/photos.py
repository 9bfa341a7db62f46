"""SigLIP B/16 (Zhai et al. 2023): a tower for whole frames, and one for the texts about them."""

import re
import string
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import paddle
from paddle import Tensor, nn
from tqdm import tqdm

from few_shot.backbones._passes import Chain, KernelPass, LayeredBackbone, Pass
from few_shot.backbones._transformer import (
    EPSILON,
    HEAD_WIDTH,
    Attention,
    Linear,
    Mlp,
    Norm,
    Patches,
    transform,
)
from few_shot.backbones._weights import Dense
from few_shot.core.registry import Published, register_backbone
from few_shot.core.weights import blank_weights, load_weights, uniform
from few_shot.errors import FewShotError
from few_shot.images.preparing import ImageSettings
from few_shot.ops import forward_only, stock
from few_shot.ops.precision import Products
from few_shot.storage import read_tensors

_PATCH, _SIZE = 16, 224
_VOCABULARY, _TOKENS, _END = 32_000, 64, 1  # The token that ends a text also pads it.
_TEXTS_A_BATCH = 4
# The lengths of a block's means and deviations, beside a pooled output of length 1.
_MEAN_LENGTH, _DEVIATION_LENGTH = 0.5, 1.0

# The names in Hugging Face's transformers, for ours within a block and within the pooling.
_BLOCK_NAMES = {
    "0.norm": "layer_norm1",
    "0.query": "self_attn.q_proj",
    "0.key": "self_attn.k_proj",
    "0.value": "self_attn.v_proj",
    "0.output": "self_attn.out_proj",
    "1.norm": "layer_norm2",
    "1.expand": "mlp.fc1",
    "1.contract": "mlp.fc2",
}
_POOLING_NAMES = {
    "norm": "post_layernorm.",
    "": "head.",
    "inputs": "head.attention.in_proj_",
    "output": "head.attention.out_proj.",
    "mlp.norm": "head.layernorm.",
    "mlp.expand": "head.mlp.fc1.",
    "mlp.contract": "head.mlp.fc2.",
}


def _image_key(ours: str) -> str:
    place, layer, kind = re.findall(r"(\d+)\.(?:(.*)\.)?(\w+)", ours)[0]
    if place == "0":
        return f"vision_model.embeddings.{'patch' if layer == '0' else 'position'}_embedding.{kind}"
    if layer in _BLOCK_NAMES:
        return f"vision_model.encoder.layers.{int(place) - 1}.{_BLOCK_NAMES[layer]}.{kind}"
    return f"vision_model.{_POOLING_NAMES[layer]}{kind}"


def _text_key(ours: str) -> str:
    if found := re.fullmatch(r"blocks\.(\d+)\.(.*)\.(\w+)", ours):
        return f"text_model.encoder.layers.{found[1]}.{_BLOCK_NAMES[found[2]]}.{found[3]}"
    return f"text_model.{'embeddings.' * ('embedding' in ours)}{ours}"


def _blocks(width: int, depth: int) -> list[Chain]:
    return [Chain(Attention(width), Mlp(width, tanh=True)) for _ in range(depth)]


class _Table(nn.Layer):
    def __init__(self, rows: int, width: int) -> None:
        super().__init__()
        start = uniform(0.03)
        self.weight = self.create_parameter([rows, width], start, paddle.get_default_dtype())


class _Positions(_Table):
    def forward(self, patches: Tensor, run: Pass) -> Tensor:
        """[N,D,h,w] -> [N,h·w,D]"""
        if patches.shape[2] * patches.shape[3] != self.weight.shape[0]:
            raise FewShotError("SigLIP takes images of one size. Prepare them as its card says.")
        return run.tokens.as_tokens(patches, run.weight(self))


class _Pooling(nn.Layer):
    """A learnt probe attends to the patches: [N,L,D] -> [N,D]."""

    def __init__(self, width: int) -> None:
        super().__init__()
        start = nn.initializer.Uniform(-1, 1)
        self.probe = self.create_parameter([1, 1, width], start, paddle.get_default_dtype())
        self.norm, self.inputs = Norm(width), Dense(width, 3 * width)
        self.output, self.mlp = Linear(width, width), Mlp(width, tanh=True)

    def forward(self, x: Tensor, run: Pass) -> Tensor:
        x, width = self.norm(x, run), x.shape[2]
        (query, key, value), (query_bias, _, value_bias) = (
            run.tokens.thirds(each) for each in run.weights(self.inputs)
        )
        probe = paddle.matmul(run.weight(self), query, transpose_y=True) + query_bias
        # With one query, the patches need no projecting, and the keys' bias cancels.
        key, value = (each.reshape([-1, HEAD_WIDTH, width]) for each in (key, value))
        sought = paddle.matmul(probe.reshape([-1, 1, HEAD_WIDTH]) * HEAD_WIDTH**-0.5, key)
        sought = sought.reshape([-1, width])  # [heads,D]
        attention = stock.softmax(paddle.matmul(x, sought, transpose_y=True).transpose([0, 2, 1]))
        seen = paddle.matmul(attention, x).transpose([1, 0, 2])  # [heads,N,D]
        mixed = paddle.matmul(seen, value, transpose_y=True).transpose([1, 0, 2])
        return self.mlp(self.output(mixed.reshape([0, width]) + value_bias, run), run)


class TextTower(nn.Layer):
    def __init__(self, width: int, depth: int) -> None:
        super().__init__()
        self.token_embedding = _Table(_VOCABULARY, width)
        self.position_embedding = _Table(_TOKENS, width)
        self.blocks = nn.LayerList(_blocks(width, depth))
        self.final_layer_norm, self.head = Norm(width), Linear(width, width)

    def forward(self, tokens: Tensor) -> Tensor:
        """int64 [N,64] -> [N,D]. No padding is masked, and the last position is the text's."""
        x = nn.functional.embedding(tokens, self.token_embedding.weight)
        own = {id(layer): layer.parameters(include_sublayers=False) for layer in self.sublayers()}
        run = (KernelPass if forward_only.applies(x, self.parameters()) else Pass)(own, [], [])
        x = transform(x + self.position_embedding.weight, list(self.blocks), run)
        return self.head(self.final_layer_norm(x[:, -1], run), run)


def tokenise(texts: Sequence[str], vocabulary: Path) -> np.ndarray:
    """int64 [N,64]. SigLIP learnt from texts in lower case and without punctuation."""
    from sentencepiece import SentencePieceProcessor

    try:
        pieces = SentencePieceProcessor(model_proto=vocabulary.read_bytes())
        plain = str.maketrans("", "", string.punctuation)
        rows = pieces.encode([text.lower().translate(plain) for text in texts])
    except (OSError, RuntimeError) as error:
        raise FewShotError(f"{vocabulary} is damaged. Copy it again from its source.") from error
    return np.array([(row[: _TOKENS - 1] + [_END] * _TOKENS)[:_TOKENS] for row in rows], np.int64)


_PUBLISHED = Published(
    "google/siglip-base-patch16-224",
    "7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed",
    ImageSettings("frame", _SIZE, 3, draft=True),
    heads={"ridge": {}},
    key=_image_key,
    telltale="vision_model.head.probe",
    unused="^(text_model|logit_)",
    megabytes=813,
    hashes={
        "model.safetensors": "2c63cb7d1f2e95ba501893cbb8faeb4ea9a3af295498d35097126228659c2af8",
        "spiece.model": "1e5036bed065526c3c212dfbe288752391797c4bb1a284aa18c9a0b23fcaf8ec",
    },
    precision="int8",
)


@register_backbone("photos", title="SigLIP", activations=450, published=_PUBLISHED)
class Siglip(LayeredBackbone):
    """Features: the pooled output; then the patches' means and deviations after two inner blocks.

    Those keep what surfaces differ in, which the pooled output largely drops.
    """

    least_size = _PATCH
    has_training_kernels = False
    products = Products()

    def __init__(
        self, channels: int = 3, size: int = 224, heads: int = 12, depth: int = 12
    ) -> None:
        if size != _SIZE:
            raise FewShotError(f"SigLIP takes {_SIZE}×{_SIZE} images. Leave --image-size out.")
        width, side = heads * HEAD_WIDTH, size // _PATCH
        super().__init__(
            Chain(Patches(channels, width, _PATCH), _Positions(side**2, width)),
            *_blocks(width, depth),
            _Pooling(width),
        )
        self.depth, self.taps = depth, (2 * depth // 3, depth - 1)
        self.text_features, self.num_features = width, width * (1 + 2 * len(self.taps))
        self.map_shape = width, side, side

    def embed_texts(self, texts: Sequence[str]) -> np.ndarray:
        """The text tower is as large as the other, so it is dropped again."""
        tokens = tokenise(texts, self.published_file("spiece.model"))
        source = self.published_file("model.safetensors")
        with blank_weights():
            tower = TextTower(self.text_features, self.depth)
        remedy = f"Replace {source} with that of {_PUBLISHED.repository}, or add --no-names."
        arrays = read_tensors(source, "^(?!text_model)")[0]
        load_weights(tower, arrays, "SigLIP", remedy, _text_key, adopt=True)
        batches = np.split(tokens, range(_TEXTS_A_BATCH, len(tokens), _TEXTS_A_BATCH))
        bar = tqdm(batches, "Reading names", leave=False, disable=None, delay=2)
        with paddle.no_grad():
            return np.concatenate([tower(paddle.to_tensor(batch)).numpy() for batch in bar])

    def _features(self, images: Tensor, run: Pass) -> Tensor:
        embedding, *blocks, pooling = self.children()
        x, inner = embedding(images, run), []
        for start, stop in zip((0, *self.taps), self.taps, strict=False):
            x = transform(x, blocks[start:stop], run)
            mean, variance = run.tokens.token_moments(x, EPSILON)
            inner += [(mean, _MEAN_LENGTH), ((variance + 1e-12) ** 0.5, _DEVIATION_LENGTH)]
        pooled = pooling(transform(x, blocks[self.taps[-1] :], run), run)
        scaled = [part * (_length(pooled) * _length(part) ** -1 * share) for part, share in inner]
        return paddle.concat([pooled, *scaled], axis=1)

    def _map(self, images: Tensor, run: Pass) -> Tensor:
        embedding, *blocks, pooling = self.children()
        patches = pooling.norm(transform(embedding(images, run), blocks, run), run)
        return patches.transpose([0, 2, 1]).reshape([0, *self.map_shape])

    def _outputs(self, images: Tensor, run: Pass) -> list[Tensor]:
        embedding, *blocks, pooling = self.children()
        outputs = [embedding(images, run)]
        for block in blocks:
            outputs.append(transform(outputs[-1], [block], run))
        return [*outputs, pooling(outputs[-1], run)]


def _length(x: Tensor) -> Tensor:
    return ((x * x).sum(1, keepdim=True) + 1e-12) ** 0.5

"""The text tower of SigLIP and CLIP. It is as large as the other, so it runs a block at a time."""

import string
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import paddle
from paddle import nn
from tqdm import tqdm

from few_shot.backbones._passes import Chain, KernelPass, Pass, start_pass
from few_shot.backbones._transformer import Blocks, Norm, transform
from few_shot.backbones._weights import Dense
from few_shot.core.weights import blank_weights
from few_shot.errors import FewShotError
from few_shot.ops import forward_only

Arrays = Mapping[str, np.ndarray]

_TEXTS_AT_ONCE = 256


class TextForm(NamedTuple):
    """`key` gives the file's name for "blocks.3.0.query.bias", "end.0.bias" or "tokens"."""

    blocks: Blocks
    projection: int
    key: Callable[[str], str]
    vocabularies: Sequence[str]  # the files that would do, in order


def tokenise(texts: Sequence[str], vocabulary: Path, length: int) -> tuple[np.ndarray, np.ndarray]:
    """int64 [N,length], and each text's last place [N]. These models learnt from lower case."""
    texts = [text.lower() for text in texts]
    pieces: Any
    try:
        if vocabulary.suffix == ".json":
            from tokenizers import Tokenizer

            pieces = Tokenizer.from_file(str(vocabulary))
            pieces.no_padding()
            rows = [each.ids for each in pieces.encode_batch(texts)]
            is_first, padding = pieces.token_to_id("<eos>") is None, pieces.token_to_id("<pad>")
        else:
            from sentencepiece import SentencePieceProcessor

            pieces = SentencePieceProcessor(model_proto=vocabulary.read_bytes())
            is_first, padding = vocabulary.name == "spiece.model", pieces.pad_id()
            plain = str.maketrans("", "", string.punctuation * is_first)  # As the first SigLIP.
            rows = pieces.encode([text.translate(plain) for text in texts], add_eos=True)
    except Exception as error:  # The libraries share no type of error.
        raise FewShotError(f"{vocabulary} is damaged. Copy it again from its source.") from error
    rows = [[*row[: min(len(row), length) - 1], row[-1]] for row in rows]
    padded = [row + [row[-1] if is_first else padding] * (length - len(row)) for row in rows]
    return np.array(padded, np.int64), np.array([len(row) - 1 for row in rows])


def embed_tokens(
    form: TextForm, tokens: np.ndarray, ends: np.ndarray, fill: Callable, read: Callable[[], Arrays]
) -> np.ndarray:
    """[N,L] and [N] -> [N,projection]. `fill(layer, key)` loads weights from what `read` gives."""
    blocks, found = form.blocks, []
    with blank_weights():
        block, end = blocks.new(), Chain(Norm(blocks), Dense(blocks.width, form.projection))
    if not blocks.causal:  # No padding is masked, and the last position stands for the text.
        ends = np.full_like(ends, tokens.shape[1] - 1)
    tokens = tokens[:, : ends.max() + 1]
    starts = range(0, len(tokens), _TEXTS_AT_ONCE)
    bar = tqdm(None, "Reading names", len(starts) * blocks.depth, False, disable=None, delay=2)
    with bar, paddle.no_grad():
        for rows in (slice(start, start + _TEXTS_AT_ONCE) for start in starts):
            table, positions = (read()[form.key(name)] for name in ("tokens", "positions"))
            x = paddle.to_tensor(
                np.add(table[tokens[rows]], positions[: tokens.shape[1]], dtype="f")
            )
            for number in range(blocks.depth):
                fill(block, lambda name, number=number: form.key(f"blocks.{number}.{name}"))
                x = transform(x, [block], _pass_of(block, x))
                bar.update()
            fill(end, lambda name: form.key(f"end.{name}"))
            last = paddle.to_tensor(x.numpy()[np.arange(len(x)), ends[rows]])
            found.append(end(last, run=_pass_of(end, x)).numpy())
    return np.concatenate(found)


def _pass_of(layer: nn.Layer, x: paddle.Tensor) -> Pass:
    engine = KernelPass if forward_only.applies(x, ()) else Pass
    return start_pass(layer.sublayers(), None, [], lambda *_: engine)

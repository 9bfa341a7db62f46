"""Someone's checkpoint against the model that its own library, transformers or timm, makes."""

import importlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import paddle
import torch

from few_shot.checkpoints.hub import PREFIX, Repository
from few_shot.checkpoints.model import Model, new_model
from few_shot.checkpoints.packing import published_name
from few_shot.checkpoints.published import pretrained_file
from few_shot.core.registry import BACKBONES
from few_shot.errors import FewShotError
from few_shot.ops import use_kernels
from few_shot.parity.report import Report, Stage, Trace, measure
from few_shot.parity.samples import seeded_sample
from few_shot.parity.tracing import as_array

TEXTS = (
    "a photo of a cat.",
    "a photo of scratched steel, 2 mm thick.",
    "crème brûlée",
    "一张猫的照片。",
)


def has_publisher(model: Model) -> bool:
    """Whether it is a checkpoint with its weights untouched, whose library is installed."""
    part = model.card.backbone.part
    if not (BACKBONES.is_checkpoint(part.name) and part.published and part.published.config):
        return False
    is_published = not model.card.command and part.name == published_name(model, fetch=True)
    return is_published and bool(find_spec(library_of(model)))


def check_checkpoint(model: Model, seed: int = 0) -> Report:
    """Ours in float32 on both engines, against theirs in float64."""
    images = seeded_sample(model.card.images, (1, 1), seed, tasks=1).support[0]
    try:
        library = importlib.import_module(library_of(model))
    except ImportError as error:
        raise FewShotError(
            f"{library_of(model)} cannot be imported ({error}). Install what it lacks; or "
            "uninstall it, and the checkpoint is compared with our own twin."
        ) from error
    backbone = new_model(replace(model.card, precision="float32")).learner.encoder
    texts = TEXTS * bool(backbone.text_features)
    with torch.no_grad():
        run = _of_timm if library.__name__ == "timm" else _of_transformers
        theirs = run(library, model, torch.tensor(images).double(), texts)
    rows, given = [], paddle.to_tensor(images)
    backbone.eval()
    for kernels in "stock", "auto":
        with use_kernels(kernels), paddle.no_grad():
            read = backbone.embed_texts(texts) if texts else None
            ours = _traced(backbone.block_outputs(given), backbone(given), read)
        rows += measure(ours, theirs, "float32", kernels)
    title = f"{model.card.backbone.part.title} against {library.__name__} {library.__version__}"
    return Report(title, tuple(rows))


def publishers_model(library: Any, model: Model) -> Any:
    """In evaluation mode. It runs none of the checkpoint's code."""
    if library.__name__ == "timm":
        return library.create_model(f"local-dir:{_folder_of(model)}", pretrained=True).eval()
    library.logging.set_verbosity_error()
    library.logging.disable_progress_bar()
    return library.AutoModel.from_pretrained(_folder_of(model), trust_remote_code=False).eval()


def library_of(model: Model) -> str:
    published: Any = model.card.backbone.part.published
    return "timm" if "architecture" in published.config else "transformers"


def _folder_of(model: Model) -> Path:
    return pretrained_file(model.card.backbone.part, "config.json").parent


def _traced(blocks: Sequence[Any], features: Any, texts: Any = None) -> Trace:
    named = {f"block {number}": x for number, x in enumerate(blocks, start=1)}
    named |= {"features": features} | ({} if texts is None else {"text features": texts})
    return {
        Stage("eval", name): {"": x if isinstance(x, np.ndarray) else as_array(x)}
        for name, x in named.items()
    }


def _of_transformers(library: Any, model: Model, images: torch.Tensor, texts: Any) -> Trace:
    network, form = publishers_model(library, model).double(), model.card.backbone.part.form
    tower, inputs = getattr(network, "vision_model", network), [images]
    if network.config.model_type.startswith("siglip2"):
        inputs = _as_rows(images, form.patch)
    output = tower(*inputs, output_hidden_states=True)
    # transformers gives a ViT without a pooler a random one.
    is_token = getattr(form, "pooling", "") == "token" and network.config.model_type == "vit"
    features = output.last_hidden_state[:, 0] if is_token else output.pooler_output.flatten(1)
    if getattr(form, "pooling", "") == "projection":
        features = network.visual_projection(features)
    read = _texts_of(library, model, network, texts) if texts else None
    return _traced(output.hidden_states, features, read)


def _as_rows(images: torch.Tensor, patch: int) -> list[torch.Tensor]:
    """The pixels, the mask and the shapes that NaFlex takes."""
    grid = images.unfold(2, patch, patch).unfold(3, patch, patch).permute(0, 2, 3, 4, 5, 1)
    rows = grid.flatten(3).flatten(1, 2)
    return [rows, torch.ones(rows.shape[:2]), torch.tensor([grid.shape[1:3]] * len(images))]


def _texts_of(library: Any, model: Model, network: Any, texts: Sequence[str]) -> torch.Tensor:
    source, revision = model.card.backbone.backbone, {}
    if source.startswith(PREFIX):
        source, revision["revision"], _ = Repository.parse(source)
    tokenizer = library.AutoTokenizer.from_pretrained(source, trust_remote_code=False, **revision)
    length = network.config.text_config.max_position_embeddings
    padding = {"padding": "max_length", "max_length": length, "padding_side": "right"}
    tokens = tokenizer([*texts], return_tensors="pt", **padding)
    projection: Callable = getattr(network, "text_projection", torch.nn.Identity())
    return projection(network.text_model(tokens["input_ids"]).pooler_output)


def _of_timm(library: Any, model: Model, images: torch.Tensor, _: Any) -> Trace:
    network, seen = publishers_model(library, model).double(), []
    if hasattr(network, "layer1"):
        layers = [network.maxpool, *(getattr(network, f"layer{n}") for n in range(1, 5))]
    elif hasattr(network, "conv_stem"):
        layers = [network.bn1, *(block for stage in network.blocks for block in stage)]
    else:
        layers = [network.norm_pre, *network.blocks]
    for layer in layers:
        layer.register_forward_hook(lambda _, __, output: seen.append(output.clone()))
    return _traced(seen, network.forward_head(network.forward_features(images), pre_logits=True))

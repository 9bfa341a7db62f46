"""A card for a file that has none, from the names and shapes of its tensors."""

import math
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from few_shot.checkpoints.card import Card
from few_shot.checkpoints.layouts import ADDED_WEIGHTS, BLOCK_WEIGHTS, Layout
from few_shot.core.registry import METHODS, BackboneOptions
from few_shot.errors import FewShotError
from few_shot.images.preparing import ImageSettings
from few_shot.options import flag_name, names_in

Shape = tuple[int, ...]

# Options that change a model's answers and leave no trace in its weights.
_UNSEEN = ("distance", "unrolling_steps", "inner_lr", "inner_val_steps")


def infer_card(
    tensors: Mapping[str, np.ndarray],
    layout: Layout,
    method: str | None,
    options: Mapping[str, Any],
) -> tuple[Card, list[str]]:
    """The card, with the user's `method` and `options`; and the flags that had to be assumed."""

    def shape_of(ours: str) -> Shape:
        shape = tensors[layout.name(ours)].shape if layout.name(ours) in tensors else ()
        return shape[::-1] if ours in layout.transposed else shape

    widths = Counter(shape[0] for shape in map(shape_of, BLOCK_WEIGHTS) if shape)
    if not widths:
        raise FewShotError(
            f"Its keys ({', '.join(list(tensors)[:3]) or 'none'}…) are not those of the "
            "reference's Conv4, nor of Paddle's ResNet or MobileNetV3. Give the state dict of "
            "one of those; or, for a checkpoint that has a config.json, give its folder."
        )
    width = widths.most_common(1)[0][0]
    head, cell = shape_of("logits.weight"), shape_of("f.lstm_cell.weight_ih")
    seen = _seen_options([name.removeprefix(layout.prefix) for name in tensors], head)
    evident = "maml" if head else "matching" if "fce" in seen else None
    assumed = [] if method or evident else [f"--method {layout.usual_method}"]
    method = method or evident or layout.usual_method

    # What belongs to another method is left out here, and is then reported by its key.
    own = names_in(METHODS[method].options)
    chosen = METHODS.options_for(method, {**{n: v for n, v in seen.items() if n in own}, **options})
    unseen = [name for name in _UNSEEN if name in own and name not in options]
    assumed += [
        f"{flag_name(name)} {getattr(chosen, name)}"
        for name in unseen
        if name != "unrolling_steps" or "fce" in seen
    ]
    features = head[0] if head else cell[-1] if cell else 0
    images = _image_settings(shape_of("encoder.0.0.weight"), features // max(width, 1))
    dataset = "omniglot" if images.channels == 1 else "miniImageNet"
    return Card(method, chosen, BackboneOptions(width=width), images, dataset, "standard"), assumed


def _seen_options(names: list[str], head: Shape) -> dict[str, Any]:
    seen: dict[str, Any] = {flag: True for name, flag in ADDED_WEIGHTS.items() if name in names}
    if len(head) == 2:
        seen["k"] = head[1]
    if any(name.startswith(("g.lstm.", "f.lstm_cell.")) for name in names):
        tensors_a_layer = 8
        layers = sum(name.startswith("g.lstm.") for name in names) / tensors_a_layer
        seen |= {"fce": True, "lstm_layers": max(1, round(layers))}
    return seen


def _image_settings(first_kernel: Shape, cells: int) -> ImageSettings:
    """`cells` is the area of the last feature map, or 0 if no weight tells it."""
    colour = first_kernel[1:2] == (3,)
    side = math.isqrt(cells)
    if not side or side * side != cells:
        side = 5 if colour else 1
    size = {1: 28, 5: 84}.get(side, 16 * side)
    return ImageSettings("reference-photo", size, 3) if colour else ImageSettings("glyph", size, 1)

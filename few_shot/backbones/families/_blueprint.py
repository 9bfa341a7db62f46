"""What a family makes of a checkpoint, and the strict reading of its config."""

import re
from collections.abc import Callable, Container, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from few_shot.errors import FewShotError

Arrays = Mapping[str, np.ndarray]

# These describe training, a task's head, generation or the library, and cannot change features.
_HARMLESS = re.compile(
    r".*(dropout|drop_path|drop_rate|initializer|layerscale_value|_token_ids?|_penalty|label).*"
    r"|_.*|(torch_)?dtype|transformers_version|architectures|problem_type|num_classes|num_features"
    r"|(output|return)_\w+|out_(features|indices)|stage_names|(text|vision)_config_dict"
    r"|logit_(scale|bias)_init_value|encoder_stride|use_(cache|mask_token|bfloat16)|torchscript"
    r"|apply_layernorm|reshape_hidden_states|gradient_checkpointing|chunk_size_feed_forward"
    r"|tie_\w+|is_(encoder_)?decoder|add_cross_attention|cross_attention_hidden_size|prefix"
    r"|finetuning_task|task_specific_params|tokenizer_class|tf_legacy_loss|model_type"
    r"|(max|min)_length|do_sample|early_stopping|num_(beams|beam_groups|return_sequences)"
    r"|temperature|top_[kp]|typical_p|(encoder_)?no_repeat_ngram_size|bad_words_ids"
    r"|remove_invalid_values|(begin_)?suppress_tokens"
)


class Config:
    """Every setting must be taken, or be known to leave the features alone."""

    def __init__(self, values: Mapping[str, Any], harmless: re.Pattern[str] = _HARMLESS) -> None:
        self.values, self._harmless = values, harmless
        self._taken: set[str] = set()
        self._parts: list[Config] = []

    def take(self, name: str, default: Any, among: Container[Any] | None = None) -> Any:
        """Its value, which has the default's type."""
        self._taken.add(name)
        value = default if self.values.get(name) is None else self.values[name]
        kinds = (int, float) if type(default) in (int, float) else type(default)
        is_allowed = among is None or (isinstance(value, str | int | float) and value in among)
        if not (is_allowed and (default is None or isinstance(value, kinds))):
            raise _unsupported(name, value)
        return value

    def require(self, **values: Any) -> None:
        """Only these values of those settings are supported."""
        for name, value in values.items():
            if self.take(name, value) != value:
                raise _unsupported(name, self.values[name])

    def part(self, name: str) -> "Config":
        """Older configs have their changes to it under a second name."""
        self._parts.append(Config(self.take(name, {}) | self.take(f"{name}_dict", {})))
        return self._parts[-1]

    def refuse_rest(self) -> None:
        self.require(pruned_heads={})
        for name, value in self.values.items():
            if not (name in self._taken or value is None or self._harmless.fullmatch(name)):
                raise _unsupported(name, value)
        for part in self._parts:
            part.refuse_rest()


def _unsupported(name: str, value: Any) -> FewShotError:
    return FewShotError(
        f"Its setting {name} = {value!r:.80} is not supported, and would change the features. "
        "Give another checkpoint."
    )


class Blueprint(NamedTuple):
    """form: says how to build the network, in JSON's types.

    key: from our name for a weight to the file's.
    unused: a pattern for the file's other weights, such as a classifier's.
    added: weights that the file has in another shape, or lacks, by the names that `key` gives.
    """

    form: Any
    key: Callable[[str], str]
    unused: str = "$^"
    added: Arrays = MappingProxyType({})
    text: Any = None  # a TextForm
    size: int = 224


def renamer(names: Mapping[str, str], prefix: str = "") -> Callable[[str], str]:
    """From a table of whole names, and of layers' names."""

    def key(ours: str) -> str:
        layer, _, kind = ours.rpartition(".")
        for name, rest in (ours, ""), (layer, f".{kind}"):
            if name in names:
                return prefix + names[name] + rest
        raise KeyError(ours)

    return key


def prefix_of(arrays: Arrays, name: str) -> str:
    """What a task's model puts before the names of its backbone's weights."""
    found = (key.removesuffix(name) for key in arrays if key == name or key.endswith(f".{name}"))
    return next(found, "")


def count_of(arrays: Arrays, pattern: str) -> int:
    """How many of the names that `pattern` gives for 0, 1, 2… are there."""
    return next(number for number in range(len(arrays) + 1) if pattern.format(number) not in arrays)


def timm_settings(config: Config, pooling: str, *shaping: str) -> Config:
    """Its `model_args`. Those that are `shaping` show in the weights, which are read instead."""
    config.take("pretrained_cfg", {})
    arguments = config.part("model_args")
    arguments.require(in_chans=3, global_pool=pooling)
    config.require(global_pool=pooling)
    for name in shaping:
        arguments.take(name, None)
    return arguments

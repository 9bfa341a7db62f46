"""Write the paired files in `files/`: python tests/parity/make_files.py

Each pair holds the same seeded weights, as `torch.save` and `paddle.save` write them from stock
layers. Nothing here comes from few_shot, so the files also test how it reads names and layouts.
"""

from collections import OrderedDict
from pathlib import Path
from typing import NamedTuple

import numpy as np
import paddle
import torch

FILES = Path(__file__).parent / "files"
WAYS = 3


class Network(NamedTuple):
    method: str
    colour: bool
    width: int  # The kernels run at 32. Narrower networks keep the files small.
    lstm_layers: int = 0

    @property
    def features(self):
        return self.width * (25 if self.colour else 1)

    @property
    def inputs(self):
        return [3 if self.colour else 1, self.width, self.width, self.width]


NETWORKS = {
    "proto_grey": Network("proto", False, 32),
    "proto_colour": Network("proto", True, 32),
    "matching_grey": Network("matching", False, 32),
    "matching_colour": Network("matching", True, 4),
    "fce1_grey": Network("matching", False, 8, lstm_layers=1),
    "fce2_grey": Network("matching", False, 8, lstm_layers=2),
    "maml_grey": Network("maml", False, 32),
    "maml_colour": Network("maml", True, 4),
}


def in_torch(spec):
    nn, size = torch.nn, spec.features
    blocks = [
        nn.Sequential(nn.Conv2d(inputs, spec.width, 3), nn.BatchNorm2d(spec.width))
        for inputs in spec.inputs
    ]
    lstm = spec.lstm_layers and nn.LSTM(size, size, spec.lstm_layers, bidirectional=True)
    return assemble(nn, nn.ModuleDict, spec, blocks, lstm)


def in_paddle(spec):
    nn, size = paddle.nn, spec.features
    blocks = [
        nn.Sequential(nn.Conv2D(inputs, spec.width, 3), nn.BatchNorm2D(spec.width))
        for inputs in spec.inputs
    ]
    lstm = spec.lstm_layers and nn.LSTM(size, size, spec.lstm_layers, direction="bidirectional")
    return assemble(nn, nn.LayerDict, spec, blocks, lstm)


def assemble(nn, named, spec, blocks, lstm):
    """The layers that hold weights, under the reference's names."""
    if spec.method == "proto":
        return nn.Sequential(*blocks)
    if spec.method == "maml":
        parts = OrderedDict((f"conv{number}", block) for number, block in enumerate(blocks, 1))
        parts["logits"] = nn.Linear(spec.features, WAYS)
        return named(parts)
    parts = OrderedDict(encoder=nn.Sequential(*blocks))
    if lstm:
        parts["g"] = named({"lstm": lstm})
        parts["f"] = named({"lstm_cell": nn.LSTMCell(spec.features, spec.features)})
    return named(parts)


def seeded(name, shape, rng):
    if name.endswith("running_var"):
        return rng.uniform(0.1, 0.3, shape)
    if len(shape) > 1:
        return rng.uniform(-1, 1, shape) / np.sqrt(np.prod(shape[1:]))
    if name.endswith("1.weight"):  # Some scales are negative, which max pooling must respect.
        return rng.uniform(0.5, 1.5, shape) * np.resize([1, 1, 1, -1], shape)
    return rng.normal(0, 0.1, shape)


def write_pair(name, folder):
    spec, rng = NETWORKS[name], np.random.default_rng(list(name.encode()))
    theirs, ours = in_torch(spec).state_dict(), in_paddle(spec).state_dict()
    for key, tensor in theirs.items():
        if tensor.is_floating_point():
            array = seeded(key, tuple(tensor.shape), rng).astype(np.float32)
            tensor.copy_(torch.from_numpy(array))
            own = key.replace("running_mean", "_mean").replace("running_var", "_variance")
            ours[own].set_value(array.T.copy() if key == "logits.weight" else array)
    torch.save(theirs, folder / f"{name}.pth")
    paddle.save(ours, str(folder / f"{name}.pdparams"))


if __name__ == "__main__":
    for each in NETWORKS:
        write_pair(each, FILES)

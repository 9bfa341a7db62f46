"""The graphs on offer, with the names and axes of their inputs and outputs."""

from typing import NamedTuple


class Signature(NamedTuple):
    inputs: dict[str, str]  # name -> one letter for each axis
    output: str
    output_axes: str


SIGNATURES = {
    "encoder": Signature({"images": "NCHW"}, "features", "NF"),
    "classifier": Signature({"images": "NCHW"}, "probabilities", "NK"),
    "episode": Signature(
        {"support": "SCHW", "support_labels": "SK", "query": "QCHW"}, "probabilities", "QK"
    ),
}

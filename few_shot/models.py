"""The reference's networks and layers."""

from few_shot.reference.networks import (
    AttentionLSTM,
    BidrectionalLSTM,
    FewShotClassifier,
    Flatten,
    GlobalAvgPool2d,
    GlobalMaxPool1d,
    MatchingNetwork,
    conv_block,
    functional_conv_block,
    get_few_shot_encoder,
)

__all__ = [
    "AttentionLSTM",
    "BidrectionalLSTM",
    "FewShotClassifier",
    "Flatten",
    "GlobalAvgPool2d",
    "GlobalMaxPool1d",
    "MatchingNetwork",
    "conv_block",
    "functional_conv_block",
    "get_few_shot_encoder",
]

"""Backbones, and the reference's networks."""

from few_shot.models.classifier import FewShotClassifier
from few_shot.models.context import MatchingNetwork
from few_shot.models.conv4 import get_few_shot_encoder

__all__ = ["FewShotClassifier", "MatchingNetwork", "get_few_shot_encoder"]

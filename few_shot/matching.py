"""The reference's functions for MatchingNet."""

from few_shot.methods.matching import MatchingNet as MatchingNet
from few_shot.reference.steps import matching_net_episode, matching_net_predictions

__all__ = ["matching_net_episode", "matching_net_predictions"]

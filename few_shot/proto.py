"""The reference's functions for ProtoNet."""

from few_shot.methods.proto import ProtoNet as ProtoNet
from few_shot.reference.steps import compute_prototypes, proto_net_episode

__all__ = ["compute_prototypes", "proto_net_episode"]

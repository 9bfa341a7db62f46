"""A ProtoNet that also learns to name the training classes, and a callback. It is a --plugin."""

from dataclasses import dataclass

from paddle import nn

from few_shot import register_callback, register_method
from few_shot.callbacks import Callback
from few_shot.methods.proto import ProtoNet, ProtoOptions


@dataclass(frozen=True)
class GlobalOptions(ProtoOptions):
    global_weight: float = 0.5
    train_classes: int = 2  # `train` fills in a field of this name.


@register_method("global", options=GlobalOptions)
class Global(ProtoNet):
    needs_classes = True

    def __init__(self, encoder, options):
        super().__init__(encoder, options)
        self.name_class = nn.Linear(encoder.num_features, options.train_classes)

    def loss(self, episode):
        shots = episode.support.shape[1]
        support, query = self.embed_episode(episode).split([shots, -1], axis=1)
        logits = self.score(self.summarise(support, episode.support_labels), query)
        classes = episode.classes.take_along_axis(episode.query_labels, 1, broadcast=False)
        naming = nn.functional.cross_entropy(self.name_class(query), classes)
        own = nn.functional.cross_entropy(logits, episode.query_labels)
        return {"episode": own, "global": self.options.global_weight * naming}, logits


@register_callback("weight-size")
class WeightSize(Callback):
    def on_epoch_end(self, epoch, logs):
        logs["weight_size"] = sum(x.square().sum().item() for x in self.model.parameters()) ** 0.5

"""Everything that happens around the steps of `few_shot.train.fit`."""

from few_shot.callbacks.base import Callback, CallbackList, DefaultCallback
from few_shot.callbacks.checkpoint import ModelCheckpoint
from few_shot.callbacks.evaluation import EvaluateMetrics
from few_shot.callbacks.logs import CSVLogger, VisualDLLogger
from few_shot.callbacks.progress import ProgressBarLogger
from few_shot.callbacks.steering import EarlyStopping, LearningRateScheduler, ReduceLROnPlateau

__all__ = [
    "CSVLogger",
    "Callback",
    "CallbackList",
    "DefaultCallback",
    "EarlyStopping",
    "EvaluateMetrics",
    "LearningRateScheduler",
    "ModelCheckpoint",
    "ProgressBarLogger",
    "ReduceLROnPlateau",
    "VisualDLLogger",
]

"""Everything that happens around the steps of `few_shot.train.fit`."""

from few_shot.callbacks.averages import DefaultCallback
from few_shot.callbacks.base import Callback, CallbackList
from few_shot.callbacks.checkpoint import ModelCheckpoint
from few_shot.callbacks.csv_log import CSVLogger
from few_shot.callbacks.evaluation import EvaluateMetrics
from few_shot.callbacks.learning_rate import LearningRateScheduler, ReduceLROnPlateau
from few_shot.callbacks.progress import ProgressBarLogger
from few_shot.callbacks.stopping import EarlyStopping
from few_shot.callbacks.visualdl_log import VisualDLLogger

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

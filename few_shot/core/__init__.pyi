from .episode import Episode as Episode
from .learner import Learner as Learner, MetricLearner as MetricLearner
from .sampler import (
    EvaluateFewShot as EvaluateFewShot,
    NShotTaskSampler as NShotTaskSampler,
    create_nshot_task_label as create_nshot_task_label,
    prepare_nshot_task as prepare_nshot_task,
)

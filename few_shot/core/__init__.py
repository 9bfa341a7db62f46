"""Episodes, the interface of a few-shot method, and what serves both."""

from typing import TYPE_CHECKING

from few_shot.lazy import lazy_names

if TYPE_CHECKING:
    from few_shot.core.episode import Episode
    from few_shot.core.evaluate_few_shot import EvaluateFewShot
    from few_shot.core.learner import Learner, MetricLearner
    from few_shot.core.sampler import NShotTaskSampler, create_nshot_task_label, prepare_nshot_task

__all__ = [
    "Episode",
    "EvaluateFewShot",
    "Learner",
    "MetricLearner",
    "NShotTaskSampler",
    "create_nshot_task_label",
    "prepare_nshot_task",
]

__getattr__ = lazy_names(
    __name__,
    {
        "Episode": ".episode",
        "EvaluateFewShot": ".evaluate_few_shot",
        "Learner": ".learner",
        "MetricLearner": ".learner",
        "NShotTaskSampler": ".sampler",
        "create_nshot_task_label": ".sampler",
        "prepare_nshot_task": ".sampler",
    },
)

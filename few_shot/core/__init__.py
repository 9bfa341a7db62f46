"""Episodes, the interface of a few-shot method, and what serves both."""

from typing import TYPE_CHECKING

from few_shot.lazy import lazy_names

if TYPE_CHECKING:
    from few_shot.core.episode import Episode
    from few_shot.core.learner import Learner, MetricLearner
    from few_shot.reference.episodes import (
        EvaluateFewShot,
        NShotTaskSampler,
        create_nshot_task_label,
        prepare_nshot_task,
    )

__all__ = [
    "Episode",
    "EvaluateFewShot",
    "Learner",
    "MetricLearner",
    "NShotTaskSampler",
    "create_nshot_task_label",
    "prepare_nshot_task",
]

_OWN = {"Episode": ".episode", "Learner": ".learner", "MetricLearner": ".learner"}
__getattr__ = lazy_names(__name__, dict.fromkeys(__all__, "few_shot.reference.episodes") | _OWN)

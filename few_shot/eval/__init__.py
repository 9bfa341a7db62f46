"""Scores: of a model on episodes, of a classifier on labelled images, and on a loader's batches."""

from typing import TYPE_CHECKING

from few_shot.lazy import lazy_names

if TYPE_CHECKING:
    from few_shot.callbacks.evaluation import evaluate
    from few_shot.eval.comparison import compare_models
    from few_shot.eval.labelled import evaluate_classifier
    from few_shot.eval.trial import evaluate_model

__all__ = ["compare_models", "evaluate", "evaluate_classifier", "evaluate_model"]

__getattr__ = lazy_names(
    __name__,
    {
        "compare_models": ".comparison",
        "evaluate": "few_shot.callbacks.evaluation",
        "evaluate_classifier": ".labelled",
        "evaluate_model": ".trial",
    },
)

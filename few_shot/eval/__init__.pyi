from .batches import evaluate as evaluate
from .comparison import compare_models as compare_models
from .labelled import evaluate_classifier as evaluate_classifier
from .trial import evaluate_model as evaluate_model

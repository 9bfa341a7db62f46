from .answers import Answer as Answer
from .classifier import Classifier as Classifier, Example as Example
from .holdout import leave_one_out as leave_one_out

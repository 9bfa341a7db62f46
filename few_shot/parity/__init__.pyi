from .layers import compare as compare
from .learners import check_model as check_model
from .report import Report as Report

from .job import train as train
from .loop import batch_metrics as batch_metrics, fit as fit, gradient_step as gradient_step

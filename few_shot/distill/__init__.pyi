from .job import distill as distill

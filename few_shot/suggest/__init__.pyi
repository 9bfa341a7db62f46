from .job import suggest as suggest

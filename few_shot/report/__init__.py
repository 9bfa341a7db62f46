"""One self-contained page about a model: `report.html` of a run, and `few-shot eval --report`."""

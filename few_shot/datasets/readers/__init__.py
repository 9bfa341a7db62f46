"""One reader for each way of labelling images. `datasets.labelled` makes them agree."""

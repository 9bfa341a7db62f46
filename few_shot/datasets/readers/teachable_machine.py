"""A project of Teachable Machine: a zip whose images are named CLASS-!-NUMBER."""

from collections import defaultdict

from few_shot.datasets.files import Listing
from few_shot.datasets.readers.table import Classes

_MARK = "-!-"


def read_project(listing: Listing) -> Classes:
    """Empty if it is no such project."""
    images, classes = listing.images(), defaultdict(list)
    for image in images if all(_MARK in each.steps[-1] for each in images) else ():
        classes[image.steps[-1].rpartition(_MARK)[0].strip()].append(image)
    return dict(sorted(classes.items()))

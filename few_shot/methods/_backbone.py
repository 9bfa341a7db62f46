"""A card's `backbone` is offered beside its `options`."""

from few_shot.core.registry import BackboneOptions  # noqa: F401

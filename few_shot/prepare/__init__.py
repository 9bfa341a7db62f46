"""Download Omniglot if need be, and write the reference's tree of rotated images."""

from typing import TYPE_CHECKING

from few_shot.lazy import lazy_names

if TYPE_CHECKING:
    from few_shot.prepare.omniglot import prepare_omniglot

__all__ = ["prepare_omniglot"]

__getattr__ = lazy_names(__name__, {"prepare_omniglot": ".omniglot"})

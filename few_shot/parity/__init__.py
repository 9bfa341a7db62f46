"""Paddle against PyTorch, stage by stage."""

from typing import TYPE_CHECKING

from few_shot.errors import import_extra
from few_shot.lazy import lazy_names
from few_shot.parity.report import Report

if TYPE_CHECKING:
    from few_shot.parity.layers import compare
    from few_shot.parity.learners import check_model

__all__ = ["Report", "check_model", "compare"]

_HOMES = {"check_model": ".learners", "compare": ".layers"}


def __getattr__(name: str) -> object:
    if name in _HOMES:
        import_extra("torch", "parity", "Checking parity")
    return lazy_names(__name__, _HOMES)(name)

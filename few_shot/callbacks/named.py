"""Callbacks that a plug-in offers to the command line."""

from collections.abc import Callable
from typing import TypeVar

from few_shot.callbacks.base import Callback
from few_shot.errors import FewShotError

Maker = TypeVar("Maker", bound=Callable[[], Callback])

_MAKERS: dict[str, Callable[[], Callback]] = {}


def register_callback(name: str) -> Callable[[Maker], Maker]:
    """Decorate a class, or a function, that makes the callback of `--callback NAME`."""

    def add(maker: Maker) -> Maker:
        _MAKERS[name] = maker
        return maker

    return add


def callback_named(name: str) -> Callback:
    if name not in _MAKERS:
        known = f"Use {', '.join(_MAKERS)}, or" if _MAKERS else "Use"
        raise FewShotError(
            f"There is no callback {name!r}. {known} a --plugin that has "
            f'@few_shot.register_callback("{name}").'
        )
    return _MAKERS[name]()

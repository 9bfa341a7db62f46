"""Following one logged figure, for the callbacks that act when it improves or stalls."""

import math

from few_shot.callbacks.base import Logs
from few_shot.errors import FewShotError
from few_shot.metrics import as_number


class Monitor:
    """The best value so far of `logs[name]`. In mode "auto", only an accuracy should rise."""

    def __init__(self, name: str, mode: str = "auto", min_delta: float = 0.0) -> None:
        if mode not in ("auto", "min", "max"):
            raise FewShotError(f'mode must be "auto", "min" or "max", not {mode!r}.')
        self.name, self.min_delta = name, min_delta
        self._sign = 1 if mode == "max" or (mode == "auto" and "acc" in name) else -1
        self.reset()

    def reset(self) -> None:
        self.best = -self._sign * math.inf

    def improved(self, logs: Logs) -> bool:
        """Whether this epoch beats the best by more than `min_delta`. If so, it is the new best."""
        if self.name not in logs:
            raise FewShotError(
                f"Cannot monitor {self.name!r}: the logs hold only {', '.join(logs) or 'nothing'}. "
                "Choose one of those, or list the callback that logs it earlier."
            )
        value = as_number(logs[self.name])
        better = self._sign * (value - self.best) > self.min_delta
        if better:
            self.best = value
        return better

"""What a user may say of an inspection, and which class is the good one. It loads no model."""

from collections.abc import Sequence
from numbers import Real
from typing import NamedTuple

from few_shot.datasets.labels import Label
from few_shot.errors import FewShotError, some_of
from few_shot.predict.defects.threshold import FALSE_ALARMS

GOOD = "good"

_GOOD = {GOOD, "ok", "okay", "normal", "pass", "intact", "free", "良品", "合格", "正常", "好"}
_BAD = {"defect", "defects", "defective", "bad", "ng", "nok", "fail", "anomaly", "不良品", "缺陷"}


class Settings(NamedTuple):
    """good: the class of good parts, if its name does not say so.

    threshold: in place of the one at which that share of good parts are `false_alarms`.
    turns: whether parts may lie at any angle. By default the good images tell.
    """

    good: Label | None = None
    threshold: float | None = None
    false_alarms: float = FALSE_ALARMS
    turns: bool | None = None

    def check(self) -> None:
        if self.threshold is not None and not _is_between(self.threshold, 0, 2):
            raise FewShotError(
                f"--threshold must be an anomaly above 0, such as 0.3, not {self.threshold!r}."
            )
        if not _is_between(self.false_alarms, 0, 1):
            raise FewShotError(
                "--false-alarms must be a share between 0 and 1, such as 0.05, not "
                f"{self.false_alarms!r}."
            )
        if self.turns not in (None, True, False):
            raise FewShotError(f"turns must be True, False or None, not {self.turns!r}.")

    def good_among(self, labels: Sequence[Label]) -> Label:
        listed = some_of([*map(str, labels)])
        if self.good is not None:
            if not (given := [x for x in labels if x == self.good or str(x) == str(self.good)]):
                others = f", only of {listed}" if labels else ""
                raise FewShotError(
                    f"There are no examples of the good class {self.good!r}{others}. Add some, "
                    "or give another --good CLASS."
                )
            return given[0]
        named = [*filter(says_good, labels)]
        named = named or [x for x in labels if not says_bad(x)]
        if not named:
            raise FewShotError("There are no examples of good parts. Give at least one.")
        if len(named) > 1:
            raise FewShotError(
                f"Which of {listed} are the good parts? Say so with --good CLASS (good= in "
                f"Python), or call that class {GOOD}."
            )
        return named[0]


def says_good(label: Label) -> bool:
    return str(label).casefold() in _GOOD


def says_bad(label: Label) -> bool:
    return str(label).casefold() in _BAD


def _is_between(value: object, low: float, high: float) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and low < float(value) < high

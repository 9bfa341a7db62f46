"""The anomaly above which a part is a defect."""

import math
from collections.abc import Sequence

import numpy as np

FALSE_ALARMS = 0.05

# Good parts' anomalies are about log-normal. A few say little of their spread, so it leans on this.
_USUAL_SPREAD, _USUAL_WEIGHT = 0.17, 3
_MOST_ABOVE_MEDIAN = 0.4  # So that one bad image among the good does not blind it.
_LEAST = 0.02
_WITH_ONE_IMAGE, _WITH_ONE_ON_A_GROUND = 0.38, 0.3
_MORE_ALARMS, _FEWER_ALARMS = 3, 5  # Bad examples change the rate by at most these factors.


def threshold_at(left_out: np.ndarray, rate: float, has_ground: bool = False) -> float:
    """The anomaly that such a share of new good parts is expected to pass."""
    from scipy.special import ndtri, stdtrit

    if (count := len(left_out)) < 2:
        usual = _WITH_ONE_ON_A_GROUND if has_ground else _WITH_ONE_IMAGE
        return usual * math.exp((ndtri(FALSE_ALARMS) - ndtri(rate)) * _USUAL_SPREAD)
    logs = np.log(left_out.clip(_LEAST))
    logs = np.minimum(logs, np.median(logs) + _MOST_ABOVE_MEDIAN)
    squares = logs.var() * count + _USUAL_WEIGHT * _USUAL_SPREAD**2
    spread = math.sqrt(squares / (count - 1 + _USUAL_WEIGHT) * (1 + 1 / count))
    reach = stdtrit(count - 1 + _USUAL_WEIGHT, 1 - rate)
    # Each was scored against one image fewer than a new part is.
    fitted = math.exp(logs.mean() - 0.8 / count**2 + reach * spread)
    seen = np.quantile(left_out, 1 - rate, method="weibull") if rate * (count + 1) >= 2 else 0
    return max(fitted, float(seen))


def refined(left_out: np.ndarray, bad: Sequence[float], rate: float, has_ground: bool) -> float:
    """Lower, to catch bad examples that would pass; or higher, if all lie far above it."""
    rates = rate, min(rate * _MORE_ALARMS, max(rate, 0.5)), rate / _FEWER_ALARMS
    usual, low, high = (threshold_at(left_out, each, has_ground) for each in rates)
    if not (within_reach := [anomaly for anomaly in bad if anomaly > low]):
        return usual
    if (least := min(within_reach)) <= usual:
        return math.sqrt(low * least)
    is_clear = len(within_reach) == len(bad) >= 3
    return min(usual * (least / usual) ** 0.25, high) if is_clear else usual

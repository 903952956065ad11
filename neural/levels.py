"""From chains of N, 2N and 4N steps on the same noise to the SDE's log Z."""

import math
from dataclasses import dataclass

import numpy as np

from hjb.neural.tally import Tally

_NORMAL_95 = 1.959964

# Richardson's rule removes the terms in Δt and Δt². Its last correction bounds what it leaves.
_RULE = np.array([1, -6, 8]) / 3
_LAST_CORRECTION = _RULE - np.array([0, -1, 2])


@dataclass(frozen=True)
class Limit:
    """log Z, its standard error, and a bound on its time-step bias.

    `biased` says that the levels show that bias above their noise, so that only finer steps can lower it.
    """

    log_z: float
    standard_error: float
    bias: float = 0.0
    biased: bool = False

    @property
    def half_width(self) -> float:
        """Of the 95% interval."""
        return math.hypot(_NORMAL_95 * self.standard_error, self.bias)


def limit_of(tally: Tally) -> Limit:
    if not tally.has_hits:
        return Limit(math.nan, math.inf)
    log_z = tally.log_z
    if len(log_z) == 1:
        return Limit(float(log_z[0]), tally.standard_error(np.ones(1)))
    offsets = log_z - log_z[-1]
    correction = float(_LAST_CORRECTION @ offsets)
    biased = abs(correction) > 3 * tally.standard_error(_LAST_CORRECTION)
    bias, (coarse, fine) = abs(correction), np.diff(log_z)
    if biased and correction * fine > 0:
        # The differences shrink by less than half, as for a barrier's √Δt: sum them as a geometric series.
        ratio = max(coarse / fine, math.sqrt(2))
        bias = max(bias, 1.2 * abs(fine / (ratio - 1) - _RULE @ offsets))
    return Limit(float(log_z[-1] + _RULE @ offsets), tally.standard_error(_RULE), bias, biased)

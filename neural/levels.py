"""From chains of N, 2N and 4N steps on the same noise to the SDE's log Z and its interval."""

import math
from dataclasses import dataclass

import numpy as np

from hjb.neural.tally import Tally

_NORMAL_95 = 1.959964
_ROUNDING = 1e-6  # the network and its sums are float32


@dataclass(frozen=True)
class Unseen:
    """What is known to be wrong with the weights, but may not show in those drawn.

    Attributes:
        share: Of Z, on paths that the control practically never draws.
        variance: What rare heavy weights add to the squared relative error of a path.
        switching: The change in log Z from moving each jump in time by one step of the finest chain.
        barrier: The running cost kills paths, so the bias falls like √Δt.
    """

    share: float = 0.0
    variance: float = 0.0
    switching: float = 0.0
    barrier: bool = False


@dataclass(frozen=True)
class Limit:
    """log Z, its standard error, a bound on its time-step bias, and how much it may be too low for missed paths.

    `biased` says that the bias stands out from the noise, so that only finer steps can lower it.
    """

    log_z: float
    standard_error: float
    bias: float = 0.0
    biased: bool = False
    missed: float = 0.0

    @property
    def half_width(self) -> float:
        """Of the 95% interval."""
        return math.hypot(_NORMAL_95 * self.standard_error, self.bias, _ROUNDING) + self.missed / 2

    @property
    def interval(self) -> tuple[float, float]:
        if math.isnan(self.log_z):
            return -math.inf, math.inf
        middle = self.log_z + self.missed / 2
        return middle - self.half_width, middle + self.half_width


def _richardson(order: float) -> tuple[np.ndarray, np.ndarray]:
    """The rule that removes the terms in Δt^order and its square, and its last correction, which bounds the rest."""
    first = np.poly([2**-order])[::-1] / (1 - 2**-order)
    rule = np.convolve(first, np.poly([4**-order])[::-1] / (1 - 4**-order))
    return rule, rule - [0, *first]


def limit_of(tally: Tally, unseen: Unseen) -> Limit:
    if not tally.has_hits:
        return Limit(math.nan, math.inf)
    log_z, missed, least_error = (
        tally.log_z,
        math.log1p(unseen.share),
        math.sqrt(unseen.variance / tally.count),
    )
    if len(log_z) == 1:
        return Limit(float(log_z[0]), max(tally.standard_error(np.ones(1)), least_error), missed=missed)
    offsets, (rule, last) = log_z - log_z[-1], _richardson(0.5 if unseen.barrier else 1)
    correction, (coarse, fine) = float(last @ offsets), np.diff(log_z)
    bias, biased = abs(correction), abs(correction) > 3 * tally.standard_error(last)
    if biased and correction * fine > 0 and not unseen.barrier:
        # The differences shrink by less than half: sum them as a geometric series.
        bias = max(bias, 1.2 * abs(fine / (max(coarse / fine, math.sqrt(2)) - 1) - rule @ offsets))
    # On three nested grids, the rule misplaces a jump by up to 5/3 of the finest step.
    switching = 5 / 3 * unseen.switching
    error = max(tally.standard_error(rule), least_error)
    return Limit(
        float(log_z[-1] + rule @ offsets), error, bias + switching, biased or switching > bias, missed
    )

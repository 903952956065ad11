"""Estimates with intervals wide enough for about one false alarm in 10⁴ reports."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

Z = 4.0
"""Standard errors on each side of an estimate: each end is wrong three times in 10⁵."""

_TAIL = float(special.ndtr(-Z))


@dataclass(frozen=True)
class Estimate:
    """A number, and the interval that holds the true one."""

    value: float
    low: float
    high: float

    @classmethod
    def around(cls, value: float, error: float = 0.0) -> "Estimate":
        return cls(float(value), float(value - error), float(value + error))

    @property
    def error(self) -> float:
        return max(self.value - self.low, self.high - self.value)

    def widened(self, error: float) -> "Estimate":
        return Estimate(self.value, self.low - error, self.high + error)

    def scaled(self, factor: float) -> "Estimate":
        """For a factor above zero."""
        return Estimate(self.value * factor, self.low * factor, self.high * factor)

    def __add__(self, shift: float) -> "Estimate":
        return Estimate(self.value + shift, self.low + shift, self.high + shift)

    def __str__(self) -> str:
        if math.isfinite(self.value) and self.error == math.inf:
            return f"about {self.value:.4g}, with no bound on its error"
        if not (math.isfinite(self.value) and 0 < self.error < math.inf):
            return f"{self.value:.10g}"
        digits = max(0, 1 - math.floor(math.log10(self.error)))
        if digits > 12 or self.error > 1e6:
            return f"{self.value:.12g} ± {self.error:.2g}"
        return f"{self.value:.{digits}f} ± {self.error:.2g}"


@np.errstate(all="ignore")
def mean(samples: np.ndarray) -> Estimate:
    value = samples.mean()
    error = Z * samples.std(ddof=1) / math.sqrt(len(samples)) if np.isfinite(value) else 0.0
    return Estimate.around(value, error)


def positive_mean(samples: np.ndarray) -> Estimate:
    """The mean of samples that are at least 0, where NaN counts as infinite.

    A few huge samples blow up the standard error. Capping them only lowers the mean, so its lower end stays
    valid.
    """
    samples = np.where(np.isnan(samples), np.inf, samples)
    whole = mean(samples)
    caps = np.quantile(samples, [0.5, 0.9, 0.99], method="lower")
    lows = [0.0, whole.low, *(mean(np.minimum(samples, cap)).low for cap in caps)]
    return Estimate(whole.value, float(np.nanmax(lows)), whole.high)


def quantile(samples: np.ndarray, level: float) -> Estimate:
    """A quantile, between order statistics: it needs no moment to exist."""
    reach = Z * math.sqrt(level * (1 - level) / len(samples))
    levels = np.clip([level, level - reach, level + reach], 0, 1)
    return Estimate(*np.quantile(samples, levels, method="nearest").tolist())


def share(hits: np.ndarray) -> Estimate:
    """The probability of an event, with Clopper and Pearson's exact interval."""
    count, size = int(hits.sum()), len(hits)
    low = special.betaincinv(count, size - count + 1, _TAIL) if count else 0.0
    high = special.betaincinv(count + 1, size - count, 1 - _TAIL) if count < size else 1.0
    return Estimate(count / size, float(low), float(high))


def ratio(top: Estimate, bottom: Estimate) -> Estimate:
    """top/bottom, for a top of at least 0 and a bottom above 0 whose errors are not opposed."""
    value = top.value / bottom.value
    up = math.hypot(top.high - top.value, value * (bottom.value - bottom.low))
    down = math.hypot(top.value - top.low, value * (bottom.high - bottom.value))
    return Estimate(value, max(0.0, value - down / bottom.value), value + up / bottom.value)


def largest(estimates: list[Estimate]) -> Estimate:
    """The largest of several quantities. NaN in any of them stays NaN."""
    return Estimate(*np.max([[each.value, each.low, each.high] for each in estimates], axis=0).tolist())

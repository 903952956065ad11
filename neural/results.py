"""The result of `estimate`."""

import math
from dataclasses import dataclass, field, fields
from decimal import Decimal
from typing import Any

from hjb.neural.controls import Control


@dataclass(frozen=True)
class Estimate:
    """An estimate of Z.

    Attributes:
        log_z: NaN when no path has a weight above 0.
        interval: 95% for `log_z`, with `remaining_bias` in it.
        standard_error: Of `log_z`, which is the relative error of the mean.
        relative_error: std(w)/mean(w) of one path of the chain of `steps`.
        reason: Why the interval cannot be trusted. Empty when it is `reliable`.
        within_tolerance: The interval is as narrow as was asked.
        levels: The steps of the coupled chains, or of the one chain.
        time_step_bias: log Z of the chain of `steps`, less `log_z`. It has been removed.
        remaining_bias: A bound on the bias that is left.
        cost: J(u) on the chain of `steps`, an upper bound on its −log Z. `cost_error` is its standard error.
        speed_up: Over plain Monte Carlo to the same standard error, with training and search counted. A rough figure.
        own_terms: `Problem.in_own_terms`, each with the half-width of its interval.
        control: The one given, or the one trained.
    """

    log_z: float
    interval: tuple[float, float]
    standard_error: float
    relative_error: float
    reason: str
    within_tolerance: bool
    steps: int
    levels: tuple[int, ...]
    time_step_bias: float
    remaining_bias: float
    paths: int
    effective_size: float
    pareto_k: float
    cost: float
    cost_error: float
    speed_up: float
    seconds: float
    own_terms: dict[str, tuple[float, float]]
    ranks: int
    control: Control = field(repr=False)

    @property
    def reliable(self) -> bool:
        return not self.reason

    @property
    def z(self) -> float:
        """NaN where a float cannot hold it."""
        return _exp(self.log_z)

    def summary(self) -> dict[str, Any]:
        found = {entry.name: getattr(self, entry.name) for entry in fields(self) if entry.repr}
        return found | {
            "reliable": self.reliable,
            "z": self.z,
            "z_interval": [_exp(end) for end in self.interval],
        }

    def __str__(self) -> str:
        if math.isnan(self.log_z):
            return f"unreliable: {self.reason}"
        low, high = self.interval
        digits = min(10, max(2, 1 - math.floor(math.log10((high - low) / 2 + 1e-10))))
        rows = {
            "log Z": f"{self.log_z:.{digits}f}   95% interval [{low:.{digits}f}, {high:.{digits}f}]",
            "Z": f"{_written(self.log_z, digits)}   95% interval [{_written(low, digits)}, {_written(high, digits)}]",
            **{
                name.replace("_", " "): f"{value:.6g} ± {error:.2g} (95%)"
                for name, (value, error) in self.own_terms.items()
            },
            "relative error": f"{self.relative_error:.3g} per path, {self.standard_error:.2g} of the mean",
            "paths": f"{self.paths:,} ({self.effective_size:,.0f} effective, Pareto k {self.pareto_k:.2f})",
            "time step": f"the chain of {self.steps} steps, with no extrapolation",
            "J(u)": f"{self.cost:.6g} ± {self.cost_error:.2g} at {self.steps} steps (standard error)",
            "time": f"{self.seconds:.1f} s, about {self.speed_up:.2g} times as fast as plain Monte Carlo",
        }
        if len(self.levels) > 1:
            rows["time step"] = (
                f"a bias of {self.time_step_bias:+.2g} at {self.steps} steps is removed by levels of "
                f"{', '.join(map(str, self.levels))}; up to {self.remaining_bias:.1g} is left, and is in the interval"
            )
        if math.isinf(self.cost):
            rows["J(u)"] = "infinite, since some paths end where g is"
        if not math.isfinite(self.speed_up):
            rows["time"] = f"{self.seconds:.1f} s"
        verdict = "reliable" if self.reliable else f"unreliable: {self.reason}"
        if self.reliable and not self.within_tolerance:
            verdict += (
                ", but wider than rtol. Raise seconds or the problem's steps, or give a better control."
            )
        return "\n".join([*(f"{name:<16}{text}" for name, text in rows.items()), verdict])


def _exp(value: float) -> float:
    return math.exp(value) if abs(value) < 700 else math.nan


def _written(logarithm: float, digits: int) -> str:
    """exp(`logarithm`) as text, beyond the range of floats too."""
    if not math.isfinite(logarithm):
        return "0" if logarithm < 0 else "inf"
    exponent, rest = divmod(Decimal(logarithm) / Decimal(10).ln(), 1)
    exponent, rest = (exponent - 1, rest + 1) if rest < 0 else (exponent, rest)
    return f"{10 ** float(rest):.{digits}f}e{int(exponent):+d}"

"""The record of a batch of paths, which is all that a loss sees.

The Euler chain is Xₙ₊₁ = Xₙ + (b + σv)Δt + σΔWₙ, with left endpoints throughout. Along it

    Ỹ = Σ (−f − u·v + ½|u|²)Δt − u·ΔW,        Ỹ − g(X_T) = log dQ/dPᵘ + log Z,

exactly, for the chain's own Q and Z.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

import torch
from torch import Tensor

from hjb.problem import Problem

PER_PATH = (
    "log_weight",
    "sampling_log_weight",
    "work",
    "final_states",
    "pathwise_cost",
    "pathwise_log_weight",
)


def log_ratio(u: Tensor, v: Tensor, increments: Tensor, dt: float) -> Tensor:
    """A step's share of log dP/dPᵘ on a path drawn under v. Sums the last axis, in float64."""
    return (u * ((0.5 * u - v) * dt - increments)).sum(-1, dtype=torch.float64)


def log_mean_exp(values: Tensor) -> Tensor:
    return torch.logsumexp(values, 0) - math.log(len(values))


@dataclass(frozen=True, eq=False)
class Paths:
    """K paths of N steps, drawn under a frozen sampling control v, and scored for the control u.

    A loss may differentiate `log_weight`, `controls` and `y0`, and in a pathwise record also `pathwise_cost` and
    `pathwise_log_weight`.

    Attributes:
        problem: The problem that the paths follow. While training explores, an easier one.
        log_weight: (K,) Ỹ − g(X_T) = log dQ/dPᵘ + log Z, in float64.
        sampling_log_weight: (K,) The same with v for u: the log importance weight of each path.
        work: (K,) W = Σ f Δt + g(X_T).
        final_states: (K, dim) X_T.
        y0: The moment loss's scalar. Its best value is −log Z.
        pathwise_cost: (K,) W + ½Σ|u|²Δt, differentiable through the simulation. Pathwise records only.
        pathwise_log_weight: (K,) `log_weight`, differentiable through the simulation. Pathwise records only.
    """

    problem: Problem
    steps: int
    log_weight: Tensor = field(repr=False)
    sampling_log_weight: Tensor = field(repr=False)
    work: Tensor = field(repr=False)
    final_states: Tensor = field(repr=False)
    fetch: Mapping[str, Callable[[], Tensor]] = field(repr=False)
    y0: Tensor | float = 0.0
    pathwise_cost: Tensor | None = field(default=None, repr=False)
    pathwise_log_weight: Tensor | None = field(default=None, repr=False)
    fetched: dict[str, Tensor] = field(default_factory=dict, repr=False)

    def __len__(self) -> int:
        return len(self.log_weight)

    def per_step(self, name: str) -> Tensor:
        """Most losses read none of the large arrays, so they are laid out on demand."""
        if name not in self.fetched:
            self.fetched[name] = self.fetch[name]()
        return self.fetched[name]

    @property
    def states(self) -> Tensor:
        """(N + 1, K, dim) X₀ to X_T, in float64."""
        return self.per_step("states")

    @property
    def controls(self) -> Tensor:
        """(N, K, m) u(Xₙ, tₙ)."""
        return self.per_step("controls")

    @property
    def sampling_controls(self) -> Tensor:
        """(N, K, m) v(Xₙ, tₙ)."""
        return self.per_step("sampling_controls")

    @property
    def increments(self) -> Tensor:
        """(N, K, m) ΔWₙ, times the noise scale where there is one."""
        return self.per_step("increments")

    @property
    def dt(self) -> float:
        return self.problem.horizon / self.steps

    @property
    def times(self) -> list[float]:
        """t₀ to T."""
        return [n * self.dt for n in range(self.steps)] + [self.problem.horizon]

    @property
    def log_z(self) -> Tensor:
        """This batch's importance sampling estimate of log Z, without gradient."""
        return log_mean_exp(self.sampling_log_weight)

    def select(self, index: Tensor | slice) -> "Paths":
        """Some of the paths, or all in another order."""
        changes = {name: value[index] for name in PER_PATH if (value := getattr(self, name)) is not None}
        fetch = {name: partial(lambda name: self.per_step(name)[:, index], name) for name in self.fetch}
        return replace(self, fetch=fetch, fetched={}, **changes)

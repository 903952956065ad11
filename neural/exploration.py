"""Exploration: a map from a problem to easier ones, along which training walks back to the true one.

Trained on its own paths from u = 0, a control settles in the nearest mode of Q and never learns of the others.
Three changes remove what hides them.

- **Flattening** scales the drift's departure from its value along the noiseless path. That lowers every barrier
  and keeps the transport. Coordinates without noise keep their drift, since it is their only link to the control.
- **Heat** k multiplies the noise by k and divides the costs by k². The density of paths is raised to the power
  1/k², so its modes stay where they are, and paths reach a target that g gives no slope towards.
- **Tempering** divides the costs. Q then splits into its modes gradually, while the control still visits them all.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from hjb.coefficients import Array, Coefficient, Diffusion, namespace
from hjb.problem import Problem


@dataclass(frozen=True)
class Easing:
    """How much easier a problem is made. The default changes nothing."""

    heat: float = 1.0
    flattening: float = 0.0
    tempering: float = 1.0

    def towards_truth(self, level: float) -> "Easing":
        """This easing at `level` 0, and none at `level` 1."""
        # Costs must be whole before barriers rise, or crossing them would stop paying on the way.
        tempered = max(0.0, 1 - (4 if self.flattening else 1) * level)
        return Easing(self.heat ** (1 - level), self.flattening * (1 - level), self.tempering**tempered)


class Factors(NamedTuple):
    """An easing as numbers: b·kept + added[step], σ·heat, and both costs times `cost`."""

    kept: Array
    added: Array
    heat: Any
    cost: Any


class Eased(Problem):
    """`problem` under `factors`. Its control is about the true problem's divided by the heat."""

    def __init__(self, problem: Problem, factors: Factors) -> None:
        vars(self).update(vars(problem), factors=factors)
        dt = problem.horizon / len(factors.added)

        def drift(x: Array, t: float) -> Array:
            kept, added = (
                namespace(x).asarray(part, dtype=x.dtype, device=x.device)
                for part in (factors.kept, factors.added[min(round(t / dt), len(factors.added) - 1)])
            )
            return problem.drift.compact(x, t) * kept + added

        self.drift = replace(problem.drift, compact=drift, uses_time=True)
        self.diffusion = Diffusion(_scaled(problem.diffusion.entries, factors.heat))
        self.running_cost = _scaled(problem.running_cost, factors.cost)
        self.terminal_cost = _scaled(problem.terminal_cost, factors.cost)


def _scaled(coefficient: Coefficient, factor: Any) -> Coefficient:
    """The result never counts as a constant, since `factor` may be a tensor on a GPU that changes in place."""
    if coefficient.is_zero:
        return coefficient
    return replace(coefficient, compact=lambda x, t: coefficient.compact(x, t) * factor, uses_time=True)


def factors_of(problem: Problem, steps: int) -> Factors:
    return getattr(problem, "factors", None) or Factors(
        np.ones(problem.dim), np.zeros((steps, problem.dim)), 1.0, 1.0
    )


class Easer:
    """`easer(easing)` is the easier problem, on the chain of `steps`."""

    def __init__(self, problem: Problem, steps: int) -> None:
        self.problem, dt = problem, problem.horizon / steps
        x, self.transport = problem.start[None].copy(), np.empty((steps, problem.dim))
        with np.errstate(all="ignore"):
            for step in range(steps):
                self.transport[step] = np.nan_to_num(problem.drift(x, step * dt))
                x = x + self.transport[step] * dt
        sigma = problem.diffusion.entries
        probes = (problem.start, 0.0), (1.1 * problem.start + 0.1, 0.37 * problem.horizon)
        self.noisy = np.any([sigma(x[None], t).reshape(problem.dim, -1).any(1) for x, t in probes], 0)

    def __call__(self, easing: Easing) -> Problem:
        if easing == Easing():
            return self.problem
        removed, cost = easing.flattening * self.noisy, 1 / (easing.tempering * easing.heat**2)
        return Eased(
            self.problem, Factors(1.0 - removed, removed * self.transport, float(easing.heat), float(cost))
        )

"""Exploration: a map from a problem to easier ones, along which training walks back to the true one.

Trained on its own paths from u = 0, a control settles in the nearest mode of Q and never learns of the others.
Two changes remove what hides them.

- **Flattening** scales the drift's departure from its value along the noiseless path. That lowers every barrier
  and keeps the transport. Coordinates without noise keep their drift, since it is their only link to the control.
- **Heat** k multiplies the noise by k and divides the costs by k². The density of paths is raised to the power
  1/k², so its modes stay where they are, and paths reach a target that g gives no slope towards.
"""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hjb.coefficients import Array, Coefficient, Diffusion, namespace
from hjb.problem import Problem


@dataclass(frozen=True)
class Easing:
    """How much easier a problem is made. The default changes nothing."""

    heat: float = 1.0
    flattening: float = 0.0

    def towards_truth(self, level: float) -> "Easing":
        """This easing at `level` 0, and none at `level` 1."""
        return Easing(self.heat ** (1 - level), self.flattening * (1 - level))


class Easer:
    """`easer(easing)` is the easier problem. Its control is the true problem's divided by the heat."""

    def __init__(self, problem: Problem, steps: int) -> None:
        self.problem, self.dt = problem, problem.horizon / steps
        x, drifts = problem.start[None].copy(), []
        with np.errstate(all="ignore"):
            for step in range(steps):
                drifts.append(np.nan_to_num(problem.drift(x, step * self.dt)))
                x = x + drifts[-1] * self.dt
        self.transport = np.array(drifts)
        sigma = problem.diffusion.entries
        probes = (problem.start, 0.0), (1.1 * problem.start + 0.1, 0.37 * problem.horizon)
        self.noisy = np.any([sigma(x[None], t).reshape(problem.dim, -1).any(1) for x, t in probes], 0)[None]

    def __call__(self, easing: Easing) -> Problem:
        if easing == Easing():
            return self.problem
        eased = copy.copy(self.problem)
        if easing.flattening:
            eased.drift = replace(eased.drift, compact=self._flattened(easing.flattening), uses_time=True)
        if easing.heat != 1:
            eased.diffusion = Diffusion(_scaled(eased.diffusion.entries, easing.heat))
            eased.running_cost = _scaled(eased.running_cost, easing.heat**-2)
            eased.terminal_cost = _scaled(eased.terminal_cost, easing.heat**-2)
        return eased

    def _flattened(self, flattening: float) -> Callable[[Array, Any], Array]:
        kept, added = 1 - flattening * self.noisy, flattening * self.noisy * self.transport

        def drift(x: Array, t: float) -> Array:
            factor, term = (namespace(x).asarray(a, dtype=x.dtype, device=x.device) for a in (kept, added[round(t / self.dt)]))
            return self.problem.drift.compact(x, t) * factor + term

        return drift


def _scaled(coefficient: Coefficient, factor: float) -> Coefficient:
    return replace(coefficient, compact=lambda x, t: coefficient.compact(x, t) * factor)

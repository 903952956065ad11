"""Coefficients that jump in time. A chain's error then depends on where the jump falls between its steps, which no
extrapolation can remove, so its effect is measured and bounded."""

import copy
from dataclasses import replace

import numpy as np

from hjb.coefficients import Coefficient, Diffusion
from hjb.problem import Problem


@np.errstate(all="ignore")
def switching_steps(problem: Problem, steps: int, states: np.ndarray) -> list[int]:
    """The steps in which b, σ or f jumps at any of `states`, but for jumps at the end of every fourth step."""
    dt, found = problem.horizon / steps, set()
    for coefficient in problem.drift, problem.diffusion.entries, problem.running_cost:
        if not coefficient.uses_time:
            continue
        before, changes = np.nan_to_num(coefficient.compact(states, 0.0), posinf=1e100), np.zeros(steps + 2)
        for step in range(steps):
            after = np.nan_to_num(coefficient.compact(states, (step + 1 - 1e-9) * dt), posinf=1e100)
            change = np.abs(after - before).sum()
            changes[step + 1] = change if change > 1e-6 * np.abs(after).sum() else 0
            on_all_grids = step % 4 == 3 and step + 1 < steps
            before = (
                np.nan_to_num(coefficient.compact(states, (step + 1) * dt), posinf=1e100)
                if on_all_grids
                else after
            )
        found |= set(np.flatnonzero(changes[1:-1] > 3 * np.maximum(changes[:-2], changes[2:])).tolist())
    return sorted(found)


def switched_early(problem: Problem, steps: int, step: int) -> Problem:
    """`problem`, but the given step takes its coefficients from its end. A jump in it thus comes one step sooner."""
    dt, early = problem.horizon / steps, copy.copy(problem)

    def moved(given: Coefficient) -> Coefficient:
        def compact(x: np.ndarray, t: float) -> np.ndarray:
            return given.compact(x, t + (1 - 1e-9) * dt if round(float(t) / dt) == step else t)

        return replace(given, compact=compact) if given.uses_time else given

    early.drift, early.running_cost = moved(problem.drift), moved(problem.running_cost)
    early.diffusion = Diffusion(moved(problem.diffusion.entries))
    return early

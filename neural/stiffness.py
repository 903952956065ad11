"""Chooses the number of Euler steps from how fast the dynamics change along trial paths."""

import math

import numpy as np

from hjb.errors import whole_number
from hjb.problem import MAX_STEPS, Problem, check_problem

FEWEST, MOST = 100, 20_000
_MOST_FOR_LANDING = 1000
_TRIAL_PATHS = 64
_STEPS_PER_RELAXATION = 4


def steps_for(problem: Problem, control: object = None, steps: int | None = None) -> int:
    """`steps` if given, else what `control` was trained on, else the problem's, else from its stiffness."""
    check_problem(problem)
    if steps is not None:
        return whole_number("steps", steps, 1, MAX_STEPS)
    return getattr(control, "trained_steps", None) or problem.steps or _from_stiffness(problem)


def _from_stiffness(problem: Problem) -> int:
    steps = FEWEST
    while steps < MOST:
        needed = _STEPS_PER_RELAXATION * problem.horizon * _fastest_rate(problem, steps)
        if needed <= steps:
            break
        # An unstable chain overstates its own stiffness, so grow with caution.
        steps = min(MOST, 4 * steps, 50 * math.ceil(min(needed, MOST) / 50))
    return steps


@np.errstate(all="ignore")
def _fastest_rate(problem: Problem, steps: int) -> float:
    """An upper quantile of the spectral radius of ∇b, plus |∇σ|², or else of σᵀ∇²gσ, on uncontrolled paths.

    Infinite if they explode.
    """
    random, dt = np.random.default_rng(0), problem.horizon / steps
    x = np.tile(problem.start, (_TRIAL_PATHS, 1))
    rates = []
    for n in range(steps):
        t, dw = n * dt, random.standard_normal((_TRIAL_PATHS, problem.noise_dim))
        drift, kick = problem.drift(x, t), problem.diffusion.times(x, t, dw)
        if n % (steps // 25) == 0:
            size = (
                0.1 * np.sqrt(dt * (kick**2).sum(1, keepdims=True).mean()) + 1e-9 * np.abs(x).max() + 1e-300
            )
            direction, growth = kick + 1e-3 * size * random.standard_normal(x.shape), []
            direction = size * direction / np.linalg.norm(direction, axis=1, keepdims=True)
            noise_rate = ((problem.diffusion.times(x + direction, t, dw) - kick) ** 2).sum(1) / size**2
            for _ in range(6):  # power iteration; the last two average over an oscillation
                direction = problem.drift(x + direction, t) - drift
                growth.append(np.linalg.norm(direction, axis=1) / size + 1e-300)
                direction = direction / growth[-1][:, None]
            rates.append(np.sqrt(growth[-1] * growth[-2]) + noise_rate)
        x = x + drift * dt + kick * dt**0.5
    found = np.nan_to_num(rates, nan=1e300, posinf=1e300)
    if not np.isfinite(x).all():
        return math.inf
    # The last steps must fit inside the valley of g, or no control could land in it.
    above, middle, below = (problem.terminal_cost(x + side * kick * dt**0.5) for side in (1, 0, -1))
    bend = np.median(np.nan_to_num(above + below - 2 * middle, posinf=0, neginf=0)) / (dt * problem.noise_dim)
    landing = min(bend, _MOST_FOR_LANDING / _STEPS_PER_RELAXATION / problem.horizon)
    return float(max(np.quantile(found, 0.7, axis=1).max(), landing))

"""Problem 4 on the chain, where it is exact: u*Δt is the mean of Q's step.

One step of Q has the density exp(Vₙ − Vₙ₊₁ − fΔt) against one of P. Weighting single steps, not whole paths,
keeps the weights near 1 in any dimension.
"""

from functools import partial

import numpy as np
import torch

from hjb.neural.streams import Stream
from hjb.problem import Problem
from hjb.validation.checks import Check, Claim, Sample, settle
from hjb.validation.panels import Panel, Series
from hjb.validation.statistics import mean
from hjb.validation.truth import Field
from hjb.validation.walks import Walk, affordable, at_start, dot, step_gain

MEAN_STEP = Claim(
    "problem-4-step",
    "On the chain, conditioning shifts the noise of each step by u*Δt on average.",
    "Q's mean step less u*Δt, along u* and relative to it",
)

_PATHS = 512
_TOLERANCE = 0.03
_FLOOR = 1e-2


def check_conditioning(problem: Problem, field: Field, seed: int) -> list[Check]:
    steps = field.solution.steps
    assert steps is not None
    draw = partial(_draw, problem, field, steps, seed)
    return settle(draw, partial(_judge, problem, field), affordable(problem, _PATHS, steps, 128))[0]


@torch.no_grad()
def _draw(problem: Problem, field: Field, steps: int, seed: int, index: int) -> Sample:
    walk = Walk(
        problem, field.control, at_start(problem, _PATHS), steps, Stream.of(seed, "conditioning", index)
    )
    value, shifts, energies = field.known_value(walk.starts, 0.0), [], []
    for n, (_, step) in enumerate(walk):
        x, u = step.next_state, step.control
        following = problem.terminal_cost(x) if n == steps - 1 else field.known_value(x, (n + 1) * walk.dt)
        excess = (value - following + step_gain(step, u, walk.dt)).expm1()  # dQ/dP^u* − 1, for this step
        shifts.append(torch.where(excess.isfinite(), excess * dot(u, step.increment), 0))
        energies.append(dot(u, u).mean() * walk.dt)
        value = following
    by_step = torch.stack(shifts)
    profile = torch.stack([by_step.mean(1), torch.stack(energies)])
    return {"shift": by_step.sum(0).numpy(), "profile": profile[None].numpy()}


def _judge(problem: Problem, field: Field, sample: Sample) -> list[Check]:
    shift, energy = sample["profile"].mean(0).cumsum(1)
    times = np.linspace(0, problem.horizon, len(shift) + 1)[1:]
    series = [Series("u*", times, energy, "line", 1), Series("Q", times, energy + shift, "dashed", 0)]
    panel = Panel("Mean steps along u*, summed", "t", "Σ u*·(mean step)", series)
    found = mean(sample["shift"]).scaled(1 / (energy[-1] + _FLOOR))
    return [MEAN_STEP.judge(found, _TOLERANCE, f"chain, {len(sample['shift']):,} paths; {field}", [panel])]

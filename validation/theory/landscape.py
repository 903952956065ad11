"""Proposition 6: away from u*, relative entropy always has a slope.

For a field ψ of constant length with ∫|ψ|²dt = 1, the relative entropy of u* + δψ is exactly ½δ², however ψ
depends on x. Its derivative along ψ is then δ, and vanishes at u* alone.
"""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from hjb.neural.streams import Stream
from hjb.validation.checks import Check, Claim, Sample, settle
from hjb.validation.panels import Panel, Series
from hjb.validation.statistics import Estimate, largest, mean
from hjb.validation.theory.window import Window
from hjb.validation.walks import Walk, affordable, at_start, dot

SLOPE = Claim(
    "proposition-6",
    "Relative entropy is stationary at u* alone: at a distance δ from it, along u*/|u*|, its slope is δ.",
    "largest relative error of the slope at δ = ±1 and ±2; it would be 1 at a second stationary point",
)

_DISTANCES = np.array([-2.0, -1.0, 1.0, 2.0])
_PATHS = 768


def check_landscape(window: Window, steps: int, seed: int) -> list[Check]:
    most = affordable(window.problem, _PATHS * len(_DISTANCES), steps, 16)
    return settle(partial(_draw, window, steps, seed), partial(_judge, window, steps), most)[0]


@torch.no_grad()
def _draw(window: Window, steps: int, seed: int, index: int) -> Sample:
    problem, distances = window.problem, torch.tensor(_DISTANCES).repeat(_PATHS)[:, None]
    direction = [torch.empty(0)]

    def control(x: Tensor, t: float) -> Tensor:
        optimal = window.field.control(x, t)
        along = optimal + 1e-6 / problem.horizon**0.5  # where u* is zero, any direction serves
        direction[0] = along / (along.norm(dim=1, keepdim=True) * problem.horizon**0.5)
        return optimal + distances * direction[0]

    walk = Walk(
        problem, control, at_start(problem, len(distances)), steps, Stream.of(seed, "landscape", index)
    )
    score = torch.zeros(len(distances), dtype=torch.float64)
    for _, step in walk:
        score += dot(direction[0], step.increment)
    return {"log_weight": walk.log_weight.view(_PATHS, -1).numpy(), "score": score.view(_PATHS, -1).numpy()}


@np.errstate(all="ignore")
def _judge(window: Window, steps: int, sample: Sample) -> list[Check]:
    # By Proposition 4 the slope is half that of log-variance, whose estimator has light tails.
    log_weight, score = sample["log_weight"], sample["score"]
    # E(∫ψ·dW)² is 1, so δ times its excess is a control variate.
    terms = (log_weight.mean(0) - log_weight) * score - _DISTANCES * (score**2 - 1)
    slopes = [mean(column) for column in terms.T]
    errors = [
        Estimate.around(abs(slope.value / distance - 1), slope.error / abs(distance))
        for slope, distance in zip(slopes, _DISTANCES, strict=True)
    ]
    series = [
        Series("δ", _DISTANCES, _DISTANCES, "line", 1),
        Series("measured", _DISTANCES, [slope.value for slope in slopes], "dots", 0),
    ]
    panel = Panel("Slope of relative entropy", "distance δ from u*", "slope", series)
    evidence = window.evidence(f"chain of {steps:,} steps, {len(terms):,} paths at each distance")
    return [SLOPE.judge(largest(errors), 0.5, evidence, [panel])]

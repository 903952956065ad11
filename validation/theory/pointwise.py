"""The reference against the differential equations, by central differences at states that u* visits."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from hjb.validation.checks import Check, Claim
from hjb.validation.panels import Panel, Series
from hjb.validation.statistics import Estimate, positive_mean
from hjb.validation.theory.window import Window

PDE = Claim(
    "problem-2",
    "V solves the HJB equation (5a): ∂ₜV + LV − ½|σᵀ∇V|² + f = 0.",
    "mean size of the residual, relative to that of the four terms",
)
SLOPE = Claim(
    "equation-12-gradient",
    "The optimal control is u* = −σᵀ∇V: (12).",
    "mean size of u* + σᵀ∇V, relative to that of u*",
)
CLAIMS = PDE, SLOPE

_TOLERANCE = 0.02
_FLOOR = 1e-2  # of V, over the whole horizon: a problem with less at stake has no digits to compare
_POINTS = 200_000


@torch.no_grad()
def check_pointwise(window: Window) -> list[Check]:
    problem = window.problem
    count = max(16, min(256, _POINTS // (problem.dim * problem.noise_dim)))
    delta = problem.horizon / window.steps / 16
    coarse, fine = (
        np.array([_defects(window, x[:count], t, width).numpy() for t, x in window.snapshots])
        for width in (4 * delta, delta)
    )  # (times, claims, defect and size, paths)
    times = [t for t, _ in window.snapshots]
    known = np.isfinite(coarse + fine).all((1, 2))
    if known.mean() < 0.5:
        return [
            claim.undecided("The reference does not cover the paths of its own control.") for claim in CLAIMS
        ]
    evidence = window.evidence(f"central differences at {known.sum():,} states on paths of u*")
    checks = []
    for row, (claim, unit) in enumerate(zip(CLAIMS, (problem.horizon, problem.horizon**0.5), strict=True)):
        (before, _), (defect, size) = (
            np.where(known, each[:, row].swapaxes(0, 1), 0) for each in (coarse, fine)
        )
        scale = size.mean() + _FLOOR / unit
        found: Estimate = positive_mean(defect.mean(0)).scaled(1 / scale)
        # Whatever goes away with a finer difference is the difference's own error.
        found = replace(found, low=max(0.0, found.low - max(0.0, before.mean() / scale - found.value)))
        series = [Series("", times, defect.mean(1) / scale + 1e-17)]
        panel = Panel("Defect along the optimal paths", "t", "relative defect", series, "y", _TOLERANCE)
        checks.append(claim.judge(found, _TOLERANCE, evidence, [panel]))
    return checks


def _defects(window: Window, x: Tensor, t: float, delta: float) -> Tensor:
    """(2, 2, K) For each claim its defect and the size of its terms, from differences over a time `delta`."""
    problem, value = window.problem, window.field.known_value
    columns = problem.diffusion(x, t).permute(2, 0, 1) * delta**0.5  # (m, K, dim)
    ahead, behind = (value((x + sign * columns).flatten(0, 1), t).view(len(columns), -1) for sign in (1, -1))
    slope = ((ahead - behind) / (2 * delta**0.5)).T  # σᵀ∇V
    drift = problem.drift(x, t) * delta
    terms = torch.stack(
        [
            (value(x + drift, t + delta) - value(x - drift, t - delta)) / (2 * delta),  # ∂ₜV + b·∇V
            (ahead + behind - 2 * value(x, t)).sum(0) / (2 * delta),
            -0.5 * slope.square().sum(1),
            problem.running_cost(x, t),
        ]
    )
    u = window.field.control(x, t)
    pairs = (terms.sum(0).abs(), terms.abs().sum(0)), ((u + slope).norm(dim=1), u.norm(dim=1))
    return torch.stack([torch.stack(pair) for pair in pairs])

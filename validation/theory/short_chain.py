"""Identities between expectations, free of sampling error.

Monte Carlo cannot tell these from near misses, since pathwise gradients and weights have heavy tails. So they
are taken on the first three steps of the problem's chain, with the noise along one random direction and on a
Gauss–Hermite grid. That is a control problem in its own right, in any dimension.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from hjb import neural
from hjb.neural import Paths
from hjb.neural.streams import Stream
from hjb.problem import Problem
from hjb.validation.checks import Check, Claim
from hjb.validation.panels import Panel, Series
from hjb.validation.statistics import Estimate
from hjb.validation.theory.probe import Probe, gradient, parameters, unit_vector
from hjb.validation.walks import cost_from, variant

_MEASURE = "largest difference between the two sides over five controls, relative to their size"
SIDES = {
    Claim("problem-5-identity", "Importance sampling is unbiased under every control: (10).", _MEASURE): (
        "Z without control",
        "Z under u",
    ),
    Claim(
        "proposition-1",
        "The relative entropy KL(Pᵘ | Q) is J(u) + log Z: (16), with its sign mended.",
        _MEASURE,
    ): ("KL(Pᵘ | Q)", "J(u) + log Z"),
    Claim(
        "proposition-3",
        "At v = u the variance loss is the variance of the importance weight over Z²: (20).",
        _MEASURE,
    ): ("Var dQ/dPᵘ", "Var(weight)/Z²"),
    Claim(
        "proposition-4",
        "At v = u, half the gradient of log-variance is the pathwise gradient of relative entropy: (21).",
        _MEASURE,
    ): ("∇ relative entropy", "½∇ log-variance"),
    Claim(
        "proposition-5",
        "At v = u the moment loss has the gradient of log-variance, whatever y₀: (22).",
        _MEASURE,
    ): ("∇ log-variance", "∇ moment"),
}

STEPS = 3
_ORDERS = 11, 14
_AMPLITUDES = np.linspace(-0.6, 0.6, 5)
_TOLERANCE = 1e-3
_CONVERGED = 1e-5
_SPREAD = 0.2  # of the work W, so that the grid can integrate exp(−2W)


def hermite_grid(order: int, steps: int) -> tuple[Tensor, Tensor]:
    """Standard normal nodes (steps, orderˢᵗᵉᵖˢ), and their weights."""
    nodes, weights = map(torch.tensor, np.polynomial.hermite_e.hermegauss(order))
    index = torch.cartesian_prod(*[torch.arange(order)] * steps).reshape(-1, steps).T
    return nodes[index], (weights / weights.sum())[index].prod(0)


def check_short_chain(problem: Problem, steps: int, seed: int) -> list[Check]:
    direction = unit_vector(Stream.of(seed, "short chain").numpy(), problem.noise_dim)
    checks = [
        claim.skip("Quadrature needs smooth coefficients, and these are not, near the start.")
        for claim in SIDES
    ]
    for short, costs in _short_problems(variant(problem, horizon=STEPS * problem.horizon / steps), direction):
        rough, fine = ([_sides(short, direction, order, size) for size in _AMPLITUDES] for order in _ORDERS)
        evidence = (
            f"chain of {STEPS} steps with {costs}, {_ORDERS[-1] ** STEPS:,} quadrature nodes; no reference"
        )
        for index, (claim, labels) in enumerate(SIDES.items()):
            before, sides = (np.array([each[index] for each in sweep]) for sweep in (rough, fine))
            size = np.abs(sides).max()
            error = np.abs(sides - before).max() / size
            if checks[index].verdict == "skipped" and error < _CONVERGED:
                defect = Estimate.around(np.abs(sides[:, 0] - sides[:, 1]).max() / size, error)
                series = [
                    Series(labels[0], _AMPLITUDES, sides[:, 0, 0], "line", 1),
                    Series(labels[1], _AMPLITUDES, sides[:, 1, 0], "dots", 0),
                ]
                panel = Panel("Both sides, for five controls", "strength of the control", "", series)
                checks[index] = claim.judge(defect, _TOLERANCE, evidence, [panel])
        if all(check.verdict != "skipped" for check in checks):
            break
    return checks


def _short_problems(short: Problem, direction: np.ndarray) -> Iterator[tuple[Problem, str]]:
    """With the problem's own costs, scaled down; then, in case those are not smooth, with smooth ones."""
    nothing = Probe(short, direction, parameters(0, 0, 0))
    paths, weights = _on_grid(short, nothing, direction, _ORDERS[0])
    if paths.work.isfinite().all():
        centre = float(weights @ paths.work)
        scale = _SPREAD / max(_SPREAD, float(_variance(paths.work, weights)) ** 0.5)
        running = cost_from(lambda x, t: scale * short.running_cost(x, t))
        terminal = cost_from(lambda x, t: scale * (short.terminal_cost(x) - centre))
        yield variant(short, running_cost=running, terminal_cost=terminal), "the problem's costs, scaled"
    smooth = cost_from(lambda x, t: _SPREAD * (nothing.distance(x) + 1).sin())
    yield variant(short, running_cost=0, terminal_cost=smooth), "a smooth stand-in for the costs"


def _on_grid(
    problem: Problem, u: Probe, direction: np.ndarray, order: int, **options: object
) -> tuple[Paths, Tensor]:
    nodes, weights = hermite_grid(order, STEPS)
    noise = nodes[:, :, None] * torch.tensor(direction)
    return neural.simulate(problem, u, noise=noise, **options), weights  # type: ignore[arg-type]


def _variance(values: Tensor, weights: Tensor) -> Tensor:
    return weights @ (values - weights @ values).square()


def _sides(problem: Problem, direction: np.ndarray, order: int, size: float) -> list[np.ndarray]:
    """For each claim, its two sides as the rows of an array."""
    u = Probe(problem, direction, parameters(size, 0.5 * size + 0.1, -0.2))
    nothing = Probe(problem, direction, parameters(0, 0, 0))
    own, weights = _on_grid(problem, u, direction, order)
    with torch.no_grad():
        free, _ = _on_grid(problem, u, direction, order, sampling_control=nothing)
        z = weights @ (-free.work).exp()
        log_ratio = free.log_weight - z.log()  # log dQ/dPᵘ on paths without control
        under_u = weights * (-free.log_weight - free.work).exp()  # their weights under Pᵘ
        weight = own.sampling_log_weight.exp()
        cost = own.work + 0.5 * own.dt * own.controls.square().sum((0, 2))
        values = [
            (z, weights @ weight),
            (-under_u @ log_ratio, weights @ cost + z.log()),
            (under_u @ log_ratio.expm1().square(), _variance(weight, weights) / z**2),
        ]
    log_variance = gradient(_variance(own.log_weight, weights), u)
    moments = [gradient(weights @ (y0 + own.log_weight).square(), u) for y0 in (-10.0, 0.0, 3.0)]
    return [
        *(np.array([[float(left)], [float(right)]]) for left, right in values),
        np.array([_pathwise_gradient(problem, u, direction, order), log_variance / 2]),
        np.array([np.tile(log_variance, len(moments)), np.concatenate(moments)]),
    ]


def _pathwise_gradient(problem: Problem, u: Probe, direction: np.ndarray, order: int) -> np.ndarray:
    """NaN where a user's function hides its derivative from autograd, which leaves Proposition 4 untested."""
    try:
        paths, weights = _on_grid(problem, u, direction, order, pathwise=True)
    except RuntimeError:
        return np.full(3, np.nan)
    x = paths.states[-2].clone().requires_grad_()
    for coefficient in (
        problem.drift,
        problem.diffusion.entries,
        problem.running_cost,
        problem.terminal_cost,
    ):
        if not (values := coefficient(x, 0.0)).requires_grad and (values != values[0]).any():
            return np.full(3, np.nan)
    return gradient(neural.losses.relative_entropy(_weighted(paths, weights)), u)


def _weighted(paths: Paths, weights: Tensor) -> Paths:
    """The record whose plain mean cost is the quadrature's."""
    assert paths.pathwise_cost is not None
    return replace(paths, pathwise_cost=paths.pathwise_cost * weights * len(weights))

"""The backward SDE along sampled paths, on finer and finer chains.

Y starts at V(x₀, 0) and follows (17b) with u*. The residual V(Xₜ, t) − Yₜ is of order √Δt, which would hide a
control that is a tenth off. Its leading term ½(ΔWᵀHΔW − Δt·tr H), H = σᵀ∇²Vσ, has mean zero and is known:
without it the residual is of order Δt.
"""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from hjb.neural.streams import Stream
from hjb.validation.checks import Check, Claim
from hjb.validation.panels import Panel, Series
from hjb.validation.statistics import Estimate, mean, positive_mean
from hjb.validation.theory.window import Window
from hjb.validation.walks import BUDGET, Walk, at_start, dot, step_gain

_MEASURE = "mean square of V − Y at the end, less its second-order noise and its bias of order Δt"
SAMPLED_UNDER = {
    Claim(
        "equation-12", "Along the optimal paths, Y with Z = −u* stays on V and ends at g: (12).", _MEASURE
    ): 1.0,
    Claim(
        "problem-3", "Y = V and Z = −u* solve the backward SDE (7b) along paths without control.", _MEASURE
    ): 0.0,
    Claim(
        "problem-3-generalised",
        "Y = V and u* solve the general form (17b) along paths of v = u*/2.",
        _MEASURE,
    ): 0.5,
}
"""Each claim, and its sampling control v as a multiple of u*."""

COST = Claim(
    "problem-1",
    "The cost of u* is the value: J(u*) = V(x₀, 0) = −log Z.",
    "J(u*) − V(x₀, 0), extrapolated to Δt = 0, with the martingale terms as control variates",
)
CLAIMS = (COST, *SAMPLED_UNDER)

_RELATIVE = 0.05**2  # of E∫|u*|²: what a control that is 5% off leaves behind
_FLOOR = 1e-4
_HALVINGS = 5
_PROBES = 12
_FAR = 100


@dataclass(frozen=True)
class Level:
    """One chain. Arrays have a row for each sampling control, and a column for each path.

    Attributes:
        raw: V − Y at the end.
        residual: The same, less its second-order noise.
        energy: ∫|u*|²dt.
        known: The share of steps at which V is known and u* is not vast. The others are left out.
    """

    steps: int
    raw: np.ndarray
    residual: np.ndarray
    energy: np.ndarray
    known: np.ndarray


def check_backward(window: Window, seed: int) -> tuple[list[Check], list[Level]]:
    """Halves the step until every residual is within its tolerance, or it is clear that one never will be."""
    problem = window.problem
    paths = int(np.clip(1024 // problem.noise_dim, 96, 256))
    numbers = len(SAMPLED_UNDER) * paths * problem.dim * (2 * min(problem.noise_dim, _PROBES) + 3)
    levels = [_level(window, window.steps, paths, seed)]
    while True:
        levels.append(_level(window, 2 * levels[-1].steps, paths, seed))
        checks = _judge(window, levels)
        verdicts = {check.verdict for check in checks}
        spent = len(levels) > _HALVINGS or numbers * levels[-1].steps > BUDGET
        # Two coarse chains can agree by chance, so a failure must last through three halvings.
        if spent or verdicts <= {"pass", "skipped"} or ("fail" in verdicts and len(levels) > 3):
            return checks, levels


@torch.no_grad()
def _level(window: Window, steps: int, paths: int, seed: int) -> Level:
    problem, field, stream = window.problem, window.field, Stream.of(seed, "backward", steps)
    shares = torch.tensor(list(SAMPLED_UNDER.values())).repeat_interleave(paths)[:, None]
    optimal, random = [torch.empty(0)], stream.numpy()

    # Unstable paths without control run to where V is vast, and so is the error of any affordable step.
    usual = max(float(field.control(x, t).square().sum(1).mean()) for t, x in window.snapshots)
    far = _FAR * (usual + 1 / problem.horizon)

    def sampling_control(x: Tensor, t: float) -> Tensor:
        optimal[0] = field.control(x, t)
        return shares * optimal[0]

    walk = Walk(problem, sampling_control, at_start(problem, len(shares)), steps, stream)
    totals, value = torch.zeros(4, len(shares), dtype=torch.float64), field.known_value(walk.starts, 0.0)
    for n, (t, step) in enumerate(walk):
        following = field.known_value(step.next_state, min((n + 1) * walk.dt, problem.horizon))
        if n == steps - 1:
            following = torch.where(following.isnan(), following, problem.terminal_cost(step.next_state))
        raw = following - value - step_gain(step, optimal[0], walk.dt)
        residual = raw - _second_order(window, step.state, t, value, step.increment, walk.dt, random)
        terms = torch.stack(
            [raw, residual, dot(optimal[0], optimal[0]) * walk.dt, torch.full_like(raw, 1 / steps)]
        )
        near = (shares[:, 0] == 1) | (dot(optimal[0], optimal[0]) <= far)
        totals += torch.where(residual.isfinite() & near, terms, 0)
        value = following
    return Level(steps, *totals.view(4, len(SAMPLED_UNDER), paths).numpy())


def _second_order(
    window: Window,
    x: Tensor,
    t: float,
    value: Tensor,
    increment: Tensor,
    dt: float,
    random: np.random.Generator,
) -> Tensor:
    """½(ΔWᵀHΔW − Δt·tr H) from second differences of V. For a large m, random signs give the trace."""
    size = increment.shape[1]
    if size <= _PROBES:
        probes, weight = np.eye(size) * (3 * dt) ** 0.5, 1 / 3  # √3 also matches the fourth moment
    else:
        probes, weight = random.choice([-1.0, 1.0], (_PROBES, size)) * dt**0.5, 1 / _PROBES
    pushes = [increment, *(probe.expand_as(increment) for probe in torch.tensor(probes))]
    kicks = torch.stack([window.problem.diffusion.times(x, t, push) for push in pushes])
    around = window.field.known_value(torch.cat([x + kicks, x - kicks]).flatten(0, 1), t)
    bends = around.view(2, len(kicks), -1).mean(0) - value
    return bends[0] - weight * bends[1:].sum(0)


def _judge(window: Window, levels: list[Level]) -> list[Check]:
    coarse, fine = levels[-2:]
    steps, paths = [level.steps for level in levels], fine.raw.shape[1]
    evidence = window.evidence(
        f"SDE as the limit of chains of {steps[0]} to {steps[-1]:,} steps, {paths} paths each"
    )
    bias = coarse.residual.mean(1) - fine.residual.mean(
        1
    )  # of order Δt, so this much is left in the finer chain
    energy = fine.energy.mean(1)
    tolerances = _RELATIVE * np.maximum(energy, energy[0]) + _FLOOR
    checks = [_cost(levels, tolerances[0] ** 0.5, evidence)]
    for row, claim in enumerate(SAMPLED_UNDER):
        if (known := fine.known[row].mean()) < 0.1:
            checks.append(
                claim.skip(f"These paths leave the reference's reach after {known:.0%} of their steps.")
            )
            continue
        found = positive_mean((fine.residual[row] - bias[row]) ** 2)
        squares = [np.mean(level.residual[row] ** 2) for level in levels]
        if len(levels) < 3 or squares[-1] < 0.5 * squares[-3]:
            found = replace(found, low=0.0)  # it is still falling, so its limit may be anything below
        series = [
            Series("raw", steps, [np.mean(level.raw[row] ** 2) + 1e-34 for level in levels], "marked", -1),
            Series("less second-order noise", steps, np.add(squares, 1e-34), "marked", 0),
            Series("and less its bias", steps[-1:], [found.value + 1e-34], "dots", 1),
        ]
        panel = Panel("Residual of the backward SDE", "steps", "mean square", series, "xy", tolerances[row])
        note = (
            ""
            if known > 0.995
            else f"{1 - known:.0%} of the steps lie beyond the reference's reach, and are left out."
        )
        checks.append(claim.judge(found, tolerances[row], evidence, [panel], note))
    return checks


def _cost(levels: list[Level], tolerance: float, evidence: str) -> Check:
    """Under v = u*, the residual is the path's cost less V(x₀, 0), plus terms of mean zero."""
    coarse, fine = levels[-2].residual[0], levels[-1].residual[0]
    gaps = [mean(level.residual[0]) for level in levels]
    # The extrapolation is taken to be good to a quarter of the distance that it bridges.
    found: Estimate = mean(2 * fine - coarse).widened(abs(gaps[-1].value - gaps[-2].value) / 4)
    widths = [1 / level.steps for level in levels]
    band = [gap.low for gap in gaps], [gap.high for gap in gaps]
    series = [
        Series("chains", widths, [gap.value for gap in gaps], "marked", 0, band),
        Series("limit", [0, widths[-1]], [found.value, gaps[-1].value], "dashed", 1),
    ]
    panel = Panel("Cost of u* above the value", "Δt/T", "J(u*) − V", series, limit=tolerance)
    return COST.judge(found, tolerance, evidence, [panel])

"""The Euler chain in plain torch: any control, any device, and differentiable."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from hjb.neural.detours import Detours
from hjb.neural.paths import Paths, log_ratio
from hjb.problem import Problem

Proposal = Callable[[Tensor, float], tuple[Tensor, Tensor | None]]
"""Maps (x, t) to the control and the logarithm of the noise scale, or None for none."""


@dataclass(frozen=True)
class Step:
    """One step of all paths: from `state` under `sampling_control` and `increment` to `next_state`."""

    state: Tensor
    control: Tensor
    log_scale: Tensor | None
    sampling_control: Tensor
    increment: Tensor
    running_cost: Tensor | None
    next_state: Tensor


def walk(
    problem: Problem,
    proposal: Proposal,
    start: Tensor,
    normals: Iterable[Tensor],
    steps: int,
    *,
    sampling_control: Callable[[Tensor, float], Tensor] | None = None,
    detours: Detours | None = None,
    pathwise: bool = False,
) -> Iterator[Step]:
    """Xₙ₊₁ = Xₙ + bΔt + σ(vΔt + sΔWₙ). Unless `pathwise`, v and the states are frozen."""
    dt, x = problem.horizon / steps, start
    has_cost, has_drift = not problem.running_cost.is_zero, not problem.drift.is_zero
    for n, normal in enumerate(normals):
        t = n * dt
        u, log_scale = proposal(x, t)
        with torch.set_grad_enabled(pathwise):
            v = sampling_control(x, t) if sampling_control else u if pathwise else u.detach()
            v = detours.steer(v, n) if detours else v
            increment = normal * (dt**0.5 if log_scale is None else dt**0.5 * log_scale.exp())
            following = x + problem.diffusion.times(x, t, torch.add(increment, v, alpha=dt).to(x.dtype))
            if has_drift:
                following = torch.add(following, problem.drift.compact(x, t), alpha=dt)
            cost = problem.running_cost(x, t) if has_cost else None
        yield Step(x, u, log_scale, v, increment, cost, following)
        x = following


def step_log_ratio(u: Tensor, log_scale: Tensor | None, v: Tensor, increments: Tensor, dt: float) -> Tensor:
    """`log_ratio` for a proposal that also scales its noise by s."""
    plain = log_ratio(u, v, increments, dt)
    if log_scale is None:
        return plain
    squared = (increments + (v - u) * dt).square() / dt
    return plain + (log_scale + 0.5 * squared * torch.expm1(-2 * log_scale)).sum(-1, dtype=torch.float64)


def work_of(problem: Problem, steps: list[Step]) -> Tensor:
    """W = ΣfΔt + g(X_T)."""
    costs = [step.running_cost for step in steps if step.running_cost is not None]
    running = torch.stack(costs).sum(0) * (problem.horizon / len(steps)) if costs else 0
    return problem.terminal_cost(steps[-1].next_state) + running


def record(problem: Problem, steps: list[Step], frozen: Proposal | None = None) -> Paths:
    """The record of a walk. For a pathwise walk, `frozen` is its proposal, to score the frozen paths with."""
    dt, final = problem.horizon / len(steps), steps[-1].next_state
    u, v, increments = (
        torch.stack([getattr(step, name) for step in steps])
        for name in ("control", "sampling_control", "increment")
    )
    on_policy = torch.equal(u, v)
    scales = [step.log_scale for step in steps if step.log_scale is not None]
    log_scale = torch.stack(scales) if scales else None
    with torch.set_grad_enabled(frozen is not None):
        work = work_of(problem, steps)
    pathwise_cost = pathwise_log_weight = None
    if frozen is not None:
        pathwise_cost = work + 0.5 * dt * u.square().sum((0, 2), dtype=torch.float64)
        pathwise_log_weight = log_ratio(u, u, increments, dt).sum(0) - work
        v, work = v.detach(), work.detach()
        u = torch.stack([frozen(step.state.detach(), n * dt)[0] for n, step in enumerate(steps)])
    ratios = step_log_ratio(u, log_scale, v, increments, dt)
    log_weight = ratios.sum(0) - work
    with torch.no_grad():
        sampled = (
            log_weight.detach()
            if on_policy
            else step_log_ratio(v, log_scale, v, increments, dt).sum(0) - work
        )
    states = [step.state for step in steps] + [final]
    return Paths(
        problem,
        len(steps),
        log_weight=log_weight,
        sampling_log_weight=sampled,
        work=work,
        final_states=final.detach(),
        fetch={
            "states": lambda: torch.stack(states).detach(),
            "controls": lambda: u,
            "sampling_controls": lambda: v,
            "increments": lambda: increments,
            "log_ratios": lambda: ratios,
        },
        pathwise_cost=pathwise_cost,
        pathwise_log_weight=pathwise_log_weight,
    )

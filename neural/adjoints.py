"""Regression targets for the matching losses, from backward recursions along frozen paths."""

from collections.abc import Callable, Iterator
from itertools import pairwise

import torch
from torch import Tensor

from hjb.errors import InputError
from hjb.neural.paths import Paths
from hjb.problem import Problem

_DECAYS = (0.0, 2.0, 8.0, 32.0)  # γ·T
_AT_ONCE = 1 << 15


def slope_of(function: Callable[[Tensor], Tensor], states: Tensor) -> Tensor:
    with torch.enable_grad():
        x = states.detach().requires_grad_()
        total = function(x).sum()
        return torch.autograd.grad(total, x)[0] if total.requires_grad else torch.zeros_like(x)


def terminal_slope(problem: Problem, states: Tensor) -> Tensor:
    """∇g, (K, dim)."""
    return slope_of(problem.terminal_cost, states)


def _hamiltonian_slope(problem: Problem, states: Tensor, t: float, covector: Tensor) -> Tensor:
    """∇(covector·b + f), (K, dim)."""
    return slope_of(lambda x: (covector * problem.drift(x, t)).sum(1) + problem.running_cost(x, t), states)


def _sigma(paths: Paths, step: int) -> Tensor:
    return paths.problem.diffusion(paths.states[step, :1], paths.times[step])[0]


def lean_adjoint_target(paths: Paths) -> Tensor:
    """−σᵀaₙ₊₁, (N, K, m), where a_N = ∇g and aₙ = aₙ₊₁ + (∇bᵀaₙ₊₁ + ∇f)Δt."""
    if "lean_target" in paths.fetch:  # the compiled engine has a kernel for it
        return paths.per_step("lean_target")
    adjoint, target = terminal_slope(paths.problem, paths.final_states), torch.empty_like(paths.increments)
    for n, t in reversed(list(enumerate(paths.times[:-1]))):
        target[n] = -adjoint @ _sigma(paths, n)
        adjoint = adjoint + paths.dt * _hamiltonian_slope(paths.problem, paths.states[n], t, adjoint)
    return target


def matching_targets(paths: Paths) -> Iterator[Tensor]:
    """Fields (N, K, m) whose mean under Q, given Xₙ, is u*. One for each decay ρ of the path's shift:

    aₙ = ρaₙ₊₁ + (ρ − 1)pₙ + (∇f − ∇bᵀpₙ)Δt,    pₙ = σ⁻ᵀ(vₙ + ΔWₙ/Δt).
    """
    problem, steps, dt, dtype = paths.problem, paths.steps, paths.dt, paths.increments.dtype
    sigmas = torch.stack([_sigma(paths, n) for n in range(steps if problem.diffusion.uses_time else 1)])
    try:
        inverses = torch.linalg.inv(sigmas).to(dtype).squeeze(0)
    except RuntimeError:
        raise InputError(
            "loss: soc-matching needs a square, invertible diffusion. Use log-variance."
        ) from None
    momenta = torch.add(paths.sampling_controls, paths.increments, alpha=1 / dt) @ inverses
    # Without time in b and f, a run of steps makes one batch.
    run = (
        1
        if problem.drift.uses_time or problem.running_cost.uses_time
        else max(1, _AT_ONCE // momenta[0].numel())
    )
    parts = zip(paths.states[:-1].split(run), paths.times[::run], momenta.split(run), strict=False)
    slopes = [
        _hamiltonian_slope(problem, x.flatten(0, 1), t, -p.flatten(0, 1)).to(dtype) for x, t, p in parts
    ]
    sources, final = dt * torch.cat(slopes).view_as(momenta), terminal_slope(problem, paths.final_states)
    for decay in _DECAYS:
        keep = 1 / (1 + decay / steps)
        adjoints = torch.empty_like(sources)
        torch.add(sources[1:], momenta[1:], alpha=keep - 1, out=adjoints[:-1])
        adjoints[-1] = final
        for later, earlier in pairwise(adjoints.unbind()[::-1]):
            earlier.add_(later, alpha=keep)
        yield adjoints @ -sigmas.to(dtype).squeeze(0)

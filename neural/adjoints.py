"""Regression targets for the matching losses, from backward recursions along frozen paths."""

from collections.abc import Iterator

import torch
from torch import Tensor

from hjb.errors import InputError
from hjb.neural.paths import Paths

_DECAYS = (0.0, 2.0, 8.0, 32.0)  # γ·T


def _slope(paths: Paths, step: int, covector: Tensor | None = None) -> Tensor:
    """∇(covector·b + f) at Xₙ, or ∇g at the last step: (K, dim)."""
    problem, t = paths.problem, paths.times[step]
    with torch.enable_grad():
        x = paths.states[step].detach().requires_grad_()
        if covector is None:
            total = problem.terminal_cost(x).sum()
        else:
            total = (covector * problem.drift(x, t)).sum() + problem.running_cost(x, t).sum()
        return torch.autograd.grad(total, x)[0] if total.requires_grad else torch.zeros_like(x)


def _sigma(paths: Paths, step: int) -> Tensor:
    return paths.problem.diffusion(paths.states[step, :1], paths.times[step])[0]


def lean_adjoint_target(paths: Paths) -> Tensor:
    """−σᵀaₙ₊₁, (N, K, m), where a_N = ∇g and aₙ = aₙ₊₁ + (∇bᵀaₙ₊₁ + ∇f)Δt."""
    adjoint, target = _slope(paths, paths.steps), torch.empty_like(paths.increments)
    for n in reversed(range(paths.steps)):
        target[n] = -adjoint @ _sigma(paths, n)
        adjoint = adjoint + paths.dt * _slope(paths, n, adjoint)
    return target


def matching_targets(paths: Paths) -> Iterator[Tensor]:
    """Fields (N, K, m) whose mean under Q, given Xₙ, is u*. One for each decay ρ of the path's shift:

    aₙ = ρaₙ₊₁ + (ρ − 1)pₙ + (∇f − ∇bᵀpₙ)Δt,    pₙ = σ⁻ᵀ(vₙ + ΔWₙ/Δt).
    """
    momenta, slopes, sigmas = [], [], [_sigma(paths, n) for n in range(paths.steps)]
    for n, sigma in enumerate(sigmas):
        push = (paths.sampling_controls[n] + paths.increments[n] / paths.dt).double()
        try:
            momenta.append(push @ torch.linalg.inv(sigma))
        except RuntimeError:
            raise InputError(
                "loss: soc-matching needs a square, invertible diffusion. Use log-variance."
            ) from None
        slopes.append(_slope(paths, n, -momenta[n]))
    for decay in _DECAYS:
        keep = 1 / (1 + decay / paths.steps)
        adjoint, target = _slope(paths, paths.steps), torch.empty_like(paths.increments)
        for n in reversed(range(paths.steps)):
            target[n] = -adjoint @ sigmas[n]
            adjoint = keep * adjoint + (keep - 1) * momenta[n] + paths.dt * slopes[n]
        yield target

"""The directions in which a problem is not linear.

A wide random layer mixes all coordinates in every unit, and training must first unmix them. The variation of ∇b,
∇²f and ∇²g from state to state tells beforehand which combinations matter, and how far they act alone.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from hjb.neural.adjoints import slope_of
from hjb.problem import Problem

_PROBES = 24
_MOST_DIM = 300


@dataclass(frozen=True)
class Directions:
    """What `directions_of` finds.

    Attributes:
        axes: (dim, dim) A direction in each column, as a covector on x. None for the coordinate axes.
        bends: (dim,) How far from linear the problem is along each, from 0 to 1.
        coupling: From 0, where each direction acts alone, to 1.
    """

    axes: np.ndarray | None
    bends: np.ndarray
    coupling: float

    @property
    def count(self) -> float:
        """About how many directions need units of their own. A mild bend needs nearly as many as a sharp one."""
        return float(np.cbrt(self.bends).sum()) * (1 - self.coupling)


@np.errstate(all="ignore")
def directions_of(problem: Problem, final_states: np.ndarray) -> Directions:
    dim, final = problem.dim, final_states[:: max(1, len(final_states) // _PROBES)][:_PROBES]
    if dim == 1 or dim > _MOST_DIM or len(final) < 3:
        return Directions(None, np.full(dim, min(1, 10 / dim) ** 3), 0.0)
    states = problem.start + (final - problem.start) * np.linspace(0.5, 1.5, len(final))[:, None]
    # Lengths are measured in units of the noise, which unlike the paths' spread has no sampling error.
    noise = np.linalg.norm(problem.diffusion.entries(problem.start[None], 0.0)[0].reshape(dim, -1), axis=1)
    unit = np.where(noise > 0, noise * problem.horizon**0.5, final.std(0) + 1e-100)
    t = 0.37 * problem.horizon

    def force(cost: Callable[..., torch.Tensor]) -> Callable[[np.ndarray], np.ndarray]:
        return lambda x: slope_of(cost, torch.from_numpy(x)).numpy() * unit

    fields = [
        lambda x: problem.drift(x, t) * problem.horizon / unit,
        force(lambda x: problem.running_cost(x, t) * problem.horizon),
        force(problem.terminal_cost),
    ]
    changes = np.concatenate([_changes(field, states, unit) for field in fields])
    stacked = changes.reshape(-1, dim)
    values, axes = np.linalg.eigh(stacked.T @ stacked / len(states))
    if values[-1] < 1e-3:
        return Directions(None, np.zeros(dim), 1.0)
    turned = axes.T @ changes @ axes
    # A direction acts alone through the diagonal, less what all its entries do together.
    alone = dim * turned.diagonal(axis1=1, axis2=2).var(1, ddof=1).sum() / np.square(turned).sum()
    bends = (values[::-1].clip(0) / values[-1]) ** 0.15
    coupling = math.sqrt(max(0.0, 1 - alone / 0.8))
    return Directions(
        axes[:, ::-1] / unit[:, None], np.where(values[::-1] > 1e-6 * values[-1], bends, 0), coupling
    )


def _changes(field: Callable[[np.ndarray], np.ndarray], states: np.ndarray, unit: np.ndarray) -> np.ndarray:
    """(states, dim, dim) The field's Jacobian less its mean, where it has one."""
    nudges, dim = 0.02 * np.diag(unit), len(unit)
    try:
        above, below = (field((states[:, None] + side * nudges).reshape(-1, dim)) for side in (1, -1))
    except RuntimeError:  # a cost that autograd cannot follow
        return np.empty((0, dim, dim))
    jacobians = (above - below).reshape(-1, dim, dim).transpose(0, 2, 1) / 0.04
    jacobians = jacobians[(np.abs(jacobians) < 1e100).all((1, 2))]
    return jacobians - jacobians.mean(0) if len(jacobians) > 1 else jacobians[:0]

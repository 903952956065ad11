"""Users' own terms, as conversions to the one canonical problem and back.

**A temperature λ and a control weight R.** The user's problem, with G the given `diffusion` and a the action, is

    dX = (b + Ga) dt + GL dW,      E[ ∫ (f + ½aᵀRa) dt + g ] → min,      L = √λ R^(−1/2).

With a = Lu it is λ times the canonical problem with σ = GL and the costs f/λ and g/λ.

**A log-density.** With g = log p − log ρ, where p is the density of X_T without control, optimal paths end in
ρ/Z, and Z = ∫ρ.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hjb.coefficients import Array, Coefficient, Diffusion
from hjb.errors import InputError, positive_number
from hjb.formula import Node, graph


@dataclass(frozen=True)
class Units:
    """λ, and L as its diagonal (m,) or whole (m, m)."""

    temperature: float
    factor: np.ndarray

    @classmethod
    def of(cls, temperature: Node, control_weight: Node, size: int) -> "Units":
        level = positive_number("temperature", _constant("temperature", temperature).tolist())
        weight = _constant("control_weight", control_weight)
        if weight.shape in ((), (1,), (size,)) and (weight > 0).all():
            return cls(level, np.broadcast_to(np.sqrt(level / weight), size))
        if weight.shape == (size, size) and np.allclose(weight, weight.T, rtol=1e-9, atol=0):
            values, axes = np.linalg.eigh(weight)
            if values.min() > 0:
                return cls(level, axes * np.sqrt(level / values) @ axes.T)
        raise InputError(
            f"control_weight must be a number above 0, {size} of them, or a symmetric positive definite "
            f"matrix of {size} rows."
        )

    @property
    def matrix(self) -> np.ndarray:
        return self.factor if self.factor.ndim == 2 else np.diag(self.factor)

    def cost(self, given: Coefficient) -> Coefficient:
        return given.then(lambda values: values / self.temperature)

    def diffusion(self, given: Diffusion) -> Diffusion:
        if given.is_diagonal and self.factor.ndim == 1:
            return Diffusion(given.entries.then(lambda values: values * graph.constant(self.factor)))
        matrix = graph.constant(self.matrix)
        if given.is_diagonal:
            return Diffusion(
                given.entries.then(lambda values: graph.rearrange(values, lambda p: p[:, None]) * matrix)
            )
        return Diffusion(given.entries.then(lambda values: graph.matmul(values, matrix)))


def _constant(field: str, node: Node) -> np.ndarray:
    if node.value is None or not np.isfinite(node.value).all():
        raise InputError(f"{field} must be finite numbers that depend on neither x nor t.")
    return node.value


def density_cost(
    log_density: Coefficient, x: Node, start: np.ndarray, diffusion: Diffusion, horizon: float
) -> Coefficient:
    """g = log N(x; x₀, σσᵀT) − log ρ(x)."""
    sigma, offset = diffusion.entries.constant, x - graph.constant(start)
    if sigma is None or not (sigma.all() if sigma.ndim == 1 else np.linalg.matrix_rank(sigma) == x.size):
        raise InputError(
            "log_density needs a constant diffusion with noise in every direction. Leave it at 1."
        )
    if sigma.ndim == 1:
        spreads = np.abs(sigma) * math.sqrt(horizon)
        white = offset * graph.constant(1 / spreads)
    else:
        root = np.linalg.cholesky(sigma @ sigma.T * horizon)
        spreads, white = np.diag(root), graph.matmul(graph.constant(np.linalg.inv(root)), offset)
    normaliser = float(np.log(spreads * math.sqrt(2 * math.pi)).sum())
    free_density = Coefficient.of(graph.reduce("sum", white * white) * -0.5 - normaliser, ())
    return replace(free_density + log_density.then(Node.__neg__), shape=())


def apply(matrix: np.ndarray, controls: Array) -> Array:
    """`matrix` times each row of `controls`, a NumPy array or a torch tensor."""
    convert: Any = getattr(controls, "new_tensor", np.asarray)
    return controls @ convert(matrix.T)

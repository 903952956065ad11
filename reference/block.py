"""A problem, or an independent part of one, in coordinates y that put the start at 0."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from hjb.problem import Problem

EPSILON = float(np.finfo(float).eps)


@dataclass(frozen=True, eq=False)
class Block:
    """dY = b dt + noise of covariance a dt, with costs f and g, where y = (x − x₀) @ dual.

    Coefficients are evaluated at x = origin + y @ basisᵀ, which holds the other blocks at `anchor`.
    Each cost gives up the share `surplus` of its value at `anchor`, so that the blocks' costs add up.
    """

    problem: Problem
    basis: np.ndarray
    dual: np.ndarray
    origin: np.ndarray
    anchor: np.ndarray
    surplus: float = 0.0
    timed: bool = True
    additive: bool = False
    """Whether the noise is the same at every state."""
    precision: float = EPSILON
    """The relative rounding error of the coefficients."""

    @classmethod
    def of(cls, problem: Problem) -> "Block":
        """The whole problem, with what a Python function leaves unsaid found by probing."""
        identity = np.eye(problem.dim)
        whole = cls(
            problem,
            identity,
            identity,
            problem.start,
            problem.start,
            additive=not problem.diffusion.uses_state,
        )
        fields = {"drift": problem.drift, "diffusion": problem.diffusion.entries}
        fields |= {"running_cost": problem.running_cost, "terminal_cost": problem.terminal_cost}
        opaque = [c for name, c in fields.items() if callable(problem.definition[name])]
        if callable(problem.definition["potential"]):
            opaque.append(problem.drift)
        timed = any(c.uses_time for c in fields.values() if not any(c is other for other in opaque))
        if not opaque:
            return replace(whole, timed=timed)
        x = whole.states(whole.probes(max(32, 512 // problem.dim)))
        times = np.linspace(0, problem.horizon, 193)
        precision = EPSILON
        for coefficient in opaque:
            first = coefficient(x, 0.0)
            same = (np.array_equal(first, coefficient(x, t), equal_nan=True) for t in times)
            timed = timed or (coefficient.uses_time and not all(same))
            if len(np.unique(first)) > len(x) / 2 and (first == first.astype(np.float32)).all():
                precision = float(np.finfo(np.float32).eps)
        additive = not any(np.ptp(fields["diffusion"](x, t), axis=0).any() for t in times[::8])
        return replace(whole, timed=timed, additive=additive, precision=precision)

    def part(self, basis: np.ndarray, dual: np.ndarray) -> "Block":
        """The block in coordinates y' = y @ dual, where y = y' @ basisᵀ."""
        return replace(self, basis=self.basis @ basis, dual=self.dual @ dual)

    @property
    def dim(self) -> int:
        return self.basis.shape[1]

    @property
    def line(self) -> "Block":
        """The block with the problem's own coefficients, which a subclass may stand in for."""
        return self

    @property
    def horizon(self) -> float:
        return self.problem.horizon

    def states(self, y: np.ndarray) -> np.ndarray:
        """(n, k) to the problem's states (n, dim)."""
        return np.dot(y, self.basis.T) + self.origin

    def describe(self, y: np.ndarray) -> str:
        """One state (k,) as a message names it."""
        return "x = " + np.array2string(self.states(y[None])[0], precision=4, threshold=8)

    def drift(self, y: np.ndarray, t: float) -> np.ndarray:
        """b, of shape (n, k)."""
        return np.dot(self.problem.drift(self.states(y), t), self.dual)

    def covariance(self, y: np.ndarray, t: float) -> np.ndarray:
        """a = σσᵀ, of shape (n, k, k), or (1, k, k) for additive noise."""
        diffusion = self.problem.diffusion
        entries = diffusion.entries(self.states(0 * y[:1] if self.additive else y), t)
        factor = self.dual.T * entries[:, None, :] if diffusion.is_diagonal else self.dual.T @ entries
        return factor @ factor.mT if self.dim > 3 else np.einsum("nim,njm->nij", factor, factor)

    def stiffness(self, y: np.ndarray, t: float) -> np.ndarray:
        """The spectral radius of the drift's Jacobian at states (n, k)."""
        shifts = 1e-2 * np.diag(self.scale)
        sides = [self.drift((y[:, None] + side * shifts).reshape(-1, self.dim), t) for side in (1, -1)]
        jacobian = (sides[0] - sides[1]).reshape(len(y), self.dim, self.dim) / (2e-2 * self.scale[:, None])
        jacobian[~np.isfinite(jacobian)] = 0
        return np.abs(jacobian[:, 0] if self.dim == 1 else np.linalg.eigvals(jacobian)).max(1)

    def running_cost(self, y: np.ndarray, t: float) -> np.ndarray:
        """f, of shape (n,)."""
        cost = self.problem.running_cost
        if self.free:
            return np.zeros(len(y))
        return cost(self.states(y), t) - (self.surplus and self.surplus * cost(self.anchor[None], t))

    def terminal_cost(self, y: np.ndarray) -> np.ndarray:
        """g, of shape (n,)."""
        cost = self.problem.terminal_cost
        return cost(self.states(y)) - (self.surplus and self.surplus * cost(self.anchor[None]))

    @cached_property
    def free(self) -> bool:
        """Whether there is no running cost."""
        return self.problem.running_cost.is_zero

    @cached_property
    def times(self) -> np.ndarray:
        """Times at which to test a claim about the coefficients."""
        return self.horizon * (np.arange(13) * 0.618034 % 1 if self.timed else np.zeros(1))

    @cached_property
    def uncorrelated(self) -> bool:
        """Whether the covariance is diagonal."""
        y = self.probes(256)
        covariance = np.nan_to_num(np.concatenate([self.covariance(y, t) for t in self.times]), posinf=0)
        size = np.trace(np.abs(covariance), axis1=1, axis2=2)[:, None, None]
        spread = np.sqrt(np.einsum("nii->ni", covariance) + 1e-8 * size[:, 0])
        limit = 1e-11 * spread[:, :, None] * spread[:, None, :]
        return bool((np.abs(np.tril(covariance, -1)) <= limit).all())

    @cached_property
    def noisy(self) -> np.ndarray:
        """Which coordinates the noise acts on directly: (k,)."""
        y = self.probes(8, farthest=3)
        variance = np.concatenate([np.einsum("nii->ni", self.covariance(y, t)) for t in self.times])
        return (variance * self.horizon > 1e-14 * self.scale**2).any(0)

    @cached_property
    def scale(self) -> np.ndarray:
        """How far noise carries each coordinate over the horizon, directly or through the drift: (k,)."""
        start = np.zeros((1, self.dim))
        scale = np.sqrt(self.horizon * np.max([np.diag(self.covariance(start, t)[0]) for t in self.times], 0))
        for _ in range(3):
            if not (scale > 0).all():
                pushed = self.drift(np.random.default_rng(0).standard_normal((8, self.dim)) * scale, 0.0)
                reach = self.horizon * np.nan_to_num(np.abs(pushed), posinf=0).mean(0)
                scale = np.where(scale > 0, scale, reach)
        return np.where(scale > 0, scale, 1.0)

    def probes(self, count: int, farthest: float = 100.0) -> np.ndarray:
        """States (count, k) around the start, from a small part of `scale` to `farthest` times it."""
        normal = np.random.default_rng(count).standard_normal((count, self.dim))
        near = np.geomspace(0.01, 3, count // 2)
        return normal * self.scale * np.r_[near, np.geomspace(1, farthest, count - len(near))][:, None]

    def coefficients(self, y: np.ndarray, t: float) -> list[np.ndarray]:
        """b, a, f and g."""
        return [self.drift(y, t), self.covariance(y, t), self.running_cost(y, t), self.terminal_cost(y)]

    def agree(self, first: np.ndarray, second: np.ndarray, size: np.ndarray | float = 0.0) -> np.ndarray:
        """Where two evaluations differ by rounding alone. `size` is that of the terms that made them."""
        slack = min(2000 * self.precision, 1e-5) * (np.abs(first) + np.abs(second) + size)
        close = (np.abs(first - second) <= slack) & np.isfinite(first - second)
        return close | (first == second) | (np.isnan(first) & np.isnan(second))


def cholesky(covariance: np.ndarray) -> np.ndarray:
    """Lower factors of covariances (n, k, k). A direction without noise has a zero column."""
    rest, factor = covariance.copy(), np.zeros_like(covariance)
    for j in range(covariance.shape[1]):
        noisy = rest[:, j, j] > 1e-13 * covariance[:, j, j]
        factor[:, j:, j] = rest[:, j:, j] / np.sqrt(np.where(noisy, rest[:, j, j], np.inf))[:, None]
        rest -= factor[:, :, j, None] * factor[:, None, :, j]
    return factor

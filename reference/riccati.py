"""Linear-quadratic problems in closed form. With ŷ = (y, 1), the value is V = ½ ŷᵀP(t)ŷ, where

    −Ṗ = AᵀP + PA − PaP + F + tr(aP) eeᵀ,      P(T) = G,

and e is the last unit vector. The chain has a recursion of its own, which is exact.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from hjb.errors import SolveError
from hjb.reference.block import EPSILON, Block, cholesky
from hjb.reference.errors import infinite_z
from hjb.reference.quadratic import Linear, fit_form, fits, form_at, homogeneous, looks_quadratic

Forms = Callable[[float], tuple[np.ndarray, np.ndarray]]
"""At time t: P, and the matrix that takes ŷ to the slope."""

Model = Callable[[float], Linear]

_UNBOUNDED = "the cost falls quadratically, and faster than the paths' density does"


@dataclass(frozen=True, eq=False)
class Riccati:
    block: Block
    model: Model
    forms: Forms
    solver_error: float

    method = "closed form, linear-quadratic"

    @property
    def log_z(self) -> float:
        return -0.5 * float(self.forms(0.0)[0][-1, -1])

    @cached_property
    def error(self) -> float:
        """The solver's error, and what the fitted coefficients miss where optimal paths go."""
        block, paths = self.block, self.paths
        final = block.terminal_cost(paths[-1])
        misfit = np.abs(final - form_at(fit_form(block.terminal_cost, block.scale), paths[-1])).mean()
        for y, t in zip(paths[:-1:8], np.arange(8) * block.horizon / 8, strict=True):
            model = self.model(t)
            drift = block.drift(y, t) - homogeneous(y) @ model.drift[:-1].T
            cost = block.running_cost(y, t) - form_at(model.cost, y)
            misfit += block.horizon / 8 * (np.abs(drift * self.slope(y, t)).sum(1) + np.abs(cost)).mean()
        size = 1 + abs(self.log_z) + np.abs(final).mean()
        return float(self.solver_error + 4 * misfit + (200 * EPSILON + 4 * block.precision) * size)

    @cached_property
    def paths(self) -> np.ndarray:
        """Optimal paths, by backward Euler steps, which bear any stiffness."""
        dim, dt = self.block.dim, self.block.horizon / 64
        paths = np.tile(np.eye(dim + 1)[-1], (65, 64 if dim > 3 else 256, 1))
        random = np.random.default_rng(0)
        for n in range(64):
            model = self.model(n * dt)
            closed = model.drift - model.covariance @ self.forms(n * dt)[1]
            if n == 0 or self.block.timed:
                noise = cholesky(model.covariance[None] * dt)[0]
            moved = paths[n] + random.standard_normal(paths[n].shape) @ noise.T
            # Where a mode grows, a shorter step keeps clear of the backward step's pole.
            growth = max(0.0, np.linalg.eigvals(closed).real.max()) if dim <= 64 else 0.0
            implicit = np.eye(dim + 1) - dt * closed / (1 + dt * growth)
            paths[n + 1] = np.linalg.solve(implicit, moved.T).T
        return paths[:, :, :dim]

    def value(self, y: np.ndarray, t: float) -> np.ndarray:
        return form_at(self.forms(t)[0], y)

    def slope(self, y: np.ndarray, t: float) -> np.ndarray:
        gain = self.forms(t)[1]
        return np.dot(y, gain[:-1, :-1].T) + gain[:-1, -1]

    def value_error(self, y: np.ndarray, t: float) -> np.ndarray:
        error = self.error + 1e-10 * form_at(np.abs(self.forms(t)[0]), np.abs(y))
        return np.where(np.isnan(error), np.inf, error)


def linear_quadratic(block: Block, steps: int | None) -> Riccati | None:
    """The closed form, if `block` is linear-quadratic near and far from the start and along optimal paths."""
    if not looks_quadratic(block) or not fits(block, block.probes(max(512, 16_384 // block.dim), 1e4)):
        return None
    fitted = lru_cache(maxsize=128)(lambda t: Linear.fit(block, t))
    final = fit_form(block.terminal_cost, block.scale)

    def model(t: float) -> Linear:
        return fitted(t if block.timed else 0.0)

    forms, error = _chain(block, model, final, steps) if steps else _continuous(block, model, final)
    solution = Riccati(block, model, forms, error)
    visited = solution.paths[::4].reshape(-1, block.dim)
    return solution if fits(block, visited) else None


def _continuous(block: Block, model: Model, final: np.ndarray) -> tuple[Forms, float]:
    from scipy.integrate import solve_ivp

    # About the state where g is least, a steep g has no large constant that must cancel later.
    lengths, shift = np.r_[block.scale, 1], np.eye(len(final))
    units = 1 / np.outer(lengths, lengths)
    curvatures, axes = np.linalg.eigh((final / units)[:-1, :-1])
    steep = axes[:, curvatures > 100]
    shift[:-1, -1] = -block.scale * (
        steep @ (steep.T @ (final / units)[:-1, -1] / curvatures[curvatures > 100])
    )
    back, last = np.linalg.inv(shift), shift.T @ final @ shift

    @lru_cache(maxsize=1)
    def shifted(now: Linear) -> Linear:
        return Linear(now.drift @ shift, now.covariance, shift.T @ now.cost @ shift)

    # Counting time back from T resolves the fast start that a steep terminal cost makes.
    def rate(left: float, flat: np.ndarray) -> np.ndarray:
        now, form = shifted(model(block.horizon - left)), flat.reshape(final.shape)
        half = form @ (now.drift - 0.5 * now.covariance @ form)
        change = half + half.T + now.cost
        change[-1, -1] += np.vdot(now.covariance, form)
        return change.ravel()

    stiff = block.dim <= 16 and block.horizon * block.stiffness(np.zeros((1, block.dim)), 0.0)[0] > 3000
    finest = max(1e-11 if stiff else 1e-13, block.precision)
    rough, fine = (
        solve_ivp(
            rate,
            (0, block.horizon),
            last.ravel(),
            "Radau" if stiff else "DOP853",
            dense_output=tol == finest,
            rtol=tol,
            atol=tol * units.ravel(),
            max_step=block.horizon / (100 if block.timed else 8),
        )
        for tol in (30 * finest, finest)
    )
    first = fine.y[:, -1].reshape(final.shape)
    if not (rough.success and fine.success and np.isfinite(first).all()):
        if not np.isfinite(first).all() or np.diag(first)[:-1].min() < 0:
            raise infinite_z(_UNBOUNDED)
        raise SolveError("The drift explodes: V overflows before the horizon. Shorten the horizon.")
    if np.diag(first / units)[:-1].min() < -1e9:
        raise infinite_z(_UNBOUNDED)

    def forms(t: float) -> tuple[np.ndarray, np.ndarray]:
        form = back.T @ fine.sol(block.horizon - t).reshape(final.shape) @ back
        return form, form

    start = np.outer(back[:, -1], back[:, -1]).ravel()
    size = 1 + np.abs(start) @ np.abs(np.r_[first.ravel()[:-1], first[-1, -1] - last[-1, -1]])
    return forms, abs(start @ (rough.y[:, -1] - first.ravel())) + 1e-11 * size + 8 * EPSILON * abs(
        final[-1, -1]
    )


def _chain(block: Block, model: Model, final: np.ndarray, steps: int) -> tuple[Forms, float]:
    dt, identity = block.horizon / steps, np.eye(len(final))
    stride = math.ceil(steps * final.nbytes / 1e8)

    def back(form: np.ndarray, n: int) -> tuple[np.ndarray, np.ndarray]:
        now = model(n * block.horizon / steps)
        move, noise = identity + dt * now.drift, factor(now)
        widths = np.linalg.eigvalsh(noise.T @ form @ noise)
        if not widths.min() > 1e-9 - 1:
            raise infinite_z(_UNBOUNDED)
        gain = np.linalg.solve(identity + dt * form @ now.covariance, form) @ move
        form = move.T @ gain + dt * now.cost
        form[-1, -1] += np.log1p(widths).sum()
        if not np.isfinite(form).all():
            raise SolveError("The drift explodes: V overflows before the horizon. Use more steps.")
        return (form + form.T) / 2, gain

    factor = lru_cache(maxsize=1)(lambda now: cholesky(now.covariance[None] * dt)[0])
    kept, latest, largest = {}, (final, final), 0.0
    for n in range(steps, -1, -1):
        latest = back(latest[0], n) if n < steps else latest
        largest = max(largest, abs(latest[0][-1, -1]))
        if n % stride == 0 or n == steps:
            kept[n] = latest

    def forms(t: float) -> tuple[np.ndarray, np.ndarray]:
        wanted = round(t / dt)
        above = min(steps, -(-wanted // stride) * stride)
        found = kept[above]
        for n in range(above - 1, wanted - 1, -1):
            found = back(found[0], n)
        return found

    return forms, 8 * EPSILON * math.sqrt(steps) * (largest + block.dim)

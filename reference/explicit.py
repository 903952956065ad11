"""Finite differences in one to three dimensions with third-order Runge–Kutta steps, for either of

    ∂ψ/∂t + b·∇ψ + ½ a:∇²ψ − fψ = 0,
    ∂V/∂t + b·∇V + ½ a:∇²V − ½ ∇Vᵀa∇V + f = 0.

The first is several times cheaper. The second needs no more nodes however steep V is.
"""

import math
from collections.abc import Callable
from typing import ClassVar

import numpy as np

from hjb.reference.errors import Unresolved
from hjb.reference.grid import Grid
from hjb.reference.interpolation import in_shares, lagrange
from hjb.reference.scheme import FLOOR, Scheme, minus_log
from hjb.reference.stencils import GHOSTS, fill_ghosts, linear_stage, nonlinear_stage
from hjb.reference.table import Table, slices_that_fit
from hjb.reference.terminal import final_cost
from hjb.reference.timeline import timeline

STAGES = ((0.0, 0.0), (3 / 4, 1.0), (1 / 3, 0.5))
"""Shu and Osher's scheme: the share of the old values that a stage keeps, and its time within the step."""

GAUSS = 0.5 + np.array([-1, 0, 1]) * math.sqrt(0.15)


class Explicit(Scheme):
    nanoseconds: ClassVar[float]
    """For one node, one axis and one stage."""

    order = 3
    """That of the time steps where transport limits them. In space it is 5."""

    def _rates(self, grid: Grid, t: float) -> np.ndarray:
        """The coefficients in the rows that the kernels take: (rows, *grid.shape)."""
        drift, covariance, cost = self.dynamics(grid, t)
        cells = covariance / np.outer(grid.spacing, grid.spacing)
        flows = np.clip(drift, -grid.box.speed, grid.box.speed) / grid.spacing
        rows = [cost, *flows.T, *np.einsum("nii->in", cells) / 2]
        if not self.block.uncorrelated:
            rows += [cells[:, i, j] for i in range(self.block.dim) for j in range(i)]
        return np.reshape(np.broadcast_arrays(*rows), (-1, *grid.shape))

    def _pace(self, rates: np.ndarray) -> float:
        """The inverse of the longest stable step, apart from the control's own speed."""
        dim = self.block.dim
        pace = np.abs(rates[1 : 1 + dim]).sum(0) * 0.75 + 2.45 * rates[1 + dim : 1 + 2 * dim].sum(0)
        pace += 0.7 * np.abs(rates[1 + 2 * dim :]).sum(0)
        return float(np.max(pace if self.logarithmic else pace + (rates[0] - rates[0].min()) / 2))

    def work(self, grid: Grid, refinement: float) -> float:
        coarse = Grid(grid.box, grid.box.size / 8)
        rates, finer = self._rates(coarse, self.block.horizon / 2), coarse.spacing / grid.spacing
        dim = self.block.dim
        rates[1 : 1 + 2 * dim] = (rates[1 : 1 + 2 * dim].T * np.r_[finer, finer**2]).T
        rates[0] = np.nan_to_num(rates[0], posinf=0)
        steps = (
            self.block.horizon * self._pace(rates) + self.logarithmic * 4 * sum(grid.shape) + 16 * refinement
        )
        padded = math.prod(n + 2 * GHOSTS for n in grid.shape)
        return 3 * steps * (1e-5 + 1e-9 * padded * dim * (self.nanoseconds + 3 * self.block.timed))

    def run(self, grid: Grid, refinement: float, like: Table | None = None) -> Table:
        block = self.block
        times = timeline(block, (32, 16, 8)[block.dim - 1] * (1 + block.timed), refinement)
        kept = np.unique(
            np.linspace(0, len(times) - 1, min(len(times), slices_that_fit(grid))).round().astype(int)
        )
        if self.logarithmic:
            cost = final_cost(block, grid.box.chart, grid.nodes).reshape(grid.shape)
            start, shift = cost - cost.min(), float(cost.min())
        else:
            start, shift = self.final_density(grid, sharp=True)
        march = _March(start, self.logarithmic, like.schedule if like else None)
        values = np.empty((len(kept), 1, *grid.shape))
        allowance, rates = 100 * self.work(grid, refinement), None
        for n in range(len(times) - 1, -1, -1):
            if n < len(times) - 1:
                span = times[n + 1] - times[n]
                if rates is None or block.timed:
                    rates, pace, level = self._sampled(grid, times[n + 1], span)
                march.advance(rates, span, pace, allowance / (3e-9 * start.size * self.nanoseconds + 3e-5))
                shift += level * span
            if n in kept:
                values[np.searchsorted(kept, n), 0] = shift + (
                    march.now if self.logarithmic else minus_log(march.now)
                )
        if not np.isfinite(values.sum()) or not (self.logarithmic or march.now[grid.start] > 1e40 * FLOOR):
            raise Unresolved
        return Table(grid, times[kept], values, march.schedule)

    def _sampled(
        self, grid: Grid, end: float, span: float
    ) -> tuple[Callable[[float], np.ndarray], float, float]:
        """Padded rates at any share of the way back from `end`, their pace, and the level taken out of f.

        Coefficients cost far more than stages, so those that vary are interpolated between three times.
        """
        samples = np.array(
            [self._rates(grid, end - span * at) for at in (GAUSS if self.block.timed else [0.0])]
        )
        if not np.isfinite(samples).all():
            raise Unresolved
        level = float(samples[:, 0].min())
        samples[:, 0] -= level
        pace = max(map(self._pace, samples)) * (1.2 if self.block.timed else 1)
        padded = np.pad(samples, [(0, 0)] * 2 + [(GHOSTS, GHOSTS)] * self.block.dim)
        flat = padded.reshape(*samples.shape[:2], -1)
        if not self.block.timed:
            return lambda share: flat[0], pace, level
        return (
            lambda share: np.einsum("s,srn->rn", lagrange(GAUSS, np.array([share]))[1][0], flat),
            pace,
            level,
        )


class _March:
    """Padded values that step backwards in time. `replay` is a schedule of steps to follow."""

    def __init__(self, start: np.ndarray, logarithmic: bool, replay: list[float] | None) -> None:
        padded = np.pad(start, GHOSTS)
        self.shape, self.strides = np.array(padded.shape), np.array(padded.strides) // 8
        self.arrays = [padded.ravel(), np.zeros(padded.size), np.zeros(padded.size)]
        self.logarithmic, self.replay = logarithmic, replay
        self.schedule: list[float] = []
        self.control_pace: float | None = None

    @property
    def now(self) -> np.ndarray:
        return self.arrays[0].reshape(self.shape)[(slice(GHOSTS, -GHOSTS),) * len(self.shape)]

    def _stage(self, source: int, target: int, rates: np.ndarray, keep: float, dt: float) -> float:
        arrays = self.arrays[0], self.arrays[source], self.arrays[target], rates, self.strides
        stage = nonlinear_stage if self.logarithmic else linear_stage
        fill_ghosts(self.arrays[source], self.shape, self.logarithmic)
        skip = GHOSTS * int(self.strides.sum())
        count, cost = len(arrays[0]) - 2 * skip, len(self.shape) * (8 if self.logarithmic else 2)
        return max(
            in_shares(lambda begin, end: stage(*arrays, begin + skip, end + skip, keep, dt), count, cost)
        )

    def advance(
        self, rates: Callable[[float], np.ndarray], span: float, pace: float, most_steps: float
    ) -> None:
        """Go back by `span`, in the longest stable steps."""
        done = 0.0
        if self.control_pace is None:
            self.control_pace = self._stage(0, 1, rates(0.0), 0.0, 0.0)
        while done < span * (1 - 1e-12):
            if len(self.schedule) > most_steps or not math.isfinite(self.control_pace):
                raise Unresolved
            left = span - done
            dt = left / max(1, math.ceil(left * (pace + self.control_pace)))
            dt = self.replay[len(self.schedule)] if self.replay else dt
            for (keep, offset), source, target in zip(STAGES, (0, 1, 2), (1, 2, 1), strict=True):
                self.control_pace = self._stage(source, target, rates((done + offset * dt) / span), keep, dt)
            self.arrays[:2] = self.arrays[1::-1]
            self.schedule.append(dt)
            done += dt


class Linear(Explicit):
    name = "finite differences, linear"
    nanoseconds = 1.5


class Nonlinear(Explicit):
    name = "finite differences, nonlinear"
    logarithmic = True
    nanoseconds = 6.0

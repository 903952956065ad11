"""The linear scheme, for ψ = e^{−V}:

    ∂ψ/∂t + b ψ' + ½a ψ'' − f ψ = 0,      ψ(T) = e^{−g}.

Exponentially fitted differences and Crank–Nicolson steps leave an error that is a series in h².
"""

import math
from functools import cached_property

import numpy as np

from hjb.kernels import kernel
from hjb.reference.errors import Unresolved
from hjb.reference.faults import reach
from hjb.reference.grid import Grid
from hjb.reference.scheme import FLOOR, Scheme, minus_log
from hjb.reference.table import Table, slices_that_fit
from hjb.reference.timeline import timeline

DEADLY = 1e30


class CrankNicolson(Scheme):
    name = "finite differences, linear"
    order = 2
    series = True

    @cached_property
    def _steps(self) -> int:
        """Enough that the short first steps damp the grid's own frequencies, which later ones would not."""
        box, block = self.survey.box, self.block
        variance = np.diag(box.chart.dynamics(block, np.zeros((1, block.dim)), block.horizon)[1][0])
        cells = np.max(np.sqrt(variance * block.horizon) / self.spacing(box, 1))
        return 8 * max(4 if block.dim == 1 else 3, math.ceil(cells / 2.5), 8 // block.dim * block.timed)

    def work(self, grid: Grid, refinement: float) -> float:
        nodes = grid.size * self.block.dim
        return self._steps * refinement * (1e-4 + 4e-8 * nodes if self.block.timed else 6e-9 * nodes)

    def advance(
        self, density: np.ndarray, rates: np.ndarray, steps: np.ndarray, rows: np.ndarray, slices: np.ndarray
    ) -> None:
        """Take ψ back by each Δt in `steps`, and after each copy it to that row of `slices`, unless −1."""
        _march(density, rates, steps, rows, slices)

    def run(self, grid: Grid, refinement: float, like: Table | None = None) -> Table:
        block, times = self.block, timeline(self.block, self._steps, refinement)
        count = len(times) - 1
        most = min((96, 64, 32)[block.dim - 1] * (4 if block.timed else 1), slices_that_fit(grid), count)
        kept, rows = np.arange(most + 1) * count // most, np.full(count + 1, -1)
        rows[kept] = np.arange(most + 1)
        density, shift = self.final_density(grid, sharp=False)
        values = np.empty((len(kept), 1, *grid.shape))
        values[-1, 0] = density
        steps, rows, levels = np.diff(times)[::-1].copy(), rows[-2::-1].copy(), np.empty(count)
        for n in range(count if block.timed else 1):
            part = slice(n, n + 1 if block.timed else count)
            rates, levels[part] = self._rates(grid, times[count - n] - steps[n] / 2)
            density[rates[-1] >= DEADLY] = 0
            self.advance(density, rates, steps[part], rows[part], values.reshape(-1, *grid.shape))
        shifts = shift + np.r_[0, np.cumsum(levels * steps)][count - kept]
        if not density[grid.start] > 1e30 * FLOOR:
            raise Unresolved
        minus_log(values, out=values)
        values.T[:] += shifts
        return Table(grid, times[kept], values)

    def _rates(self, grid: Grid, t: float) -> tuple[np.ndarray, float]:
        """Rates (2k + 1, *shape) of moving down and up each axis and of dying, and the level taken out of f.

        Noise is reflected at the edges, and what the drift carries over them is lost.
        """
        drift, covariance, cost = self.dynamics(grid, t)
        level, rates = float(cost.min()), np.empty((2 * self.block.dim + 1, *grid.shape))
        rates[-1] = np.minimum(cost - level, DEADLY).reshape(grid.shape)
        for axis, h in enumerate(grid.spacing):
            flow, spread = drift[:, axis] / h, covariance[:, axis, axis] / (2 * h * h)
            speed = np.maximum(np.abs(flow), 1e-14 * spread + 1e-300)
            against = (speed / np.expm1(np.minimum(speed / spread, 100))).reshape(grid.shape)
            for side, edge in enumerate((0, -1)):
                rate = rates[2 * axis + side]
                rate[:] = np.maximum((2 * side - 1) * flow, 0).reshape(grid.shape)
                face = (slice(None),) * axis + (edge,)
                rates[-1][face] += rate[face]
                rate += against
                rate[face] = 0
        if (dead := np.isinf(cost).reshape(grid.shape)).any():
            self._absorb(grid, t, rates, dead)
        return rates, level

    def _absorb(self, grid: Grid, t: float, rates: np.ndarray, dead: np.ndarray) -> None:
        """Put ψ = 0 where f turns infinite, between the nodes, in place of at the first `dead` node."""
        for row, rate in enumerate(rates[:-1]):
            axis, side = row // 2, 2 * (row % 2) - 1
            last = ~dead & np.roll(dead, -side, axis) & (rate > 0)
            if last.any():
                step = side * grid.spacing * np.eye(dead.ndim)[axis]
                rates[-1][last] += rate[last] / reach(self.block, grid, grid.nodes[last.ravel()], step, t)
            rate[last | dead] = 0


@kernel(fastmath={"contract"})
def _march(
    density: np.ndarray, rates: np.ndarray, steps: np.ndarray, rows: np.ndarray, slices: np.ndarray
) -> None:
    """ψ ← 2(1 − ½Δt L)⁻¹ψ − ψ for each Δt in `steps`.

    The elimination carries each row's excess over its neighbours, so it never subtracts, however stiff L is.
    """
    count = len(density)
    upper, solved = np.empty(count), np.empty(count)
    for n in range(len(steps)):
        half, slack, below = steps[n] / 2, 1.0, 0.0
        for i in range(count):
            down, up = half * rates[0, i], half * rates[1, i]
            excess = 1 + half * rates[2, i] + down * slack
            pivot = 1 / (excess + up)
            slack, below = excess * pivot, (density[i] + FLOOR + down * below) * pivot
            upper[i], solved[i] = up * pivot, below
        above = 0.0
        for i in range(count - 1, -1, -1):
            above = solved[i] + upper[i] * above
            density[i] = 2 * above - density[i]
        for i in range(count if rows[n] >= 0 else 0):
            slices[rows[n], i] = density[i]

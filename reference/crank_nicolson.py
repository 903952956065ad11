"""The linear scheme in one dimension, for ψ = e^{−V}:

    ∂ψ/∂t + b ψ' + ½a ψ'' − f ψ = 0,      ψ(T) = e^{−g}.

Exponentially fitted differences and Crank–Nicolson steps leave an error that is a series in h².
"""

import math

import numpy as np

from hjb.kernels import kernel
from hjb.reference.errors import Unresolved
from hjb.reference.grid import Grid
from hjb.reference.scheme import FLOOR, Scheme, minus_log
from hjb.reference.table import Table, graded, slices_that_fit
from hjb.reference.terminal import final_density


class CrankNicolson(Scheme):
    name = "finite differences, linear"
    order = 2
    series = True

    def _steps(self, refinement: float) -> int:
        """Enough that the short first steps damp the grid's own frequencies, which later ones would not."""
        box, block = self.survey.box, self.block
        variance = box.chart.dynamics(block, np.zeros((1, 1)), block.horizon)[1].item()
        cells = math.sqrt(variance * block.horizon) / self.spacing(box, 1).item()
        return round(refinement * 16 * max(2, math.ceil(cells / 5), 4 * block.timed))

    def work(self, grid: Grid, refinement: float) -> float:
        return self._steps(refinement) * (1e-4 + 5e-8 * grid.size if self.block.timed else 1e-8 * grid.size)

    def run(self, grid: Grid, refinement: float, like: Table | None = None) -> Table:
        block, steps = self.block, self._steps(refinement)
        times = block.horizon * graded(steps)
        most = min(512 if block.timed else 128, slices_that_fit(grid))
        kept = np.unique(np.linspace(0, steps, min(steps, most) + 1).round().astype(int))
        density, shift = final_density(block, grid, self.accuracy, sharp=False)
        slices, shifts = np.empty((len(kept), grid.size)), np.empty(len(kept))
        slices[-1], shifts[-1] = density, shift
        rates = None
        for row in range(len(kept) - 2, -1, -1):
            span = times[kept[row] : kept[row + 1] + 1][::-1]
            for part in np.c_[span[:-1], span[1:]] if block.timed else [span]:
                if rates is None or block.timed:
                    rates, level = self._rates(grid, (part[0] + part[-1]) / 2)
                _march(density, rates, part[:-1] - part[1:])
                shift += level * (part[0] - part[-1])
            slices[row], shifts[row] = density, shift
        if not density[grid.start] > 1e30 * FLOOR:
            raise Unresolved
        return Table(grid, times[kept], (minus_log(slices) + shifts[:, None])[:, None])

    def _rates(self, grid: Grid, t: float) -> tuple[np.ndarray, float]:
        """Rates (3, n) of moving down, moving up and dying, and the level of f that was taken out of the last."""
        drift, covariance, cost = grid.box.chart.dynamics(self.block, grid.axes[0][:, None], t)
        flow, spread = drift[:, 0] / grid.spacing, covariance[:, 0, 0] / (2 * grid.spacing**2)
        against = np.where(
            np.abs(flow) > 1e-14 * spread, np.abs(flow) / np.expm1(np.abs(flow) / spread), spread
        )
        level = float(cost.min())
        dying = np.minimum(cost - level, 1e30)
        return np.array([against + np.maximum(-flow, 0), against + np.maximum(flow, 0), dying]), level


@kernel(fastmath={"contract"})
def _march(density: np.ndarray, rates: np.ndarray, steps: np.ndarray) -> None:
    """ψ ← 2(1 − ½Δt L)⁻¹ψ − ψ for each Δt in `steps`, with ψ = 0 beyond the ends.

    The elimination carries each row's excess over its neighbours, so it never subtracts, however stiff L is.
    """
    count = len(density)
    upper, solved = np.empty(count), np.empty(count)
    for dt in steps:
        half, slack, below = dt / 2, 1.0, 0.0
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

"""V on a grid at a series of times, and its interpolation."""

from dataclasses import dataclass, field

import numpy as np

from hjb.reference.grid import Grid
from hjb.reference.interpolation import along, gradient, interpolate, lagrange

TABLE_BYTES = 160e6


@dataclass(frozen=True, eq=False)
class Table:
    """`values` (times, channels, *grid.shape). Channel 0 is V.

    The control is −σᵀp. For an SDE the slope p is ∇V. A chain's is not, and fills k more channels.
    """

    grid: Grid
    times: np.ndarray
    values: np.ndarray
    schedule: list[float] = field(default_factory=list)
    """The time steps, where a scheme chose them as it went."""

    @property
    def log_z(self) -> float:
        return -float(self.values[(0, 0, *self.grid.start)])

    def at_time(self, t: float, channels: slice = slice(0, 1)) -> np.ndarray:
        """The channels at time t: (channels, *grid.shape)."""
        nearest = int(np.abs(self.times - t).argmin())
        if abs(self.times[nearest] - t) <= 1e-14 * self.times[-1]:
            return self.values[nearest, channels]
        (first,), (weights,) = lagrange(self.times, np.array([t]))
        return along(
            self.values[first : first + len(weights), channels], 0, (np.zeros(1, int), weights[None])
        )[0]

    def value(self, y: np.ndarray, t: float) -> np.ndarray:
        """V at states (n, k), clamped to the grid."""
        return interpolate(self.at_time(t)[0], self.grid.locate(y))

    def slope(self, y: np.ndarray, t: float) -> np.ndarray:
        """p (n, k) at states (n, k), clamped to the grid."""
        grid = self.grid
        index = grid.locate(y)
        if self.values.shape[1] > 1:
            return np.stack([interpolate(slope, index) for slope in self.at_time(t, slice(1, None))], axis=1)
        slope, chart = gradient(self.at_time(t)[0], index)[1] / grid.spacing, grid.box.chart
        if chart.width.any():
            slope /= chart.stretch((index.clip(0, np.array(grid.shape) - 1) - grid.start) * grid.spacing)
        return slope

    def on(self, other: "Table", width: int = 6) -> np.ndarray:
        """V at the times and nodes of `other`: (times, 1, *shape)."""
        values = self.values[:, :1]
        if not np.array_equal(self.times, other.times):
            values = along(values, 0, lagrange(self.times, other.times, width))
        for axis, (mine, theirs) in enumerate(zip(self.grid.axes, other.grid.axes, strict=True)):
            if not np.array_equal(mine, theirs):
                values = along(values, axis + 2, lagrange(mine, np.clip(theirs, mine[0], mine[-1]), width))
        return values


def slices_that_fit(grid: Grid, channels: int = 1) -> int:
    """How many times a table on `grid` may hold."""
    return max(12, int(TABLE_BYTES / (8 * channels * grid.size)))

"""V on a grid at a series of times, and its interpolation."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from hjb.reference.grid import Grid
from hjb.reference.interpolation import Stencil, along, derivative, interpolate, lagrange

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
        return np.einsum("t,t...->...", weights, self.values[first : first + len(weights), channels])

    def value(self, y: np.ndarray, t: float) -> np.ndarray:
        """V at states (n, k), clamped to the grid."""
        return interpolate(self.at_time(t)[0], self.grid.locate(y))

    def slope(self, y: np.ndarray, t: float) -> np.ndarray:
        """p (n, k) at states (n, k), clamped to the grid."""
        index = self.grid.locate(y)
        if self.values.shape[1] > 1:
            slopes = list(self.at_time(t, slice(1, None)))
        else:
            value = self.at_time(t)[0]
            slopes = [along(value, axis, stencil) for axis, stencil in enumerate(self._derivatives)]
        return np.stack([interpolate(slope, index) for slope in slopes], axis=1)

    @cached_property
    def _derivatives(self) -> list[Stencil]:
        """d/dy along each axis."""
        stencils = []
        for axis, nodes in enumerate(self.grid.axes):
            first, weights = derivative(nodes)
            stretch = self.grid.box.chart.stretch(np.outer(nodes, np.ones(len(self.grid.axes))))
            stencils.append((first, weights / stretch[:, axis, None]))
        return stencils

    def on(self, other: "Table", width: int = 6) -> np.ndarray:
        """V at the times and nodes of `other`: (times, 1, *shape)."""
        values = self.values[:, :1]
        if not np.array_equal(self.times, other.times):
            values = along(values, 0, lagrange(self.times, other.times, width))
        for axis, (mine, theirs) in enumerate(zip(self.grid.axes, other.grid.axes, strict=True)):
            values = along(values, axis + 2, lagrange(mine, np.clip(theirs, mine[0], mine[-1]), width))
        return values


def slices_that_fit(grid: Grid, channels: int = 1) -> int:
    """How many times a table on `grid` may hold."""
    return max(12, int(TABLE_BYTES / (8 * channels * grid.size)))

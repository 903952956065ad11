"""What every grid scheme offers: a table at any refinement, and what that will cost."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np

from hjb.reference.block import Block
from hjb.reference.faults import Field, smoothed
from hjb.reference.grid import Box, Grid
from hjb.reference.interpolation import interpolate
from hjb.reference.survey import Survey
from hjb.reference.table import Table
from hjb.reference.terminal import final_cost, final_density

FLOOR = 1e-280
"""Linear schemes hold ψ above this, and trust no answer near it."""


@dataclass(frozen=True, eq=False)
class Scheme(ABC):
    """A discretisation of `block`: of the SDE, or of its chain if `steps` is given.

    `accuracy` is None for a smooth terminal cost, and else how well to integrate it over a cell.
    """

    block: Block
    survey: Survey
    steps: int | None = None
    accuracy: float | None = None

    name: ClassVar[str]
    order: ClassVar[float]
    """The errors of V and u* fall at least like refinement ** −order."""
    series: ClassVar[bool] = False
    """Whether the error is a power series in refinement ** −order, which extrapolation can remove."""
    logarithmic: ClassVar[bool] = False
    """Whether it works on V, which no tail can underflow, and not on ψ."""

    @property
    def label(self) -> str:
        return self.name

    def spacing(self, box: Box, refinement: float) -> np.ndarray:
        return box.size / ((48, 24, 14)[self.block.dim - 1] * refinement)

    @property
    def integrates_end(self) -> bool:
        """Whether it takes e^{−g} by its integrals over cells, and not by its values at the nodes."""
        return self.accuracy is not None and not self.logarithmic

    @property
    def erratic(self) -> bool:
        """Whether its error depends on where a fault falls between the nodes."""
        return self.survey.dynamics.rough or (self.survey.end.rough and not self.integrates_end)

    @property
    def widest(self) -> np.ndarray:
        """The largest spacing (k,) at which no feature of the coefficients is lost between the nodes."""
        return np.minimum(
            self.survey.dynamics.spacing, np.inf if self.integrates_end else self.survey.end.spacing
        )

    def sees_end(self, grid: Grid) -> bool:
        """Whether the nodes tell what g is where likely paths end."""
        if self.integrates_end:
            return True
        ends, cost = self.survey.paths[-1], final_cost(self.block, grid.box.chart, grid.nodes)
        misfit = interpolate(cost.reshape(grid.shape), grid.locate(ends)) - self.block.terminal_cost(ends)
        return bool(np.abs(misfit).mean() < 0.1 + 1e-9 * np.abs(cost).max())

    def final_density(self, grid: Grid, *, sharp: bool) -> tuple[np.ndarray, float]:
        """ψ at the horizon, divided by e^{−shift}, and that shift."""
        return final_density(self.block, grid, self.accuracy, self.survey.ceiling, sharp=sharp)

    def sampled(self, field: Field, grid: Grid, *, positive: bool = False) -> np.ndarray:
        """`field` at the nodes (n, c), smoothed at its faults."""
        return smoothed(
            field, grid, (300 if self.block.timed else 400_000) * self.block.dim**2, positive=positive
        )

    def dynamics(self, grid: Grid, t: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Drift (n, k), covariance (n or 1, k, k) and running cost (n,) in the chart, at the nodes."""
        dynamics = partial(grid.box.chart.dynamics, self.block, t=t)
        drift, covariance, cost = dynamics(grid.nodes)
        if self.survey.dynamics.rough:
            both = self.sampled(lambda z: np.column_stack(dynamics(z)[::2]), grid)
            drift, cost = both[:, :-1], both[:, -1]
        return drift, covariance, cost

    def cost(self, grid: Grid, refinement: float) -> float:
        """`work`, and that of integrating over faults before it."""
        dim = self.block.dim
        along = (0.03, 2e-3, 4e-4)[dim - 1] * grid.size ** (1 - 1 / dim) + 1e-6 * dim**2 * grid.size
        return self.work(grid, refinement) + along * (self.integrates_end + self.survey.dynamics.rough)

    @abstractmethod
    def work(self, grid: Grid, refinement: float) -> float:
        """Nominal seconds for `run`. Budgets count these, not the clock, so that results repeat."""

    @abstractmethod
    def run(self, grid: Grid, refinement: float, like: Table | None = None) -> Table:
        """Solve on `grid`, with the time steps of `like` if it is given. May raise `Unresolved`."""

    def with_slopes(self, table: Table, refinement: float) -> Table:
        """A table of `run` with whatever else u* needs, which may cost too much to have on every grid."""
        return table


def minus_log(density: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    """V from ψ. Where ψ is unresolved and has changed sign, the result is finite and its error shows."""
    out = np.abs(density, out=out)
    return np.negative(np.log(np.maximum(out, FLOOR, out=out), out=out), out=out)

"""What every grid scheme offers: a table at any refinement, and what that will cost."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from hjb.reference.block import Block
from hjb.reference.grid import Box, Grid
from hjb.reference.survey import Survey
from hjb.reference.table import Table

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
    monotone: ClassVar[bool] = False
    """Whether its weights are positive, so that an unresolved corner cannot disturb the rest of the grid."""

    @property
    def label(self) -> str:
        return self.name

    def spacing(self, box: Box, refinement: float) -> np.ndarray:
        return box.size / ((48, 24, 14)[self.block.dim - 1] * refinement)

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

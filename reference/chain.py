"""Quadrature of the Euler chain, backwards from ψ_N = e^{−g}:

    ψₙ(x) = e^{−f Δt} E ψₙ₊₁(x + bΔt + σΔW).

Without a number of steps, a scheme refines Δt along with the grid, and extrapolation gives the SDE.
"""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, NamedTuple

import numpy as np

from hjb.reference.errors import Unresolved
from hjb.reference.grid import Box, Grid, defined
from hjb.reference.scheme import Scheme
from hjb.reference.table import Table, slices_that_fit
from hjb.reference.timeline import graded

Move = tuple[np.ndarray, np.ndarray, np.ndarray]
"""A step from each node: its mean (n, k), its covariance (n or 1, k, k) and its cost fΔt (n,)."""


class Step(NamedTuple):
    """Vₙ at the nodes. `slopes()` gives p (k, n), and is called only for the steps that are kept."""

    value: np.ndarray
    slopes: Callable[[], np.ndarray] | None = None


def gauss_hermite(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Nodes and weights for the mean over a standard normal variable."""
    z, weights = np.polynomial.hermite_e.hermegauss(count)
    return z, weights / weights.sum()


class Quadrature(Scheme):
    """A scheme for the chain. Subclasses supply the backward sweep."""

    monotone: ClassVar[bool] = False
    """Whether its weights are positive, so that an unresolved corner cannot disturb the rest of the grid."""

    @abstractmethod
    def sweep(self, grid: Grid, steps: int, refinement: float) -> Iterator[Step]:
        """The fields at n = N, N − 1, …, 0."""

    def moves(self, grid: Grid, steps: int) -> Iterator[Move]:
        """The steps n = N − 1, …, 0. The same object comes again while the coefficients stay the same."""
        block, chart, move = self.block, grid.box.chart, None
        y, dt = grid.states, block.horizon / steps

        def survival(z: np.ndarray, t: float, level: float) -> np.ndarray:
            drift, _, cost = defined(block, chart.outward(z), t)
            return np.c_[drift, np.exp((level - cost) * dt)]

        for n in range(steps - 1, -1, -1):
            if move is None or block.timed or (n == 0 and self.survey.dynamics.rough):
                t = n * block.horizon / steps
                drift, covariance, cost = defined(block, y, t)
                if (
                    n and self.survey.dynamics.rough
                ):  # ψₙ has the same faults, and is integrated by the next step
                    level = cost.min()
                    both = self.sampled(partial(survival, t=t, level=level), grid, positive=True)
                    drift, cost = (
                        both[:, :-1],
                        np.where(both[:, -1] > 0, level - np.log(both[:, -1]) / dt, cost),
                    )
                if (
                    not self.monotone
                ):  # a corner that Euler's step throws across the box would ring through it
                    limit = grid.box.speed * grid.box.chart.stretch(grid.nodes)
                    drift = np.clip(drift, -limit, limit)
                move = y + drift * dt, covariance * dt, cost * dt
            yield move

    def run(self, grid: Grid, refinement: float, like: Table | None = None) -> Table:
        assert self.steps is not None
        return self.table(grid, self.steps, refinement, slopes=self.block.dim == 1)

    def with_slopes(self, table: Table, refinement: float) -> Table:
        assert self.steps is not None
        return table if self.block.dim == 1 else self.table(table.grid, self.steps, refinement, slopes=True)

    def table(self, grid: Grid, steps: int, refinement: float, *, slopes: bool) -> Table:
        dim = self.block.dim
        channels = 1 + slopes * dim
        most = min(slices_that_fit(grid, channels), steps + 1 if slopes else (256, 64, 32)[dim - 1])
        kept = np.arange(steps + 1) if steps < most else np.unique((steps * graded(most)).round().astype(int))
        rows = {n: row for row, n in enumerate(kept)}
        values = np.empty((len(kept), channels, *grid.shape))
        for n, step in zip(range(steps, -1, -1), self.sweep(grid, steps, refinement), strict=True):
            if n in rows:
                values[rows[n], 0] = step.value.reshape(grid.shape)
                if slopes and step.slopes:
                    values[rows[n], 1:] = step.slopes().reshape(-1, *grid.shape)
        if not np.isfinite(values[(0, 0, *grid.start)]):
            raise Unresolved
        values[-1, 1:] = values[-2, 1:]
        for row in values:
            if not np.isfinite(row.sum()):
                worst = np.max(row[0], where=np.isfinite(row[0]), initial=0) + 100
                row[0], row[1:] = (
                    np.nan_to_num(row[0], nan=worst, posinf=worst),
                    np.nan_to_num(row[1:], posinf=0, neginf=0),
                )
        return Table(grid, self.block.horizon * kept / steps, values)


@dataclass(frozen=True, eq=False)
class Extrapolated(Scheme):
    """The SDE as the limit of chains, whose error is a series in Δt. The spacing follows √Δt."""

    kind: type[Quadrature] | None = None

    name = "extrapolated"
    order = 1
    series = True

    def _chain(self, refinement: float) -> Quadrature:
        assert self.kind is not None
        # Steps as long as a relaxation time are not yet in the series. On a line, shorter ones cost little.
        relaxations = self.block.horizon * self.survey.stiffness
        first = 8 * max(4, math.ceil(max(relaxations, min(3 * relaxations, 400) * (self.block.dim == 1)) / 8))
        return self.kind(self.block, self.survey, round(first * refinement), self.accuracy)

    @property
    def integrates_end(self) -> bool:
        return self._chain(1).integrates_end

    @property
    def label(self) -> str:
        return f"{self._chain(1).label}, {self.name}"

    def spacing(self, box: Box, refinement: float) -> np.ndarray:
        # A step's width in cells never changes, so no refinement would show the trapezoid rule's error.
        return self._chain(1).spacing(box, (1.5, 2, 1.5)[self.block.dim - 1]) / math.sqrt(refinement)

    def work(self, grid: Grid, refinement: float) -> float:
        return self._chain(refinement).work(grid, math.sqrt(refinement))

    def run(self, grid: Grid, refinement: float, like: Table | None = None) -> Table:
        chain = self._chain(refinement)
        assert chain.steps is not None
        return chain.table(grid, chain.steps, math.sqrt(refinement), slopes=False)

"""A block's solution on a grid, with a map of its error."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from hjb.reference.convergence import Estimate
from hjb.reference.scheme import Scheme
from hjb.reference.scouts import Stepper
from hjb.reference.table import Table
from hjb.reference.walls import Walls


@dataclass(frozen=True, eq=False)
class Tabulated:
    """The `tables` of a ladder as `estimate` combines them."""

    scheme: Scheme
    tables: list[Table]
    estimate: Estimate
    walls: Walls
    error: float
    refinement: float

    @property
    def log_z(self) -> float:
        return self.estimate.log_z

    @property
    def method(self) -> str:
        return self.scheme.label

    @cached_property
    def paths(self) -> np.ndarray:
        """Samples of the optimal process, held inside the box."""
        scheme, box = self.scheme, self.table.grid.box
        block, random = scheme.block, np.random.default_rng(0)
        legs = 16 * int(np.clip(block.horizon * scheme.survey.stiffness / 16, 2, 100))
        stepper = Stepper(
            block, box.chart, min(legs, scheme.steps or legs), euler=(scheme.steps or np.inf) <= legs
        )
        corners, paths = box.chart.outward(box.edges), np.zeros((stepper.legs + 1, 128, block.dim))
        with np.errstate(all="ignore"):
            for n, y in enumerate(paths[:-1]):
                pull = (stepper.noise(y, n) * self.slope(y, n * stepper.dt)[:, :, None]).sum(1)
                moved = stepper.step(y, n, random.standard_normal(y.shape) - pull)
                paths[n + 1] = np.where(np.isnan(moved), y, moved).clip(*corners)
        return paths

    def _combined(self, weights: np.ndarray, target: Table) -> np.ndarray:
        terms = (
            weight * table.on(target) for weight, table in zip(weights, self.tables, strict=True) if weight
        )
        return sum(terms, np.zeros(1))

    @cached_property
    def table(self) -> Table:
        finest = self.tables[-1]
        if self.estimate.weights[-1] == 1:
            with np.errstate(all="ignore"):
                return self.scheme.with_slopes(finest, self.refinement)
        extrapolated = self._combined(self.estimate.weights, finest)
        # Where a coarse level is lost, as beside a wall or a jump, extrapolation only adds its noise.
        trusted = np.abs(extrapolated - self._combined(self.estimate.previous, finest))
        raw = np.abs(finest.values - self.tables[-2].on(finest))
        return replace(finest, values=np.where(trusted > np.maximum(raw, 1e-3), finest.values, extrapolated))

    @cached_property
    def _errors(self) -> Table:
        """The change from the estimate before, the effect of the walls, and the loss in interpolating."""
        table = self.table
        value = table.values[:, :1]
        # The coarser tables may hold fewer times, so the change is taken at theirs.
        coarse = self.tables[-1]
        change = np.abs(table.on(coarse) - self._combined(self.estimate.previous, coarse))
        errors = replace(coarse, values=change).on(table, width=2)
        small, large = self.walls.small, self.walls.large
        walls = replace(small, values=np.abs(small.values[:, :1] - large.on(small)))
        errors += 2 * walls.on(table, width=2)
        if len(table.times) - 1 != self.scheme.steps:
            sparse = Table(table.grid, table.times[::-2][::-1], value[::-2][::-1])
            errors += np.abs(sparse.on(table) - value) / 16
        for axis in range(2, errors.ndim):
            np.moveaxis(errors, axis, 0)[3:-3] += (
                np.abs(np.diff(np.moveaxis(value, axis, 0), 6, axis=0)) / 200
            )
        # Each node answers for the cells around it, and a difference may pass through zero by chance.
        for axis in (0, *range(2, errors.ndim)):
            lines = np.moveaxis(errors, axis, 0)
            if axis or len(table.times) - 1 != self.scheme.steps:
                lines[1:] = np.maximum(lines[1:], lines[:-1])
                lines[:-1] = np.maximum(lines[1:], lines[:-1])
        return replace(table, values=errors.astype(np.float32))

    def value(self, y: np.ndarray, t: float) -> np.ndarray:
        return self.table.value(y, t)

    def slope(self, y: np.ndarray, t: float) -> np.ndarray:
        return self.table.slope(y, t)

    def value_error(self, y: np.ndarray, t: float) -> np.ndarray:
        errors = self._errors
        index, top = errors.grid.locate(y), np.array(errors.grid.shape) - 1
        inside = ((index >= 0) & (index <= top)).all(1)
        nearest = np.where(inside[:, None], index + 0.5, 0).astype(int)
        found = errors.values[np.abs(errors.times - t).argmin(), 0][tuple(nearest.T)]
        return np.where(inside, found.astype(float) + self.error, np.inf)

"""The chain with additive, uncorrelated noise: convolve ψ axis by axis, then interpolate at x + bΔt."""

import math
from collections.abc import Iterator

import numpy as np

from hjb.reference.chain import Quadrature, Step, gauss_hermite
from hjb.reference.errors import Unresolved
from hjb.reference.grid import Grid
from hjb.reference.interpolation import Stencil, along, derivative, interpolate, lagrange
from hjb.reference.scheme import FLOOR, minus_log
from hjb.reference.stencils import GHOSTS
from hjb.reference.terminal import final_density


class Convolution(Quadrature):
    name = "quadrature"
    order = 5

    @property
    def _reach(self) -> float:
        """How many standard deviations an optimal step may go."""
        assert self.steps is not None
        return min(38.0, 8 + 2 * self.survey.control * math.sqrt(self.block.horizon / self.steps))

    def work(self, grid: Grid, refinement: float) -> float:
        assert self.steps is not None
        cells = self.block.scale / math.sqrt(self.steps) / grid.spacing
        band = np.minimum(13 + 2 * self._reach * cells, grid.shape).sum()
        node = 0.5 * band + 6**self.block.dim * 0.8 + 40 + 100 * self.block.timed
        return self.steps * (1e-4 + 1e-9 * node * grid.size)

    def sweep(self, grid: Grid, steps: int, refinement: float) -> Iterator[Step]:
        density, shift = final_density(self.block, grid, self.accuracy, sharp=True)
        yield Step(shift + minus_log(density))
        previous = None
        for move in self.moves(grid, steps):
            if move is not previous:
                previous, (mean, covariance, cost) = move, move
                widths = np.sqrt(np.diag(covariance[0])) / grid.spacing
                bells = [bell(count, width, self._reach) for count, width in zip(grid.shape, widths, strict=True)]
                index = np.clip(grid.locate(mean), 0, np.array(grid.shape) - 1) + GHOSTS
                level = cost.min()
                survival = np.exp(level - cost)
            smooth = density
            for axis, stencil in enumerate(bells):
                smooth = along(smooth, axis, stencil)
            ahead = interpolate(smooth, index)
            density, shift = (survival * ahead + FLOOR).reshape(grid.shape), shift + level

            def slopes(smooth: np.ndarray = smooth, index: np.ndarray = index) -> np.ndarray:
                axes = [h * np.arange(count) for h, count in zip(grid.spacing, smooth.shape, strict=True)]
                changes = [interpolate(along(smooth, i, derivative(z)), index) for i, z in enumerate(axes)]
                return -np.array(changes) / np.abs(interpolate(smooth, index))

            yield Step(shift + minus_log(density), slopes)
        if not density[grid.start] > 1e30 * FLOOR:
            raise Unresolved


def bell(count: int, width: float, reach: float) -> Stencil:
    """The convolution of `count` nodes with a Gaussian of `width` cells, at them and at their ghosts."""
    if width > 1.1:
        offsets = np.arange(-math.ceil(reach * width), math.ceil(reach * width) + 1)
        weights = np.exp(-0.5 * (offsets / width) ** 2)
        weights /= weights.sum()
    else:
        # The nodes cannot resolve the Gaussian, so it is integrated against their interpolant.
        offsets, (z, chances) = np.arange(-6, 7), gauss_hermite(7)
        weights = chances @ lagrange(offsets.astype(float), width * z, 13)[1]
    span = min(len(offsets), count)
    centres = np.arange(-GHOSTS, count + GHOSTS)
    first = np.clip(centres + offsets[0], 0, count - span)
    folded = np.zeros((len(centres), span))
    columns = np.clip(centres[:, None] + offsets, 0, count - 1) - first[:, None]
    np.add.at(folded, (np.arange(len(centres))[:, None], columns), weights)
    return first, folded

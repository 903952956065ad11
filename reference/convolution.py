"""The chain with additive, uncorrelated noise: convolve ψ axis by axis, then interpolate at x + bΔt."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from hjb.reference.chain import Quadrature, Step, gauss_hermite
from hjb.reference.errors import Unresolved
from hjb.reference.grid import Grid
from hjb.reference.interpolation import Stencil, along, gradient, interpolate, lagrange
from hjb.reference.scheme import FLOOR, minus_log
from hjb.reference.stencils import GHOSTS


class Convolution(Quadrature):
    name = "quadrature"
    order = 5

    @property
    def _reach(self) -> float:
        """How many standard deviations an optimal step may go."""
        assert self.steps is not None
        return min(38.0, 8 + 2 * self.survey.control * math.sqrt(self.block.horizon / self.steps))

    @property
    def _finer(self) -> int:
        """Points a cell at which to convolve, since interpolating the result errs far more."""
        return 3 if self.block.dim == 2 else 2

    def work(self, grid: Grid, refinement: float) -> float:
        assert self.steps is not None
        dim, cells = self.block.dim, self.block.scale / math.sqrt(self.steps) / grid.spacing
        band = np.minimum(np.maximum(13, 2 * self._reach * cells), grid.shape).mean()
        node = 0.5 * band * self._finer**dim + 6**dim * 0.5 + 20 + 100 * self.block.timed
        return self.steps * (1e-4 + 1e-9 * node * grid.size)

    def sweep(self, grid: Grid, steps: int, refinement: float) -> Iterator[Step]:
        density, shift = self.final_density(grid, sharp=True)
        yield Step(shift + minus_log(density))
        previous, noise, finer = None, None, self._finer
        for move in self.moves(grid, steps):
            if move is not previous:
                previous, (mean, covariance, cost) = move, move
                index = finer * np.clip(grid.locate(mean), 0, np.array(grid.shape) - 1) + GHOSTS
                level = cost.min()
                survival = np.exp(level - cost)
                if noise is None or not np.array_equal(noise, covariance):
                    noise, widths = covariance, np.sqrt(np.diag(covariance[0])) / grid.spacing
                    travel = self.survey.box.speed * self.block.horizon / steps / grid.spacing
                    damping = np.clip(0.04 * travel - 5 * widths**2, 0, 0.5)
                    bells = [
                        bell(*each, self._reach, finer)
                        for each in zip(grid.shape, widths, damping, strict=True)
                    ]
            smooth = density
            for axis in range(density.ndim - 1, -1, -1):
                smooth = along(smooth, axis, bells[axis])
            ahead = interpolate(smooth, index)
            density, shift = (survival * ahead + FLOOR).reshape(grid.shape), shift + level
            yield Step(shift + minus_log(density), partial(_slopes, smooth, index, grid.spacing / finer))
        if not density[grid.start] > 1e30 * FLOOR:
            raise Unresolved


def _slopes(smooth: np.ndarray, index: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    ahead, changes = gradient(smooth, index)
    return -changes.T / spacing[:, None] / (np.abs(ahead) + FLOOR)


def bell(count: int, width: float, damping: float, reach: float, finer: int) -> Stencil:
    """Convolves `count` nodes with a Gaussian of `width` cells, at `finer` points a cell and at ghosts.

    Without noise on an axis, ripples from unresolved corners would spread. A twelfth difference takes out the
    share `damping` of the shortest.
    """
    at = np.arange(-GHOSTS, finer * (count - 1) + GHOSTS + 1) / finer
    centres = at.round().astype(int)
    if width > 1:
        offsets = np.arange(-math.ceil(reach * width), math.ceil(reach * width) + 1)
        weights = np.exp(-0.5 * ((offsets - (at - centres)[:, None]) / width) ** 2)
        weights /= weights.sum(1, keepdims=True)
    else:
        # The nodes cannot resolve the Gaussian, so it is integrated against their interpolant.
        offsets, (z, chances) = np.arange(-6, 7), gauss_hermite(7)
        points = (at - centres)[:, None] + width * z
        weights = chances @ lagrange(offsets.astype(float), points.ravel(), 13)[1].reshape(*points.shape, -1)
        if damping:
            sieve = np.eye(13)[6] - damping / 4096 * np.diff(np.eye(13), 12, axis=0)[0]
            offsets, weights = np.arange(-12, 13), np.array([np.convolve(row, sieve) for row in weights])
    span = min(len(offsets), count)
    first = np.clip(centres + offsets[0], 0, count - span)
    folded = np.zeros((len(centres), span))
    columns = np.clip(centres[:, None] + offsets, 0, count - 1) - first[:, None]
    np.add.at(folded, (np.arange(len(centres))[:, None], columns), weights)
    return first, folded

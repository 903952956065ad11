"""The chain with any noise: Gauss–Hermite points around each step's mean, between the nodes.

The grid need not resolve a step, so this serves small, degenerate and state-dependent noise.
"""

import math
from collections.abc import Callable, Iterator

import numpy as np

from hjb.reference.block import cholesky
from hjb.reference.chain import Quadrature, Step, gauss_hermite
from hjb.reference.errors import Unresolved
from hjb.reference.grid import Grid, lattice
from hjb.reference.interpolation import interpolate
from hjb.reference.scheme import FLOOR, minus_log
from hjb.reference.stencils import GHOSTS, fill_ghosts
from hjb.reference.terminal import final_cost, log_sum

Field = Callable[[np.ndarray], np.ndarray]
"""V or ψ after a step with standard normal noise (n, points, m), as (n, points)."""


class Hermite(Quadrature):
    """Interpolates V, and moves the points to where the optimal step goes, so that it bears any slope."""

    name = "quadrature, Gauss–Hermite"
    order = 5
    logarithmic = True

    def _points(self, refinement: float) -> int:
        return round((5, 3, 3)[self.block.dim - 1] + 2 * math.log2(refinement))

    def work(self, grid: Grid, refinement: float) -> float:
        assert self.steps is not None
        noisy = int(self.block.noisy.sum())
        points = self._points(refinement) ** noisy + 2 * noisy + 1
        return self.steps * (3e-4 + 1e-9 * grid.size * points * (50 + 6**self.block.dim * 0.8))

    def sweep(self, grid: Grid, steps: int, refinement: float) -> Iterator[Step]:
        if self.logarithmic:
            values, shift = final_cost(self.block, grid.box.chart, grid.nodes), 0.0
        else:
            values, shift = self.final_density(grid, sharp=True)
        yield Step(values if self.logarithmic else shift + minus_log(values))
        previous = None
        for move in self.moves(grid, steps):
            if move is not previous:
                previous, (mean, covariance, cost) = move, move
                factor = cholesky(covariance)
            values, pushes = self._expect(grid, values, mean, factor, self._points(refinement))
            if self.logarithmic:
                values = values + cost
            else:
                values, shift = values * np.exp(cost.min() - cost) + FLOOR, shift + cost.min()
            if not np.isfinite(values).all():
                raise Unresolved

            def slopes(factor: np.ndarray = factor, pushes: np.ndarray = pushes) -> np.ndarray:
                pivots = factor + np.eye(factor.shape[1]) * (np.einsum("nii->ni", factor) == 0)[:, None]
                return -np.linalg.solve(pivots.mT, pushes[:, :, None])[:, :, 0].T

            yield Step(values if self.logarithmic else shift + minus_log(values), slopes)
        if not (self.logarithmic or values.reshape(grid.shape)[grid.start] > 1e30 * FLOOR):
            raise Unresolved

    def _expect(
        self, grid: Grid, values: np.ndarray, mean: np.ndarray, factor: np.ndarray, count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The values a step earlier (n,), before its cost, and the mean noise (n, k) of optimal steps."""
        padded = np.pad(values.reshape(grid.shape), GHOSTS)
        fill_ghosts(padded.ravel(), np.array(padded.shape), self.logarithmic)
        noisy = np.flatnonzero(factor.any((0, 1)))
        noisy = noisy if len(noisy) else np.zeros(1, int)
        z, chances = (lattice([each] * len(noisy)) for each in gauss_hermite(count))
        columns = np.broadcast_to(factor[:, :, noisy].mT, (len(mean), len(noisy), mean.shape[1]))
        result, pushes = np.empty(len(mean)), np.zeros(mean.shape)
        for begin in range(0, len(mean), size := 1 + 100_000 // len(z)):
            rows = slice(begin, begin + size)

            def field(noise: np.ndarray, rows: slice = rows) -> np.ndarray:
                y = mean[rows, None] + noise @ columns[rows]
                # Stopping a node past the edge keeps every stencil centred, which keeps the sweep stable.
                index = np.clip(grid.locate(y.reshape(-1, y.shape[2])), -1, grid.shape)
                return interpolate(padded, index + GHOSTS).reshape(y.shape[:2])

            result[rows], pushes[rows, noisy] = self._integrate(field, z, chances.prod(1))
        return result, pushes

    def _integrate(self, field: Field, z: np.ndarray, chances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Fits a Gaussian to the integrand from V's slope and curvature, and integrates their ratio."""
        unit = np.eye(z.shape[1])
        middle, ahead, behind = np.split(field(np.r_[0 * unit[:1], unit, -unit]), [1, 1 + len(unit)], axis=1)
        sharpness = 1 + np.maximum(ahead - 2 * middle + behind, 0)
        noise = ((behind - ahead) / (2 * sharpness))[:, None] + z / np.sqrt(sharpness)[:, None]
        terms = (
            np.log(chances) + (z**2).sum(1) / 2 - np.einsum("npm,npm->np", noise, noise) / 2 - field(noise)
        )
        total = log_sum(terms)
        pushes = np.einsum("np,npm->nm", np.exp(terms - total[:, None]), noise)
        return np.log(sharpness).sum(1) / 2 - total, pushes


class LinearHermite(Hermite):
    """Interpolates ψ, which stays finite where g does not."""

    name = "quadrature, Gauss–Hermite, linear"
    logarithmic = False

    def _integrate(self, field: Field, z: np.ndarray, chances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        terms = field(z) * chances
        return terms.sum(1), terms @ z / np.abs(terms.sum(1, keepdims=True))

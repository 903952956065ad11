"""Where a block is solved: a chart z(y), a box in z, and a uniform grid with a node at the start."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from hjb.reference.block import Block


@dataclass(frozen=True, eq=False)
class Chart:
    """y = centre + width·sinh(z + z₀) on an axis whose noise grows with the state; elsewhere y = z.

    A straight axis has width 0. The SDE never passes `floor` or `ceiling`, where its noise vanishes.
    """

    centre: np.ndarray
    width: np.ndarray
    floor: np.ndarray
    ceiling: np.ndarray

    @classmethod
    def straight(cls, dim: int) -> "Chart":
        return cls(np.zeros(dim), np.zeros(dim), np.full(dim, -np.inf), np.full(dim, np.inf))

    @classmethod
    def of(cls, block: Block, *, chain: bool) -> "Chart":
        """The chart in which the noise is most nearly uniform."""
        chart = cls.straight(block.dim)
        for axis in range(0 if block.additive else block.dim):
            chart._fit(block, axis, chain)
        return chart

    def _fit(self, block: Block, axis: int, chain: bool) -> None:
        direction, length = np.eye(block.dim)[axis], block.scale[axis]

        def variance(*at: float) -> np.ndarray:
            return np.max(
                [block.covariance(np.outer(at, direction), t)[:, axis, axis] for t in block.times], 0
            )

        below, here, above = variance(-length / 8, 0, length / 8)
        bend, tilt = 32 * (above - 2 * here + below) / length**2, 4 * (above - below) / length
        vertex = -tilt / (2 * bend)
        zero = -float(block.problem.start @ block.dual[:, axis])
        for centre in (zero, vertex, -here / tilt):
            if not 0 < abs(centre) < 50 * length or not variance(centre)[0] <= 1e-14 * here:
                continue
            inflow = [-centre * block.drift(centre * direction[None], t)[0, axis] for t in block.times]
            if not min(inflow) >= -1e-9 * centre**2 / block.horizon:
                continue
            if not chain:
                (self.floor if centre < 0 else self.ceiling)[axis] = centre
            # Noise like √x becomes stiff in a logarithmic chart, which only an implicit scheme can bear.
            if variance(0.999 * centre)[0] < 1e-5 * here or (block.dim == 1 and not chain):
                self.centre[axis], self.width[axis] = centre, abs(centre) * (1e-6 if chain else 1e-9)
            return
        far = np.array([-30.0, 30.0]) * length
        if bend > 0 and np.allclose(variance(*far), here + tilt * far + bend * far**2, rtol=0.5, atol=0):
            self.centre[axis] = vertex
            self.width[axis] = math.sqrt(max(here / bend - vertex**2, 1e-4 * length**2))

    @cached_property
    def phase(self) -> np.ndarray:
        """z₀, which puts the start at z = 0."""
        return np.arcsinh(-self.centre / np.where(self.width > 0, self.width, 1))

    def inward(self, y: np.ndarray) -> np.ndarray:
        if not self.width.any():
            return y
        return np.where(self.width > 0, np.arcsinh((y - self.centre) / self.width) - self.phase, y)

    def outward(self, z: np.ndarray) -> np.ndarray:
        y = (
            np.where(self.width > 0, self.centre + self.width * np.sinh(z + self.phase), z)
            if self.width.any()
            else z
        )
        return np.clip(y, self.floor, self.ceiling)

    def stretch(self, z: np.ndarray) -> np.ndarray:
        """dy/dz, of shape (n, k), or (1, k) in a straight chart."""
        if not self.width.any():
            return np.ones((1, z.shape[1]))
        return np.where(self.width > 0, self.width * np.cosh(z + self.phase), 1.0)

    def blur(self, block: Block, z: np.ndarray) -> np.ndarray:
        """How far rounding the problem's state moves z: (n, k)."""
        size = np.abs(block.origin) @ np.abs(block.dual) + np.abs(self.outward(z))
        return block.precision * size / self.stretch(z)

    def dynamics(self, block: Block, z: np.ndarray, t: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Drift (n, k), covariance (n or 1, k, k) and running cost (n,) in z, by Itô's formula."""
        y = self.outward(z)
        drift, covariance, cost = defined(block, y, t)
        if self.width.any():
            stretch = self.stretch(z)
            covariance = covariance / stretch[:, :, None] / stretch[:, None, :]
            bend = np.where(self.width > 0, np.tanh(z + self.phase), 0.0)
            drift = drift / stretch - 0.5 * bend * np.diagonal(covariance, axis1=1, axis2=2)
        return drift, covariance, cost


def defined(block: Block, y: np.ndarray, t: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """b, a and f, with infinite cost where one is undefined. The survey has ruled that rare."""
    drift, covariance, cost = block.drift(y, t), block.covariance(y, t), block.running_cost(y, t)
    if np.isfinite(drift.sum() + covariance.sum() + cost.sum()):
        return drift, covariance, cost
    sound = np.isfinite(drift.sum(1) + covariance.sum((1, 2)) + cost)
    covariance = np.nan_to_num(covariance, posinf=0, neginf=0)
    return np.where(sound[:, None], drift, 0), covariance, np.where(sound, cost, np.inf)


@dataclass(frozen=True, eq=False)
class Box:
    """`edges` (2, k) in the chart. Some schemes hold the drift below `speed` (k,) to calm the corners."""

    chart: Chart
    edges: np.ndarray
    speed: np.ndarray

    @property
    def size(self) -> np.ndarray:
        return self.edges[1] - self.edges[0]

    def grown(self, sides: np.ndarray, share: float) -> "Box":
        """The box with `sides` (2, k) moved out by `share` of its size, and a higher speed limit."""
        return replace(
            self, edges=self.edges + share * sides * self.size * [[-1], [1]], speed=1.5 * self.speed
        )


@dataclass(frozen=True, eq=False)
class Grid:
    """Nodes at the whole multiples of `spacing` (k,) that cover `box`."""

    box: Box
    spacing: np.ndarray

    @cached_property
    def start(self) -> tuple[int, ...]:
        """The index of z = 0."""
        return tuple(max(4, math.ceil(cells - 1e-9)) for cells in -self.box.edges[0] / self.spacing)

    @cached_property
    def shape(self) -> tuple[int, ...]:
        above = self.box.edges[1] / self.spacing
        return tuple(
            n + 1 + max(4, math.ceil(cells - 1e-9)) for n, cells in zip(self.start, above, strict=True)
        )

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def axes(self) -> list[np.ndarray]:
        return [h * (np.arange(n) - i) for h, n, i in zip(self.spacing, self.shape, self.start, strict=True)]

    @cached_property
    def nodes(self) -> np.ndarray:
        """z, of shape (size, k)."""
        return lattice(self.axes)

    @property
    def states(self) -> np.ndarray:
        """y, of shape (size, k)."""
        return self.box.chart.outward(self.nodes)

    def locate(self, y: np.ndarray) -> np.ndarray:
        """Fractional indices (n, k) of states y."""
        return self.box.chart.inward(y) / self.spacing + self.start


def lattice(axes: list[np.ndarray]) -> np.ndarray:
    """Every combination of the axes' values, the last axis running fastest: (n, k)."""
    return np.stack(np.meshgrid(*axes, indexing="ij", copy=False), axis=-1).reshape(-1, len(axes))

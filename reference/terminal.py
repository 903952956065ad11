"""The terminal cost on a grid. Where it jumps, kinks or is infinite, point values would lose a scheme's order,
so e^{−g} is integrated instead, on cells that are split at the fault."""

import math
from collections.abc import Iterator

import numpy as np

from hjb.kernels import kernel
from hjb.reference.block import Block
from hjb.reference.errors import Unresolved, infinite_z
from hjb.reference.grid import Chart, Grid, lattice
from hjb.reference.interpolation import FAST


def final_cost(block: Block, chart: Chart, z: np.ndarray) -> np.ndarray:
    """g at z (n, k), and +inf where it is undefined. The survey has ruled that rare."""
    cost = block.terminal_cost(chart.outward(z))
    return np.where(cost > -np.inf, cost, np.inf)


def _lobatto(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Nodes and weights on [0, 1]. The ends are nodes, so that no jump can hide beside one."""
    legendre = np.polynomial.Legendre.basis(count - 1)
    nodes = np.r_[-1, legendre.deriv().roots(), 1]
    return (nodes + 1) / 2, 1 / (count * (count - 1) * legendre(nodes) ** 2)


def log_sum(terms: np.ndarray) -> np.ndarray:
    """log Σ exp over the last axis."""
    top = np.maximum(terms.max(-1), -1e300)
    return top + np.log(np.exp(terms - top[..., None]).sum(-1))


def masses(block: Block, grid: Grid, accuracy: float) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Batches of points z (n, k) and log weights (n,) of a quadrature rule for the measure e^{−g} dz.

    A cell is halved along its worst axis until that changes its grid cell's mass by less than `accuracy`.
    """
    dim = block.dim
    nodes, weights = _lobatto((7, 4, 3)[dim - 1])
    offsets, log_weights = lattice([nodes] * dim), np.log(lattice([weights] * dim)).sum(1)

    def rule(corner: np.ndarray, size: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        points = corner[:, None] + size[:, None] * offsets
        cost = final_cost(block, grid.box.chart, points.reshape(-1, dim)).reshape(len(corner), -1)
        return points, np.log(size).sum(1)[:, None] + log_weights - cost

    # In one dimension, smaller first cells cost little and find narrower spikes.
    parts = math.ceil(1024 / grid.size) if dim == 1 else 1
    roots = lattice([np.linspace(z[0], z[-1], parts * (len(z) - 1), endpoint=False) for z in grid.axes])
    pending = [(roots, np.tile(grid.spacing / parts, (len(roots), 1)), np.full(len(roots), -np.inf))]
    allowance = 4 * len(roots) + 2_000_000
    while pending:
        corner, size, mass = pending.pop()
        if len(corner) > 8192:
            pending += zip(*(np.array_split(each, 2) for each in (corner, size, mass)), strict=True)
            continue
        if (allowance := allowance - len(corner)) < 0:
            raise Unresolved
        points, terms = rule(corner, size)
        whole, halves = log_sum(terms), np.empty(corner.shape)
        for axis, cut in enumerate(np.eye(dim) / 2):
            sides = [rule(corner + side * cut * size, size - cut * size)[1] for side in (0, 1)]
            halves[:, axis] = log_sum(np.hstack(sides))
        mass = np.maximum(mass, np.maximum(whole, halves.max(1)))
        gap = np.nan_to_num(np.abs(np.exp(halves - mass[:, None]) - np.exp(whole - mass)[:, None]))
        blur = grid.box.chart.blur(block, corner) / grid.spacing
        tolerance = accuracy + 8 * block.precision * np.abs(mass) + 100 * blur.max(1)
        divisible = size > (1e-12 + 8 * blur) * grid.spacing
        if (spike := (~divisible).any(1) & (gap.max(1) > 1e-3 + tolerance)).any():
            x = block.describe(grid.box.chart.outward(corner[spike])[0])
            raise infinite_z(f"exp(−terminal_cost) has a pole at {x} that cannot be integrated")
        gap *= divisible
        split = gap.max(1) > tolerance
        keep = (terms > -np.inf) & ~split[:, None]
        if keep.any():
            yield points[keep], terms[keep]
        if split.any():
            corner, size, mass = corner[split], size[split], mass[split]
            cut = size * np.eye(dim)[gap[split].argmax(1)] / 2
            pending.append((np.r_[corner, corner + cut], np.r_[size - cut, size - cut], np.r_[mass, mass]))


def final_density(
    block: Block, grid: Grid, accuracy: float | None, *, sharp: bool
) -> tuple[np.ndarray, float]:
    """ψ = e^{−(g − shift)} on the grid, and the shift that keeps it near 1 at most.

    Given an `accuracy`, ψ is averaged over quintic B-splines, whose error is a series in h² wherever the
    faults lie. `sharp` removes its first two terms, at the price of some negative values.
    """
    if accuracy is None:
        cost = final_cost(block, grid.box.chart, grid.nodes).reshape(grid.shape)
        return np.exp(cost.min() - cost), float(cost.min())
    density, top = np.zeros(grid.shape), -np.inf
    for points, terms in masses(block, grid, accuracy):
        density *= np.exp(min(top - terms.max(), 0))
        top = max(top, terms.max())
        _spread(
            points / grid.spacing + grid.start, np.exp(terms - top), np.array(grid.shape), density.ravel()
        )
    if top == -np.inf:
        raise Unresolved
    for axis in range(block.dim if sharp else 0):
        lines = np.moveaxis(density, axis, 0)
        lines[2:-2] += 13 / 240 * np.diff(lines, 4, axis=0) - np.diff(lines, 2, axis=0)[1:-1] / 4
    return density, float(np.log(grid.spacing).sum() - top)


@kernel(fastmath=FAST)
def _spread(index: np.ndarray, mass: np.ndarray, shape: np.ndarray, density: np.ndarray) -> None:
    """Add each mass to the flat grid `density`, by quintic B-splines around its fractional index."""
    dim = len(shape)
    weights, nodes = np.ones((3, 6)), np.zeros((3, 6), np.int64)
    for point in range(len(mass)):
        stride = 1
        for axis in range(dim - 1, -1, -1):
            for j in range(6):
                node = int(index[point, axis]) - 2 + j
                r = abs(index[point, axis] - node)
                spline = max(3 - r, 0.0) ** 5 - 6 * max(2 - r, 0.0) ** 5 + 15 * max(1 - r, 0.0) ** 5
                weights[axis, j] = spline / 120
                nodes[axis, j] = stride * min(max(node, 0), shape[axis] - 1)
            stride *= shape[axis]
        for i in range(6):
            for j in range(6 if dim > 1 else 1):
                share = mass[point] * weights[0, i] * weights[1, j]
                for k in range(6 if dim > 2 else 1):
                    density[nodes[0, i] + nodes[1, j] + nodes[2, k]] += share * weights[2, k]

"""The terminal cost on a grid. Where it jumps, kinks or is infinite, point values would lose the order,
so e^{−g} is integrated instead, on cells that are split at the fault."""

import math
from collections.abc import Iterator
from functools import cache, reduce
from typing import NamedTuple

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


@cache
def _lobatto(count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Nodes and weights on [0, 1], and weights that give 0 on the polynomials that the nodes overdetermine.

    The ends are nodes, so that no jump can hide beside one. A jump of 1 gives about the rule's error on it.
    """
    legendre = np.polynomial.Legendre.basis(count - 1)
    nodes = np.r_[-1, legendre.deriv().roots(), 1]
    weights = 1 / (count * (count - 1) * legendre(nodes) ** 2)
    return (nodes + 1) / 2, weights, 2.5 * weights * legendre(nodes)


def log_sum(terms: np.ndarray) -> np.ndarray:
    """log Σ exp over the last axis."""
    top = np.maximum(terms.max(-1), -1e300)
    return top + np.log(np.exp(terms - top[..., None]).sum(-1))


class Masses(NamedTuple):
    """Product rules on n cells: `points` (k, p, n) along each axis, and `log_weights` (p, …, p, n)."""

    points: np.ndarray
    log_weights: np.ndarray


def _costs(block: Block, chart: Chart, points: np.ndarray) -> np.ndarray:
    """g (p, …, p, n) on the products of `points` (k, p, n)."""
    dim, count, cells = points.shape
    z = np.empty((dim, *[count] * dim, cells))
    for axis in range(dim):
        np.moveaxis(z[axis], axis, -2)[:] = points[axis]
    return final_cost(block, chart, z.reshape(dim, -1).T).reshape(z.shape[1:])


def _doubts(cost: np.ndarray, share: np.ndarray) -> np.ndarray:
    """Errors (k, n) of the rule along each axis, for g and for e^{−g} in some unit, both (p, …, p, n)."""
    _, weights, null = _lobatto(len(cost))
    cost, found = np.minimum(cost, 1e100), []
    for axis in range(cost.ndim - 1):
        lines = np.moveaxis(cost, axis, 0)
        fault = np.abs(np.einsum("p,p...->...", null, lines - lines[0]))
        steep = (np.minimum(np.ptp(lines, axis=0), 30) / (3 * len(cost) - 2)) ** (2 * len(cost) - 2)
        doubt = share.max(axis) * np.minimum(fault + steep, 0.2)
        while doubt.ndim > 1:
            doubt = np.einsum("p,p...->...", weights, doubt)
        found.append(doubt)
    return np.array(found)


def masses(block: Block, grid: Grid, accuracy: float, ceiling: float) -> Iterator[Masses]:
    """Batches of a quadrature rule for the measure e^{−g} dz.

    A cell is halved along its worst axis until it errs by less than `accuracy` of its grid cell's mass.
    Where g is above `ceiling`, less care is taken.
    """
    dim, chart, random = block.dim, grid.box.chart, np.random.default_rng(0)
    nodes, weights, _ = _lobatto((7, 5, 4)[dim - 1])
    product = reduce(np.multiply.outer, [weights] * dim)[..., None]
    # On a line, smaller first cells cost little and find narrower spikes. In space, larger ones must do.
    span = (1 / math.ceil(1024 / grid.size), 1, 2)[dim - 1]
    edges = [
        np.r_[np.arange(0, len(z) - 1 - span / 4, span), len(z) - 1] - i
        for z, i in zip(grid.axes, grid.start, strict=True)
    ]
    roots, sizes = (lattice([pick(z) for z in edges]) * grid.spacing for pick in (lambda z: z[:-1], np.diff))
    pending, whole = [(roots, sizes, np.full(len(roots), -1e300))], np.log(span * grid.spacing).sum()
    allowance = 4 * len(roots) + 50_000_000 // product.size
    while pending:
        corner, size, mass = pending.pop()
        if len(corner) * product.size > 60_000:
            pending += zip(*(np.array_split(each, 2) for each in (corner, size, mass)), strict=True)
            continue
        if (allowance := allowance - len(corner)) < 0:
            raise Unresolved
        points = corner.T[:, None] + size.T[:, None] * nodes[:, None]
        cost, volume = _costs(block, chart, points), np.log(size).sum(1)
        peak = np.maximum(volume - cost.reshape(-1, len(corner)).min(0), -1e300)
        share = np.exp(volume - peak - cost)
        mass = np.maximum(mass, peak + np.log((share * product).reshape(-1, len(corner)).sum(0)))
        own, matters = _doubts(cost, share).T, volume - peak < ceiling
        if dim == 1:  # a step's Gaussian can be as steep as e^{−g}, and raise the faint end of a cell
            mass = np.where(matters, np.minimum(mass, peak - volume + whole), mass)
        doubt, blur = own * np.exp(peak - mass)[:, None], chart.blur(block, corner) / grid.spacing
        tolerance = accuracy + 30 * block.precision * np.abs(np.maximum(peak, -1e15)) + 100 * blur.max(1)
        divisible = size > (1e-12 + 8 * blur) * grid.spacing
        if (pole := (~divisible & (doubt > 1e-3 + tolerance[:, None])).any(1)).any():
            where = block.describe(chart.outward(corner[pole])[0])
            raise infinite_z(f"exp(−terminal_cost) has a pole at {where} that cannot be integrated")
        doubt *= divisible & (matters | (dim == 1))[:, None]
        split, cut = doubt.max(1) > tolerance, own.max(1) > 0.01
        if (keep := ~split & ~cut & (peak > -1e300)).any():
            yield Masses(points[..., keep], np.log(product) + (volume - cost)[..., keep])
        if (keep := ~split & cut).any():
            # The errors of the many small cells along a jump would add up. At shifted points, they cancel.
            shifted = (np.arange(len(nodes))[:, None] + random.random((dim, 1, keep.sum()))) / len(nodes)
            points = corner[keep].T[:, None] + size[keep].T[:, None] * shifted
            yield Masses(points, volume[keep] - math.log(product.size) - _costs(block, chart, points))
        if split.any():
            corner, size, mass = corner[split], size[split], mass[split]
            half = size * np.eye(dim)[doubt[split].argmax(1)] / 2
            pending.append((np.r_[corner, corner + half], np.r_[size - half, size - half], np.r_[mass, mass]))


def final_density(
    block: Block, grid: Grid, accuracy: float | None, ceiling: float, *, sharp: bool
) -> tuple[np.ndarray, float]:
    """ψ = e^{−(g − shift)} on the grid, and the shift that keeps it near 1 at most.

    Given an `accuracy`, ψ is averaged over quintic B-splines, whose error is a series in h² wherever the
    faults lie. `sharp` removes its first two terms, at the price of some negative values.
    """
    if accuracy is None:
        cost = final_cost(block, grid.box.chart, grid.nodes).reshape(grid.shape)
        return np.exp(cost.min() - cost), float(cost.min())
    density, top = np.zeros(grid.shape), -1e300
    for points, terms in masses(block, grid, accuracy, ceiling):
        if terms.max() > top + 1:
            density, top = density * np.exp(top - terms.max()), terms.max()
        index = np.ascontiguousarray(
            points.transpose(2, 0, 1) / grid.spacing[:, None] + np.c_[list(grid.start)]
        )
        mass = np.ascontiguousarray(np.exp(terms - top).reshape(-1, len(index)).T)
        _spread(index, mass, np.array(grid.shape), density.ravel())
    if top == -1e300:
        raise Unresolved
    for axis in range(block.dim if sharp else 0):
        lines = np.moveaxis(density, axis, 0)
        lines[2:-2] += 13 / 240 * np.diff(lines, 4, axis=0) - np.diff(lines, 2, axis=0)[1:-1] / 4
    return density, float(np.log(grid.spacing).sum() - top)


@kernel(fastmath=FAST)
def _spread(index: np.ndarray, mass: np.ndarray, shape: np.ndarray, density: np.ndarray) -> None:
    """Add masses (n, pᵏ) to the flat grid `density`, by quintic B-splines around their indices (n, k, p)."""
    cells, dim, count = index.shape
    splines, nodes = np.ones((3, count, 7)), np.zeros((3, 7), np.int64)
    row, plane = np.empty(7), np.empty((7, 7))
    for cell in range(cells):
        stride = 1
        for axis in range(dim - 1, -1, -1):
            slot, first = axis + 3 - dim, int(index[cell, axis, 0] + 1e-6) - 2
            for j in range(7):
                nodes[slot, j] = stride * min(max(first + j, 0), shape[axis] - 1)
                for p in range(count):
                    r = abs(index[cell, axis, p] - first - j)
                    spline = max(3 - r, 0.0) ** 5 - 6 * max(2 - r, 0.0) ** 5 + 15 * max(1 - r, 0.0) ** 5
                    splines[slot, p, j] = spline / 120
            stride *= shape[axis]
        wide = 7 if dim > 1 else 1
        for a in range(count if dim > 2 else 1):
            plane.fill(0.0)
            for b in range(count if dim > 1 else 1):
                row.fill(0.0)
                for c in range(count):
                    for k in range(7):
                        row[k] += mass[cell, (a * count + b) * count + c] * splines[2, c, k]
                for j in range(wide):
                    for k in range(7):
                        plane[j, k] += splines[1, b, j] * row[k]
            for i in range(7 if dim > 2 else 1):
                for j in range(wide):
                    for k in range(7):
                        density[nodes[0, i] + nodes[1, j] + nodes[2, k]] += splines[0, a, i] * plane[j, k]

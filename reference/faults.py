"""Jumps, kinks, infinities and narrow features in a coefficient: finding them, and smoothing them."""

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from hjb.reference.block import Block
from hjb.reference.grid import Box, Grid, defined, lattice

Field = Callable[[np.ndarray], np.ndarray]
"""Values (n, c) at points z (n, k) of a chart."""


class Texture(NamedTuple):
    """Whether a field has a jump, kink or infinity, and the `spacing` (k,) in which a feature can hide."""

    rough: bool
    spacing: np.ndarray


def texture(field: Field, block: Block, box: Box) -> Texture:
    """Examine `field`, whose values are in units of action, on a fine lattice."""
    count = (4096, 256, 48)[block.dim - 1]
    z = lattice([np.linspace(low, high, count + 1) for low, high in box.edges.T])
    values, shape = field(z), [count + 1] * block.dim
    blur = (box.chart.blur(block, z) * count / box.size).max(1).reshape(shape)
    rough, strides = not np.isfinite(values).all(), np.full(block.dim, np.inf)
    for number in np.flatnonzero([(column != column[0]).any() for column in values.T]):
        column = np.ascontiguousarray(values[:, number]).reshape(shape)
        for axis in range(block.dim):
            lines = np.moveaxis(column, axis, 0)
            noise = 1e4 * block.precision * (1 + np.abs(lines))
            noise[1:] += 600 * np.abs(lines[1:] - lines[:-1]) * np.moveaxis(blur, axis, 0)[1:]
            suspects = _excess(lines, noise)
            for _ in range(0 if rough or not suspects.max() > 0 else 3):
                # A narrow smooth feature looks the same from afar, so each suspect gets a closer look.
                at = np.unravel_index(suspects.argmax(), suspects.shape)
                middle = np.moveaxis(z.reshape(*shape, -1), axis, 0)[3:][at]
                line = middle + np.outer(np.linspace(-4, 4, 257), np.eye(block.dim)[axis] * box.size / count)
                rough = rough or not _excess(field(line)[:, number], np.full(257, noise[3:][at])).max() <= 0
                suspects[max(at[0] - 6, 0) : at[0] + 7] = -np.inf
            strides[axis] = min(strides[axis], _hiding(lines, np.nan_to_num(noise, posinf=0) + 1e-6))
    return Texture(bool(rough), strides * box.size / count)


def _excess(lines: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """Positive where the sixth difference is too large for a smooth function.

    A smooth function's falls 64-fold when the spacing halves. At a kink it halves.
    """
    half = np.abs(np.diff(lines[::2], 6, axis=0)).max()
    return np.abs(np.diff(lines, 6, axis=0)) - noise[3:-3] - half / 12 - np.median(noise[:: len(noise) // 8])


def _hiding(lines: np.ndarray, noise: np.ndarray) -> float:
    """The least stride at which a value is far from what every second stride around it foretells."""
    for power in range(int(np.log2(len(lines) / 10))):
        s = 2**power
        # Half a stride's phases are as good as all.
        every, s = (lines[:: s // 2], 2) if s > 2 else (lines, s)
        l5, l3, l1, mid, r1, r3, r5 = (
            every[(5 + k) * s : len(every) - (5 - k) * s] for k in (-5, -3, -1, 0, 1, 3, 5)
        )
        misfit = np.abs(mid - (9 * (l1 + r1) - l3 - r3) / 16)
        seen = np.abs(l5 - 4 * (l3 + r1) + 6 * l1 + r3) + np.abs(r5 - 4 * (r3 + l1) + 6 * r1 + l3)
        if (misfit > 2 * seen + noise[:: 2**power // s][5 * s : -5 * s]).any():
            return 2.0**power
    return np.inf


def dynamics_texture(block: Block, box: Box) -> Texture:
    """The texture of b, σ and f together."""

    def field(z: np.ndarray, t: float) -> np.ndarray:
        drift, covariance, cost = defined(block, box.chart.outward(z), t)
        noise = (
            [] if block.additive else (covariance / np.outer(block.scale, block.scale)).reshape(len(z), -1).T
        )
        return block.horizon * np.array([*(drift / block.scale).T, cost, *noise]).T

    found = [texture(partial(field, t=t), block, box) for t in block.times[:3]]
    return Texture(any(each.rough for each in found), np.min([each.spacing for each in found], axis=0))


def smoothed(field: Field, grid: Grid, budget: int, *, positive: bool) -> np.ndarray:
    """`field` at the nodes (n, c). Beside a fault it is averaged over a hat, from about `budget` samples.

    A point value errs by a share of the spacing that depends on where the fault falls. The average does not.
    If `positive`, the last column is kept from falling below 0.
    """
    values = np.array(field(grid.nodes))
    near = np.zeros(grid.shape, bool)
    for column in values.T:
        for axis in range(len(grid.shape)):
            lines = np.moveaxis(column.reshape(grid.shape), axis, 0)
            second = np.diff(lines, 2, axis=0)
            bend = np.maximum(np.abs(second[2:]), np.abs(second[:-2]))
            rough = np.abs(np.diff(second, 2, axis=0)) > 0.3 * bend + 1e-9 * np.abs(lines[2:-2])
            np.moveaxis(near, axis, 0)[2:-2] |= rough
    if not near.any():
        return values
    faults, dim = np.flatnonzero(near), near.ndim
    beside = np.array(
        [
            np.ravel_multi_index(_shifted(near, step), near.shape, "clip")
            for step in np.r_[-np.eye(dim), np.eye(dim)]
        ]
    )
    rows, means = np.union1d(faults, beside), values.copy()
    offsets = _hat(int(np.clip(2 ** int(np.log2(1 + budget / len(rows))), 16, 2**15)), dim)
    for part in np.array_split(rows, 1 + len(rows) * len(offsets) // 200_000):
        points = (grid.nodes[part, None] + offsets * grid.spacing).reshape(-1, dim)
        means[part] = field(points).reshape(len(part), len(offsets), -1).mean(1)
    # The hat blurs by a twelfth of the second difference. Undoing that overshoots at a jump.
    sharp = means[faults] - (means[beside] - means[faults]).sum(0) / 12
    found = means[faults] if positive and (sharp[:, -1] < 0).any() else sharp
    values[faults] = np.where(np.isfinite(found), found, values[faults])
    return values


def _shifted(mask: np.ndarray, step: np.ndarray) -> tuple[np.ndarray, ...]:
    return tuple((np.argwhere(mask) + step.astype(int)).T)


@cache
def _hat(count: int, dim: int) -> np.ndarray:
    """An even lattice of points (count, dim) with the density of a hat on [−1, 1] along each axis."""
    strides = (np.array([0, 0.381966, 0.2451223][:dim]) * count).astype(int) | 1
    share = (np.arange(count)[:, None] * strides % count + 0.5) / count - 0.5
    return np.sign(share) * (1 - np.sqrt(1 - 2 * np.abs(share)))


def reach(block: Block, grid: Grid, z: np.ndarray, step: np.ndarray, t: float) -> np.ndarray:
    """The share (n,) of `step` that points z can go before the running cost turns infinite."""
    share = np.zeros(len(z))
    for part in 0.5 ** np.arange(1, 25):
        cost = defined(block, grid.box.chart.outward(z + (share + part)[:, None] * step), t)[2]
        share += part * np.isfinite(cost)
    return share + part / 2

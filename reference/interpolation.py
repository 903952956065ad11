"""Lagrange interpolation on grids: along one axis at a time, or at scattered points."""

import math
from collections.abc import Callable
from functools import partial
from typing import TypeVar

import numpy as np

from hjb import threads
from hjb.kernels import kernel

Result = TypeVar("Result")
Stencil = tuple[np.ndarray, np.ndarray]
"""For each result, the index of its first node (m,) and the weights (m, width) from there on."""

FAST = {"contract", "reassoc", "arcp", "nsz"}
"""Numba's fastmath flags that leave inf and NaN their meaning."""

_SEVEN = np.array([1, -6, 15, -20, 15, -6, 1]) / 720
"""The denominators of the Lagrange polynomials on seven equally spaced nodes, inverted."""


def lagrange(nodes: np.ndarray, at: np.ndarray, width: int = 6) -> Stencil:
    """The stencil that interpolates from ascending `nodes` to the points `at`."""
    width = min(width, len(nodes))
    first = np.clip(np.searchsorted(nodes, at) - width // 2, 0, len(nodes) - width)
    near = nodes[first[:, None] + np.arange(width)]
    same = np.eye(width, dtype=bool)
    gaps = np.where(same, 1, near[:, :, None] - near[:, None, :])
    weights = (np.where(same, 1, (at[:, None] - near)[:, None, :]) / gaps).prod(2)
    return first, weights


def along(values: np.ndarray, axis: int, stencil: Stencil) -> np.ndarray:
    """Apply `stencil` along one axis of `values`."""
    before, after = values.shape[:axis], values.shape[axis + 1 :]
    lines = np.ascontiguousarray(values).reshape(math.prod(before), -1, math.prod(after))
    first, weights = stencil[0], np.ascontiguousarray(stencil[1])
    result = np.empty((len(lines), len(first), lines.shape[2]))
    in_shares(
        partial(_along, lines, first, weights, result), len(first), 0.2 * weights.shape[1] * result[:, 0].size
    )
    return result.reshape(*before, -1, *after)


@kernel(fastmath=FAST)
def _along(
    lines: np.ndarray, first: np.ndarray, weights: np.ndarray, result: np.ndarray, begin: int, end: int
) -> None:
    for i in range(lines.shape[0]):
        for j in range(begin, end):
            if lines.shape[2] == 1:
                total = 0.0
                for w in range(weights.shape[1]):
                    total += weights[j, w] * lines[i, np.uint64(first[j] + w), 0]
                result[i, j, 0] = total
                continue
            out = result[i, j]
            for k in range(len(out)):
                out[k] = 0.0
            for w in range(weights.shape[1]):
                weight, row = weights[j, w], lines[i, first[j] + w]
                for k in range(len(out)):
                    out[k] += weight * row[k]


@kernel(fastmath=FAST)
def six_weights(index: float, count: int) -> tuple[int, tuple[float, ...]]:
    """The first of six nodes around the fractional `index`, clamped to `count` nodes, and their weights."""
    index = min(index, count - 1.0) if index > 0 else 0.0
    first = min(max(int(index) - 2, 0), count - 6)
    s = index - first
    a, b, c = s * (s - 1), (s - 2) * (s - 3), (s - 4) * (s - 5)
    return first, (
        (s - 1) * b * c / -120,
        s * b * c / 24,
        a * (s - 3) * c / -12,
        a * (s - 2) * c / 12,
        a * b * (s - 5) / -24,
        a * b * (s - 4) / 120,
    )


@kernel(fastmath=FAST)
def _row(values: np.ndarray, first: int, w: tuple[float, ...]) -> float:
    i, one = np.uint64(first), np.uint64(1)
    j = i + one + one
    k = j + one + one
    return (
        w[0] * values[i]
        + w[1] * values[i + one]
        + w[2] * values[j]
        + w[3] * values[j + one]
        + w[4] * values[k]
        + w[5] * values[k + one]
    )


@kernel(fastmath=FAST)
def _at_indices(values: np.ndarray, shape: np.ndarray, index: np.ndarray, result: np.ndarray) -> None:
    """Interpolate flat `values` on a grid of `shape` at fractional indices (n, k) into `result` (n,)."""
    dim, last = len(shape), shape[-1]
    for point in range(len(index)):
        k, wk = six_weights(index[point, dim - 1], last)
        if dim == 1:
            result[point] = _row(values, k, wk)
            continue
        j, wj = six_weights(index[point, dim - 2], shape[dim - 2])
        i, wi = six_weights(index[point, 0], shape[0])
        total = 0.0
        for a in range(6 if dim == 3 else 1):
            corner = ((i + a) * shape[1] + j if dim == 3 else j) * last + k
            plane = 0.0
            for b in range(6):
                plane += wj[b] * _row(values, corner + b * last, wk)
            total += plane * wi[a] if dim == 3 else plane
        result[point] = total


def interpolate(values: np.ndarray, index: np.ndarray) -> np.ndarray:
    """`values` on a grid at fractional indices (n, k), clamped to the grid, to sixth order."""
    flat, shape, result = values.ravel(), np.array(values.shape), np.empty(len(index))
    index = np.ascontiguousarray(index)
    in_shares(lambda a, b: _at_indices(flat, shape, index[a:b], result[a:b]), len(index), 6**values.ndim)
    return result


def gradient(values: np.ndarray, index: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The interpolant (n,) at fractional indices (n, k) and its slope per cell (n, k), to sixth order."""
    flat, shape, result = values.ravel(), np.array(values.shape), np.empty((len(index), 4))
    index = np.ascontiguousarray(index)
    in_shares(lambda a, b: _gradient(flat, shape, index[a:b], result[a:b]), len(index), 7**values.ndim)
    return result[:, 0], result[:, 4 - values.ndim :]


@kernel(fastmath=FAST)
def _gradient(values: np.ndarray, shape: np.ndarray, index: np.ndarray, result: np.ndarray) -> None:
    """By the polynomial through seven nodes on each axis. Missing leading axes count as a single node."""
    missing = 3 - len(shape)
    level, slope = np.ones((3, 7)), np.zeros((3, 7))
    for point in range(len(index)):
        corner, stride = 0, 1
        for axis in range(2, missing - 1, -1):
            count, at = shape[axis - missing], index[point, axis - missing]
            at = min(at, count - 1.0) if at > 0 else 0.0
            first = min(max(int(at + 0.5) - 3, 0), count - 7)
            product, change = 1.0, 0.0
            for j in range(7):
                level[axis, j], slope[axis, j] = product, change
                product, change = product * (at - first - j), change * (at - first - j) + product
            product, change = 1.0, 0.0
            for j in range(6, -1, -1):
                slope[axis, j] = (slope[axis, j] * product + level[axis, j] * change) * _SEVEN[j]
                level[axis, j] *= product * _SEVEN[j]
                product, change = product * (at - first - j), change * (at - first - j) + product
            corner, stride = corner + first * stride, stride * count
        total, across, down, ahead = 0.0, 0.0, 0.0, 0.0
        for i in range(7 if missing == 0 else 1):
            for j in range(7 if missing <= 1 else 1):
                row = corner + (i * shape[len(shape) - 2] + j) * shape[len(shape) - 1]
                line, tilt = 0.0, 0.0
                for k in range(7):
                    value = values[np.uint64(row + k)]
                    line, tilt = line + level[2, k] * value, tilt + slope[2, k] * value
                total += level[0, i] * level[1, j] * line
                across += slope[0, i] * level[1, j] * line
                down += level[0, i] * slope[1, j] * line
                ahead += level[0, i] * level[1, j] * tilt
        result[point, 0], result[point, 1], result[point, 2], result[point, 3] = total, across, down, ahead


def in_shares(work: Callable[[int, int], Result], count: int, cost: float) -> list[Result]:
    """`work(begin, end)` on each thread's share of `range(count)`, if at `cost` ns an item that pays."""
    parts = int(min(threads.count(), 1 + count * cost / 400_000)) if count * cost > 400_000 else 1
    if parts == 1:
        return [work(0, count)]
    return threads.parallel_map(lambda i: work(count * i // parts, count * (i + 1) // parts), range(parts))

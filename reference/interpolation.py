"""Lagrange interpolation on grids: along one axis at a time, or at scattered points."""

import math

import numpy as np

from hjb import threads
from hjb.kernels import kernel

Stencil = tuple[np.ndarray, np.ndarray]
"""For each result, the index of its first node (m,) and the weights (m, width) from there on."""

FAST = {"contract", "reassoc", "arcp", "nsz"}
"""Numba's fastmath flags that leave inf and NaN their meaning."""


def lagrange(nodes: np.ndarray, at: np.ndarray, width: int = 6) -> Stencil:
    """The stencil that interpolates from ascending `nodes` to the points `at`."""
    width = min(width, len(nodes))
    first = np.clip(np.searchsorted(nodes, at.real) - width // 2, 0, len(nodes) - width)
    near = nodes[first[:, None] + np.arange(width)]
    weights = np.ones(near.shape, at.dtype)
    for j in range(width):
        gaps = near - near[:, j, None]
        gaps[:, j] = 1
        factors = (at - near[:, j])[:, None] / gaps
        factors[:, j] = 1
        weights *= factors
    return first, weights


def derivative(nodes: np.ndarray) -> Stencil:
    """The sixth-order derivative at the nodes, as the imaginary part of a complex step."""
    step = 1e-20 * (nodes[1] - nodes[0])
    first, weights = lagrange(nodes, nodes + 1j * step, 7)
    return first, weights.imag / step


def along(values: np.ndarray, axis: int, stencil: Stencil) -> np.ndarray:
    """Apply `stencil` along one axis of `values`."""
    before, after = values.shape[:axis], values.shape[axis + 1 :]
    lines = np.ascontiguousarray(values).reshape(math.prod(before), -1, math.prod(after))
    return _along(lines, stencil[0], np.ascontiguousarray(stencil[1])).reshape(*before, -1, *after)


@kernel(fastmath=FAST)
def _along(lines: np.ndarray, first: np.ndarray, weights: np.ndarray) -> np.ndarray:
    result = np.zeros((lines.shape[0], len(first), lines.shape[2]))
    for i in range(lines.shape[0]):
        for j in range(len(first)):
            if lines.shape[2] == 1:
                total = 0.0
                for w in range(weights.shape[1]):
                    total += weights[j, w] * lines[i, np.uint64(first[j] + w), 0]
                result[i, j, 0] = total
                continue
            for w in range(weights.shape[1]):
                weight, row = weights[j, w], first[j] + w
                for k in range(lines.shape[2]):
                    result[i, j, k] += weight * lines[i, row, k]
    return result


@kernel(fastmath=FAST, inline="always")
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


@kernel(fastmath=FAST, inline="always")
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
def at_indices(values: np.ndarray, shape: np.ndarray, index: np.ndarray, result: np.ndarray) -> None:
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
    threads.parallel_map(
        lambda part: at_indices(flat, shape, index[part], result[part]), shares(len(index), 6**values.ndim)
    )
    return result


def shares(count: int, cost: float) -> list[slice]:
    """`range(count)` in one slice for each thread, unless the work, at `cost` ns an item, is too little."""
    parts = int(min(threads.count(), 1 + count * cost / 400_000))
    return [slice(count * i // parts, count * (i + 1) // parts) for i in range(parts)]

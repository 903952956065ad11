"""The linear scheme in two and three dimensions, for noise that is uncorrelated and reaches every axis.

Douglas's factored form of a Crank–Nicolson step solves along one axis at a time,

    Πₖ (1 − ½Δt Lₖ) δ = Δt L ψ,      ψ ← ψ + δ.

It leaves steady states alone, so a step may span many relaxation times of a metastable well.
"""

from functools import partial

import numpy as np

from hjb.kernels import kernel
from hjb.reference.crank_nicolson import CrankNicolson
from hjb.reference.interpolation import in_shares
from hjb.reference.scheme import FLOOR

LINES = 48
"""So many lines are eliminated side by side, which hides the latency of each one's divisions."""


class Alternating(CrankNicolson):
    name = "finite differences, linear, alternating directions"

    def advance(
        self, density: np.ndarray, rates: np.ndarray, steps: np.ndarray, rows: np.ndarray, slices: np.ndarray
    ) -> None:
        dim, flat, table = density.ndim, density.ravel(), rates.reshape(len(rates), -1)
        strides, change = np.array(density.strides) // 8, np.empty(density.size)
        for dt, row in zip(steps, rows, strict=True):
            in_shares(partial(_generate, flat, table, strides, dt, change), density.size, 3 * dim)
            for axis, count in enumerate(density.shape):
                line = table[2 * axis], table[2 * axis + 1], table[-1], count, strides[axis]
                in_shares(partial(_solve, change, *line, dt / 2, 1 / dim), density.size // count, 4 * count)
            flat += change
            if row >= 0:
                slices[row] = density


@kernel(fastmath={"contract"})
def _generate(
    density: np.ndarray,
    rates: np.ndarray,
    strides: np.ndarray,
    dt: float,
    out: np.ndarray,
    begin: int,
    end: int,
) -> None:
    """out = Δt L ψ on begin:end. Rates across an edge are 0, so a line may run on into the next."""
    result, here, dying = out[begin:end], density[begin:end], rates[len(rates) - 1, begin:end]
    for i in range(len(result)):
        result[i] = FLOOR - dt * dying[i] * here[i]
    for row in range(2 * len(strides)):
        offset = strides[row // 2] * (2 * (row % 2) - 1)
        low, high = max(begin, -offset), min(end, len(density) - offset)
        result, here, there, rate = out[low:high], density[low:], density[low + offset :], rates[row, low:]
        for i in range(len(result)):
            result[i] += dt * rate[i] * (there[i] - here[i])


@kernel(fastmath={"contract"})
def _solve(
    values: np.ndarray, downs: np.ndarray, ups: np.ndarray, dying: np.ndarray, count: int, stride: int,
    half: float, share: float, begin: int, end: int,
) -> None:  # fmt: skip
    """values ← (1 − half · Lₖ)⁻¹ values on the lines begin:end. Lₖ has a `share` of `dying`."""
    upper, solved = np.empty((count, LINES)), np.empty((count + 2, LINES))
    slack, apart = np.empty(LINES), np.uint64(count if stride == 1 else 1)
    while begin < end:
        width = min(LINES, end - begin, LINES if stride == 1 else stride - begin % stride)
        first = begin // stride * stride * count + begin % stride
        for j in range(width):
            slack[j], solved[0, j], solved[count + 1, j] = 1.0, 0.0, 0.0
        for i in range(count):
            for j in range(width):
                at = np.uint64(first + i * stride) + np.uint64(j) * apart
                down, up = half * downs[at], half * ups[at]
                excess = 1 + half * share * dying[at] + down * slack[j]
                pivot = 1 / (excess + up)
                slack[j], upper[i, j] = excess * pivot, up * pivot
                solved[i + 1, j] = (values[at] + down * solved[i, j]) * pivot
        for i in range(count - 1, -1, -1):
            for j in range(width):
                solved[i + 1, j] += upper[i, j] * solved[i + 2, j]
                values[np.uint64(first + i * stride) + np.uint64(j) * apart] = solved[i + 1, j]
        begin += width

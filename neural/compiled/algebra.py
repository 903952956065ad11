"""Dense float32 building blocks that run on the calling thread, whatever BLAS is installed."""

from typing import Any

import numpy as np

from hjb.kernels import kernel
from hjb.neural.compiled.lanes import WIDTH, at_least, at_most, load, sqrt, store

_GRAM_DEPTH = 192


@kernel
def add_product(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> None:
    """c += a @ b. The rows of b and c are contiguous, and have room for whole vectors."""
    last = len(c) - 1
    for j in range(0, c.shape[1], WIDTH):
        for i0 in range(0, len(c), 6):
            # Six rows fill the registers. Past the end, the last row is computed again.
            i1, i2, i3, i4, i5 = min(i0 + 1, last), min(i0 + 2, last), min(i0 + 3, last), min(i0 + 4, last), min(i0 + 5, last)
            c0, c1, c2 = load(c, i0, j), load(c, i1, j), load(c, i2, j)
            c3, c4, c5 = load(c, i3, j), load(c, i4, j), load(c, i5, j)
            for k in range(len(b)):
                row = load(b, k, j)
                c0, c1, c2 = c0 + a[i0, k] * row, c1 + a[i1, k] * row, c2 + a[i2, k] * row
                c3, c4, c5 = c3 + a[i3, k] * row, c4 + a[i4, k] * row, c5 + a[i5, k] * row
            store(c, i0, j, c0)
            store(c, i1, j, c1)
            store(c, i2, j, c2)
            store(c, i3, j, c3)
            store(c, i4, j, c4)
            store(c, i5, j, c5)


@kernel(forceinline=True)
def tanh(x: Any) -> Any:
    """A minimax rational function of degree 9/8, within 3e-7 of tanh in float32."""
    x = at_least(at_most(x, 8.0), -8.0)
    s = x * x
    above = 1.0 + s * (0.134437299 + s * (0.00357068239 + s * (2.18794315e-05 + s * 1.52087691e-08)))
    below = 1.0 + s * (0.467770577 + s * (0.0261609677 + s * (0.000340978854 + s * 8.51371841e-07)))
    return x * above / below


@kernel
def activate(units: np.ndarray, squared_relu: bool) -> None:
    for i in range(len(units)):
        for j in range(0, units.shape[1], WIDTH):
            x = load(units, i, j)
            store(units, i, j, x * at_least(x, 0.0) if squared_relu else tanh(x))


@kernel(forceinline=True)
def activation_slope(value: Any, squared_relu: bool) -> Any:
    """From the activation's own value."""
    return 2.0 * sqrt(value) if squared_relu else 1.0 - value * value


@kernel
def add_lower_gram(rows: np.ndarray, first: int, stop: int, gram: np.ndarray) -> None:
    """Add to `gram` the lower triangle of R Rᵀ, for R = rows[:, first:stop]. Blocks on the diagonal get all."""
    count = len(rows)
    panel = np.zeros((_GRAM_DEPTH, WIDTH), np.float32)
    slab = np.empty((count, _GRAM_DEPTH), np.float32)
    for begin in range(first, stop, _GRAM_DEPTH):
        depth = min(_GRAM_DEPTH, stop - begin)
        for i in range(count):
            source, target = rows[i, begin : begin + depth], slab[i]
            for k in range(depth):
                target[k] = source[k]
        for j in range(0, count, WIDTH):
            for lane in range(min(WIDTH, count - j)):
                for k in range(depth):
                    panel[k, lane] = slab[j + lane, k]
            add_product(slab[j:, :depth], panel[:depth, :], gram[j:count, j : j + WIDTH])

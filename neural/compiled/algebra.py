"""Dense float32 building blocks that run on the calling thread, whatever BLAS is installed."""

from typing import Any

import numpy as np

from hjb.neural.compiled.lanes import (
    WIDTH,
    aligned,
    at_least,
    at_most,
    lean_kernel,
    load,
    padded,
    sqrt,
    store,
)
from hjb.neural.compiled.tiles import ROOMY, tile

_GRAM_DEPTH = 144
_PANEL = WIDTH * (2 if ROOMY else 1)
_SIX_BY_THREE, _FOUR_BY_THREE, _SIX_BY_TWO, _FOUR_BY_TWO = tile(6, 3), tile(4, 3), tile(6, 2), tile(4, 2)
_TEN_BY_ONE, _SIX_BY_ONE = tile(10, 1), tile(6, 1)


@lean_kernel
def add_product(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> None:
    """c += a @ b. The rows of b and c are contiguous, and have room for whole vectors."""
    j = 0
    while j < c.shape[1]:
        left = -(-(c.shape[1] - j) // WIDTH)
        i, vectors = 0, (2 if left == 4 else min(left, 3)) if ROOMY else 1
        while i < len(c):
            rest = len(c) - i
            if vectors == 1:
                rows = 10 if ROOMY and rest > 6 and rest != 18 and not 10 < rest <= 12 else 6
                (_TEN_BY_ONE(a, b, c, i, j) if rows == 10 else _SIX_BY_ONE(a, b, c, i, j))
            elif rest <= 4 or 6 < rest <= 8:
                rows = 4
                (_FOUR_BY_TWO(a, b, c, i, j) if vectors == 2 else _FOUR_BY_THREE(a, b, c, i, j))
            else:
                rows = 6
                (_SIX_BY_TWO(a, b, c, i, j) if vectors == 2 else _SIX_BY_THREE(a, b, c, i, j))
            i += rows
        j += vectors * WIDTH


@lean_kernel(forceinline=True)
def tanh(x: Any) -> Any:
    """A minimax rational function of degree 9/8, within 3e-7 of tanh in float32."""
    x = at_least(at_most(x, 8.0), -8.0)
    s = x * x
    above = 1.0 + s * (0.134437299 + s * (0.00357068239 + s * (2.18794315e-05 + s * 1.52087691e-08)))
    below = 1.0 + s * (0.467770577 + s * (0.0261609677 + s * (0.000340978854 + s * 8.51371841e-07)))
    return x * above / below


@lean_kernel
def activate(units: np.ndarray, squared_relu: bool) -> None:
    for i in range(len(units)):
        for j in range(0, units.shape[1], WIDTH):
            x = load(units, i, j)
            store(units, i, j, x * at_least(x, 0.0) if squared_relu else tanh(x))


@lean_kernel(forceinline=True)
def activation_slope(value: Any, squared_relu: bool) -> Any:
    """From the activation's own value."""
    return 2.0 * sqrt(value) if squared_relu else 1.0 - value * value


def lower_gram(rows: np.ndarray, first: int, stop: int) -> np.ndarray:
    """The lower triangle of R Rᵀ, for R = rows[:, first:stop]. What stands above it means nothing."""
    gram = aligned(len(rows), padded(len(rows)) + _PANEL)  # the spare columns skew the cache
    _add_lower_gram(rows, first, stop, aligned(_GRAM_DEPTH, _PANEL), aligned(len(rows), _GRAM_DEPTH), gram)
    return gram


@lean_kernel
def _add_lower_gram(
    rows: np.ndarray, first: int, stop: int, panel: np.ndarray, slab: np.ndarray, gram: np.ndarray
) -> None:
    count = len(rows)
    for begin in range(first, stop, _GRAM_DEPTH):
        depth = min(_GRAM_DEPTH, stop - begin)
        for i in range(count):
            source, target = rows[i, begin : begin + depth], slab[i]
            for k in range(depth):
                target[k] = source[k]
        for j in range(0, count, _PANEL):
            for lane in range(min(_PANEL, count - j)):
                source = slab[j + lane]
                for k in range(depth):
                    panel[k, np.uint64(lane)] = source[k]
            add_product(slab[j:, :depth], panel[:depth, :], gram[j:count, j : j + _PANEL])

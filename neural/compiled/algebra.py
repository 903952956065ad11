"""Dense products that run on the calling thread, whatever BLAS is installed."""

import numpy as np

from hjb import threads
from hjb.neural.compiled.lanes import WIDTH, aligned, lean_kernel, load, store
from hjb.neural.compiled.tiles import PAIR_COLUMNS, PAIR_ROWS, PRODUCT_BYTES, pairs, product

_GRAM_DEPTH = 128


@lean_kernel(forceinline=True)
def _share(left: int, most: int) -> int:
    """The next tile's size. The last two are made alike, since a small one is slow."""
    return most if left >= 2 * most else left if left <= most else (left + 1) >> 1


@lean_kernel
def multiply(a: np.ndarray, stride: int, b: np.ndarray, c: np.ndarray, start: np.ndarray) -> None:
    """c[i] = start[i] + Σₖ a[k·stride + i]·b[k], for b and c (rows, WIDTH). An empty `start` stands for c itself."""
    i = 0
    while i < len(c):
        rows = _share(len(c) - i, PRODUCT_BYTES // c.itemsize)
        product(a, stride, b, c, start, i, rows)
        i += rows


@lean_kernel
def add_outer(a: np.ndarray, i: int, rows: int, b: np.ndarray, j: int, columns: int, c: np.ndarray) -> None:
    """c[p·columns + q] += Σₙ a[n, i + p]·b[n, j + q], lane by lane. See `tiles.pairs`."""
    p = 0
    while p < rows:
        q, height = 0, _share(rows - p, PAIR_ROWS)
        while q < columns:
            width = _share(columns - q, PAIR_COLUMNS)
            pairs(a, b, c, (i + p, j + q, p * columns + q, columns), (height, width))
            q += width
        p += height


def gram(columns: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Aᵀ·diag(weights)·A, for A = `columns` (depth, count) in float32."""
    count = columns.shape[1]
    out, panels, shares = np.empty((count, count), np.float32), np.arange(0, count, WIDTH), threads.count()
    # Each panel is shorter than the one before, so they are dealt out back and forth.
    turns = np.arange(len(panels)) % (2 * shares)
    owners = np.minimum(turns, 2 * shares - 1 - turns)

    def fill(owner: int) -> None:
        own = panels[owners == owner]
        _gram(columns, weights, own, aligned(_GRAM_DEPTH, WIDTH), aligned(len(own), count, WIDTH), out)

    threads.parallel_map(fill, np.unique(owners))
    return out


@lean_kernel
def _gram(
    columns: np.ndarray,
    weights: np.ndarray,
    panels: np.ndarray,
    panel: np.ndarray,
    sums: np.ndarray,
    out: np.ndarray,
) -> None:
    """The columns of `out` that start at `panels`, from the diagonal down, and their mirror image."""
    count = len(out)
    for begin in range(0, len(columns), _GRAM_DEPTH):
        depth = min(_GRAM_DEPTH, len(columns) - begin)
        for n, j in enumerate(panels):
            for k in range(depth):
                if j + WIDTH <= count:
                    store(panel, k, 0, load(columns, begin + k, j) * weights[begin + k])
                else:
                    for lane in range(count - j):
                        panel[k, lane] = columns[begin + k, j + lane] * weights[begin + k]
            multiply(columns[begin][j:], count, panel[:depth], sums[n][j:], weights[:0])
    for n, j in enumerate(panels):
        for i in range(j, count):
            for lane in range(min(WIDTH, i - j + 1)):
                out[i, j + lane] = out[j + lane, i] = sums[n, i, lane]

"""The kernel that pulls scores on the network's outputs back to its weights.

Each lane sums over the steps of its own path, which gives the rows of the Jacobian. For a gradient, the paths of
many vectors share the lanes. The hidden layers are computed again, which costs no more than a trip to memory.
"""

from itertools import pairwise, product

import numpy as np

from hjb import threads
from hjb.neural.compiled.algebra import add_outer
from hjb.neural.compiled.lanes import WIDTH, aligned, lean_kernel, load, masked, prefetch, store
from hjb.neural.compiled.layers import evaluate, propagate
from hjb.neural.compiled.packing import AT, COLUMNS, ROWS, SOURCE, TARGET, Packed
from hjb.neural.compiled.tiles import NATIVE

_DEPTH = 16
"""Steps of vectors that go into the weights' sums at once."""
_VECTORS_IN_A_PART = 32
_PARTS_IN_TIME = 8


def gradient(net: Packed, inputs: np.ndarray, scores: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """(P,) Σₙ scoreₙ·∂outputₙ/∂θ, summed over the paths with their `factors` (vectors, WIDTH).

    `inputs` and `scores` are as in `Trace`. A path whose factor is 0 is left out, whatever it holds. The parts of the
    sum do not depend on the threads.
    """
    vectors, steps = inputs.shape[:2]
    edges = np.linspace(0, steps, min(steps, _PARTS_IN_TIME) + 1).astype(int).tolist()

    def part(corner: tuple[int, tuple[int, int]]) -> np.ndarray:
        own, sums = slice(corner[0], corner[0] + _VECTORS_IN_A_PART), aligned(len(net.weights), NATIVE)
        _pull_back(net, inputs[own], scores[own], factors[own], *corner[1], *_scratch(net), sums)
        return sums @ np.ones(NATIVE, np.float32)

    return np.sum(
        threads.parallel_map(part, product(range(0, vectors, _VECTORS_IN_A_PART), pairwise(edges))), 0
    )


def jacobian(
    net: Packed, inputs: np.ndarray, scores: np.ndarray, factors: np.ndarray, out: np.ndarray
) -> None:
    """The terms of `gradient`, each in its column of `out` (P, paths)."""

    def part(vector: int) -> None:
        own, sums = slice(vector, vector + 1), aligned(len(net.weights), WIDTH)
        _pull_back(net, inputs[own], scores[own], factors[own], 0, inputs.shape[1], *_scratch(net), sums)
        target = out[:, vector * WIDTH : (vector + 1) * WIDTH]
        target[:] = sums[:, : target.shape[1]]

    threads.parallel_map(part, range(len(inputs)))


def _scratch(net: Packed) -> list[np.ndarray]:
    """An odd number of rows spreads the same row of all steps over the cache."""
    sizes = net.output_at, net.bias.shape[1], net.time.shape[1], net.bias.shape[1]
    return [aligned(_DEPTH, rows | 1, WIDTH) for rows in sizes]


@lean_kernel(forceinline=True)
def _add_links(links: np.ndarray, units: np.ndarray, delta: np.ndarray, depth: int, sums: np.ndarray) -> None:
    for link in links:
        source = max(0, link[SOURCE])
        add_outer(units[:depth], source, link[ROWS], delta, link[TARGET], link[COLUMNS], sums[link[AT] :])


@lean_kernel(forceinline=True)
def _prefetch(rows: np.ndarray) -> None:
    for i in range(len(rows)):
        for lane in range(0, WIDTH, 16):
            prefetch(rows, i, lane)


@lean_kernel
def _pull_back(
    net: Packed,
    inputs: np.ndarray,
    scores: np.ndarray,
    factors: np.ndarray,
    first_step: int,
    stop_step: int,
    units: np.ndarray,
    delta: np.ndarray,
    time: np.ndarray,
    step_delta: np.ndarray,
    sums: np.ndarray,
) -> None:
    """The time features are the same for all paths, so they meet the sum of a step's `delta`."""
    size, slot, shared = len(net.partner), 0, len(inputs) > 1
    for step in range(first_step, stop_step):
        turn, last = (step - first_step) % _DEPTH, step == stop_step - 1
        for vector in range(len(inputs)):
            factor, values, slopes = load(factors, vector, 0), units[slot], delta[slot]
            for i in range(inputs.shape[2]):
                store(values, i, 0, masked(load(inputs[vector, step], i, 0), factor))
            following = (vector + 1, step) if vector + 1 < len(inputs) else (0, min(step + 1, stop_step - 1))
            _prefetch(inputs[following])
            evaluate(net, step, values, net.output_at)
            for j in range(scores.shape[2]):
                score = masked(load(scores[vector, step], j, 0), factor) * factor
                store(slopes, net.output_at + (j if j < size else size + j), 0, score)
            propagate(net, values, slopes, net.hidden_at)
            _prefetch(scores[following])
            if shared:
                total = step_delta[turn]
                for i in range(net.hidden_at, len(total)):
                    store(
                        total, i, 0, load(slopes, i, 0) + load(total, i, 0) if vector else load(slopes, i, 0)
                    )
            slot += 1
            if slot == _DEPTH or (last and vector == len(inputs) - 1):
                _add_links(net.links, units, delta, slot, sums)
                slot = 0
        for i in range(net.time.shape[1]):
            store(time[turn], i, 0, net.time[step, i])
        if turn == _DEPTH - 1 or last:
            _add_links(net.time_links, time, step_delta if shared else delta, turn + 1, sums)

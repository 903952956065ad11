"""Pulls scores on a control's outputs back to its weights.

Each lane sums over the steps of its own path, which gives the rows of the Jacobian. For a gradient, the paths of
many vectors share the lanes. The hidden layers are computed again, which costs no more than a trip to memory.
"""

from itertools import pairwise, product
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from hjb import threads
from hjb.neural.compiled.algebra import add_outer
from hjb.neural.compiled.lanes import WIDTH, aligned, lean_kernel, load, masked, prefetch, store
from hjb.neural.compiled.layers import evaluate, propagate
from hjb.neural.compiled.packing import AT, COLUMNS, ROWS, SOURCE, TARGET, Packed
from hjb.neural.compiled.tiles import NATIVE

DEPTH = 16
"""Steps of vectors that go into the weights' sums at once."""
_VECTORS_IN_A_PART = 32
_PARTS_IN_TIME = 8


class Puller(Protocol):
    """A control whose gradient is made of `size` sums."""

    size: int

    def pull(
        self, inputs: np.ndarray, scores: np.ndarray, factors: np.ndarray, steps: slice, sums: np.ndarray
    ) -> None:
        """Add `steps` to `sums` (size, lanes). The other arguments are as for `gradient`."""

    def to_theta(self, sums: Tensor) -> Tensor:
        """(size, ...) to (P, ...)."""


def gradient(control: Puller, inputs: np.ndarray, scores: np.ndarray, factors: np.ndarray) -> Tensor:
    """(P,) Σₙ scoreₙ·∂outputₙ/∂θ, summed over the paths with their `factors` (vectors, WIDTH).

    `inputs` and `scores` are as in `Trace`. A path whose factor is 0 is left out, whatever it holds. The parts of the
    sum do not depend on the threads.
    """
    vectors, steps = inputs.shape[:2]
    edges = np.linspace(0, steps, min(steps, _PARTS_IN_TIME) + 1).astype(int).tolist()

    def part(corner: tuple[int, tuple[int, int]]) -> np.ndarray:
        own, span = slice(corner[0], corner[0] + _VECTORS_IN_A_PART), slice(*corner[1])
        sums = aligned(control.size, NATIVE)
        control.pull(inputs[own], scores[own], factors[own], span, sums)
        return sums @ np.ones(NATIVE, np.float32)

    parts = threads.parallel_map(part, product(range(0, vectors, _VECTORS_IN_A_PART), pairwise(edges)))
    return control.to_theta(torch.from_numpy(np.sum(parts, 0)))


def jacobian(
    control: Puller, inputs: np.ndarray, scores: np.ndarray, factors: np.ndarray, paths: int
) -> Tensor:
    """(paths, P) The terms of `gradient`, laid out as `algebra.gram` wants them."""
    out = np.empty((control.size, paths), np.float32)

    def part(vector: int) -> None:
        own, sums = slice(vector, vector + 1), aligned(control.size, WIDTH)
        control.pull(inputs[own], scores[own], factors[own], slice(0, inputs.shape[1]), sums)
        target = out[:, vector * WIDTH : (vector + 1) * WIDTH]
        target[:] = sums[:, : target.shape[1]]

    threads.parallel_map(part, range(len(inputs)))
    return control.to_theta(torch.from_numpy(out)).T


class NetworkPuller:
    def __init__(self, net: Packed) -> None:
        self.net, self.size = net, len(net.weights)

    def pull(
        self, inputs: np.ndarray, scores: np.ndarray, factors: np.ndarray, steps: slice, sums: np.ndarray
    ) -> None:
        net = self.net
        sizes = net.output_at, net.bias.shape[1], net.time.shape[1], net.bias.shape[1]
        # An odd number of rows spreads the same row of all steps over the cache.
        scratch = [aligned(DEPTH, rows | 1, WIDTH) for rows in sizes]
        _pull_back(net, inputs, scores, factors, steps.start, steps.stop, *scratch, sums)

    def to_theta(self, sums: Tensor) -> Tensor:
        return sums


@lean_kernel(forceinline=True)
def add_links(links: np.ndarray, units: np.ndarray, delta: np.ndarray, depth: int, sums: np.ndarray) -> None:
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
        turn, last = (step - first_step) % DEPTH, step == stop_step - 1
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
            if slot == DEPTH or (last and vector == len(inputs) - 1):
                add_links(net.links, units, delta, slot, sums)
                slot = 0
        for i in range(net.time.shape[1]):
            store(time[turn], i, 0, net.time[step, i])
        if turn == DEPTH - 1 or last:
            add_links(net.time_links, time, step_delta if shared else delta, turn + 1, sums)

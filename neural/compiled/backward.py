"""The kernel that pulls scores on the network's outputs back to its weights.

It takes one path at a time, with the steps as rows and the units along the last axis. The hidden layers are
computed again, which costs less than a trip to memory for them.
"""

import numpy as np

from hjb.neural.compiled.algebra import activate, activation_slope, add_product
from hjb.neural.compiled.lanes import WIDTH, aligned, lean_kernel, load, store
from hjb.neural.compiled.packing import AT, CLOSES, COLUMNS, ROWS, SOURCE, TARGET, TRANSPOSED_AT, Packed

_STEPS_AT_ONCE = 54


@lean_kernel(forceinline=True)
def _load_path(
    net: Packed,
    first: int,
    inputs: np.ndarray,
    scores: np.ndarray,
    factor: float,
    units: np.ndarray,
    delta: np.ndarray,
) -> None:
    """Set up the rows of `units` and `delta` from one path's `inputs` and `scores`, both (steps, size)."""
    size, to_shift, to_noise = len(net.partner), np.float32(factor * net.amplitude), np.float32(factor)
    for n in range(len(units)):
        for j in range(net.hidden_at, net.output_at, WIDTH):
            store(units, n, j, load(net.bias, first + n, j))
        for j in range(net.hidden_at, delta.shape[1], WIDTH):
            store(delta, n, j, 0.0)
        time, state, output = units[n], units[n, net.state_at :], delta[n, net.output_at :]
        for i in range(net.time.shape[1]):
            time[i] = net.time[first + n, i]
        for i in range(inputs.shape[1]):
            state[i] = inputs[n, i]
        for j in range(size):
            output[j] = to_shift * scores[n, j]
        if net.affine:
            common = np.float32(0)
            for j in range(size):
                gain = output[j] * state[np.uint64(net.partner[j])]
                output[np.uint64(size + j)], common = gain, common + gain
            delta[n, net.common_at] = common
        for j in range(size, scores.shape[1]):
            output[np.uint64(size + j)] = to_noise * scores[n, np.uint64(j)]


@lean_kernel(forceinline=True)
def _add_gradient(net: Packed, units: np.ndarray, delta: np.ndarray, gradient: np.ndarray) -> None:
    for link in net.links:
        source, target = (
            slice(link[SOURCE], link[SOURCE] + link[ROWS]),
            slice(link[TARGET], link[TARGET] + link[COLUMNS]),
        )
        if link[SOURCE] >= net.state_at and link[TARGET] < net.output_at:
            add_product(units[:, source], net.weights[link[AT] : link[AT] + link[ROWS], :], units[:, target])
        if link[CLOSES]:
            activate(units[:, target], net.squared_relu)
    for link in net.links[::-1]:
        source, target = (
            slice(link[SOURCE], link[SOURCE] + link[ROWS]),
            slice(link[TARGET], link[TARGET] + link[COLUMNS]),
        )
        if link[CLOSES]:
            for n in range(len(units)):
                for j in range(target.start, target.stop, WIDTH):
                    store(
                        delta, n, j, load(delta, n, j) * activation_slope(load(units, n, j), net.squared_relu)
                    )
        add_product(
            units[:, source].T, delta[:, target], gradient[link[AT] : link[AT] + link[ROWS], : link[COLUMNS]]
        )
        if link[SOURCE] >= net.hidden_at:
            at = link[TRANSPOSED_AT]
            add_product(delta[:, target], net.transposed[at : at + link[COLUMNS], :], delta[:, source])


@lean_kernel(forceinline=True)
def _flush(net: Packed, gradient: np.ndarray, out: np.ndarray) -> None:
    """Move the padded `gradient` to the flat `out`, and leave zeros."""
    done = 0
    for link in net.links:
        for row in range(link[AT], link[AT] + link[ROWS]):
            source, target = gradient[row], out[done:]
            for j in range(link[COLUMNS]):
                target[j] = source[j]
            for j in range(0, link[COLUMNS], WIDTH):
                store(gradient, row, j, 0.0)
            done += link[COLUMNS]


def pull_back(
    net: Packed, inputs: np.ndarray, scores: np.ndarray, factors: np.ndarray, out: np.ndarray
) -> None:
    """Σₙ scoreₙ·∂outputₙ/∂θ for each path, times its factor.

    `inputs` and `scores` are as in `Trace`. `out` is (paths, parameters), or (1, parameters) for the sum.
    A path whose factor is 0 is left out, whatever it holds.
    """
    steps = inputs.shape[1]
    chunk = -(-steps // -(-steps // _STEPS_AT_ONCE))
    chunk += -chunk % 6
    # An odd number of vectors in a row spreads a column over the cache.
    units, delta = aligned(2, chunk, net.bias.shape[1] | WIDTH)
    _pull_back(net, inputs, scores, factors, units, delta, aligned(*net.weights.shape), out)


@lean_kernel
def _pull_back(
    net: Packed,
    inputs: np.ndarray,
    scores: np.ndarray,
    factors: np.ndarray,
    units: np.ndarray,
    delta: np.ndarray,
    gradient: np.ndarray,
    out: np.ndarray,
) -> None:
    steps, chunk = inputs.shape[1], len(units)
    for path in range(len(factors)):
        vector, lane = divmod(path, WIDTH)
        for first in range(0, steps if factors[path] else 0, chunk):
            stop = min(first + chunk, steps)
            rows = slice(stop - first)
            state, score = inputs[vector, first:stop, :, lane], scores[vector, first:stop, :, lane]
            _load_path(net, first, state, score, factors[path], units[rows], delta[rows])
            _add_gradient(net, units[rows], delta[rows], gradient)
        if len(out) > 1 or path == len(factors) - 1:
            _flush(net, gradient, out[min(path, len(out) - 1)])

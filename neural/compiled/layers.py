"""The network's layers on one vector of paths, forward and back. `units` and `delta` are (units, WIDTH)."""

import numpy as np

from hjb.neural.compiled.algebra import multiply
from hjb.neural.compiled.elementary import tanh
from hjb.neural.compiled.lanes import at_least, lean_kernel, load, single, sqrt, store
from hjb.neural.compiled.packing import AT, CLOSES, COLUMNS, LAST_USE, OPENS, ROWS, SOURCE, TARGET, Packed


@lean_kernel(forceinline=True)
def set_inputs(net: Packed, x: np.ndarray, units: np.ndarray) -> None:
    """From the states in the first rows of `x`."""
    dim, total = len(net.centre), single(0.0)
    for i in range(dim):
        z = single((load(x, i, 0) - net.centre[i]) * net.inverse_scale[i])
        store(units, i, 0, z)
        total += z * z
    if net.affine:
        store(units, dim, 0, 4.0 * (sqrt(total * (1 / dim) + 0.1) - 1.0))


@lean_kernel(forceinline=True)
def evaluate(net: Packed, step: int, units: np.ndarray, stop: int) -> None:
    """From the inputs, fill the layers before unit `stop`."""
    for link in net.links:
        source, target = link[SOURCE], link[TARGET]
        if target < stop:
            layer, bias = units[target : target + link[COLUMNS]], net.bias[step][target : stop * link[OPENS]]
            multiply(net.weights[link[AT] :], link[COLUMNS], units[source : source + link[ROWS]], layer, bias)
            for i in range(len(layer) * link[CLOSES]):
                x = load(layer, i, 0)
                store(layer, i, 0, x * at_least(x, 0.0) if net.squared_relu else tanh(x))


@lean_kernel(forceinline=True)
def propagate(net: Packed, units: np.ndarray, delta: np.ndarray, first: int) -> None:
    """From slopes in u, which stand in the first outputs of `delta`, to those in every unit from `first` on.

    A hidden unit's slope is in its value before the activation. The noise scale's outputs are taken as they stand.
    """
    size, common = len(net.partner), single(0.0)
    for j in range(size):
        shift = load(delta, net.output_at + j, 0) * net.amplitude
        store(delta, net.output_at + j, 0, shift)
        if net.affine:
            gain = shift * load(units, net.partner[j], 0)
            store(delta, net.output_at + size + j, 0, gain)
            common += gain
    if net.affine:
        store(delta, net.bias.shape[1] - 1, 0, common)
    for link in net.links[::-1]:
        source, target = link[SOURCE], link[TARGET]
        for i in range(target, target + link[COLUMNS] * link[CLOSES]):
            value = load(units, i, 0)
            slope = 2.0 * sqrt(value) if net.squared_relu else 1.0 - value * value
            store(delta, i, 0, load(delta, i, 0) * slope)
        if source >= first:
            above, below = delta[target : target + link[COLUMNS]], delta[source : source + link[ROWS]]
            multiply(
                net.transposed[link[AT] :],
                link[ROWS],
                above,
                below,
                net.bias[-1][: link[LAST_USE] * len(below)],
            )

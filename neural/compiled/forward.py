"""The kernel that moves paths forward. Paths lie along the last axis, and go through a step in whole vectors."""

import math
from typing import Any, NamedTuple

import numpy as np

from hjb.kernels import kernel
from hjb.neural.architecture import NOISE_BOUND
from hjb.neural.compiled.algebra import activate, add_product, tanh
from hjb.neural.compiled.lanes import WIDTH, double, load, single, sqrt, store
from hjb.neural.compiled.noise import draw
from hjb.neural.compiled.packing import AT, CLOSES, COLUMNS, ROWS, SOURCE, TARGET, Packed


class Block(NamedTuple):
    """The moving state of a block of paths. All but `streams` is float64.

    Attributes:
        x: (dim, lanes) The states.
        sums: (3, lanes) Σ log dP/dPᵘ, the same for v, and ΣfΔt.
        streams: The random generators.
        first_lane: Where the block stands in the `Trace`.
    """

    x: np.ndarray
    sums: np.ndarray
    streams: np.ndarray
    first_lane: int
    merged: int
    dt: float
    diagonal: bool


class Trace(NamedTuple):
    """What is kept of each step, in float32 as (vectors of paths, steps, size, WIDTH). Empty to keep nothing.

    `scores` is minus the derivative of the log-weight in u, and then in the noise scale's output units.
    """

    inputs: np.ndarray
    controls: np.ndarray
    increments: np.ndarray
    scores: np.ndarray


@kernel(forceinline=True)
def _spread(values: np.ndarray, row: int, lane: int) -> Any:
    """A row of an array (size or 1, lanes or 1), broadcast."""
    row = min(row, len(values) - 1)
    return double(values[row, 0]) if values.shape[1] == 1 else load(values, row, lane)


@kernel(forceinline=True)
def _evaluate(net: Packed, step: int, x: np.ndarray, lane: int, units: np.ndarray) -> None:
    """Fill `units` (units, WIDTH) up to the output."""
    dim, total = len(x), single(0.0)
    for i in range(dim):
        z = single((load(x, i, lane) - net.centre[i]) * net.inverse_scale[i])
        store(units, net.state_at + i, 0, z)
        total += z * z
    if net.affine:
        store(units, net.state_at + dim, 0, 4.0 * (sqrt(total * (1 / dim) + 0.1) - 1.0))
    for i in range(net.hidden_at, len(units)):
        store(units, i, 0, net.bias[step, i])
    for link in net.links:
        target = units[link[TARGET] : link[TARGET] + link[COLUMNS], :]
        if link[SOURCE] >= net.state_at:
            matrix = net.weights[link[AT] : link[AT] + link[ROWS], : link[COLUMNS]]
            add_product(matrix.T, units[link[SOURCE] : link[SOURCE] + link[ROWS], :], target)
        if link[CLOSES]:
            activate(target, net.squared_relu)


@kernel
def advance(
    net: Packed,
    block: Block,
    trace: Trace,
    first_step: int,
    stop_step: int,
    drift: np.ndarray,
    diffusion: np.ndarray,
    running_cost: np.ndarray,
    sampling_control: np.ndarray,
) -> None:
    """Take the steps from `first_step` to `stop_step`, with coefficients (size or 1, lanes or 1) in float64.

    An empty `sampling_control` samples under the network itself.
    """
    x, dt, size = block.x, block.dt, len(net.partner)
    units = np.empty((net.bias.shape[1], WIDTH), np.float32)
    push = np.empty((size, WIDTH), np.float32)
    for lane in range(0, x.shape[1], WIDTH):
        vector = (block.first_lane + lane) // WIDTH
        for step in range(first_step, stop_step):
            _evaluate(net, step, x, lane, units)
            draw(block.streams, lane, block.merged, push, 0)
            own, sampled = single(0.0), single(0.0)
            for j in range(size):
                u = load(units, net.output_at + j, 0)
                if net.affine:
                    u += load(units, net.output_at + size + j, 0) * load(units, net.state_at + net.partner[j], 0)
                u *= net.amplitude
                normal = load(push, j, 0)
                increment = score = normal * math.sqrt(dt)
                v = u
                if len(sampling_control):
                    v = single(load(sampling_control, j, lane))
                    score += (v - u) * dt
                    sampled -= v * (0.5 * dt * v + increment)
                elif net.noise_slope:
                    bent = tanh(load(units, net.output_at + 2 * size + j, 0) * net.noise_slope)
                    a = NOISE_BOUND * bent
                    excess = a * (1.0 + a * (1 / 2 + a * (1 / 6 + a * (1 / 24 + a * (1 / 120 + a * (1 / 720))))))
                    increment, score = increment * (1.0 + excess), score / (1.0 + excess)
                    own += a - normal * normal * excess * (1.0 + 0.5 * excess)
                    if len(trace.inputs):
                        slope = (1.0 - bent * bent) * (NOISE_BOUND * net.noise_slope)
                        store(trace.scores[vector, step], size + j, 0, (normal * normal - 1.0) * slope)
                own += u * ((0.5 * u - v) * dt - increment)
                store(push, j, 0, v * dt + increment)
                if len(trace.inputs):
                    store(trace.controls[vector, step], j, 0, u)
                    store(trace.increments[vector, step], j, 0, increment)
                    store(trace.scores[vector, step], j, 0, score)
            if len(trace.inputs):
                for i in range(trace.inputs.shape[2]):
                    store(trace.inputs[vector, step], i, 0, load(units, net.state_at + i, 0))
            store(block.sums, 0, lane, load(block.sums, 0, lane) + own)
            store(block.sums, 1, lane, load(block.sums, 1, lane) + (sampled if len(sampling_control) else own))
            store(block.sums, 2, lane, load(block.sums, 2, lane) + _spread(running_cost, 0, lane) * dt)
            for i in range(len(x)):
                moved = load(x, i, lane) + _spread(drift, i, lane) * dt
                if block.diagonal:
                    moved += _spread(diffusion, i, lane) * load(push, i, 0)
                else:
                    for j in range(size):
                        moved += _spread(diffusion, i * size + j, lane) * load(push, j, 0)
                store(x, i, lane, moved)

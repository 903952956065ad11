"""The kernel that moves paths forward. Paths lie along the last axis, and go through a step in whole vectors."""

import math
from typing import NamedTuple

import numpy as np

from hjb.neural.compiled.elementary import tanh
from hjb.neural.compiled.lanes import WIDTH, aligned, at_least, at_most, lean_kernel, load, single, store
from hjb.neural.compiled.layers import evaluate, set_inputs
from hjb.neural.compiled.noise import draw
from hjb.neural.compiled.packing import Packed
from hjb.neural.compiled.player import play
from hjb.neural.compiled.tape import Tape, fresh_rows
from hjb.neural.detours import Detours
from hjb.neural.exploration import Factors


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


class Scratch(NamedTuple):
    """A kernel's working memory, each (rows, WIDTH): the tape's rows, the network's units, and as many again."""

    rows: np.ndarray
    units: np.ndarray
    spare: np.ndarray


def scratch_for(net: Packed, tape: Tape) -> Scratch:
    return Scratch(fresh_rows(tape), *aligned(2, net.bias.shape[1], WIDTH))


class Trace(NamedTuple):
    """What is kept of each step, in float32 as (vectors of paths, steps, size, WIDTH). Empty to keep nothing.

    `scores` is minus the derivative of the log-weight in u, and then in the noise scale's output units.
    """

    inputs: np.ndarray
    controls: np.ndarray
    increments: np.ndarray
    scores: np.ndarray


@lean_kernel
def advance(
    net: Packed,
    tape: Tape,
    easing: Factors,
    scratch: Scratch,
    block: Block,
    trace: Trace,
    first_step: int,
    stop_step: int,
    fed: np.ndarray,
    sampling_control: np.ndarray,
    detours: Detours,
    control: tuple[Tape, np.ndarray] | None,
) -> None:
    """Take the steps from `first_step` to `stop_step`. `fed` (size, lanes) holds the tape's last inputs.

    An empty `sampling_control` samples under the network itself, with the `detours` of the whole batch, if any.
    `control` is a tape and its rows, to give u in place of the network.
    """
    x, dt, dim, size = block.x, block.dt, len(block.x), len(net.partner)
    strays = len(sampling_control) or detours.window.size
    rows, units, normals = scratch.rows, scratch.units, scratch.spare[:size]
    for lane in range(0, x.shape[1], WIDTH):
        place = block.first_lane + lane
        vector = place // WIDTH
        for i in range(dim):
            store(rows, i, 0, load(x, i, lane))
        for i in range(len(fed)):
            store(rows, dim + 1 + size + i, 0, load(fed, i, lane))
        for step in range(first_step, stop_step):
            set_inputs(net, rows, units)
            evaluate(net, step, units, len(units))
            if control is not None:
                for i in range(dim):
                    store(control[1], i, 0, load(rows, i, 0))
                play(control[0], step, control[1])
                for j in range(size):
                    store(units, net.output_at + j, 0, load(control[1], control[0].results[j], 0))
            draw(block.streams, lane, block.merged, normals, 0)
            own = sampled = away = single(0.0)
            if detours.window.size:
                inside = at_most(
                    step + 1 - load(detours.window, 0, place), load(detours.window, 1, place) - step
                )
                away = at_least(at_most(inside, 1.0), 0.0)
            for j in range(size):
                u = load(units, net.output_at + j, 0)
                if net.affine:
                    gain = load(units, net.output_at + size + j, 0) + load(units, len(units) - 1, 0)
                    u += gain * load(units, net.partner[j], 0)
                u *= net.amplitude
                normal = load(normals, j, 0)
                increment, v = normal * math.sqrt(dt), u
                if len(sampling_control):
                    v = single(load(sampling_control, j, lane))
                elif detours.window.size:
                    v += away * (load(detours.push, j, place) - load(detours.drop, j, place) * u)
                score = increment + (v - u) * dt
                if net.noise_slope:
                    bent = tanh(load(units, net.output_at + 2 * size + j, 0) * net.noise_slope)
                    a = net.noise_bound * bent
                    excess = a * (
                        1.0 + a * (1 / 2 + a * (1 / 6 + a * (1 / 24 + a * (1 / 120 + a * (1 / 720)))))
                    )
                    shrink, widening = 1.0 / (1.0 + excess), excess * (1.0 + 0.5 * excess)
                    seen = normal + (v - u) * shrink * math.sqrt(dt)  # the normal that u would have needed
                    increment, score = increment * (1.0 + excess), seen * shrink * math.sqrt(dt)
                    own += a - seen * seen * widening
                    sampled += a - normal * normal * widening
                    if len(trace.inputs):
                        slope = (1.0 - bent * bent) * (net.noise_bound * net.noise_slope)
                        store(trace.scores[vector, step], size + j, 0, (seen * seen - 1.0) * slope)
                own += u * ((0.5 * u - v) * dt - increment)
                sampled -= v * (0.5 * dt * v + increment)
                store(rows, dim + 1 + j, 0, v * dt + increment)
                if len(trace.inputs):
                    store(trace.controls[vector, step], j, 0, u)
                    store(trace.increments[vector, step], j, 0, increment)
                    store(trace.scores[vector, step], j, 0, score)
            if len(trace.inputs):
                for i in range(trace.inputs.shape[2]):
                    store(trace.inputs[vector, step], i, 0, load(units, i, 0))
            store(rows, dim, 0, step * dt)
            play(tape, step, rows)
            cost = load(rows, tape.results[2 * dim], 0) * (easing.cost * dt)
            store(block.sums, 0, lane, load(block.sums, 0, lane) + own)
            store(block.sums, 1, lane, load(block.sums, 1, lane) + (sampled if strays else own))
            store(block.sums, 2, lane, load(block.sums, 2, lane) + cost)
            for i in range(dim):  # a result may be a row of x itself, so x changes only afterwards
                drift = load(rows, tape.results[i], 0) * easing.kept[i] + easing.added[step, i]
                store(
                    x,
                    i,
                    lane,
                    load(rows, i, 0) + drift * dt + load(rows, tape.results[dim + i], 0) * easing.heat,
                )
            for i in range(dim):
                store(rows, i, 0, load(x, i, lane))

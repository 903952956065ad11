"""The kernel that carries a cost's slope back along the paths, for losses that differentiate through the simulation."""

import numpy as np

from hjb.neural.compiled.forward import Scratch, Trace
from hjb.neural.compiled.lanes import double, lean_kernel, load, single, store
from hjb.neural.compiled.layers import evaluate, propagate
from hjb.neural.compiled.packing import Packed
from hjb.neural.compiled.player import play
from hjb.neural.compiled.tape import Tape
from hjb.neural.exploration import Factors


@lean_kernel(forceinline=True)
def _through_network(
    net: Packed, scores: np.ndarray, units: np.ndarray, delta: np.ndarray, adjoint: np.ndarray
) -> None:
    """adjoint += (∂u/∂x)ᵀ scores."""
    dim, size = len(adjoint), len(scores)
    for j in range(size):
        store(delta, net.output_at + j, 0, load(scores, j, 0))
    propagate(net, units, delta, 0)
    for j in range(size * net.affine):
        gain = load(units, net.output_at + size + j, 0) + load(units, len(units) - 1, 0)
        partner = net.partner[j]
        store(delta, partner, 0, load(delta, partner, 0) + load(delta, net.output_at + j, 0) * gain)
    radial = single(0.0)
    if net.affine:
        radial = load(delta, dim, 0) * (16 / dim) / (load(units, dim, 0) + 4.0)
    for i in range(dim):
        slope = load(delta, i, 0) + radial * load(units, i, 0)
        store(adjoint, i, 0, load(adjoint, i, 0) + double(slope) * net.inverse_scale[i])


@lean_kernel
def carry_back(
    net: Packed,
    tape: Tape,
    easing: Factors,
    scratch: Scratch,
    trace: Trace,
    vector: int,
    dt: float,
    adjoint: np.ndarray,
    lean: bool,
    noise_term: float,
    out: np.ndarray,
    control: tuple[Tape, np.ndarray] | None,
) -> None:
    """For one vector of paths, from `adjoint` = ∇g (dim, WIDTH) to `out` (steps, m, WIDTH).

    `out` is the slope in each uₙ of W + Σ(½|u|²Δt + noise_term·u·ΔW). If `lean`, the adjoint a takes no account of
    the control, and `out` is −σᵀaₙ₊₁. `control` is a `TracedControl.to_state` and its rows, in place of the network.
    """
    dim, size, (rows, units, delta) = len(adjoint), len(net.partner), scratch
    covectors = dim + 1 + size
    store(rows, covectors + 2 * dim, 0, easing.cost * dt)
    for step in range(len(out) - 1, -1, -1):
        controls, increments = trace.controls[vector, step], trace.increments[vector, step]
        for i in range(dim):
            store(
                rows,
                i,
                0,
                double(load(trace.inputs[vector, step], i, 0)) / net.inverse_scale[i] + net.centre[i],
            )
            store(rows, covectors + i, 0, load(adjoint, i, 0) * (easing.kept[i] * dt))
            store(rows, covectors + dim + i, 0, load(adjoint, i, 0) * easing.heat)
        store(rows, dim, 0, step * dt)
        for j in range(size):
            store(rows, dim + 1 + j, 0, load(controls, j, 0) * dt + load(increments, j, 0))
        play(tape, step, rows)
        for i in range(dim):
            store(adjoint, i, 0, load(adjoint, i, 0) + load(rows, tape.results[i], 0))
        for j in range(size):
            pull = single(load(rows, tape.results[dim + j], 0))
            slope = (pull + load(controls, j, 0)) * dt + noise_term * load(increments, j, 0)
            store(out[step], j, 0, 0.0 - pull if lean else slope)
        if control is not None:
            for i in range(dim):
                store(control[1], i, 0, load(rows, i, 0))
            for j in range(size):
                store(control[1], dim + 1 + j, 0, load(out[step], j, 0) * net.amplitude)
            play(control[0], step, control[1])
            for i in range(dim):
                store(adjoint, i, 0, load(adjoint, i, 0) + load(control[1], control[0].results[i], 0))
        elif not lean:
            for i in range(trace.inputs.shape[2]):
                store(units, i, 0, load(trace.inputs[vector, step], i, 0))
            evaluate(net, step, units, len(units))
            _through_network(net, out[step], units, delta, adjoint)

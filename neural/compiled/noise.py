"""Standard normals with one stream for each path, so that blocks, threads and ranks change nothing.

Each path has a xoshiro128++ generator (Blackman and Vigna), seeded by SplitMix64 from the key and its index.
The Box–Muller transform works on 31 bits, which reaches 6.6 standard deviations.
"""

import math
from typing import Any

import numpy as np

from hjb.kernels import kernel
from hjb.neural.compiled.lanes import WIDTH, at_least, lean_kernel, load, reinterpret, single, sqrt, store


@kernel
def seed_streams(key: np.uint64, first: int, lanes: int) -> np.ndarray:
    """The generators' state (4, lanes) for the paths from `first` on."""
    state = np.empty((4, lanes), np.uint32)
    for lane in range(lanes):
        for half in range(2):
            z = key + np.uint64(2 * (first + lane) + half + 1) * np.uint64(0x9E3779B97F4A7C15)
            z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
            z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
            z ^= z >> np.uint64(31)
            state[2 * half, lane], state[2 * half + 1, lane] = np.uint32(z), np.uint32(z >> np.uint64(32))
    return state


@lean_kernel(forceinline=True)
def _bits(state: np.ndarray, lane: int) -> Any:
    a, b, c, d = load(state, 0, lane), load(state, 1, lane), load(state, 2, lane), load(state, 3, lane)
    total, ac, bd = a + d, a ^ c, b ^ d
    store(state, 0, lane, a ^ bd)
    store(state, 1, lane, b ^ ac)
    store(state, 2, lane, ac ^ (b << 9))
    store(state, 3, lane, (bd << 11) | (bd >> 21))
    return ((total << 7) | (total >> 25)) + a


@lean_kernel(forceinline=True)
def _normal_pair(state: np.ndarray, lane: int) -> tuple[Any, Any]:
    # log u = exponent·log 2 + 2 artanh((m − 1)/(m + 1)), with the mantissa m moved into [√½, √2).
    moved = reinterpret((single(_bits(state, lane) >> 1) + 0.5) * 2.0**-31) + (0x3F800000 - 0x3F3504F3)
    mantissa = reinterpret((moved & 0x007FFFFF) + 0x3F3504F3)
    w = (mantissa - 1.0) / (mantissa + 1.0)
    artanh = w * (1.0 + w * w * (1 / 3 + w * w * (1 / 5 + w * w * (1 / 7))))
    radius = sqrt(at_least((127.0 - single(moved >> 23)) * (2 * math.log(2)) - 4.0 * artanh, 0.0))
    # Half the angle lies in [−π/2, π/2], where Taylor's series converge fast.
    half = single(_bits(state, lane)) * (math.pi * 2.0**-32)
    h = half * half
    sine = half * (1.0 - h * (1 / 6 - h * (1 / 120 - h * (1 / 5040 - h * (1 / 362880 - h * (1 / 39916800))))))
    cosine = 1.0 - h * (1 / 2 - h * (1 / 24 - h * (1 / 720 - h * (1 / 40320 - h * (1 / 3628800)))))
    return radius * 2.0 * sine * cosine, radius * (cosine * cosine - sine * sine)


@lean_kernel
def draw(state: np.ndarray, lane: int, merged: int, out: np.ndarray, column: int) -> None:
    """One step's normals for the paths from `lane`, into `out[:, column : column + WIDTH]`.

    Each is the normalised sum of `merged` draws, which couples a chain to one with `merged` times its steps.
    """
    norm = 1 / math.sqrt(merged)
    for repeat in range(merged):
        for row in range(0, len(out), 2):
            first, second = _normal_pair(state, lane)
            store(out, row, column, first * norm + (load(out, row, column) if repeat else single(0.0)))
            if row + 1 < len(out):
                store(
                    out,
                    row + 1,
                    column,
                    second * norm + (load(out, row + 1, column) if repeat else single(0.0)),
                )


@kernel
def fill(state: np.ndarray, merged: int, out: np.ndarray) -> None:
    """The next steps' normals for all paths: `out` is (steps, m, lanes)."""
    for step in range(len(out)):
        for lane in range(0, state.shape[1], WIDTH):
            draw(state, lane, merged, out[step], lane)

"""Kernels of the explicit schemes, on flat arrays with `GHOSTS` extra nodes at both ends of each axis.

`rates` has a row for f, then for each axis b/h, then for each axis a/2h², then for each pair aᵢⱼ/hᵢhⱼ.
Work goes by chunks that stay in the cache, in plain loops over views, which the compiler vectorises.
"""

import numpy as np

from hjb.kernels import kernel

GHOSTS = 3
CHUNK = 512


@kernel
def fill_ghosts(values: np.ndarray, shape: np.ndarray, logarithmic: bool) -> None:
    """Continue V in a straight line where it rises outwards, and level elsewhere, so that no mass comes in.

    `values` is flat, of padded `shape`, and holds V if `logarithmic` and else ψ.
    """
    stride = len(values)
    for count in shape:
        stride //= count
        for line in range(0, len(values), stride * count):
            for edge, out in (
                (line + GHOSTS * stride, -stride),
                (line + (count - GHOSTS - 1) * stride, stride),
            ):
                for i in range(edge, edge + stride):
                    last, inner = values[i], values[i - out]
                    rise = max(last - inner, 0.0) if logarithmic else 0.0
                    ratio = 1.0 if logarithmic or not inner > last > 0 else last / inner
                    for ghost in range(1, GHOSTS + 1):
                        last = last * ratio + rise
                        values[i + ghost * out] = last


@kernel(inline="always")
def _line(values: np.ndarray, at: int, stride: int) -> tuple[np.ndarray, ...]:
    return (
        values[at - 3 * stride :],
        values[at - 2 * stride :],
        values[at - stride :],
        values[at:],
        values[at + stride :],
        values[at + 2 * stride :],
        values[at + 3 * stride :],
    )


@kernel(fastmath=True)
def _add_curvature(
    values: np.ndarray, at: int, stride: int, rate: np.ndarray, scale: float, total: np.ndarray
) -> None:
    """total += scale · rate · the sixth-order second difference along `stride`."""
    l3, l2, l1, mid, r1, r2, r3 = _line(values, at, stride)
    for i in range(len(total)):
        second = 1.5 * (r1[i] + l1[i]) - 0.15 * (r2[i] + l2[i]) + (r3[i] + l3[i]) / 90 - 49 / 18 * mid[i]
        total[i] += scale * rate[i] * second


@kernel(fastmath=True)
def _add_transport(
    values: np.ndarray, at: int, stride: int, flow: np.ndarray, spread: np.ndarray, total: np.ndarray
) -> None:
    """total += b ψ', to sixth order, and upwind to fifth as far as diffusion is too weak to keep ψ smooth."""
    l3, l2, l1, mid, r1, r2, r3 = _line(values, at, stride)
    for i in range(len(total)):
        first = 45 * (r1[i] - l1[i]) - 9 * (r2[i] - l2[i]) + (r3[i] - l3[i])
        sixth = 15 * (r1[i] + l1[i]) - 6 * (r2[i] + l2[i]) + (r3[i] + l3[i]) - 20 * mid[i]
        total[i] += (flow[i] * first + max(abs(flow[i]) - 3 * spread[i], 0.0) * sixth) / 60


@kernel(fastmath=True, inline="always")
def _weno(a: float, b: float, c: float, d: float, e: float) -> float:
    """The fifth-order WENO-Z slope from five successive differences, biased towards `a`."""
    # V has no units, so 1e-2 is a roughness below which every stencil is smooth.
    rough0 = 1e-2 + 13 / 12 * (a - 2 * b + c) ** 2 + (a - 4 * b + 3 * c) ** 2 / 4
    rough1 = 1e-2 + 13 / 12 * (b - 2 * c + d) ** 2 + (b - d) ** 2 / 4
    rough2 = 1e-2 + 13 / 12 * (c - 2 * d + e) ** 2 + (3 * c - 4 * d + e) ** 2 / 4
    gap = abs(rough0 - rough2)
    w0 = (rough0 + gap) * rough1 * rough2
    w1 = 6 * (rough1 + gap) * rough0 * rough2
    w2 = 3 * (rough2 + gap) * rough0 * rough1
    return (w0 * (2 * a - 7 * b + 11 * c) + w1 * (5 * c + 2 * d - b) + w2 * (2 * c + 5 * d - e)) / (
        6 * (w0 + w1 + w2)
    )


@kernel(fastmath=True)
def _slopes(values: np.ndarray, at: int, stride: int, mean: np.ndarray, gap: np.ndarray) -> None:
    """The mean of the slopes from the right and from the left, and half their difference."""
    l3, l2, l1, mid, r1, r2, r3 = _line(values, at, stride)
    for i in range(len(mean)):
        a, b, c = l2[i] - l3[i], l1[i] - l2[i], mid[i] - l1[i]
        d, e, f = r1[i] - mid[i], r2[i] - r1[i], r3[i] - r2[i]
        left, right = _weno(a, b, c, d, e), _weno(f, e, d, c, b)
        mean[i], gap[i] = (right + left) / 2, (right - left) / 2


@kernel(fastmath=True)
def _add_diffusion(
    values: np.ndarray, at: int, strides: np.ndarray, rates: np.ndarray, total: np.ndarray
) -> None:
    """total += ½ a : ∇². A mixed derivative is the difference of the curvatures along the two diagonals."""
    dim = len(strides)
    for i in range(dim):
        _add_curvature(values, at, strides[i], rates[1 + dim + i, at:], 1.0, total)
        for j in range(i if len(rates) > 1 + 2 * dim else 0):
            for sign in (1, -1):
                _add_curvature(
                    values, at, strides[i] + sign * strides[j], rates[2 * dim + i + j, at:], sign / 4, total
                )


@kernel(fastmath=True, inline="always")
def _blend(
    base: np.ndarray, values: np.ndarray, total: np.ndarray, keep: float, dt: float, out: np.ndarray
) -> None:
    for i in range(len(total)):
        out[i] = keep * base[i] + (1 - keep) * (values[i] + dt * total[i])


@kernel(fastmath=True)
def linear_stage(
    base: np.ndarray, values: np.ndarray, out: np.ndarray, rates: np.ndarray, strides: np.ndarray,
    begin: int, end: int, keep: float, dt: float,
) -> float:  # fmt: skip
    """out = keep · base + (1 − keep)(ψ + Δt (b·∇ψ + ½ a:∇²ψ − fψ)) on begin:end. Returns a speed of 0."""
    dim, buffer = len(strides), np.empty(CHUNK)
    for at in range(begin, end, CHUNK):
        total, cost, here = buffer[: min(CHUNK, end - at)], rates[0, at:], values[at:]
        for i in range(len(total)):
            total[i] = 1e-270 - cost[i] * here[i]  # the small source keeps ψ clear of slow subnormal numbers
        _add_diffusion(values, at, strides, rates, total)
        for axis in range(dim):
            _add_transport(values, at, strides[axis], rates[1 + axis, at:], rates[1 + dim + axis, at:], total)
        _blend(base[at:], here, total, keep, dt, out[at:])
    return 0.0


@kernel(fastmath=True)
def nonlinear_stage(
    base: np.ndarray, values: np.ndarray, out: np.ndarray, rates: np.ndarray, strides: np.ndarray,
    begin: int, end: int, keep: float, dt: float,
) -> float:  # fmt: skip
    """The same for V, with b·∇V − ½∇Vᵀa∇V + ½ a:∇²V + f. Returns the most cells per time that u* moves."""
    dim, fastest = len(strides), 0.0
    buffer, means, gaps = np.empty((3, CHUNK)), np.empty((dim, CHUNK)), np.empty((dim, CHUNK))
    for at in range(begin, end, CHUNK):
        count = min(CHUNK, end - at)
        total, pull, pace, cost = buffer[0, :count], buffer[1, :count], buffer[2, :count], rates[0, at:]
        for i in range(count):
            total[i], pace[i] = cost[i], 0.0
        _add_diffusion(values, at, strides, rates, total)
        for axis in range(dim):
            _slopes(values, at, strides[axis], means[axis, :count], gaps[axis, :count])
        for axis in range(dim):
            mean, gap, flow, spread = (
                means[axis],
                gaps[axis],
                rates[1 + axis, at:],
                rates[1 + dim + axis, at:],
            )
            for i in range(count):
                pull[i] = 2 * spread[i] * mean[i]
            for other in range(dim if len(rates) > 1 + 2 * dim else 0):
                if other != axis:
                    mixed, theirs = rates[2 * dim + axis + other, at:], means[other]
                    for i in range(count):
                        pull[i] += mixed[i] * theirs[i]
            for i in range(count):
                # Local Lax–Friedrichs, at the speed of the controlled drift.
                doubt = 2 * spread[i] * abs(gap[i])
                total[i] += (flow[i] - pull[i] / 2) * mean[i] + (abs(flow[i] - pull[i]) + doubt) * gap[i]
                pace[i] += abs(pull[i]) + doubt
        for i in range(count):
            fastest = max(fastest, pace[i])
        _blend(base[at:], values[at:], total, keep, dt, out[at:])
    return fastest

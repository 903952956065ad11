"""Elementary functions of `Lanes`. The C library has them only for one number at a time."""

import math
from typing import Any

from llvmlite import ir
from numba.extending import intrinsic

from hjb.neural.compiled.lanes import WIDTH, at_least, at_most, double, lean_kernel

_ROUNDER = 1.5 * 2**52
"""Adding this to a float64 rounds it to a whole number."""


@lean_kernel(forceinline=True)
def tanh(x: Any) -> Any:
    """A minimax rational function of degree 9/8, within 3e-7 of tanh in float32."""
    x = at_least(at_most(x, 8.0), -8.0)
    s = x * x
    over = 1.0 + s * (0.134437299 + s * (0.00357068239 + s * (2.18794315e-05 + s * 1.52087691e-08)))
    under = 1.0 + s * (0.467770577 + s * (0.0261609677 + s * (0.000340978854 + s * 8.51371841e-07)))
    return x * over / under


@intrinsic
def _power_of_two(typing: Any, value: Any) -> Any:
    """2ⁿ in float64, from n + `_ROUNDER`, whose low bits are n."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits = ir.VectorType(ir.IntType(64), WIDTH)
        biased = builder.add(builder.bitcast(args[0], bits), bits([1023] * WIDTH))
        return builder.bitcast(builder.shl(biased, bits([52] * WIDTH)), args[0].type)

    return value(value), emit


@lean_kernel(forceinline=True)
def exp(x: Any) -> Any:
    """In float64, to its last bit or so: 2ⁿ times Taylor's series of the rest. Two factors make up 2ⁿ, so that the
    result overflows and underflows where it should."""
    x = at_least(at_most(double(x), 710.0), -746.0)
    n = (x * (1 / math.log(2)) + _ROUNDER) - _ROUNDER
    rest, total = (x - n * 0.6931471803691238) - n * 1.9082149292705877e-10, double(1.0)
    for order in range(13, 0, -1):
        total = 1.0 + total * (rest * (1 / order))
    half = n * 0.5 + _ROUNDER
    return total * _power_of_two(half) * _power_of_two(n - (half - _ROUNDER) + _ROUNDER)


@lean_kernel(forceinline=True)
def sine(x: Any, quarter_turns: float) -> Any:
    """sin(x + quarter_turns·π/2) in float64, for 0 or 1 of them: ± Taylor's series at the nearest zero."""
    x = double(x)
    n = (x * (1 / math.pi) + 0.5 * quarter_turns + _ROUNDER) - _ROUNDER
    zero, total = n - 0.5 * quarter_turns, double(1.0)
    rest = at_least(at_most((x - zero * 3.1415926534682512) - zero * 1.2154201013012384e-10, 1.6), -1.6)
    for order in range(21, 1, -2):
        total = 1.0 - total * (rest * rest * (1 / (order * (order - 1))))
    odd = n - 2.0 * ((n * 0.5 + _ROUNDER) - _ROUNDER)
    return rest * total * (1.0 - 2.0 * odd * odd)


@lean_kernel(forceinline=True)
def softplus(x: Any) -> Any:
    """In float64, with log(1 + e) = 2 artanh(e/(2 + e))."""
    x = double(x)
    small, total = exp(at_most(x, 0.0 - x)), double(0.0)
    w = small / (2.0 + small)
    for order in range(33, 0, -2):
        total = 1 / order + total * (w * w)
    return at_least(x, 0.0) + 2.0 * w * total

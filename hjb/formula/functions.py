"""The functions that a formula may call: the whole allow-list."""

import math
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from hjb.formula import graph
from hjb.formula.graph import FormulaError, Node, constant, elementwise, rearrange

_MOST_TERMS = 200


def whole(node: Node) -> int:
    """An index, an axis or a shift, which must be known when the formula is read."""
    if node.value is None or node.shape or not float(node.value).is_integer():
        raise FormulaError("an index, axis or shift must be a whole number that depends on neither x nor t")
    return int(node.value)


def _reduce(op: str, a: Node, axis: Node | None = None) -> Node:
    return graph.reduce(op, a, None if axis is None else whole(axis))


def _mean(a: Node, axis: Node | None = None) -> Node:
    total = _reduce("sum", a, axis)
    return total * (total.size / a.size)


def _logsumexp(a: Node, axis: Node | None = None) -> Node:
    # Clipping the peak keeps inf - inf out; 1e30 fits float32.
    peak = elementwise("maximum", elementwise("minimum", _reduce("amax", a, axis), 1e30), -1e30)
    spread = peak if axis is None else rearrange(peak, lambda p: np.expand_dims(p, whole(axis)))
    return elementwise("log", _reduce("sum", elementwise("exp", a - spread), axis)) + peak


def _log(a: Node) -> Node:
    """A sum of exponentials, as in a mixture, is taken apart, since it overflows or vanishes long before its log."""
    if not (exponents := _exponents(a, iter(range(_MOST_TERMS)))) or a.value is not None:
        return elementwise("log", a)
    parts = [graph.broadcast(exponent, a.shape) for exponent in exponents]
    return _logsumexp(rearrange(graph.join(parts), lambda p: p.reshape(-1, *a.shape)), constant(0))


def _exponents(a: Node, budget: Iterator[int]) -> list[Node]:
    """The e with a = Σ exp(e), or none if `a` is not plainly of that form."""
    if a.value is not None:
        return [elementwise("log", a)] if (a.value > 0).all() else []
    if a.op in ("exp", "cosh"):
        return (
            [a.args[0]]
            if a.op == "exp"
            else [sign * a.args[0] - math.log(2) for sign in map(constant, (1, -1))]
        )
    if a.op not in ("add", "multiply", "divide", "sum") or next(budget, None) is None:
        return []
    first = _exponents(a.args[0], budget)
    if a.op == "sum":
        return [_logsumexp(graph.broadcast(e, a.args[0].shape), constant(-1)) for e in first]
    if not first or (a.op != "add" and all(arg.value is None for arg in a.args)):
        return []
    second = _exponents(a.args[1], budget)
    if a.op == "add":
        return first + second if second else []
    return [
        e + f if a.op == "multiply" else e - f
        for e in first
        for f in second
        if a.op == "multiply" or len(second) == 1
    ]


def _diag(a: Node) -> Node:
    if len(a.shape) == 2:
        return rearrange(a, np.diag)
    if len(a.shape) != 1 or a.size**2 > graph.MAX_SIZE:
        raise FormulaError("diag takes a matrix, or a vector of up to 3,000 entries")
    return graph.gather(graph.join([constant(0.0), a]), np.diag(a.positions + 1))


def _roll(a: Node, shift: Node, axis: Node | None = None) -> Node:
    return rearrange(a, lambda p: np.roll(p, whole(shift) % p.size, None if axis is None else whole(axis)))


def _unary(op: str) -> Callable[[Node], Node]:
    return lambda a: elementwise(op, a)


def _binary(op: str) -> Callable[[Node, Node], Node]:
    return lambda a, b: elementwise(op, a, b)


_SAME_NAME = ("exp", "sqrt", "abs", "sign", "sin", "cos", "tan", "tanh", "sinh", "cosh", "softplus")

FUNCTIONS: dict[str, Callable[..., Node]] = {
    **{name: _unary(name) for name in _SAME_NAME},
    "log": _log,
    "arctan": _unary("atan"),
    "arctan2": _binary("atan2"),
    "mod": _binary("remainder"),
    "minimum": _binary("minimum"),
    "maximum": _binary("maximum"),
    "where": lambda condition, a, b: elementwise("where", condition, a, b),
    "sum": partial(_reduce, "sum"),
    "prod": partial(_reduce, "prod"),
    "max": lambda a, *, axis=None: _reduce("amax", a, axis),
    "min": lambda a, *, axis=None: -_reduce("amax", -a, axis),
    "mean": _mean,
    "norm": lambda a, *, axis=None: elementwise("sqrt", _reduce("sum", a * a, axis)),
    "logsumexp": _logsumexp,
    "dot": lambda a, b: graph.matmul(a, b) if a.shape and b.shape else a * b,
    "diag": _diag,
    "roll": _roll,
}

"""torch's elementary operations, by their ATen names, as operations on a formula's graph."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from hjb.formula import graph
from hjb.formula.functions import FUNCTIONS
from hjb.formula.graph import Node, constant, elementwise, rearrange
from hjb.formula.weights import product

_ONE = constant(1.0)
# Φ(x) = ½ + ½·tanh(x·P(x²)), with P from its constant on. The first is a minimax fit, with x·Φ(x) right to 7e-8.
_NORMAL = {
    "none": (
        0.797884493,
        0.0363339113,
        -3.29547242e-05,
        -5.52779532e-05,
        3.97311484e-06,
        -1.33646971e-07,
        1.80936562e-09,
    ),
    "tanh": ((2 / math.pi) ** 0.5, 0.044715 * (2 / math.pi) ** 0.5),
}


def _node(value: Any) -> Node:
    return value if isinstance(value, Node) else constant(value)


def _along(name: str) -> Callable[..., Node]:
    def reduce(a: Node, axes: Any = None, keepdim: bool = False) -> Node:
        axes = [axes] if isinstance(axes, int) else axes or range(len(a.shape))
        for axis in sorted((axis % len(a.shape) for axis in axes), reverse=True):
            a = FUNCTIONS[name](a, axis=constant(axis))
            a = rearrange(a, partial(np.expand_dims, axis=axis)) if keepdim else a
        return a

    return reduce


def _norm(a: Node, order: float = 2, axes: Any = None, keepdim: bool = False) -> Node:
    return {2: _along("norm"), 1: _along("sum")}[int(order)](elementwise("abs", a), axes, keepdim)


def _clamp(a: Node, low: Any = None, high: Any = None) -> Node:
    a = a if low is None else elementwise("maximum", a, low)
    return a if high is None else elementwise("minimum", a, high)


def _power(base: Any, exponent: Any) -> Node:
    return FUNCTIONS["sqrt"](base) if exponent == 0.5 else graph.power(_node(base), _node(exponent))


def _batched_product(a: Node, b: Node) -> Node:
    return graph.reduce("sum", rearrange(a, lambda p: p[..., None]) * rearrange(b, lambda p: p[:, None]), 2)


def _sigmoid(a: Node) -> Node:
    return _ONE / (elementwise("exp", _clamp(-a, None, 80.0)) + 1.0)  # short of float32's overflow


def _gelu(a: Node, approximate: str = "none") -> Node:
    near = _clamp(a, -10.0, 10.0)
    square, total = near * near, constant(_NORMAL[approximate][-1])
    for coefficient in _NORMAL[approximate][-2::-1]:
        total = total * square + coefficient
    return a * (elementwise("tanh", near * total) * 0.5 + 0.5)


def _elu(a: Node, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Node:
    below = (elementwise("exp", _clamp(a, None, 0.0) * input_scale) - 1.0) * alpha
    return elementwise("where", elementwise("lt", 0.0, a), a, below) * scale


def _nan_to_num(
    a: Node, nan: float | None = None, high: float | None = None, low: float | None = None
) -> Node:
    largest = float(np.finfo(np.float32).max)
    result = elementwise("where", elementwise("eq", a, a), a, nan or 0.0)
    for infinite, value in (np.inf, high), (-np.inf, low):
        stand_in = math.copysign(largest, infinite) if value is None else value
        result = elementwise("where", elementwise("eq", a, infinite), stand_in, result)
    return result


def _layer_norm(a: Node, shape: list[int], weight: Node | None, bias: Node | None, epsilon: float) -> Node:
    mean = partial(_along("mean"), axes=list(range(-len(shape), 0)), keepdim=True)
    centred = a - mean(a)
    normed = centred * (_ONE / elementwise("sqrt", mean(centred * centred) + epsilon))
    scaled = normed if weight is None else normed * weight
    return scaled if bias is None else scaled + bias


def _log_softmax(a: Node, axis: int, *_: Any) -> Node:
    return a - _along("logsumexp")(a, axis, True)


_SAME: tuple[str, ...] = (
    "exp",
    "log",
    "sqrt",
    "abs",
    "sign",
    "sin",
    "cos",
    "tan",
    "tanh",
    "sinh",
    "cosh",
    "atan",
    "atan2",
)
_SAME += ("remainder", "minimum", "maximum", "where", "lt", "le", "eq", "ne")

RULES: dict[str, Callable[..., Node]] = {
    **{name: partial(elementwise, name) for name in _SAME},
    **{name: _along(name) for name in ("sum", "mean", "prod", "logsumexp")},
    **dict.fromkeys(("clone", "_to_copy"), lambda a: a),
    **dict.fromkeys(("copy", "fill"), lambda a, b, *_: _node(b)),
    **dict.fromkeys(("mm", "mv", "dot"), product),
    **dict.fromkeys(("logical_and", "bitwise_and"), lambda a, b: a * b),
    **dict.fromkeys(("logical_or", "bitwise_or"), lambda a, b: a * a + b * b),
    **dict.fromkeys(("logical_not", "bitwise_not"), lambda a: elementwise("eq", a, 0.0)),
    "add": lambda a, b, alpha=1: a + _node(b) * alpha,
    "sub": lambda a, b, alpha=1: a - _node(b) * alpha,
    "rsub": lambda a, b: _node(b) - a,
    "mul": lambda a, b: a * b,
    "div": lambda a, b: a / b,
    "neg": lambda a: -a,
    "zero": lambda a: constant(0.0),
    "reciprocal": lambda a: _ONE / a,
    "rsqrt": lambda a: _ONE / elementwise("sqrt", a),
    "pow": _power,
    "gt": lambda a, b: elementwise("lt", b, a),
    "ge": lambda a, b: elementwise("le", b, a),
    "sgn": partial(elementwise, "sign"),
    "amax": _along("max"),
    "amin": _along("min"),
    "linalg_vector_norm": _norm,
    "clamp": _clamp,
    "clamp_min": _clamp,
    "clamp_max": lambda a, high: _clamp(a, None, high),
    "relu": lambda a: elementwise("maximum", 0.0, a),  # in this order its slope at 0 is 0, as torch's
    "leaky_relu": lambda a, slope=0.01: a * elementwise("where", elementwise("lt", 0.0, a), 1.0, slope),
    "gelu": _gelu,
    "hardtanh": lambda a, low=-1, high=1: _clamp(a, low, high),
    "nan_to_num": _nan_to_num,
    "elu": _elu,
    "native_layer_norm": _layer_norm,
    "sigmoid": _sigmoid,
    "silu": lambda a: a * (elementwise("tanh", a * 0.5) * 0.5 + 0.5),
    "softplus": lambda a, beta=1, threshold=20: elementwise("softplus", a * beta) / beta,
    "logaddexp": lambda a, b: elementwise("softplus", a - b) + b,
    "_log_softmax": _log_softmax,
    "_softmax": lambda *args: elementwise("exp", _log_softmax(*args)),
    "masked_fill": lambda a, mask, value: elementwise("where", mask, value, a),
    "addmm": lambda bias, a, b: product(a, b, bias),
    "bmm": _batched_product,
    "tanh_backward": lambda slope, y: slope * (_ONE - y * y),
    "sigmoid_backward": lambda slope, y: slope * y * (_ONE - y),
    "softplus_backward": lambda slope, a, beta, threshold: slope * _sigmoid(a * beta),
    "threshold_backward": lambda slope, a, least: elementwise(
        "where", elementwise("le", a, least), 0.0, slope
    ),
}
